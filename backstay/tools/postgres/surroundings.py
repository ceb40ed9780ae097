"""The hazards of a repair that lie around the table rather than in its rows."""

from collections.abc import Iterator

import psycopg
from psycopg import sql

from backstay.checks.held_tables import tables_held_by
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.schema import Relation
from backstay.tools.postgres.source import Connection, Source, read_sql

_NAMED = 5
_LEDGERS = {
    "flyway_schema_history": "Flyway",
    "alembic_version": "Alembic",
    "django_migrations": "Django",
    "schema_migrations": "golang-migrate",
}


def surrounding_hazards(
    source: Source, connection: Connection, plan: Plan, live: Relation, pinned: Relation | None
) -> Iterator[Hazard]:
    """`pinned` dates the drift. Without it, as for an undo, the ledgers are not consulted."""
    others, reads_rows = tables_held_by(plan.script)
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
    if (reads_rows or plan.target.rules) and size / 1e6 > source.settings.long_lock_megabytes:
        yield Hazard(
            HazardKind.LONG_LOCK,
            f"Readers and writers wait while {size / 1e6:,.0f} MB are read or rewritten, "
            f"in {', '.join(largest[:_NAMED])}{' and others' * (len(largest) > _NAMED)}.",
        )
    if publications:
        message = f"It is published in {', '.join(publications)}, and subscribers get no DDL."
        yield Hazard(HazardKind.REPLICATED, message)
    for schema, name in ledgers if pinned else ():
        if outcome := _ledger_since(connection, sql.Identifier(schema, name), drift_age):
            yield Hazard(
                HazardKind.MANAGED_BY_MIGRATIONS,
                f"{_LEDGERS[name]}'s ledger {schema}.{name} {outcome}. A repair outside it leaves "
                "the migrations untrue: `backstay export` gives the plan as the next one.",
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
