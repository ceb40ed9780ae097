"""An Iceberg table's schema by field id, and what its metadata says of a change to it."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.types import IcebergType, ListType, MapType, StructType

from backstay.checks.foreign_types import STRUCT, standard_type
from backstay.domain.origin import Clue, ClueKind
from backstay.domain.schema import Column, Relation, TableName
from backstay.tools.iceberg.metadata import writer_of

# Each table takes a request to the catalog and one to its files.
_AT_ONCE = 8
_MOST_METADATA_FILES = 100


def path_of(name: TableName) -> tuple[str, ...]:
    return (*name.schema.split("."), name.name)


def find_table(catalog: Catalog, name: TableName) -> Table | None:
    """In another letter case too, as engines that fold names have written it."""
    for spelling in dict.fromkeys([name, TableName(name.schema.lower(), name.name.lower())]):
        with suppress(NoSuchTableError, NoSuchNamespaceError):
            return catalog.load_table(path_of(spelling))
    return None


def table_names(catalog: Catalog, namespace: tuple[str, ...] = ()) -> Iterator[TableName]:
    """In that namespace, and in those within it."""
    with suppress(NoSuchNamespaceError):
        for *path, name in catalog.list_tables(namespace) if namespace else ():
            yield TableName(".".join(path), name)
        for inner in catalog.list_namespaces(namespace):
            if len(inner) > len(namespace):
                yield from table_names(catalog, tuple(inner))


def read_relations(catalog: Catalog, names: Collection[TableName]) -> dict[TableName, Relation]:
    """Leaves out those that do not exist."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        tables = zip(names, pool.map(partial(find_table, catalog), names), strict=True)
        return {name: _relation(catalog, name, table) for name, table in tables if table}


def first_write(table: Table, column: str) -> str:
    """A change of schema makes no snapshot, so this is as near as Iceberg comes to its author."""
    schemas, number = table.schemas(), _field_id(table, column)
    now = _state(table.schema(), number)
    is_now = {key for key, schema in schemas.items() if _state(schema, number) == now}
    line = list(ancestors_of(table.current_snapshot(), table.metadata))
    since = list(takewhile(lambda snapshot: snapshot.schema_id in is_now, line))
    if not since:
        return "no rows have been written since"
    first = f"snapshot {since[-1].snapshot_id} of the writer {writer_of(since[-1])}"
    if len(since) == len(line) and since[-1].parent_snapshot_id:
        return f"the oldest snapshot that has not expired has it already ({first})"
    return f"first written by {first}"


def last_change(table: Table, column: str) -> Iterator[Clue]:
    """From the log of earlier metadata files, for as far as those are still there."""
    number, at = _field_id(table, column), table.metadata.last_updated_ms
    now = _state(table.schema(), number)
    for entry in table.metadata.metadata_log[::-1][:_MOST_METADATA_FILES] if number else ():
        try:
            earlier = FromInputFile.table_metadata(table.io.new_input(entry.metadata_file))
        except FileNotFoundError:
            return
        if _state(earlier.schema(), number) != now:
            text = f"a new schema changed {column}; {first_write(table, column)}"
            yield Clue(ClueKind.DDL, text, datetime.fromtimestamp(at / 1000, UTC))
            return
        at = entry.timestamp_ms


def _relation(catalog: Catalog, name: TableName, table: Table) -> Relation:
    """Partitions and sort order are left out, since no reader sees them."""
    summary = (snapshot := table.current_snapshot()) and snapshot.summary
    return Relation(
        name,
        tuple(_columns(table.schema().as_struct())),
        database=f"lake {catalog.name}",
        oid=table.metadata.table_uuid.int >> 65,
        has_rows=bool(summary and summary.get("total-records") != "0"),
    )


def _columns(kind: IcebergType, prefix: str = "") -> Iterator[Column]:
    if isinstance(kind, ListType | MapType):
        inner = kind.element_type if isinstance(kind, ListType) else kind.value_type
        yield from _columns(inner, prefix)
    for field in kind.fields if isinstance(kind, StructType) else ():
        name = prefix + field.name
        yield Column(name, _type_name(field.field_type), field.optional, number=field.field_id)
        yield from _columns(field.field_type, f"{name}.")


def _type_name(kind: IcebergType) -> str:
    if isinstance(kind, ListType):
        return f"{_type_name(kind.element_type)}[]"
    if isinstance(kind, MapType):
        return f"map({_type_name(kind.key_type)}, {_type_name(kind.value_type)})"
    return STRUCT if isinstance(kind, StructType) else standard_type(str(kind), "iceberg")


def _field_id(table: Table, column: str) -> int | None:
    """Of the field that last had this name."""
    for schema in (table.schema(), *reversed(table.metadata.schemas)):
        for each in _columns(schema.as_struct()):
            if each.name == column:
                return each.number
    return None


def _state(schema: Schema, number: int | None) -> Column | None:
    return next((each for each in _columns(schema.as_struct()) if each.number == number), None)
