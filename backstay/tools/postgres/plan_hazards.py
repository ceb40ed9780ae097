"""A plan's hazards: those in its tables' rows, and those that lie around the tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import psycopg
from psycopg import sql

from backstay.checks.locked_tables import tables_held_by
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.schema import Relation
from backstay.tools.postgres.hazards import count_hazards
from backstay.tools.postgres.source import Connection, Source, read_sql

_NAMED = 5
_OF_THE_WHOLE_PLAN = (HazardKind.LONG_LOCK, HazardKind.MANAGED_BY_MIGRATIONS)
_LEDGERS = {
    "flyway_schema_history": "Flyway",
    "alembic_version": "Alembic",
    "django_migrations": "Django",
    "schema_migrations": "golang-migrate",
}


def hazards_of(
    source: Source,
    connection: Connection,
    plan: Plan,
    sides: Sequence[tuple[Relation | None, Relation | None]],
    before_each: Callable[[], None] | None = None,
) -> list[Hazard]:
    """All of a plan's hazards. `sides` has each of its tables, as it is and as it was pinned.

    `before_each` is for the count under the lock, which leaves out what the plan does not affect.
    """
    found: list[Hazard] = []
    for target, (live, pinned) in zip(plan.targets, sides, strict=True):
        if live is None:
            continue
        rules = tuple(rule for rule in target.rules if not (before_each and rule.is_past))
        own = count_hazards(connection, replace(target, rules=rules), before_each or (lambda: None))
        own += _surrounding_hazards(source, connection, plan, live, pinned)
        for each in own:
            if each.kind is HazardKind.LONG_LOCK and any(h.kind is each.kind for h in found):
                continue
            is_named = plan.parts and each.kind not in _OF_THE_WHOLE_PLAN
            found.append(
                replace(each, message=f"{live.name}: {each.message}") if is_named else each
            )
    return list(dict.fromkeys(found))


def _surrounding_hazards(
    source: Source, connection: Connection, plan: Plan, live: Relation, pinned: Relation | None
) -> Iterator[Hazard]:
    """`pinned` dates the drift. Without it, as for an undo, the ledgers are not consulted."""
    held, reads_rows = tables_held_by(plan.script)
    others = held | {target.table for target in plan.targets if target.is_table}
    parameters = {
        "table": live.oid,
        "schemas": [other.schema for other in others],
        "names": [other.name for other in others],
        "seen_at": pinned and pinned.seen_at,
        "ledgers": list(_LEDGERS),
    }
    ((size, largest, publications, ledgers, drift_age),) = connection.execute(
        read_sql("surroundings"), parameters
    )
    is_on_table = not plan.adaptation
    reads_rows = reads_rows or (is_on_table and any(target.rules for target in plan.targets))
    if reads_rows and not plan.stages and size / 1e6 > source.settings.long_lock_megabytes:
        yield Hazard(
            HazardKind.LONG_LOCK,
            f"Readers and writers wait while {size / 1e6:,.0f} MB are read or rewritten, "
            f"in {', '.join(largest[:_NAMED])}{' and others' * (len(largest) > _NAMED)}.",
        )
    if publications and is_on_table:
        message = f"It is published in {', '.join(publications)}, and subscribers get no DDL."
        yield Hazard(HazardKind.REPLICATED, message)
    for schema, name in ledgers if pinned else ():
        if outcome := _ledger_since(connection, sql.Identifier(schema, name), drift_age):
            yield Hazard(
                HazardKind.MANAGED_BY_MIGRATIONS,
                f"{_LEDGERS[name]}'s ledger {schema}.{name} {outcome}. After a repair outside "
                "that tool, the migrations no longer match the table. `backstay export` prints "
                "the plan as a new migration.",
            )


def _ledger_since(connection: Connection, ledger: sql.Identifier, age: int) -> str | None:
    """Each of these tools writes its ledger in the migration's transaction or just after it."""
    query = sql.SQL("SELECT EXISTS (SELECT FROM {} WHERE age(xmin) BETWEEN 0 AND {})")
    try:
        with connection.transaction():
            ((advanced,),) = connection.execute(query.format(ledger, age))
    except psycopg.errors.InsufficientPrivilege:
        return "may have advanced with the drift; grant SELECT on it to find out"
    return "advanced with the drift" if advanced else None
