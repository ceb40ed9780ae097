"""Backstay's own settings in a contract's `customProperties`. Inner ones override outer ones."""

import difflib
from dataclasses import dataclass, field, replace

from backstay.checks.contracts.document import Value
from backstay.checks.suppress import folded
from backstay.domain.contract import Move, RowTest, Test, Timing
from backstay.domain.finding import Severity

MAX_BLANKS = 1000

_QUESTIONS = ("wrongNumber", "reversible", "olderDataAcceptable")
_NAMES = ["move", *_QUESTIONS, "severity", "nullEquivalents", "reviewDate", "tier"]
_NAMES += ["timeZone", "weekdaysOnly", "lagDays"]
_OF_TABLES = ["goals", "timeColumn", "period", "keep", "supersededBy"]
_OF_TABLES += ["maxShare", "minConfidence", "protectedPartitions", "reviewDays"]
_NAMES += _OF_TABLES

SEVERITIES = {severity.value: severity for severity in Severity}
# The words that ODCS suggests.
SEVERITIES |= {"info": Severity.LOW, "warning": Severity.MEDIUM, "error": Severity.HIGH}
_MOVES: dict[str, Move] = {move.value: move for move in Move if move is not Move.REVIEW}
_HARM = {"harmless": 0, "costly": 1, "severe": 2}
_BY_FOLDED = {folded(name): name for name in _NAMES}


@dataclass(frozen=True)
class Options:
    given: dict[str, Value] = field(default_factory=dict)
    # True inside an element that is marked as a criticalDataElement.
    is_critical: bool = False

    def within(self, element: Value) -> "Options":
        own = _own(element)
        answered = [name for name in _QUESTIONS if name in own]
        outer = dict(self.given)
        if answered and "move" in own:
            raise own["move"].mistake("give either a move or the answers that decide it, not both")
        if answered:
            outer.pop("move", None)
            if missing := [name for name in _QUESTIONS if name not in outer | own]:
                raise own[answered[0]].mistake(f"answer {' and '.join(missing)} as well")
        options = replace(self, given=outer | own)
        options.move_for(None)  # Refuses a wrong word even where no rule would use it.
        return options

    def move_for(self, test: Test | None) -> Move | None:
        """A move that cannot work for this kind of rule becomes a stop."""
        if "move" in self.given:
            move = self.given["move"].one_of(_MOVES)
        elif "wrongNumber" in self.given:
            move = self._following_from_answers(isinstance(test, Timing))
        else:
            return None
        fits = {Move.QUARANTINE: isinstance(test, RowTest), Move.RETRY: isinstance(test, Timing)}
        return move if fits.get(move, True) else Move.STOP

    @property
    def severity(self) -> Severity | None:
        return self.given["severity"].one_of(SEVERITIES) if "severity" in self.given else None

    @property
    def blanks(self) -> frozenset[str]:
        given = self.given.get("nullEquivalents")
        return frozenset() if given is None else blanks_in(given, given.words)

    def _following_from_answers(self, is_timing: bool) -> Move:
        harm = self.given["wrongNumber"].one_of(_HARM) + (not self.given["reversible"].flag)
        can_wait = self.given["olderDataAcceptable"].flag
        if harm < 2:
            return Move.WARN if harm else Move.RECORD
        if is_timing:
            return Move.WARN if can_wait else Move.RETRY
        return Move.STOP if can_wait else Move.QUARANTINE


def blanks_in(given: Value, values: frozenset[str]) -> frozenset[str]:
    if len(values) > MAX_BLANKS:
        raise given.mistake(f"{given.key} takes at most {MAX_BLANKS:,} values")
    return values


def near_misses(element: Value) -> list[tuple[Value, str]]:
    """Other tools have properties too, so a misspelt one can only be pointed out."""
    return [
        (entry, _BY_FOLDED[close[0]])
        for entry in element["customProperties"]
        if (name := _name(entry)) not in _BY_FOLDED
        and (close := difflib.get_close_matches(name, _BY_FOLDED, 1, 0.85))
    ]


def misplaced(element: Value) -> list[Value]:
    """The element's properties that only a table or a whole contract may have."""
    return [value for name, value in _own(element).items() if name in _OF_TABLES]


def _own(element: Value) -> dict[str, Value]:
    own: dict[str, Value] = {}
    for entry in element["customProperties"]:
        if name := _BY_FOLDED.get(_name(entry)):
            if name in own:
                raise entry.mistake(f"{name} is given twice")
            own[name] = replace(entry["value"], key=name, span=entry.span)
    return own


def _name(entry: Value) -> str:
    return folded(entry["property"].text).removeprefix("backstay")
