"""Pinned schemas and their versions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select, tuple_

from backstay.domain.baseline import BaselineVersion
from backstay.domain.schema import Relation, TableName
from backstay.tools.store.records import Records, at, documents, place
from backstay.tools.store.tables import baseline_versions, baselines
from backstay.tools.system.documents import to_json

_NAMES_PER_QUERY = 400


class Marker(NamedTuple):
    """Enough of a baseline to tell that a table has not changed, without loading its schema."""

    version: int
    # Pinned with `pin --source`, and so watched whether or not a model depends on it.
    by_hand: bool
    database: str | None
    oid: int | None
    clean_fingerprint: str | None
    clean_at: str | None
    # Its disappearance was accepted.
    retired: bool

    def is_clean_at(self, database: str, fingerprint: str) -> bool:
        return self.clean_fingerprint == fingerprint and self.database == database


@dataclass(frozen=True)
class Pin:
    name: TableName
    relation: Relation | None
    # Set when the live table, at this fingerprint, equals the pinned one.
    clean_fingerprint: str | None = None
    accepted: tuple[str, ...] = ()
    renamed_from: TableName | None = None


class Baselines(Records):
    def sources(self) -> list[str]:
        return self._values(select(baselines.c.source).distinct())

    def pinned_by_hand(self) -> list[tuple[str, TableName]]:
        query = select(baselines.c.source, baselines.c.schema_name, baselines.c.table_name)
        rows = self._rows(query.where(baselines.c.by_hand))
        return [(source, TableName(schema, name)) for source, schema, name in rows]

    def without_baseline(self, source: str, names: Collection[TableName]) -> set[TableName]:
        query = select(baselines.c.schema_name, baselines.c.table_name).filter_by(source=source)
        if len(names) <= _NAMES_PER_QUERY:
            query = query.where(baselines.c.table_name.in_([each.name for each in names]))
        pinned = set(map(tuple, self._rows(query)))
        return {each for each in names if (each.schema, each.name) not in pinned}

    def markers(self, source: str) -> dict[TableName, Marker]:
        column = baselines.c
        fields = [column[name] for name in Marker._fields[:-1]]
        query = select(column.schema_name, column.table_name, *fields, column.document.is_(None))
        rows = self._rows(query.where(column.source == source))
        return {TableName(schema, name): Marker(*marker) for schema, name, *marker in rows}

    def relations(self, source: str, names: Collection[TableName]) -> dict[TableName, Relation]:
        column, found = baselines.c, list[Relation]()
        remaining = ((name.schema, name.name) for name in names)
        query = documents(baselines, column.source == source, column.document.is_not(None))
        with self._database.reading():
            while batch := list(islice(remaining, _NAMES_PER_QUERY)):
                among = tuple_(column.schema_name, column.table_name).in_(batch)
                found += self._documents(Relation, query.where(among))
        return {relation.name: relation for relation in found}

    def move(
        self, source: str, pins: Sequence[Pin], *, actor: str, reason: str, by_hand: bool = False
    ) -> None:
        """Record a new version of each baseline."""
        if not pins:
            return
        now, current, history = datetime.now(UTC), [], []
        with self._database.changing() as connection:
            markers = self.markers(source)
            for pin in pins:
                before = markers.get(pin.name)
                number = before.version + 1 if before else 1
                key = {"version": number, **place(source, pin.name)}
                earlier = markers.get(pin.renamed_from or pin.name)
                kept_by_hand = by_hand or bool(earlier and earlier.by_hand)
                current.append({**key, **_contents(pin, before), "by_hand": kept_by_hand})
                version = BaselineVersion(number, now, actor, reason, pin.relation, pin.accepted)
                history.append({**key, "document": to_json(version)})
            connection.execute(self._database.upsert(baselines), current)
            connection.execute(baseline_versions.insert(), history)

    def start(self, source: str, pins: Sequence[Pin], *, actor: str, reason: str) -> None:
        """Pin those that have no baseline, even if another process is doing the same."""
        if pins:
            with self._database.writing():
                pinned = {name for name, m in self.markers(source).items() if not m.retired}
                new = [pin for pin in pins if pin.name not in pinned]
                self.move(source, new, actor=actor, reason=reason)

    def anchor(self, source: str, pins: Sequence[Pin], markers: dict[TableName, Marker]) -> None:
        """Refresh physical markers, unless the baseline has moved since `markers` were read."""
        if not pins:
            return
        update = baselines.update().where(
            baselines.c.source == source,
            baselines.c.schema_name == bindparam("schema"),
            baselines.c.table_name == bindparam("name"),
            baselines.c.version == bindparam("read_at"),
        )
        rows = [
            {"schema": pin.name.schema, "name": pin.name.name, "read_at": markers[pin.name].version}
            | _contents(pin, markers[pin.name])
            for pin in pins
        ]
        self._change(update, rows)

    def history(self, source: str, name: TableName) -> list[BaselineVersion]:
        query = documents(baseline_versions, *at(baseline_versions, source, name))
        return self._documents(BaselineVersion, query.order_by(baseline_versions.c.version))


def _contents(pin: Pin, before: Marker | None) -> dict[str, Any]:
    last_clean = before.clean_at if before else None
    return {
        "database": pin.relation and pin.relation.database,
        "oid": pin.relation and pin.relation.oid,
        "clean_fingerprint": pin.clean_fingerprint,
        "clean_at": datetime.now(UTC).isoformat() if pin.clean_fingerprint else last_clean,
        "document": pin.relation and to_json(pin.relation),
    }
