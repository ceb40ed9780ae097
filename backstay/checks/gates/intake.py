"""The load as it landed, against the good batches before it."""

from collections.abc import Collection, Mapping, Sequence
from statistics import median

from backstay.checks.drift import compare
from backstay.checks.gates import GatedTable
from backstay.domain.batch import Profile
from backstay.domain.comparison import Pair
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.numbers import percent
from backstay.domain.result import Result
from backstay.domain.schema import Column, Relation

_LEAST_HISTORY = 3
_TOO_EARLY = f"it needs {_LEAST_HISTORY} good batches to compare with"


def schema_drift(
    subject: GatedTable, now: Profile, before: Mapping[str, str] | None, critical: Collection[str]
) -> list[Result]:
    """By name, since a staging table is often made anew for each load."""
    if before is None:
        return [subject.not_set_up(Kind.SCHEMA_DRIFT, "there is no earlier batch or baseline")]
    # As two databases, between which the drift check matches columns by name.
    old, new = (
        Relation(subject.table, tuple(Column(*column) for column in types.items()), database=side)
        for side, types in (("before", before), ("now", now.types))
    )
    results = []
    for found in compare({subject.table: Pair(old, new)}).findings:
        is_critical = found.column in critical and found.severity is not Severity.LOW
        severity = Severity.CRITICAL if is_critical else found.severity
        note = found.summary.removeprefix(f"{found.place}: ")
        results.append(subject.judged(Kind.SCHEMA_DRIFT, False, severity, note, found.column))
    return results or [subject.passed(Kind.SCHEMA_DRIFT, "the columns are as before")]


def null_rates(
    subject: GatedTable, now: Profile, history: Sequence[Profile], max_points: float
) -> list[Result]:
    history = [earlier for earlier in history if earlier.rows]
    if len(history) < _LEAST_HISTORY or not now.rows:
        return [subject.not_set_up(Kind.NULL_RATE, _TOO_EARLY if now.rows else "there are no rows")]
    results = []
    for column, nulls in now.nulls.items():
        rates = [each.nulls[column] / each.rows for each in history if column in each.nulls]
        if rates and 100 * (nulls / now.rows - median(rates)) > max_points:
            note = f"{percent(nulls, now.rows)} are null, and usually {percent(median(rates), 1)}"
            results.append(subject.judged(Kind.NULL_RATE, False, Severity.MEDIUM, note, column))
    return results or [subject.passed(Kind.NULL_RATE, "no column has many more nulls than usual")]


def volume(
    subject: GatedTable, now: Profile, history: Sequence[Profile], max_percent: float
) -> Result:
    usual = median(each.rows for each in history) if len(history) >= _LEAST_HISTORY else None
    if not now.rows and usual != 0:
        return subject.judged(Kind.VOLUME, False, Severity.HIGH, "the batch has no rows")
    if usual is None:
        return subject.not_set_up(Kind.VOLUME, _TOO_EARLY)
    holds = 100 * abs(now.rows - usual) <= max_percent * usual
    note = f"{now.rows:,} rows, and usually {usual:,.0f}"
    return subject.judged(Kind.VOLUME, holds, Severity.MEDIUM, note)


def critical_columns(subject: GatedTable, now: Profile, columns: Collection[str]) -> list[Result]:
    def judged(column: str) -> Result:
        nulls = now.nulls.get(column)
        if nulls is None and column in now.types:
            return subject.unknown(Kind.CRITICAL_COLUMN, "its nulls could not be counted", column)
        note = "it is missing" if nulls is None else f"{nulls:,} of {now.rows:,} rows are null"
        return subject.judged(Kind.CRITICAL_COLUMN, nulls == 0, Severity.CRITICAL, note, column)

    return list(map(judged, columns))
