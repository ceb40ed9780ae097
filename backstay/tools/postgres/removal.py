"""What deleting rows from a PostgreSQL table would touch, and the values that a cast refuses."""

from collections.abc import Iterator

from psycopg import sql

from backstay.checks.sql_names import column, identifier
from backstay.domain.plan import CastCheck, Hazard, HazardKind, Selection
from backstay.domain.shape import Shape
from backstay.tools.postgres.inheritance import about_tree
from backstay.tools.rows.mover import Fetch

_CHILDREN = """
SELECT count(*) FROM {child} AS child
WHERE ({own}) IN (SELECT {theirs} FROM {table} AS t JOIN {picked} AS picked ON {is_picked})
"""
_NOT_PICKED = """
AND NOT EXISTS (SELECT FROM {} AS p WHERE (p.part, p.place) = (child.tableoid, child.ctid))
"""
_BREAKING = "SELECT count(*) FROM {} AS t WHERE (t.tableoid, t.ctid) IN ({}) AND {}"
# Only trying a cast tells, on every version, whether it works.
_TRY_EACH = """
DECLARE
    backstay_row record;
    backstay_refused text[] := '{{}}';
BEGIN
    FOR backstay_row IN
        SELECT DISTINCT ON (CAST({column} AS text) COLLATE "C") {column} AS value FROM {table}
    LOOP
        BEGIN
            PERFORM {cast};
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR cannot_coerce THEN
            backstay_refused := backstay_refused || CAST(backstay_row.value AS text);
        END;
    END LOOP;
    PERFORM set_config({setting}, CAST(backstay_refused AS text), true);
END
"""


def child_hazards(fetch: Fetch, shape: Shape, picked: str) -> Iterator[Hazard]:
    """Whatever a foreign key does on delete, its rows would vanish, change, or stop the move."""
    for schema, name, is_own, pairs, parent in fetch(about_tree("children", shape)):
        query = sql.SQL(_CHILDREN).format(
            child=sql.Identifier(schema, name),
            own=sql.SQL(", ").join(sql.Identifier("child", own) for own, _ in pairs),
            theirs=sql.SQL(", ").join(column(theirs) for _, theirs in pairs),
            table=sql.SQL(parent) if parent else identifier(shape.name),
            picked=sql.SQL(picked),
            is_picked=sql.SQL(shape.engine.is_row("picked")),
        )
        if is_own:
            query += sql.SQL(_NOT_PICKED).format(sql.SQL(picked))
        if rows := fetch(query)[0][0]:
            message = f"Rows of {schema}.{name} refer to the rows that would move."
            yield Hazard(HazardKind.CHILD_ROWS, message, rows)


def constraint_hazards(fetch: Fetch, shape: Shape, picked: str) -> Iterator[Hazard]:
    """A NOT VALID constraint lets old rows stay, and does not let them in again."""
    places = sql.SQL("SELECT part, place FROM {} AS picked").format(sql.SQL(picked))
    for name, table, is_broken in fetch(about_tree("not_valid", shape)):
        query = sql.SQL(_BREAKING).format(sql.SQL(table), places, sql.SQL(is_broken))
        if rows := fetch(query)[0][0]:
            message = (
                f"The NOT VALID constraint {name} allows them to be reinstated only if they "
                "satisfy it."
            )
            yield Hazard(HazardKind.DATA_NOT_RECOVERABLE, message, rows)


def note_uncastable(fetch: Fetch, selection: Selection) -> None:
    """Into the settings from which the selection's queries read them."""
    for number, check in enumerate(selection.casts):
        body = sql.SQL(_TRY_EACH).format(
            column=sql.Identifier(check.column),
            table=identifier(selection.table),
            cast=sql.SQL(check.cast.replace(CastCheck.VALUE, "backstay_row.value")),
            setting=Selection.setting_of(number),
        )
        fetch(sql.SQL("DO {}").format(body.as_string()))
