"""Parses YAML within size limits, and refuses typos that YAML would read as something else."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

from backstay.domain.contract import Clause, Note, NoteKind
from backstay.domain.typography import lookalike_in

MAX_VALUES = 200_000
MAX_MAPPINGS = 20_000
MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 40

# Nothing acts on these, so they may hold any typography.
_PROSE = {"description", "purpose", "usage", "limitations", "reason", "businessImpact", "label"}
_PROSE |= {"transformDescription", "dataGranularityDescription", "businessName", "examples"}
# These take a keyword, a number or a list, so a # after one can only start a comment.
_NO_FREE_TEXT = re.compile(
    "(logical|physical)Type(Options)?|required|unique|primaryKey|criticalDataElement|classification"
    "|quality|properties|customProperties|slaProperties|relationships|tags|severity|dimension|unit"
    "|(exclusiveM|m)(in|ax)(imum|Length|Items)|multipleOf|mustBe.*"
)
_SPACES = "\u00a0\u2000-\u200a\u202f\u205f\u3000"
_QUOTES_ONLY_A_PART = "[^\u2019\u201d]*+[\u2019\u201d] .*[^\u2018-\u201f'\"]$"
# Where the writer meant YAML's own syntax: a quote, a dash, or the space beside a sign.
_IN_VALUE = re.compile(
    rf"^[\u2018\u201a\u201c-\u201f](?!{_QUOTES_ONLY_A_PART})|[\u200b\ufeff]"
    rf"|^[\u2013\u2014\u2212][ \d]|^[-\u2013\u2014][{_SPACES}]|:[{_SPACES}]|[{_SPACES}]#"
)
_IN_KEY = re.compile(rf"^[{_SPACES}]|[{_SPACES}]$|{_IN_VALUE.pattern}")


class MistakeError(Exception):
    """A clause cannot be used. `kind` says whether it is wrong, ambiguous or not enforced."""

    def __init__(self, clause: Clause, message: str, kind: NoteKind = NoteKind.MISTAKE) -> None:
        super().__init__(f"{clause}: {message}")
        self.note = Note(kind, clause, message)


@dataclass(frozen=True)
class Size:
    """The size of a node, with its aliases written out."""

    values: int
    mappings: int
    characters: int
    depth: int


class _Loader(yaml.SafeLoader):
    """Refuses as it reads, so that the rest of an oversized file costs nothing."""

    def __init__(self, file: str, text: str) -> None:
        super().__init__(text)
        self._file, self._text = file, text
        self._sizes: dict[yaml.Node, Size] = {}
        self._level = self._values = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_key = isinstance(parent, yaml.MappingNode) and index is None
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._values += not is_key
        self._require_within(Size(self._values, 0, 0, self._level + 1), event.start_mark)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        assert node
        if not isinstance(event, yaml.AliasEvent):
            self._sizes[node] = self._size(node)
            self._require_within(self._sizes[node], node.start_mark)
            under = index.value if isinstance(index, yaml.ScalarNode) else ""
            if typo := next(_typos(node, self._text, under), None):
                raise _mistake(self._file, typo[0].start_mark.line, typo[1])
        return node

    def _size(self, node: yaml.Node) -> Size:
        if isinstance(node, yaml.ScalarNode):
            return Size(1, 0, len(node.value), 1)
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [each for pair in node.value for each in pair] if is_mapping else node.value
        # Only a node that holds an alias of itself has no size yet.
        sizes = [self._sizes.get(each, Size(1, 0, 0, MAX_DEPTH)) for each in children]
        return Size(
            1 + sum(each.values for each in sizes) - len(node.value) * is_mapping,
            is_mapping + sum(each.mappings for each in sizes),
            sum(each.characters for each in sizes),
            1 + max((each.depth for each in sizes), default=0),
        )

    def _require_within(self, size: Size, mark: Any) -> None:
        if size.depth > MAX_DEPTH:
            raise _mistake(self._file, mark.line, f"it is nested past {MAX_DEPTH} levels")
        for count, most, what in [
            (size.values, MAX_VALUES, "values"),
            (size.mappings, MAX_MAPPINGS, "mappings"),
            (size.characters, MAX_CHARACTERS, "characters"),
        ]:
            if count > most:
                problem = f"it holds more than {most:,} {what}, with each alias written out"
                raise _mistake(self._file, mark.line, f"{problem}; split it into several files")


def _mistake(file: str, index: int, message: str) -> MistakeError:
    """`index` counts lines from 0, as YAML's marks do."""
    return MistakeError(Clause(file, index + 1), message)


def only_document(file: str, text: str) -> yaml.Node | None:
    nodes: list[yaml.Node] = []
    try:
        loader = _Loader(file, text)
        while loader.check_node():
            # A trailing `---` makes a second, empty document.
            if (node := loader.get_node()) and not node.tag.endswith(":null"):
                nodes.append(node)
            if nodes[1:]:
                message = "a second document starts here; give it a file of its own"
                raise _mistake(file, nodes[1].start_mark.line, message)
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(file, text.splitlines(), error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position)
        raise _mistake(file, line, "this line holds a control character") from None
    return next(iter(nodes), None)


def is_bare(node: yaml.Node | None) -> bool:
    """Whether the node is a single value without quotes."""
    return isinstance(node, yaml.ScalarNode) and not node.style


