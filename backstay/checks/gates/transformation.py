"""What the transformation made of the load: its grain and its columns."""

from collections.abc import Mapping, Sequence

from backstay.checks.gates import GatedTable
from backstay.checks.type_names import (
    cuts_precision,
    is_moment,
    is_number,
    is_safe_widening,
    is_text,
)
from backstay.domain.batch import Profile
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.numbers import percent
from backstay.domain.result import Result
from backstay.domain.shape import Field

_FAMILIES = (is_text, is_number, is_moment)


def fan_out(subject: GatedTable, before: Profile, after: Profile, most: float) -> Result:
    """Also by key, since rows that are lost elsewhere would hide it in the totals."""
    ratio = after.rows / before.rows if before.rows else float(after.rows > 0) * (most + 1)
    if before.keys and before.keyed and after.keys and after.keyed:
        ratio = max(ratio, (after.keyed / after.keys) / max(before.keyed / before.keys, 1))
    note = f"{before.rows:,} rows became {after.rows:,}"
    note += f", a fan-out of {ratio:.6g}" if before.rows else ""
    return subject.judged(Kind.FAN_OUT, ratio <= most, Severity.HIGH, note)


def duplicate_ratio(subject: GatedTable, after: Profile, max_percent: float) -> Result:
    if after.keys is None or after.keyed is None:
        return subject.unknown(Kind.DUPLICATE_RATIO, "the keys could not be counted")
    surplus = after.keyed - after.keys
    note = f"{surplus:,} of {after.rows:,} rows ({percent(surplus, after.rows)}) repeat a key"
    holds = 100 * surplus <= max_percent * after.rows
    return subject.judged(Kind.DUPLICATE_RATIO, holds, Severity.HIGH, note)


def carried_over(
    subject: GatedTable, expected: Mapping[str, str], after: Mapping[str, str]
) -> list[Result]:
    """`expected` holds the input's types, under the names that the output should have."""
    kind, results = Kind.SCHEMA_ALIGNMENT, []
    for column, old in expected.items():
        if column not in after:
            note = "the input has it, and the output does not; list it under dropped or renamed"
        elif cuts_precision(old, after[column]):
            note = f"{old} becomes {after[column]}, which can round its values"
        else:
            continue
        results.append(subject.judged(kind, False, Severity.MEDIUM, note, column, "input"))
    return results or [subject.passed(kind, "the input's columns are carried over")]


def fits_target(
    subject: GatedTable, after: Mapping[str, str], served: Sequence[Field]
) -> list[Result]:
    """High where publishing cannot work. Low where it depends on the values, or leaves a null."""
    kind, results = Kind.SCHEMA_ALIGNMENT, []
    for field in served:
        own = after.get(field.name)
        if own is None and not field.has_default:
            note, can_work = "the published table has it, and the batch does not", field.nullable
        elif own and own != field.type and not is_safe_widening(own, field.type):
            note = f"it is {own} in the batch, and {field.type} in the published table"
            can_work = any(is_a(own) and is_a(field.type) for is_a in _FAMILIES)
        else:
            continue
        severity = Severity.LOW if can_work else Severity.HIGH
        results.append(subject.judged(kind, False, severity, note, field.name, "serves"))
    return results or [subject.passed(kind, "the batch fits the published table")]
