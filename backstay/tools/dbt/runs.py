"""Tell a view that a dbt run has yet to create again from one that is gone.

dbt builds a view or table under another name, swaps it in, and drops the old one with CASCADE.
That takes every view on top with it, until that view's own turn comes.
"""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from backstay.domain.comparison import Pair
from backstay.domain.finding import VIEW_DROPPED
from backstay.domain.schema import TableName
from backstay.tools.postgres.catalog import RelationFilter, read_entries
from backstay.tools.postgres.source import Source
from backstay.tools.store import Store

LONGEST_RUN = timedelta(hours=1)
# How long a service waits for a run whose sessions' application_name does not start with dbt.
GRACE = timedelta(seconds=30)
BACKUP_SUFFIX = "__dbt_backup"

# dbt closes its connection after each model, so one look may fall between two.
_LOOKS, _PAUSE_SECONDS = 10, 0.1
# Any role sees other sessions' application_name. A replica sees none of the primary's sessions.
_ACTIVITY = """
SELECT EXISTS (SELECT FROM pg_stat_activity
               WHERE datname = current_database() AND application_name ~* '^dbt'),
       pg_is_in_recovery()
"""


def awaited_views(
    source: Source, store: Store, pairs: Mapping[TableName, Pair], *, is_patient: bool
) -> dict[TableName, datetime]:
    """The views that are not to be judged yet, each with the time at which it was first missed.

    `is_patient` is for a service, which will look again in a moment.
    """
    missing = {name: pair for name, pair in pairs.items() if _is_displaced(pair)}
    if not missing:
        return {}
    now, last = datetime.now(UTC), store.activity.scans().get(source.name)
    earlier = {u.table: u.rebuilding_since for u in (last.unchecked if last else ())}
    since = {name: earlier.get(name) or now for name in missing.keys() - _reported(source, store)}
    since = {name: start for name, start in since.items() if now - start < LONGEST_RUN}
    if not since:
        return {}
    is_running, is_replica, back = _look(source, [n for n in since if missing[n].live is None])

    def is_awaited(name: TableName) -> bool:
        pair = missing[name]
        is_of_dbt = bool(pair.table and pair.table.dbt)
        if is_running or name in back or (is_replica and is_of_dbt):
            return True
        has_signs = is_of_dbt or pair.live or earlier.get(name) or _lost_its_input(pair, pairs)
        return is_patient and bool(has_signs) and now - since[name] < GRACE

    return {name: start for name, start in since.items() if is_awaited(name)}


def _is_displaced(pair: Pair) -> bool:
    if not (pair.pinned and pair.pinned.view):
        return False
    return pair.live is None or any(read.name.endswith(BACKUP_SUFFIX) for read in pair.live.reads)


def _lost_its_input(view: Pair, pairs: Mapping[TableName, Pair]) -> bool:
    inputs = (pairs[name] for name in view.inputs if name in pairs)
    return any(p.is_built and p.pinned and p.live and p.live.oid != p.pinned.oid for p in inputs)


def _reported(source: Source, store: Store) -> set[TableName]:
    """A view that is known to be gone stays so during the next run."""
    cases = store.cases.current(source.name)
    effects = (e for case in cases.values() for f in case.findings for e in f.effects)
    gone = {name for name, case in cases.items() if any(f.diff is None for f in case.findings)}
    return gone | {effect.table for effect in effects if effect.change == VIEW_DROPPED}


def _look(source: Source, views: list[TableName]) -> tuple[bool, bool, set[TableName]]:
    """Whether dbt is connected, whether this is a replica, and which views are back by now."""
    with source.connect() as connection:
        for _ in range(_LOOKS):
            with source.transaction(connection):
                ((is_running, is_replica),) = connection.execute(_ACTIVITY)
            if is_running:
                return True, is_replica, set()
            time.sleep(_PAUSE_SECONDS)
        with source.transaction(connection):
            back = read_entries(connection, RelationFilter(views)) if views else []
    return False, is_replica, {entry.name for entry in back}
