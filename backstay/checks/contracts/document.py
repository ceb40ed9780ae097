"""A YAML file that a person wrote, with each value's line and its spelling as typed.

The spelling matters: YAML would turn the country NO into false, and the code 007 into 7.
"""

import re
import textwrap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

import yaml
from dateutil import parser as dates

from backstay.checks.contracts.yaml_file import MistakeError, is_bare, only_document
from backstay.domain.contract import Clause, NoteKind
from backstay.domain.typography import lookalike_in

T = TypeVar("T")

MAX_DIGITS = 100

_MAX_QUOTED_LINES = 20
_MAX_QUOTED = 2000
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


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
        if key in self.entries:
            return self.entries[key]
        return Value(self.file, self.lines, None, self.span, key)

    def __iter__(self) -> Iterator["Value"]:
        """A single value counts as a list of one."""
        return iter(self._items)

    @cached_property
    def _items(self) -> list["Value"]:
        if isinstance(self.node, yaml.SequenceNode):
            return [self._child(item, item, self.key) for item in self.node.value]
        return [self] if self else []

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

    @cached_property
    def clause(self) -> Clause:
        first, last = self.span
        # A file in JSON's style may be one line, which every clause then stands on.
        lines = (line[: 2 * _MAX_QUOTED] for line in self.lines[first : min(last, first + 200) + 1])
        kept = (line.rstrip() for line in lines if line.strip()[:1] not in ("", "#"))
        text = textwrap.dedent("\n".join(islice(kept, _MAX_QUOTED_LINES)))
        return Clause(self.file, first + 1, text[:_MAX_QUOTED])

    @cached_property
    def raw(self) -> str:
        if self and not isinstance(self.node, yaml.ScalarNode):
            raise self.mistake(f"{self.key} takes one value")
        text = self.spelling if self else ""
        if re.search("[\0\ud800-\udfff]", text):
            raise self.mistake(f"{self.key} holds a character that PostgreSQL cannot store")
        # YAML strips only plain spaces, and would keep a no-break one.
        return text.strip() if is_bare(self.node) else text

    @cached_property
    def listed(self) -> frozenset[str]:
        """Values to compare rows with, as typed. Only `null` and `~` stand for no value."""
        if not self.is_list and "," in self.text:
            raise self.mistake(f"{self.key} takes a list, as in [N/A, Unknown]")
        return frozenset(v for each in (self if self.is_list else [self]) for v in each.as_typed)

    @property
    def as_typed(self) -> list[str]:
        """A list that holds the value, or is empty if the value is null."""
        return [self.raw] if self else [self.spelling] * (self.spelling in ("NULL", "Null"))

    @cached_property
    def words(self) -> frozenset[str]:
        """Like `listed`, but `null` counts as a word, for a list in which a null has no use."""
        return self.listed | {each.spelling for each in self if each.spelling == "null"}

    @property
    def spelling(self) -> str:
        """The value as it was typed, even if YAML reads it as null."""
        return str(self.node.value) if isinstance(self.node, yaml.ScalarNode) else ""

    @property
    def text(self) -> str:
        return self.raw.strip()

    @property
    def number(self) -> Decimal:
        if not self._is_number:
            raise self.no_number()
        return Decimal(self.text)

    @property
    def _is_number(self) -> bool:
        return len(self.text) <= MAX_DIGITS and bool(_NUMBER.fullmatch(self.text))

    def no_number(self) -> MistakeError:
        text = "" if self.is_list or self.is_mapping else self.text
        problem = "such as 1200 or 0.5"
        if len(text) > MAX_DIGITS:
            problem = f"of at most {MAX_DIGITS} digits"
        elif _NUMBER.fullmatch(text):
            problem = f"and quotes make it text; write {text} without them"
        elif found := lookalike_in(text):
            problem = f"and this has {found}"
        elif text:
            problem += f", not {text}"
        return self.mistake(f"{self.key} takes a number, {problem}")

    @property
    def flag(self) -> bool:
        return bool(self) and self.one_of(_FLAGS)

    @property
    def moment(self) -> datetime:
        """Accepts any spelling of a date or a time that has only one meaning."""
        text, year_first = self.text, bool(re.match(r"\d{4}", self.text))
        if len(text) > MAX_DIGITS:
            raise self.mistake(f"{self.key} is too long to be a date; write it as YYYY-MM-DD")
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
            raise self.mistake(f"{text!r} is not a date; write it as YYYY-MM-DD") from None
        if one != other or not re.search(r"\d{4}", text):
            raise self.ambiguous(f"{text!r} could be several dates; write it as YYYY-MM-DD")
        return one

    def days(self, least: int) -> int:
        if not least <= self.number <= 366 or self.number % 1:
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
            raise self.mistake(
                f"{self.key} takes one of {', '.join(choices)}, not {self.text!r:.60}"
            )
        return choices[word]

    def plain(self, is_text: Callable[[str], bool]) -> Any:
        """Converts it to JSON's types. `is_text` names the keys whose values stay as typed."""
        if self.is_mapping:
            return {key: each.plain(is_text) for key, each in self.entries.items()}
        if self.is_list:
            return [item.plain(is_text) for item in self]
        if not (self and isinstance(self.node, yaml.ScalarNode)):
            return None
        if self.node.style or is_text(self.key):
            return self.raw
        if self._is_number:
            return int(self.number) if self.number == int(self.number) else float(self.number)
        return _FLAGS.get(self.text.lower(), self.raw)

    def mistake(self, message: str) -> MistakeError:
        return MistakeError(self.clause, message)

    def ambiguous(self, message: str) -> MistakeError:
        """The clause could mean several things, and Backstay does not choose one."""
        return MistakeError(self.clause, message, NoteKind.AMBIGUOUS)

    def unenforced(self, message: str) -> MistakeError:
        """The clause is clear, but Backstay has no check for it."""
        return MistakeError(self.clause, message, NoteKind.UNENFORCED)

    def _child(self, start: yaml.Node, node: yaml.Node, key: str) -> "Value":
        first = start.start_mark.line
        return Value(self.file, self.lines, node, (first, max(first, _last_line(node))), key)


def read_document(file: str, text: str) -> Value:
    return Value(file, text.splitlines(), only_document(file, text), (0, 0))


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
