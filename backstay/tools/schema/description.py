"""The present schemas of tables outside PostgreSQL: from Iceberg, an engine or DataHub."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from psycopg import sql

from backstay.checks.catalog_schema import columns_of
from backstay.checks.sql_names import joined
from backstay.domain.errors import OutOfTimeError, QueryError, UnavailableError
from backstay.domain.finding import Finding
from backstay.domain.schema import Constraint, ConstraintKind, Expression, Relation, TableName
from backstay.domain.shape import Engine
from backstay.tools.datahub.catalog import is_removed
from backstay.tools.datahub.connect import open_catalog
from backstay.tools.datahub.source import CatalogSource
from backstay.tools.datahub.urns import key
from backstay.tools.engines import connect
from backstay.tools.iceberg.lake import Lake
from backstay.tools.live.source import LiveSource

if TYPE_CHECKING:
    from backstay.tools.live.connection import Connection, Table

_NO_SCHEMA = "DataHub has no columns for it any more; check what its ingestion is allowed to read"
_NO_CAP = 2**40
_UNDATED = "DataHub does not say when it last ingested it"


@dataclass
class Description:
    # By the name that was asked for. A table that no longer exists is left out.
    relations: dict[TableName, Relation] = field(default_factory=dict)
    unreadable: dict[TableName, str] = field(default_factory=dict)
    # Why the schema, though it was read, may be out of date.
    stale: dict[TableName, str] = field(default_factory=dict)
    # For DataHub: when it last ingested the table that it has gone longest without.
    oldest_at: datetime | None = None


def of_lake(
    lake: Lake, names: Collection[TableName] | None, pinned: Mapping[TableName, Relation]
) -> Description:
    """With no names, of all its tables. A renamed table is looked for in its namespace."""
    with lake.catalog() as catalog:
        from backstay.tools.iceberg.schema import read_relations, table_names

        found = read_relations(catalog, list(table_names(catalog)) if names is None else names)
        gone = {pinned[name].oid: name for name in pinned.keys() - found.keys()}
        for namespace in {name.schema for name in gone.values()}:
            others = set(table_names(catalog, tuple(namespace.split(".")))) - found.keys()
            renamed = read_relations(catalog, others).values()
            found |= {gone[each.oid]: each for each in renamed if each.oid in gone}
    return Description(found)


def with_writers(lake: Lake, findings: list[Finding]) -> list[Finding]:
    """Each change of a column says which snapshot and writer first had it."""
    with lake.catalog() as catalog:
        from backstay.tools.iceberg.schema import find_table, first_write

        tables = {name: find_table(catalog, name) for name in {f.table for f in findings}}

    def noted(finding: Finding) -> Finding:
        if not (finding.column and (table := tables[finding.table])):
            return finding
        notes = finding.note, first_write(table, finding.column)
        return replace(finding, note="; ".join(filter(None, notes)))

    return list(map(noted, findings))


def read_tables(source: LiveSource, names: Collection[TableName] | None) -> list["Table"]:
    seconds = source.settings.query_timeout_seconds
    try:
        with connect(source, seconds) as connection:
            return connection.describe(names, seconds)
    except QueryError as error:
        raise UnavailableError(f"Source {source.name}: {error}.") from None


def of_live_source(source: LiveSource, names: Collection[TableName] | None) -> Description:
    """With no names, of all its tables."""
    from backstay.tools.live.connection import NoSuchTableError

    tables, found = {table.name: table for table in read_tables(source, names)}, Description()
    folded = {str(name).lower(): table for name, table in tables.items()}
    with connect(source, source.settings.query_timeout_seconds) as connection:
        for name in tables if names is None else names:
            try:
                # Both hide the tables that the user may not read, and MySQL single columns too.
                if name not in tables or source.engine is Engine.MYSQL:
                    _select_nothing(source, connection, name)
            except NoSuchTableError:
                continue
            except OutOfTimeError as error:
                raise UnavailableError(f"Source {source.name}: {error}.") from None
            except QueryError as error:
                found.unreadable[name] = f"it cannot be read: {error}"
                continue
            if table := tables.get(name) or folded.get(str(name).lower()):
                found.relations[name] = _relation(name, table)
            else:
                found.unreadable[name] = "the engine can read it, but does not list its columns"
    return found


def of_catalog(source: CatalogSource, urns: Mapping[TableName, str]) -> Description:
    with open_catalog(source.datahub) as catalog:
        # First, so that an ingestion in between cannot make an old schema look new.
        times = catalog.last_observed(urns.values(), "schemaMetadata")
        entities = catalog.read(urns.values(), ["schemaMetadata", "status"])
    found, now = Description(), datetime.now(UTC)
    for name, urn in urns.items():
        if is_removed(entity := entities.get(urn, {})):
            continue
        if not (fields := entity.get("schemaMetadata", {}).get("fields")):
            found.unreadable[name] = _NO_SCHEMA
            continue
        found.relations[name] = Relation(name, tuple(columns_of(fields, key(urn).platform)))
        if not (at := times.get(urn)):
            found.stale[name] = _UNDATED
            continue
        found.oldest_at = min(found.oldest_at or at, at)
        if now - at > timedelta(hours=source.datahub.max_age_hours):
            found.stale[name] = (
                f"DataHub last ingested it on {at:%Y-%m-%d at %H:%M} UTC, which is more than "
                f"{source.datahub.max_age_hours:g} hours ago; run its ingestion"
            )
    return found


def _select_nothing(source: LiveSource, connection: "Connection", name: TableName) -> None:
    query = f"SELECT * FROM {connection.dialect.table_sql(name)} LIMIT 0"
    connection.query(query, source.settings.query_timeout_seconds, _NO_CAP)


def _relation(name: TableName, table: "Table") -> Relation:
    def constraint(index: str, columns: list[str]) -> Constraint:
        kind = ConstraintKind.PRIMARY_KEY if index == table.primary_key else ConstraintKind.UNIQUE
        text = f"{kind.upper()} ({joined(map(sql.Identifier, columns)).as_string()})"
        return Constraint(index, kind, Expression(text), tuple(columns))

    keys = tuple(constraint(*each) for each in sorted(table.keys.items()))
    return Relation(name, tuple(table.columns), keys)
