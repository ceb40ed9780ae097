"""Judges what was measured for a rule, and words the result."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from backstay.checks.type_names import is_integer, is_moment, is_number, without_modifier
from backstay.domain.contract import Freshness, Move, OfType, RowTest, Rule, Timing
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.numbers import percent
from backstay.domain.result import Result
from backstay.domain.schema import TableName
from backstay.domain.shape import Field

# The data is then obviously incomplete. Under any other rule it would be silently wrong.
_INCOMPLETE = {Kind.COLUMN_MISSING, Kind.NULL_VALUES, Kind.BLANK_VALUES, Kind.LATE}
_SEVERITIES = {Move.WARN: Severity.MEDIUM, Move.RECORD: Severity.LOW}


@dataclass(frozen=True)
class Judge:
    source: str
    table: TableName
    now: datetime

    def result(
        self, rule: Rule, holds: bool | None, note: str, *, is_short: bool = False
    ) -> Result:
        is_mild = (is_short or rule.kind in _INCOMPLETE) and rule.severity is not Severity.CRITICAL
        move = rule.move or (Move.WARN if is_mild else Move.STOP)
        finding = Finding(
            rule.kind,
            rule.severity or _SEVERITIES.get(move, Severity.HIGH),
            self.table,
            ", ".join(rule.columns) or None,
            constraint=rule.name,
            note=note,
            source=self.source,
        )
        return Result(finding, holds, move, rule.clause)

    def unchecked(self, rule: Rule, why: object) -> Result:
        return self.result(rule, None, f"not checked: {why}")

    def type(self, rule: Rule, test: OfType, field: Field, physical: str | None) -> Result:
        """`physical` is the contract's type as a `Field` spells it, if the engine has that type."""
        own = (test.physical or "").rpartition(".")[2].strip('"').lower()
        if own == field.own_type.lower() and not physical:
            holds = True
        elif physical:
            holds = physical in (field.type, without_modifier(field.type))
        elif test.logical:
            holds = _is_logically(test.logical, field)
        else:
            return self.unchecked(rule, f"{field.engine.label} has no type {test.physical}")
        promised = "" if holds else f", not {physical or test.logical}"
        return self.result(rule, holds, f"it is {field.type}{promised}")

    def figure(self, rule: Rule, value: object) -> Result:
        if not isinstance(value, int | float | Decimal):
            gave = "null" if value is None else "no number"
            return self.unchecked(rule, f"the query gave {gave}")
        number = Decimal(str(value) if isinstance(value, float) else value)
        note = f"{rule.name} gave {number:,f}; the contract says {rule.limit}"
        return self.result(rule, rule.limit.allows(number), note)

    def measured(self, rule: Rule, figure: Any, total: int) -> Result:
        """`figure` is the value of the rule's aggregate, and `total` the number of rows."""
        if isinstance(rule.test, RowTest):
            return self._rows(rule, rule.test, figure, total)
        if isinstance(rule.test, Timing):
            return self._arrival(rule, rule.test, figure)
        return self._count(rule, total)

    def _rows(self, rule: Rule, test: RowTest, breaking: int, total: int) -> Result:
        share = Decimal(100 * breaking) / total if total else Decimal(0)
        holds = rule.limit.allows(share if rule.limit.in_percent else Decimal(breaking))
        note = f"{breaking:,} of {total:,} rows ({percent(breaking, total)}) {test.failure}"
        if any(rule.limit.bounds) or rule.limit.allows(Decimal(1)):
            note += f"; the contract says {rule.limit}"
        return replace(self.result(rule, holds, note), rows=breaking, total=total)

    def _count(self, rule: Rule, total: int) -> Result:
        note = f"{total:,} rows; the contract says {rule.limit}"
        is_short = total <= rule.limit.bounds[0] and not rule.limit.allows(Decimal(0))
        holds = rule.limit.allows(Decimal(total))
        return replace(self.result(rule, holds, note, is_short=is_short), total=total)

    def _arrival(self, rule: Rule, test: Timing, moment: date | None) -> Result:
        if isinstance(moment, datetime):  # MySQL's driver gives it with no zone.
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        if isinstance(test, Freshness):
            promised = f"the contract says at most {_span(test.age)}"
            if not isinstance(moment, datetime):
                return self.result(
                    rule, False, f"no row has a time that is in the past; {promised}"
                )
            age = max(self.now - moment, timedelta(0))
            note = f"the newest row is from {moment:%Y-%m-%d %H:%M} UTC; {promised} ago"
            return self.result(rule, age <= test.age, note)
        deadline = test.last_deadline(self.now)
        due = f"due at {deadline:%Y-%m-%d %H:%M} {test.zone}"
        if moment is None:
            return self.result(rule, False, f"nothing has landed that was {due}")
        landed = moment.astimezone(test.zone) if isinstance(moment, datetime) else None
        # A first row from a later day means a reload, which has erased the day in question.
        if landed and not test.lag_days and landed > deadline and landed.date() == deadline.date():
            late = self.result(rule, False, f"it landed at {landed:%H:%M}, and was {due}")
            # The rows are here, so trying again would only find them later still.
            return replace(late, move=Move.WARN) if late.move is Move.RETRY else late
        return self.result(rule, True, f"the data that was {due} has landed")


def logical_type_of(field: Field) -> str:
    if field.type.startswith("json"):
        return "object"
    kinds = ("integer", "number", "boolean", "timestamp", "date", "time", "array", "string")
    return next((kind for kind in kinds if _is_logically(kind, field)), "object")


def _is_logically(logical: str, field: Field) -> bool:
    kind, is_json = field.type, field.type in ("json", "jsonb")
    return {
        "string": field.category in "SEITUV" and not is_json,
        "integer": is_integer(kind) or (kind.startswith("numeric") and kind.endswith(",0)")),
        "number": is_number(kind) or kind == "money",
        "boolean": field.category == "B" or field.own_type == "boolean",
        # ODCS 3.0 has no other word for a timestamp.
        "date": is_moment(kind),
        "timestamp": kind.startswith("timestamp"),
        "time": field.category == "D" and not is_moment(kind),
        "array": field.category == "A" or is_json,
    }.get(logical, field.category not in "NBDS")


def _span(span: timedelta) -> str:
    seconds = span.total_seconds()
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    name, size = next(((name, size) for name, size in units if not seconds % size), ("s", 1))
    return f"{seconds / size:g} {name}"
