"""What two sweeps of a table's metadata hint at."""

from collections.abc import Iterator
from datetime import datetime

from backstay.domain.health import ColumnFigures, Hint, Signal, TableMetadata
from backstay.domain.kind import Kind
from backstay.domain.numbers import as_number, percent

# Too little to miss a goal, even all together: only a profile can do that.
_WEIGHT = 0.3
_NULL_RISE = 0.05
_MAGNITUDES = 10
_ROWS_LOST = 0.1
_SURGE = 3


def hints_from(
    before: TableMetadata, now: TableMetadata, usual_rows: float | None, at: datetime
) -> list[Hint]:
    """`usual_rows` is what a whole period brings."""
    changes = _changes(before, now, usual_rows)
    return [Hint(at, Signal(text, _WEIGHT), kind, column) for text, kind, column in changes]


def _changes(
    before: TableMetadata, now: TableMetadata, usual_rows: float | None
) -> Iterator[tuple[str, Kind | None, str | None]]:
    for writer in now.writers if before.writers else ():
        if writer not in before.writers:
            yield f"a new writer, {writer}, has committed", None, None
    for number, old in before.columns.items():
        if new := now.columns.get(number):
            yield from ((text, kind, old.name) for text, kind in _column_changes(old, new))
        else:
            yield f"the column {old.name} was dropped", None, old.name
    for number in now.columns.keys() - before.columns.keys():
        yield f"the column {now.columns[number].name} was added", None, now.columns[number].name
    if before.rows and now.rows is not None:
        if now.rows < (1 - _ROWS_LOST) * before.rows:
            yield f"it shrank from {before.rows:,} rows to {now.rows:,}", Kind.STABLE_VOLUME, None
        elif usual_rows and now.rows - before.rows > _SURGE * usual_rows:
            yield f"{now.rows - before.rows:,} rows came at once", None, None


def _column_changes(old: ColumnFigures, new: ColumnFigures) -> Iterator[tuple[str, Kind | None]]:
    if new.name != old.name:
        yield f"the column {old.name} was renamed to {new.name}", None
    if new.type != old.type:
        yield f"{old.name} changed from {old.type} to {new.type}", None
    if old.null_share is not None and (new.null_share or 0) > old.null_share + _NULL_RISE:
        shares = f"{percent(old.null_share, 1)} to {percent(new.null_share or 0, 1)}"
        yield f"metadata shows the nulls of {old.name} rising from {shares}", Kind.COMPLETENESS
    if old.magnitude and new.magnitude:
        ratio = new.magnitude / old.magnitude
        if max(ratio, 1 / ratio) >= _MAGNITUDES:
            times = as_number(float(f"{ratio:.3g}"))
            text = f"metadata shows the range of {old.name} at {times} times what it was"
            yield text, Kind.STABLE_DISTRIBUTION
