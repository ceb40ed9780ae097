"""A YAML file that a person wrote, with each value's line and its spelling as typed.

The spelling matters: YAML would turn the country NO into false, and the code 007 into 7.
"""

import re
import textwrap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeVar

import yaml
from dateutil import parser as dates

from backstay.domain.contract import Clause

T = TypeVar("T")

MAX_VALUES = 200_000
MAX_DEPTH = 40

_MAX_QUOTED_LINES = 20
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


class MistakeError(Exception):
    def __init__(self, clause: Clause, message: str) -> None:
        super().__init__(f"{clause}: {message}")
        self.clause, self.message = clause, message


class AmbiguousError(MistakeError):
    """It could mean several things, and Backstay does not choose."""


@dataclass(frozen=True)
class Value:
    """A missing key gives an empty value, at the place of its mapping."""

    file: str
    lines: list[str]
    node: yaml.Node | None
    # The lines that it stands on, with its key.
    span: tuple[int, int]
    key: str = ""

    def __bool__(self) -> bool:
        return self.node is not None and not self.node.tag.endswith(":null")

    def __getitem__(self, key: str) -> "Value":
        return self.entries.get(key) or Value(self.file, self.lines, None, self.span, key)

    def __iter__(self) -> Iterator["Value"]:
        """A single value counts as a list of one."""
        if isinstance(self.node, yaml.SequenceNode):
            yield from (self._child(item, item, self.key) for item in self.node.value)
        elif self:
            yield self

    @cached_property
    def entries(self) -> dict[str, "Value"]:
        if not isinstance(self.node, yaml.MappingNode):
            return {}
        own, merged = dict[str, Value](), dict[str, Value]()
        for key, node in self.node.value:
            child = self._child(key, node, str(key.value))
            if key.tag.endswith(":merge"):
                for other in child:
                    merged = other.entries | merged
            elif own.setdefault(child.key, child) is not child:
                raise child.mistake(f"{child.key} is given twice, and one of them would be lost")
        return merged | own

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def clause(self) -> Clause:
        first, last = self.span
        lines = self.lines[first : last + 1]
        kept = [line.rstrip() for line in lines if line.strip() and line.strip()[0] != "#"]
        text = textwrap.dedent("\n".join(kept[:_MAX_QUOTED_LINES]))[:2000]
        return Clause(self.file, first + 1, text)

    @property
    def raw(self) -> str:
        if self and not isinstance(self.node, yaml.ScalarNode):
            raise self.mistake(f"{self.key} takes one value")
        text = str(self.node.value) if self.node and self else ""
        if re.search("[\0\ud800-\udfff]", text):
            raise self.mistake(f"{self.key} holds a character that PostgreSQL cannot store")
        return text

    @property
    def text(self) -> str:
        return self.raw.strip()

    @property
    def number(self) -> Decimal:
        if not _NUMBER.fullmatch(self.text):
            raise self.mistake(f"{self.key} takes a number, such as 1200 or 0.5")
        return Decimal(self.text)

    @property
    def flag(self) -> bool:
        return bool(self) and self.one_of(_FLAGS)

    @property
    def moment(self) -> datetime:
        """In any spelling that has one meaning."""
        text, year_first = self.text, bool(re.match(r"\d{4}", self.text))
        try:
            # Both ways round, and with two defaults, which expose a part that is missing.
            one, other = (
                dates.parse(text, default=default, dayfirst=day_first, tzinfos=_no_named_zone)
                for default, day_first in [
                    (datetime.fromisoformat("2000-01-01"), False),
                    (datetime.fromisoformat("2004-03-03"), not year_first),
                ]
            )
            one.utcoffset()  # An offset of more than a day fails only when it is used.
        except (ValueError, OverflowError):
            raise self.mistake(f"{text!r} is no date; write it as YYYY-MM-DD") from None
        if one != other or not re.search(r"\d{4}", text):
            raise self.ambiguous(f"{text!r} could be several dates; write it as YYYY-MM-DD")
        return one

    @property
    def day(self) -> date:
        return self.moment.date()

    def days(self, least: int) -> int:
        if self.number % 1 or not least <= self.number <= 366:
            raise self.mistake(f"{self.key} takes a whole number from {least} to 366")
        return int(self.number)

    def fields(self, known: Collection[str]) -> dict[str, "Value"]:
        """A mapping's values that are given, by their keys in lower case."""
        found: dict[str, Value] = {}
        for key, value in self.entries.items():
            if (name := key.strip().lower()) not in known or name in found:
                raise value.mistake(
                    f"{key} is unknown or repeated; the keys are {', '.join(known)}"
                )
            if value.is_list or value.text:
                found[name] = value
        return found

    def one_of(self, choices: dict[str, T]) -> T:
        if (word := self.text.lower()) not in choices:
            raise self.mistake(f"{self.key} takes one of {', '.join(choices)}, not {self.text!r}")
        return choices[word]

    def plain(self, is_text: Callable[[str], bool]) -> Any:
        """As JSON would have it. `is_text` names the keys whose values stay as typed."""
        if self.is_mapping:
            return {key: each.plain(is_text) for key, each in self.entries.items()}
        if self.is_list:
            return [item.plain(is_text) for item in self]
        if not (self and isinstance(self.node, yaml.ScalarNode)):
            return None
        if self.node.style or is_text(self.key):
            return self.raw
        if _NUMBER.fullmatch(self.text):
            return int(self.number) if self.number == int(self.number) else float(self.number)
        return _FLAGS.get(self.text.lower(), self.raw)

    def mistake(self, message: str) -> MistakeError:
        return MistakeError(self.clause, message)

    def ambiguous(self, message: str) -> AmbiguousError:
        return AmbiguousError(self.clause, message)

    def _child(self, start: yaml.Node, node: yaml.Node, key: str) -> "Value":
        first = start.start_mark.line
        return Value(self.file, self.lines, node, (first, max(first, _last_line(node))), key)


