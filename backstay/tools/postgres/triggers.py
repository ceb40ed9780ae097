"""Triggers and rules while rows move: running them, pausing them, and seeing what they wrote."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from psycopg import errors, sql

from backstay.domain.errors import RefusedError
from backstay.domain.shape import Shape
from backstay.tools.postgres.executor import Attempt
from backstay.tools.postgres.inheritance import about_tree, tree_of
from backstay.tools.postgres.source import explain
from backstay.tools.rows.mover import Fetch

_SCHEMAS = """
SELECT DISTINCT p.pronamespace::regnamespace::text
FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid WHERE g.tgrelid IN {} ORDER BY 1
"""
# With row_security off, a policy on a trigger's own tables would be an error. The moving rows
# have been read with it off, so no policy hides any of them.
_AS_APPLICATION = """
SELECT pg_catalog.set_config('row_security', 'on', true), pg_catalog.set_config(
    'search_path',
    pg_catalog.concat_ws(', ', 'pg_catalog', NULLIF(reset_val, ''), {}::pg_catalog.text, 'pg_temp'),
    true)
FROM pg_catalog.pg_settings WHERE name = 'search_path'
"""
_AS_BACKSTAY = "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL row_security = off"
_MODES = {"O": "", "A": "ALWAYS", "R": "REPLICA"}

_IS_BLIND = """
SELECT NOT current_setting('track_counts')::bool
       AND EXISTS (SELECT FROM pg_class WHERE oid IN {} AND (relhastriggers OR relhasrules))
"""
# TRUNCATE and DROP count no rows, and show by their lock. So does a write to a foreign table.
# The audit trail prunes itself when a trigger is paused.
_WRITES = """
WITH held AS MATERIALIZED (
    SELECT relation AS oid, bool_or(mode = 'AccessExclusiveLock') AS is_exclusive FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation'
      AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
    GROUP BY 1
)
SELECT oid::bigint, writes FROM (
    SELECT oid, coalesce(is_exclusive OR relkind = 'f' AND is_exclusive IS NOT NULL, false)::int
                + pg_stat_get_xact_tuples_updated(oid)
                + pg_stat_get_xact_tuples_deleted(oid) AS writes
    FROM pg_class c FULL JOIN held USING (oid)
    WHERE c.oid IS NULL
       OR relkind IN ('r', 'm', 'f') AND relpersistence <> 't' AND oid NOT IN {}
          AND (relnamespace::regnamespace::text NOT IN ('pg_catalog', 'backstay_audit')
               OR relname = 'pg_largeobject_metadata' OR relname = 'pg_largeobject')
) AS counted
WHERE writes > 0
"""
_READABLE = """
SELECT oid::regclass::text, has_table_privilege(oid, 'SELECT') AND NOT row_security_active(oid)
                            AND has_schema_privilege(relnamespace, 'USAGE')
FROM pg_class WHERE oid = ANY ({}::oid[]) AND relkind IN ('r', 'm', 'f') AND relpersistence <> 't'
"""
_CHECKSUM = "SELECT count(*), sum(hashtextextended(CAST(t.* AS text), 0)) FROM ONLY {} AS t"


class Trigger(NamedTuple):
    """Or a rule."""

    # As SQL.
    table: str
    kind: str
    name: str
    mode: str
    # It gets the row before it is stored.
    comes_first: bool

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.name}"


def insert_triggers(fetch: Fetch, shape: Shape) -> list[Trigger]:
    return [Trigger(*row) for row in fetch(about_tree("insert_triggers", shape))]


def write(run: Attempt, shape: Shape, statements: Sequence[sql.Composed]) -> None:
    """As an application would, so that triggers and checks find what they name without a schema."""
    functions = (name for (name,) in run.fetch(sql.SQL(_SCHEMAS).format(tree_of(shape))))
    schemas = [sql.Identifier(shape.name.schema).as_string(), *functions, "public"]
    run.fetch(sql.SQL(_AS_APPLICATION).format(", ".join(schemas)))
    try:
        for statement in statements:
            run.fetch(statement)
        # A deferred trigger would otherwise run after the verification.
        run.fetch(sql.SQL("SET CONSTRAINTS ALL IMMEDIATE").format())
    except (errors.UndefinedFunction, errors.UndefinedTable, errors.UndefinedObject) as error:
        raise RefusedError(
            f"A trigger or check of {shape.name} failed, and nothing was changed: "
            f"{explain(error)}. Add its schema to the search_path of the role in repair_url."
        ) from error
    run.connection.execute(_AS_BACKSTAY)


@contextmanager
def paused(fetch: Fetch, triggers: Sequence[Trigger]) -> Iterator[None]:
    """No other session sees it. After an error, the rollback enables them."""

    def alter(each: Trigger, action: str) -> None:
        words = map(sql.SQL, (each.table, action, each.kind))
        fetch(sql.SQL("ALTER TABLE ONLY {} {} {} {}").format(*words, sql.Identifier(each.name)))

    for trigger in triggers:
        alter(trigger, "DISABLE")
    yield
    for trigger in triggers:
        alter(trigger, f"ENABLE {_MODES[trigger.mode]}")


class OtherTables:
    """Notices where this transaction does more than add rows, outside one table."""

    def __init__(self, fetch: Fetch, shape: Shape) -> None:
        if fetch(sql.SQL(_IS_BLIND).format(tree_of(shape)))[0][0]:
            raise RefusedError(
                f"With track_counts off, what the triggers, rules and foreign keys of {shape.name} "
                "do to other tables cannot be verified. Turn it on for the role in repair_url."
            )
        self._fetch, self._query = fetch, sql.SQL(_WRITES).format(tree_of(shape))
        self._seen = set(fetch(self._query))

    def altered(self) -> set[int]:
        """The oids of those that were altered since it was last asked."""
        earlier, self._seen = self._seen, set(self._fetch(self._query))
        return {oid for oid, _ in self._seen - earlier}

    def checksums(self, oids: Collection[int]) -> dict[str, object]:
        """By name. One that may not be read has None."""
        return {
            name: self._fetch(sql.SQL(_CHECKSUM).format(sql.SQL(name))) if is_readable else None
            for name, is_readable in self._fetch(sql.SQL(_READABLE).format(list(oids)))
        }
