"""Whether what went into a layer came out of it."""

import re
from dataclasses import replace
from decimal import Decimal

from backstay.checks.gates import GatedTable
from backstay.domain.batch import Profile
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.numbers import percent
from backstay.domain.result import Result


def rows_lost(subject: GatedTable, before: Profile, after: Profile, max_percent: float) -> Result:
    """Removing a repeated key's other rows is no loss."""
    expected = before.rows - ((before.keyed or 0) - (before.keys or 0))
    lost = max(expected - after.rows, 0)
    note = f"{lost:,} of {expected:,} rows ({percent(lost, expected)}) did not reach the output"
    return _loss(subject, Kind.ROWS_LOST, lost, expected, max_percent, note)


def keys_dropped(subject: GatedTable, dropped: int, keys: int, max_percent: float) -> Result:
    note = f"{dropped:,} of {keys:,} keys ({percent(dropped, keys)}) are not in the output"
    return _loss(subject, Kind.KEYS_DROPPED, dropped, keys, max_percent, note)


def _loss(
    subject: GatedTable, kind: Kind, lost: int, total: int, limit: float, note: str
) -> Result:
    result = subject.judged(kind, 100 * lost <= limit * total, Severity.HIGH, note)
    return replace(result, rows=lost, total=total)


def agreement(
    subject: GatedTable, kind: Kind, expected: object, found: object, max_percent: float, name: str
) -> Result:
    """Compare a column's sum, or a KPI, with its source. `name` is the column's or the KPI's."""
    column, rule = (None, name) if kind is Kind.KPI else (name, None)
    figures = [Decimal(str(each)) for each in (expected, found) if _is_figure(each)]
    if len(figures) < 2:
        return subject.unknown(kind, "one side gave no number", column, rule)
    source, result = figures
    holds, gap = False, ""
    if source.is_finite() and result.is_finite():
        apart, size = abs(result - source), abs(source)
        # Sums of floats differ in their last digits with the order of the rows.
        holds = apart <= size * max(Decimal(str(max_percent)) / 100, Decimal("1e-12"))
        gap = f", {percent(float(apart), float(size))} apart" if source else ""
    lead = f"{rule} is" if rule else "it sums to"
    note = f"{lead} {float(result):,.12g} against {float(source):,.12g} at its source{gap}"
    return subject.judged(kind, holds, Severity.HIGH, note, column, rule)


def watermark(subject: GatedTable, before: Profile, after: Profile, column: str) -> Result:
    if before.watermark is None or after.watermark is None:
        return subject.unknown(Kind.WATERMARK, "one side has no value for it", column)
    note = f"the input reaches {before.watermark}, and the output {after.watermark}"
    # A date stands for any time on that day.
    (short, long) = sorted((before.watermark, after.watermark), key=len)
    holds = long == short or long.startswith(f"{short} ")
    if not re.match(r"\d{4}-\d\d-\d\d\b", long):  # Anything but a time may be a business key.
        note = f"the newest value is {'the same' if holds else 'another'} in the output"
    return subject.judged(Kind.WATERMARK, holds, Severity.MEDIUM, note, column)


def _is_figure(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)