def read_document(file: str, text: str) -> Value:
    lines = text.splitlines()
    try:
        # A trailing `---` makes a second, empty document.
        nodes = [n for n in yaml.compose_all(text, yaml.SafeLoader) if not n.tag.endswith(":null")]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "a tab, where YAML takes only spaces" if r"'\t'" in str(error) else error.problem
        if "\xa0" in "".join(lines[max(line - 2, 0) : line]):
            problem = "a no-break space, here or in the line above"
        raise MistakeError(Clause(file, line), f"this is not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise MistakeError(Clause(file, line), "this line holds a control character") from None
    except RecursionError:
        raise MistakeError(Clause(file, 1), f"it is nested past {MAX_DEPTH} levels") from None
    if nodes[1:]:
        second = Clause(file, nodes[1].start_mark.line + 1)
        raise MistakeError(second, "a second document starts here; give it a file of its own")
    _require_bounded(file, nodes)
    return Value(file, lines, nodes[0] if nodes else None, (0, 0))


def _require_bounded(file: str, level: list[yaml.Node]) -> None:
    """Aliases can make a small file endless."""
    seen = 0
    for _ in range(MAX_DEPTH):
        below: list[yaml.Node] = []
        for node in level:
            if isinstance(node, yaml.CollectionNode):
                below += [item[1] if isinstance(item, tuple) else item for item in node.value]
            if seen + len(below) > MAX_VALUES:
                raise MistakeError(Clause(file, 1), f"it holds more than {MAX_VALUES:,} values")
        level, seen = below, seen + len(below)
    if level:
        raise MistakeError(Clause(file, 1), f"it is nested past {MAX_DEPTH} levels")


def _last_line(node: yaml.Node) -> int:
    """A block's own end is where the next thing starts."""
    while isinstance(node, yaml.CollectionNode) and node.value and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.line) - (node.end_mark.column == 0)


def _no_named_zone(name: str | None, offset: int | None) -> int | None:
    """An abbreviation such as IST stands for several zones."""
    if name and offset is None:
        raise ValueError(name)
    return offset
