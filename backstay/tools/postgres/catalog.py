"""The live schema: cheap fingerprints for all relations, full descriptions for a few."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import psycopg

from backstay.domain.online import is_spare
from backstay.domain.schema import Dependent, Relation, TableName
from backstay.tools.postgres.source import Connection, Source, explain, read_sql
from backstay.tools.system.documents import from_json

_ATTEMPTS = 3
LOCKED = "locked by another transaction"
UNSETTLED = "its definition kept changing during the scan"


class CatalogEntry(NamedTuple):
    name: TableName
    oid: int
    database: str
    fingerprint: str


@dataclass(frozen=True)
class RelationFilter:
    """Relations to look for. With neither names nor oids: every table and view."""

    names: Collection[TableName] = ()
    oids: Collection[int] = ()


@dataclass
class Snapshot:
    entries: list[CatalogEntry]
    relations: dict[int, Relation] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)


def read_snapshot(
    source: Source,
    wanted: RelationFilter,
    to_describe: Callable[[list[CatalogEntry]], Collection[int]],
) -> Snapshot:
    """One consistent state, in a number of statements that does not grow with the tables."""
    with source.connect() as connection:
        for _ in range(_ATTEMPTS):
            with source.transaction(connection):
                snapshot = Snapshot(read_entries(connection, wanted))
                oids = set(to_describe(snapshot.entries))
                if not oids:
                    return snapshot
                _describe(connection, snapshot, oids, source.settings.query_timeout_seconds)
            # PostgreSQL prints definitions from the newest catalog, not from our snapshot.
            with source.transaction(connection):
                moved = _moved_since(connection, [s for s in snapshot.entries if s.oid in oids])
            if not moved:
                break
            for oid in moved:
                snapshot.relations.pop(oid, None)
                snapshot.unreadable[oid] = UNSETTLED
    return snapshot


def _moved_since(connection: Connection, entries: list[CatalogEntry]) -> set[int]:
    """One that was dropped has moved too. Its first ANALYZE, as autovacuum runs it, is no move."""
    moved = set(entries)
    for before_analyze in (False, True):
        if moved:
            wanted = RelationFilter(oids=[each.oid for each in moved])
            moved -= set(read_entries(connection, wanted, before_analyze=before_analyze))
    return {each.oid for each in moved}


def read_relation(connection: Connection, name: TableName) -> Relation | None:
    """Within the caller's transaction. None if there is no such relation."""
    snapshot = Snapshot(read_entries(connection, RelationFilter([name])))
    if not snapshot.entries:
        return None
    oid = snapshot.entries[0].oid
    error = _describe(connection, snapshot, {oid}, seconds=0).get(oid)
    if isinstance(error, psycopg.Error) and (
        oid not in snapshot.relations or isinstance(error, psycopg.DataError)
    ):
        raise error
    if oid not in snapshot.relations or snapshot.relations[oid].dependents is None:
        raise psycopg.errors.LockNotAvailable
    return snapshot.relations[oid]


def read_relations(connection: Connection, entries: list[CatalogEntry]) -> dict[int, Relation]:
    """By oid and without their dependents, in a database that nobody else is using."""
    if not entries:
        return {}
    parameters = {"oids": [s.oid for s in entries], "database": entries[0].database}
    rows = connection.execute(read_sql("relations"), parameters)
    found = (_without_spares(from_json(Relation, document)) for (document,) in rows)
    return {relation.oid: relation for relation in found if relation.oid}


def read_digest(source: Source) -> str:
    with source.reading() as connection:
        ((digest,),) = connection.execute(read_sql("digest"))
    return str(digest)


def read_entries(
    connection: Connection, wanted: RelationFilter, *, before_analyze: bool = False
) -> list[CatalogEntry]:
    parameters = {
        "before_analyze": before_analyze,
        "everything": not (wanted.names or wanted.oids),
        "oids": list(wanted.oids),
        "schemas": [name.schema for name in wanted.names],
        "names": [name.name for name in wanted.names],
    }
    rows = connection.execute(read_sql("fingerprints"), parameters).fetchall()
    return [CatalogEntry(TableName(text_of(s), text_of(name)), *rest) for s, name, *rest in rows]


def text_of(raw: bytes) -> str:
    """A SQL_ASCII database may hold any bytes, and the server refuses to send those as text."""
    return raw.decode(errors="backslashreplace")


def _describe(
    connection: Connection, snapshot: Snapshot, oids: set[int], seconds: float
) -> dict[int, Exception]:
    """Fills the snapshot in, and gives the error of each relation that had one."""
    locked = connection.execute(read_sql("locked"), {"oids": list(oids)})
    snapshot.unreadable = {oid: LOCKED for (oid,) in locked}
    relations, deadline = snapshot.relations, time.monotonic() + seconds

    def add_relations(group: list[int]) -> None:
        parameters = {"oids": group, "database": snapshot.entries[0].database}
        for (document,) in connection.execute(read_sql("relations"), parameters):
            with suppress(ValueError):  # A definition prints as NULL once its object is dropped.
                relation = _without_spares(from_json(Relation, document))
                assert relation.oid
                relations[relation.oid] = relation

    def add_dependents(group: list[int]) -> None:
        found: dict[int, list[Dependent]] = {oid: [] for oid in group}
        for roots, document in connection.execute(read_sql("dependents"), {"oids": group}):
            dependent = from_json(Dependent, document)
            for oid in () if is_spare(dependent.name) else roots:
                found[oid].append(dependent)
        for oid, dependents in found.items():
            relations[oid] = replace(relations[oid], dependents=tuple(dependents))

    errors = _isolating(connection, oids - snapshot.unreadable.keys(), add_relations, deadline)
    for oid in oids - relations.keys():
        snapshot.unreadable.setdefault(oid, _reason(errors[oid]) if oid in errors else UNSETTLED)
    # Printing a view waits for every table that it reads. That must not fail the scan of this one.
    return errors | _isolating(connection, set(relations), add_dependents, deadline)


def _without_spares(relation: Relation) -> Relation:
    """What an online repair adds for a while is no drift."""
    columns = tuple(each for each in relation.columns if not is_spare(each.name))
    constraints = tuple(each for each in relation.constraints if not is_spare(each.name))
    return replace(relation, columns=columns, constraints=constraints)


def _isolating(
    connection: Connection, oids: set[int], read: Callable[[list[int]], None], deadline: float
) -> dict[int, Exception]:
    """Reads all at once. After an error it reads each half, down to the relations at fault."""
    errors: dict[int, Exception] = {}
    groups = [sorted(oids)] if oids else []
    while groups:
        group = groups.pop()
        try:
            with connection.transaction():
                read(group)
        except (psycopg.Error, ValueError) as error:
            if connection.broken:
                raise
            if len(group) > 1 and time.monotonic() < deadline:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
            else:
                errors |= dict.fromkeys(group, error)
    return errors


def _reason(error: Exception) -> str:
    if isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
        return LOCKED
    why = explain(error) if isinstance(error, psycopg.Error) else str(error)
    return f"its definition could not be read: {why}"
