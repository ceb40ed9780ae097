"""Copies a SQLite store into PostgreSQL in one transaction, which commits only if both agree."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from sqlalchemy import Connection, Table, func, select

from backstay.domain.errors import RefusedError, UnavailableError
from backstay.tools.store.postgres import SCHEMA, PostgresDatabase
from backstay.tools.store.sqlite import SqliteDatabase
from backstay.tools.store.tables import generation, metadata, scans

_ROWS_AT_ONCE = 200
# A store has rows in these before anything worth keeping is in it.
_BOOKKEEPING = (generation, scans)
_RECORDS = [table for table in metadata.sorted_tables if table not in _BOOKKEEPING]

# For each table, and for the checkpoints: a count, and a checksum that ignores their order.
Contents = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class CopyResult:
    source: str
    target: str
    # By table.
    rows: dict[str, int]
    checkpoints: int
    # False if an earlier run had done it.
    is_new: bool


def copy_store(source: SqliteDatabase, target: PostgresDatabase) -> CopyResult:
    with source.alone(), source.reading() as old, source.checkpoints() as old_saver:
        expected = _contents(old, old_saver)
        # That saver makes its tables, which it cannot do in a transaction, and explains its errors.
        with target.checkpoints(), target.writing() as new:
            driver: Any = new.connection.driver_connection
            new_saver = PostgresSaver(driver)
            found = _contents(new, new_saver)
            if is_new := found != expected:
                _require_empty(target, found)
                for table in metadata.sorted_tables:
                    _copy_table(table, old, new)
                _copy_checkpoints(old_saver, new_saver)
                _require_same(target, _contents(new, new_saver), expected)
    rows = {name: count for name, (count, _) in expected.items()}
    checkpoints = rows.pop("checkpoints")
    return CopyResult(source.name, target.name, rows, checkpoints, is_new)


def _require_empty(target: PostgresDatabase, found: Contents) -> None:
    if held := [name for name, (count, _) in found.items() if count]:
        raise RefusedError(
            f"The state store {target.name} already holds other data, in {', '.join(held)}. "
            "Nothing was copied. Set url under [store] to an empty database or, if that data is "
            f"not needed, drop the schema {SCHEMA} there."
        )


def _require_same(target: PostgresDatabase, found: Contents, expected: Contents) -> None:
    if differing := [name for name in expected if found[name] != expected[name]]:
        raise UnavailableError(
            f"The copy differed from the original in {', '.join(differing)}, so it was rolled "
            f"back. Check that nothing else changes {target.name}, and try again."
        )


def _copy_table(table: Table, old: Connection, new: Connection) -> None:
    new.execute(table.delete())
    for rows in old.execute(select(table)).mappings().partitions(_ROWS_AT_ONCE):
        new.execute(table.insert(), [dict(row) for row in rows])
    if (number := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, number.name)
        new.execute(select(func.setval(sequence, func.max(number))))


def _copy_checkpoints(old: SqliteSaver, new: PostgresSaver) -> None:
    """Through the savers, since each lays its tables out in its own way."""
    with old.cursor(transaction=False) as cursor:
        # A saver takes these, but does not give them back. They order a step's writes.
        paths = dict(cursor.execute("SELECT DISTINCT task_id, task_path FROM writes"))
    for saved in old.list(None):
        parent = saved.parent_config or {
            "configurable": saved.config["configurable"] | {"checkpoint_id": None}
        }
        new.put(parent, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])
        by_task = defaultdict(list)
        for task, channel, value in saved.pending_writes or ():
            by_task[task].append((channel, value))
        for task, writes in by_task.items():
            new.put_writes(saved.config, writes, task, paths[task])


def _contents(connection: Connection, saver: BaseCheckpointSaver[Any]) -> Contents:
    found = {}
    for table in _RECORDS:
        query = select(table).execution_options(yield_per=_ROWS_AT_ONCE)
        found[table.name] = _sum([_checksum(tuple(row)) for row in connection.execute(query)])
    checkpoints = [
        _checksum([each.config, each.parent_config, each.checkpoint])
        + sum(_checksum([each.config, write]) for write in each.pending_writes or ())
        for each in saver.list(None)
    ]
    return found | {"checkpoints": _sum(checkpoints)}


def _checksum(value: object) -> int:
    text = json.dumps(value, sort_keys=True, default=repr)
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def _sum(checksums: list[int]) -> tuple[int, int]:
    return len(checksums), sum(checksums)
