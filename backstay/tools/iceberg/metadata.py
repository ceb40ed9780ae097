"""What an Iceberg table's snapshots, manifests and schema say. No data file is opened."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice, takewhile

from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of
from pyiceberg.types import ListType, NestedField, PrimitiveType

from backstay.checks.type_names import is_number
from backstay.domain.health import ColumnFigures, TableMetadata
from backstay.domain.origin import Clue, ClueKind
from backstay.domain.schema import TableName
from backstay.domain.shape import Engine, Field, Shape

# In the summary of each snapshot that Backstay makes.
TRANSFER = "backstay.transfer"

# As PostgreSQL would call each type, and its category there.
_TYPES = {
    "boolean": ("boolean", "B"),
    "int": ("integer", "N"),
    "long": ("bigint", "N"),
    "float": ("real", "N"),
    "double": ("double precision", "N"),
    "date": ("date", "D"),
    "time": ("time without time zone", "D"),
    "timestamp": ("timestamp without time zone", "D"),
    "timestamptz": ("timestamp with time zone", "D"),
    "string": ("text", "S"),
    "uuid": ("uuid", "U"),
    "binary": ("bytea", "U"),
}
# These stay the same from one run of a job to the next, unlike an application's id.
_WRITER_KEYS = ("engine-name", "engine-version", "app-name", "writer", "trino_user")
# Older versions of these engines leave only such an id.
_ENGINE_KEYS = {"trino_query_id": "Trino", "spark.app.id": "Spark", "flink.job-id": "Flink"}
_MAX_SNAPSHOTS = 200
_MAX_WRITERS = 100


def type_named(name: str) -> str | None:
    name = name.strip().lower()
    if decimal := re.fullmatch(r"(?:decimal|numeric) ?(\(\d+, ?\d+\))?", name):
        return "numeric" + (decimal[1] or "").replace(" ", "")
    known = {kind: kind for kind, _ in _TYPES.values()} | {k: v[0] for k, v in _TYPES.items()}
    return known.get(name)


def shape_of(name: TableName, table: Table) -> Shape:
    fields = tuple(map(_field, table.schema().fields))
    return Shape(name, fields, identity=str(table.metadata.table_uuid), engine=Engine.DUCKDB)


def metadata_of(table: Table, earlier: TableMetadata | None) -> TableMetadata:
    current, seen = table.current_snapshot(), earlier.snapshot if earlier else None
    line = takewhile(lambda each: each.snapshot_id != seen, ancestors_of(current, table.metadata))
    writes = list(filter(_brings_data, islice(line, _MAX_SNAPSHOTS)))
    added = list(_files_added(table, current, writes)) if current and writes else []
    before = earlier.columns if earlier else {}
    writers = [*(earlier.writers if earlier else ()), *map(writer_of, writes)]
    rows = current.summary.get("total-records") if current and current.summary else None
    return TableMetadata(
        f"{current and current.snapshot_id} {table.metadata.current_schema_id}",
        {f.field_id: _figures(f, added, before.get(f.field_id)) for f in table.schema().fields},
        int(rows) if rows else None,
        tuple(dict.fromkeys(writers))[-_MAX_WRITERS:],
        datetime.fromtimestamp(writes[0].timestamp_ms / 1000, UTC)
        if writes
        else (earlier.written_at if earlier else None),
        current.snapshot_id if current else None,
    )


def first_writes(table: Table) -> list[Clue]:
    """Of each writer but the oldest snapshot's, which may have been writing for much longer."""
    line = islice(ancestors_of(table.current_snapshot(), table.metadata), _MAX_SNAPSHOTS)
    first = {writer_of(each): each for each in line if _brings_data(each)}
    times = sorted((each.timestamp_ms / 1000, name) for name, each in first.items())
    return [
        Clue(ClueKind.WRITER, f"{name} began to write to it", datetime.fromtimestamp(at, UTC), name)
        for at, name in times[1:]
    ]


def _field(field: NestedField) -> Field:
    own = str(field.field_type)
    other = "A" if isinstance(field.field_type, ListType) else "N" if own[:7] == "decimal" else "C"
    kind, category = _TYPES.get(own, (type_named(own) or own, other))
    return Field(
        field.name, kind, own, category, field.optional, False, field.field_id, engine=Engine.DUCKDB
    )


def _brings_data(snapshot: Snapshot) -> bool:
    """Neither a compaction nor a quarantine does."""
    summary = snapshot.summary
    return not summary or not (summary.operation is Operation.REPLACE or summary.get(TRANSFER))


def writer_of(snapshot: Snapshot) -> str:
    properties = snapshot.summary.additional_properties if snapshot.summary else {}
    engine = next((name for key, name in _ENGINE_KEYS.items() if key in properties), "unnamed")
    return " ".join(filter(None, map(properties.get, _WRITER_KEYS)))[:100] or engine


def _files_added(table: Table, current: Snapshot, by: Sequence[Snapshot]) -> Iterator[DataFile]:
    ids = {snapshot.snapshot_id for snapshot in by}
    for manifest in current.manifests(table.io):
        if manifest.added_snapshot_id in ids:
            for entry in manifest.fetch_manifest_entry(table.io):
                if entry.snapshot_id in ids and entry.data_file.content is DataFileContent.DATA:
                    yield entry.data_file


def _figures(
    field: NestedField, files: Sequence[DataFile], earlier: ColumnFigures | None
) -> ColumnFigures:
    """Of the new files, and as before where they do not tell."""
    null_share, magnitude = (earlier.null_share, earlier.magnitude) if earlier else (None, None)
    number, kind = field.field_id, field.field_type
    counted = [file for file in files if number in (file.null_value_counts or {})]
    if rows := sum(file.record_count for file in counted):
        null_share = sum(file.null_value_counts[number] for file in counted) / rows
    if is_number(_field(field).type) and isinstance(kind, PrimitiveType):
        sides = (side or {} for file in files for side in (file.lower_bounds, file.upper_bounds))
        bounds = (abs(float(from_bytes(kind, side[number]))) for side in sides if number in side)
        magnitude = max(filter(math.isfinite, bounds), default=magnitude)
    return ColumnFigures(field.name, str(kind), null_share, magnitude)
