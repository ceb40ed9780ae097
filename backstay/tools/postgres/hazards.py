"""Count, over all of a table's rows, what a plan would refuse or alter. Nothing is written."""

import json
from collections.abc import Callable
from functools import partial

import psycopg
from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.plan import CastCheck, Hazard, HazardKind, RowRule, Target
from backstay.tools.postgres.source import Connection, explain

_KEYS = 10
_BLIND = " The cast may round values without an error."
_INPUT_CHECKS_SINCE = 160_000
# For each verdict: how many rows, and the first keys.
Tally = dict[int, tuple[int, list[str]]]
_FAILS, _CHANGES = 1, 2

# Only the offending rows are kept, and the server spills them to disk.
_TALLY = """
WITH marked (key, verdict) AS MATERIALIZED ({marked})
SELECT verdict, count(*), ARRAY(SELECT key FROM marked m WHERE m.verdict = t.verdict LIMIT {keys})
FROM marked t
GROUP BY verdict
"""
# Tries the real cast on each row. It is slow, but needs neither version 16 nor a function.
_TRY_EACH = """
DECLARE
    backstay_row record;
    backstay_verdict int;
    backstay_counts bigint[] := '{{0, 0}}';
    backstay_keys jsonb := '[[], []]';
BEGIN
    FOR backstay_row IN SELECT {key} AS key, {column} AS value FROM {table} LOOP
        backstay_verdict := 1;
        BEGIN
            PERFORM {cast};
            backstay_verdict := 2;
            CONTINUE WHEN ({surely_same}) IS TRUE;
            CONTINUE WHEN ({changes}) IS NOT TRUE;
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR cannot_coerce THEN
            NULL;
        END;
        backstay_counts[backstay_verdict] := backstay_counts[backstay_verdict] + 1;
        IF backstay_counts[backstay_verdict] <= {keys} THEN
            backstay_keys := jsonb_insert(backstay_keys,
                ARRAY[(backstay_verdict - 1)::text, '{keys}'], to_jsonb(backstay_row.key));
        END IF;
    END LOOP;
    PERFORM set_config('backstay.result',
        json_build_array(backstay_counts, backstay_keys)::text, true);
END
"""


def count_hazards(
    connection: Connection, target: Target, before_each: Callable[[], None] = lambda: None
) -> list[Hazard]:
    """Within the caller's transaction. A check that cannot run is a hazard too."""
    hazards = []
    for cast in target.casts:
        before_each()
        hazards += _attempt(connection, partial(_cast_hazards, connection, target, cast), _BLIND)
    kinds = {hazard.kind for hazard in hazards}
    # The rules read the rows through the casts.
    if kinds.isdisjoint((HazardKind.UNCASTABLE_VALUES, HazardKind.ROWS_UNCHECKED)):
        for rule in target.rules:
            before_each()
            risk = f" {rule.message}" * rule.is_past
            hazards += _attempt(connection, partial(_rule_hazards, connection, rule), risk)
    elif HazardKind.ROWS_UNCHECKED in kinds:
        hazards += [Hazard(r.kind, r.message, is_past=True) for r in target.rules if r.is_past]
    return list(dict.fromkeys(hazards))


def _attempt(
    connection: Connection, count: Callable[[], list[Hazard]], risk: str = ""
) -> list[Hazard]:
    try:
        with connection.transaction():
            return count()
    except psycopg.Error as error:
        if connection.broken or isinstance(error, psycopg.errors.LockNotAvailable):
            raise
        message = f"The rows could not be checked: {explain(error)}.{risk}"
        return [Hazard(HazardKind.ROWS_UNCHECKED, message)]


def _rule_hazards(connection: Connection, rule: RowRule) -> list[Hazard]:
    marked = sql.SQL("SELECT *, 1 FROM ({}) AS found").format(sql.SQL(rule.query))
    found = _tally(connection, marked).values()
    return [Hazard(rule.kind, rule.message, n, tuple(keys), rule.is_past) for n, keys in found]


def _cast_hazards(connection: Connection, target: Target, check: CastCheck) -> list[Hazard]:
    try:
        with connection.transaction():
            tally = _tally(connection, _marked_rows(connection, target, check))
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.CannotCoerce):
        tally = _try_each(connection, target, check)
    fails = HazardKind.UNCASTABLE_VALUES, f"{check.column} cannot be cast to {check.target}."
    changes = HazardKind.VALUES_CHANGE, f"The cast to {check.target} would alter {check.column}."
    meanings = {_FAILS: fails, _CHANGES: changes}
    return [
        Hazard(*meanings[v], rows, tuple(keys)) for v, (rows, keys) in sorted(tally.items()) if rows
    ]


def _marked_rows(connection: Connection, target: Target, check: CastCheck) -> sql.Composed:
    parts = _parts(target, check, sql.Identifier(check.column).as_string())
    # Without the test for valid input, a value that fails ends the query.
    first = sql.SQL("{cast} IS NULL THEN 0").format(**parts)
    if check.parses_as and connection.info.server_version >= _INPUT_CHECKS_SINCE:
        first = sql.SQL("NOT pg_input_is_valid({}, {}) THEN 1").format(
            parts["column"], check.parses_as
        )
    verdict = sql.SQL(
        "CASE WHEN {first} WHEN {surely_same} THEN 0 WHEN {changes} THEN 2 ELSE 0 END"
    ).format(first=first, **parts)
    query = sql.SQL("SELECT {key}, {verdict} FROM {table} WHERE {verdict} > 0")
    return query.format(verdict=verdict, **parts)


def _tally(connection: Connection, marked: sql.Composed) -> Tally:
    rows = connection.execute(sql.SQL(_TALLY).format(marked=marked, keys=_KEYS), binary=True)
    return {verdict: (count, keys) for verdict, count, keys in rows}


def _try_each(connection: Connection, target: Target, check: CastCheck) -> Tally:
    body = sql.SQL(_TRY_EACH).format(keys=_KEYS, **_parts(target, check, "backstay_row.value"))
    connection.execute(sql.SQL("DO {}").format(body.as_string(connection)))
    ((result,),) = connection.execute("SELECT current_setting('backstay.result')")
    return dict(enumerate(zip(*json.loads(result), strict=True), start=_FAILS))


def _parts(target: Target, check: CastCheck, value: str) -> dict[str, sql.Composable]:
    return {
        "table": identifier(target.table),
        "key": sql.SQL(target.row_key),
        "column": sql.Identifier(check.column),
        "cast": sql.SQL(check.cast.replace(CastCheck.VALUE, value)),
        "surely_same": sql.SQL(check.surely_same.replace(CastCheck.VALUE, value)),
        "changes": sql.SQL(check.changes.replace(CastCheck.VALUE, value)),
    }