def _not_yaml(file: str, lines: list[str], error: yaml.MarkedYAMLError) -> MistakeError:
    """YAML often reports an error below the line that is wrong, so this looks further up too."""

    def mistake(number: int, problem: str) -> MistakeError:
        return _mistake(file, number, f"this is not valid YAML: {problem}")

    line = error.problem_mark.line if error.problem_mark else 0
    start = error.context_mark.line if error.context_mark else line
    problem = f"{error.problem:.200}"
    if r"'\t'" in problem:
        return mistake(line, "a tab, where YAML takes only spaces")
    if "'@'" in problem:
        return mistake(line, "a value that starts with @ needs quotes")
    for number, typed in enumerate(lines[: line + 1]):
        typed = re.sub(r"(^| )# .*", "", typed)
        if number in (line, line - 1, start) and (found := lookalike_in(typed)):
            return mistake(number, f"{problem}. This line has {found}")
        before, mark, _ = typed.partition("#")
        is_cut = mark and sum(map(before.count, "[{")) > sum(map(before.count, "]}"))
        if is_cut and "flow" in (error.context or "") and before.rstrip()[-1] in "[,:":
            return mistake(number, f"{problem}. A value that starts with # needs quotes")
    return mistake(line, problem)


def _typos(node: yaml.Node, text: str, under: str) -> Iterator[tuple[yaml.Node, str]]:
    """Each typo in the node or its children, with a message. `under` is the node's key."""
    if node.tag.startswith("!"):
        yield node, f"YAML reads {node.tag:.60} as a tag; put the value in quotes"
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _in_value(item, text, under, is_item=True)
            typed = text[item.start_mark.index : item.end_mark.index] if is_bare(item) else ""
            if re.search(r"\n *- ", typed):
                yield item, "YAML joins the next item to this one; line up their dashes"
        if under not in _PROSE:
            yield from _split_numbers(node, text)
    if not isinstance(node, yaml.MappingNode):
        return
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            yield key, "a key must be one name; put a value that has braces in quotes"
        elif is_bare(key) and (found := _IN_KEY.search(key.value)):
            yield key, f"this key has {lookalike_in(found[0].lstrip('-'))}"
        elif _has_no_colon(key, value, text):
            yield key, _without_value(key, text)
        else:
            yield from _in_value(value, text, key.value, is_item=False)


def _in_value(
    node: yaml.Node, text: str, key: str, *, is_item: bool
) -> Iterator[tuple[yaml.Node, str]]:
    if not is_bare(node):
        return
    end = node.end_mark.index
    after = re.match(r" +(#[^\s#]\S*)", text[end : end + 100])
    is_prose = key in _PROSE
    # A suppression must have a reason, which may well be the number of a ticket.
    if after and not _NO_FREE_TEXT.fullmatch(key) and (key == "reason" or not is_prose):
        # Rows are compared with these, so Store #1 would silently become Store.
        is_data = (is_item or key == "value") and node.tag.endswith(":str")
        if not node.value:
            yield node, f'YAML reads {after[1]} as a comment; write "{after[1]}", in quotes'
        elif is_data and re.match(r" #\d", after[0]):
            yield node, f"YAML reads {after[1]} as a comment; put the whole value in quotes"
    if not is_prose and (found := _IN_VALUE.search(node.value)):
        yield node, f"this value has {lookalike_in(found[0])}"


def _has_no_colon(key: yaml.Node, value: yaml.Node, text: str) -> bool:
    start, end = key.end_mark.index, value.start_mark.index
    # An alias gives a node from further up.
    return not value.value and start <= end and ":" not in text[start:end]


def _without_value(key: yaml.Node, text: str) -> str:
    start = key.start_mark.index
    before = re.search(r"\d[\d,]*,$", text[max(start - 40, 0) : start])
    if before and re.fullmatch(r"[\d.]+%?", key.value):
        return _split_number(before[0] + key.value[:40])
    if text[max(start - 3, 0) : start].rstrip().endswith("{{"):
        return "a value that has braces needs quotes"
    if re.search(r"\w:\S", key.value):
        return f"{key.value:.60} needs a space after its colon"
    return (
        f"{key.value:.60} has no value. Write it as KEY: VALUE or, if it belongs to the value "
        "before the comma, put that value in quotes"
    )


def _split_numbers(items: yaml.SequenceNode, text: str) -> Iterator[tuple[yaml.Node, str]]:
    """`[1,000]` and `[1,500, 2,500]`, but not `[100,200,300]` or the codes `[010,100,050]`."""
    if items.value and is_bare(items.value[0]) and re.match(r"0\d", items.value[0].value):
        return
    pairs = [
        (left, right, text[left.end_mark.index : right.start_mark.index])
        for left, right in (pairwise(items.value) if items.flow_style else ())
    ]
    gaps = [gap for *_, gap in pairs if "\n" not in gap]
    form = r"-?[1-9]\d{0,2},0\d\d(\.\d+)?"
    if len(set(gaps)) > 1:
        is_in_twos = len(gaps) % 2 and set(gaps[::2]) == {","} and "," not in gaps[1::2]
        form = r"-?\d+,\d+(\.\d+)?" if is_in_twos else r"-?[1-9]\d{0,2},\d{3}(\.\d+)?"
    for left, right, gap in pairs:
        is_close = gap == "," and is_bare(left) and is_bare(right)
        if is_close and re.fullmatch(form, number := f"{left.value:.40},{right.value:.40}"):
            yield left, _split_number(number)


def _split_number(number: str) -> str:
    return (
        f"YAML splits {number} at the comma. Write a number as 1200 or 0.5, and put a space "
        "after a comma that separates two values"
    )
