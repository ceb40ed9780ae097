"""The live schema: cheap fingerprints for all relations, full descriptions for a few."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import psycopg

from backstay.domain.schema import Dependent, Relation, TableName
from backstay.tools.documents import from_json
from backstay.tools.postgres.source import Connection, Source, read_sql

_ATTEMPTS = 3
LOCKED = "locked by another transaction"
UNSETTLED = "its definition kept changing during the scan"


class Sighting(NamedTuple):
    name: TableName
    oid: int
    database: str
    fingerprint: str


@dataclass(frozen=True)
class Wanted:
    """Relations to look for. With neither names nor oids: every table and view."""

    names: Collection[TableName] = ()
    oids: Collection[int] = ()


@dataclass
class Snapshot:
    sightings: list[Sighting]
    relations: dict[int, Relation] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)


def read_snapshot(
    source: Source, wanted: Wanted, to_describe: Callable[[list[Sighting]], Collection[int]]
) -> Snapshot:
    """One consistent state, in a number of statements that does not grow with the tables."""
    with source.connect() as connection:
        for _ in range(_ATTEMPTS):
            with source.transaction(connection):
                snapshot = Snapshot(read_sightings(connection, wanted))
                oids = set(to_describe(snapshot.sightings))
                if not oids:
                    return snapshot
                try:
                    with connection.transaction():
                        _describe(connection, snapshot, oids)
                except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                    # A lock arrived after we looked. The next attempt will see it in pg_locks.
                    snapshot.unreadable = dict.fromkeys(oids, LOCKED)
                    continue
                except (psycopg.errors.UndefinedTable, psycopg.errors.InternalError_):
                    # It was dropped while being printed.
                    snapshot.unreadable = dict.fromkeys(oids, UNSETTLED)
                    continue
            # PostgreSQL prints definitions from the newest catalog, not from our snapshot.
            with source.transaction(connection):
                afterwards = set(read_sightings(connection, Wanted(oids=oids)))
            moved = {s.oid for s in snapshot.sightings if s not in afterwards} & set(
                snapshot.relations
            )
            if not moved:
                break
            for oid in moved:
                del snapshot.relations[oid]
                snapshot.unreadable[oid] = UNSETTLED
    return snapshot


def read_relation(connection: Connection, name: TableName) -> Relation | None:
    """Within the caller's transaction. None if there is no such relation."""
    snapshot = Snapshot(read_sightings(connection, Wanted([name])))
    if not snapshot.sightings:
        return None
    oid = snapshot.sightings[0].oid
    _describe(connection, snapshot, {oid})
    if oid not in snapshot.relations or snapshot.relations[oid].dependents is None:
        raise psycopg.errors.LockNotAvailable
    return snapshot.relations[oid]


def read_relations(connection: Connection, sightings: list[Sighting]) -> dict[int, Relation]:
    """By oid and without their dependents, in a database that nobody else is using."""
    if not sightings:
        return {}
    parameters = {"oids": [s.oid for s in sightings], "database": sightings[0].database}
    rows = connection.execute(read_sql("relations"), parameters)
    found = (from_json(Relation, document) for (document,) in rows)
    return {relation.oid: relation for relation in found if relation.oid}


def read_digest(source: Source) -> str:
    with source.reading() as connection:
        ((digest,),) = connection.execute(read_sql("digest"))
    return str(digest)


def read_sightings(connection: Connection, wanted: Wanted) -> list[Sighting]:
    parameters = {
        "everything": not (wanted.names or wanted.oids),
        "oids": list(wanted.oids),
        "schemas": [name.schema for name in wanted.names],
        "names": [name.name for name in wanted.names],
    }
    rows = connection.execute(read_sql("fingerprints"), parameters).fetchall()
    return [Sighting(TableName(schema, name), *rest) for schema, name, *rest in rows]


def _describe(connection: Connection, snapshot: Snapshot, oids: set[int]) -> None:
    locked = connection.execute(read_sql("locked"), {"oids": list(oids)})
    snapshot.unreadable = {oid: LOCKED for (oid,) in locked}
    parameters = {
        "oids": list(oids - set(snapshot.unreadable)),
        "database": snapshot.sightings[0].database,
    }
    for (document,) in connection.execute(read_sql("relations"), parameters):
        try:
            relation = from_json(Relation, document)
        except ValueError:
            continue  # A definition prints as NULL once its object is dropped.
        assert relation.oid
        snapshot.relations[relation.oid] = relation
    for oid in oids - set(snapshot.relations):
        snapshot.unreadable.setdefault(oid, UNSETTLED)
    # Printing a view waits for every table that it reads. That must not fail the scan of this one.
    unreadable = (psycopg.OperationalError, psycopg.InternalError, psycopg.errors.UndefinedTable)
    try:
        with connection.transaction():
            _add_dependents(connection, snapshot.relations)
    except (*unreadable, ValueError):
        if connection.broken:
            raise


def _add_dependents(connection: Connection, relations: dict[int, Relation]) -> None:
    found: dict[int, list[Dependent]] = {oid: [] for oid in relations}
    for oids, document in connection.execute(read_sql("dependents"), {"oids": list(relations)}):
        dependent = from_json(Dependent, document)
        for oid in oids:
            found[oid].append(dependent)
    for oid, dependents in found.items():
        relations[oid] = replace(relations[oid], dependents=tuple(dependents))
