"""Taking rows out of a PostgreSQL table, only if a rehearsal shows that they can come back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import sql

from backstay.checks.quarantine import UnverifiedError, require_balance
from backstay.checks.sql_names import column, identifier
from backstay.checks.type_names import is_fractional, is_number
from backstay.domain.errors import RefusedError
from backstay.domain.quarantine import BOOKKEEPING, QuarantinedRows, RowTotals
from backstay.domain.shape import Field, Shape
from backstay.tools.postgres import quarantine_table, reinstating, triggers
from backstay.tools.postgres.executor import Attempt, refusal
from backstay.tools.postgres.inheritance import Describe, only
from backstay.tools.postgres.reinstating import ExpectedRows, Insertion
from backstay.tools.rows.mover import Fetch

# The selection's result, with each row's number.
PICKED = "pg_temp.backstay_picked"

_LIST = sql.SQL(", ")
_WAY_OUT = "Disable it for the move, or correct the rows where they are"
_JOIN = "{table} AS t JOIN {picked} AS picked ON {is_picked}"
_COPY = "INSERT INTO {} ({}) SELECT {}, picked.number, picked.reason, {}, {}, {} FROM {}"
_DELETE = "DELETE FROM {table} AS t USING {picked} AS picked WHERE {is_picked}"
_PLACES = "SELECT coalesce(sum(hashtidextended({}, {}::bigint)), 0) FROM {}"


@dataclass(frozen=True)
class RowMove:
    """The picked rows of a locked table, on their way into its quarantine table."""

    run: Attempt
    describe: Describe
    shape: Shape
    quarantined: QuarantinedRows
    rows: int
    # A person has accepted that a NOT VALID constraint will not let some of them back.
    may_break_constraints: bool

    def carry_out(self) -> None:
        fetch, connection = self.run.fetch, self.run.connection
        self._copy()
        held = quarantine_table.rows_of(self.quarantined)
        planned = list(
            reinstating.insertions(fetch, self.describe, self.quarantined, self.shape, held)
        )
        originals = [self._original(each) for each in planned]
        others = triggers.OtherTables(fetch, self.shape)
        with connection.transaction() as first:
            self._delete()
            with connection.transaction(force_rollback=True):
                self._rehearse(planned, originals)
                altered = others.altered()
                afterwards = others.checksums(altered)
            if altered:
                raise psycopg.Rollback(first)
        if altered:
            # Such as a count that triggers keep. Only now is it known which tables to compare.
            _require_restored(others.checksums(altered), afterwards)
            others.altered()
            self._delete()
            if not others.altered() <= altered:
                raise UnverifiedError(
                    "a trigger altered another table, which it does not do every time"
                )

    def _copy(self) -> None:
        quarantined, shape = self.quarantined, self.shape
        tables = [(only(member.table), member.fields) for member in quarantined.members]
        for table, added in tables or [(sql.Composed([identifier(shape.name)]), ())]:
            names = [field.name for field in (*shape.fields, *added)]
            copy = sql.SQL(_COPY).format(
                identifier(quarantined.quarantine_table),
                _LIST.join(map(sql.Identifier, (*BOOKKEEPING, *names))),
                quarantined.id,
                quarantined.detector,
                quarantined.at,
                _LIST.join(sql.SQL("CAST({} AS text)").format(column(name)) for name in names),
                self._on_picked(_JOIN, table),
            )
            self.run.fetch(copy)

    def _original(self, insertion: Insertion) -> ExpectedRows:
        """Taken from the rows themselves, so that it also shows what their copy fails to hold."""
        rows = sql.SQL("(SELECT t.* FROM {})").format(self._on_picked(_JOIN, insertion.within))
        total = reinstating.checksum(self.run.fetch, rows, list(map(column, insertion.columns)))
        return ExpectedRows(insertion.within, insertion.columns, total)

    def _delete(self) -> None:
        fetch, shape, table = self.run.fetch, self.shape, identifier(self.shape.name)
        own = {f.name: (column(f.name), f) for f in shape.fields}
        held = {f.name: (reinstating.held_value(f.name, f), f) for f in shape.fields}
        all_places = sql.SQL(_PLACES).format(*map(sql.SQL, ("ctid", "tableoid")), table)
        picked_places = sql.SQL(_PLACES).format(*map(sql.SQL, ("place", "part", PICKED)))
        before, places = _tally(fetch, table, own), fetch(all_places)[0][0]
        triggers.write(self.run, shape, [self._on_picked(_DELETE, table)])
        after = _tally(fetch, table, own)
        if (left := before.rows - after.rows) != self.rows:
            raise UnverifiedError(
                f"{self.rows:,} rows should have moved, but {left:,} left the table, because a "
                f"trigger or rule on {shape.name} changes what a DELETE does. {_WAY_OUT}"
            )
        moved = _tally(fetch, quarantine_table.rows_of(self.quarantined), held)
        require_balance(before, after, moved, self.rows)
        # Any change to a row gives it another ctid.
        if fetch(all_places)[0][0] != places - fetch(picked_places)[0][0]:
            raise UnverifiedError(
                f"a trigger or rule altered rows that should have stayed. {_WAY_OUT}"
            )

    def _rehearse(self, planned: Sequence[Insertion], originals: Sequence[ExpectedRows]) -> None:
        try:
            reinstating.put_back(self.run, self.shape, planned, originals, self.rows)
        except UnverifiedError as error:
            raise _no_way_back(error.problem) from error
        except psycopg.OperationalError:  # A lock, the time limit or the connection.
            raise
        except psycopg.Error as error:
            if not (self.may_break_constraints and isinstance(error, psycopg.IntegrityError)):
                raise _no_way_back(refusal(error)) from error

    def _on_picked(self, template: str, table: sql.Composable) -> sql.Composed:
        is_picked = sql.SQL(self.shape.engine.is_row("picked"))
        return sql.SQL(template).format(table=table, picked=sql.SQL(PICKED), is_picked=is_picked)


def _no_way_back(problem: str) -> RefusedError:
    return RefusedError(
        "The rows were not moved, because a rehearsal could not put them back as they are: "
        f"{problem}. Remove that cause and try again, or correct the rows where they are."
    )


def _require_restored(before: Mapping[str, object], after: Mapping[str, object]) -> None:
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) is None or before[name] != after.get(name):
            is_unread = name in before and before[name] is None
            why = (
                "the role in repair_url may not read it to compare"
                if is_unread
                else "reinstating the rows would not leave it as it is"
            )
            advice = f"Grant it SELECT on {name}" if is_unread else _WAY_OUT
            raise UnverifiedError(
                f"a trigger or rule alters another table, {name}, and {why}. {advice}"
            )


def _tally(
    fetch: Fetch, rows: sql.Composable, values: Mapping[str, tuple[sql.Composable, Field]]
) -> RowTotals:
    """As numeric, whose sums are exact. NaN and infinity would swallow the rest."""
    sums = {
        name: sql.SQL(
            "coalesce(sum(CAST({0} AS numeric)) FILTER (WHERE {0} > '-Infinity' "
            "AND {0} < 'Infinity'), 0)"
            if is_fractional(field.type)
            else "coalesce(sum(CAST({0} AS numeric)), 0)"
        ).format(value)
        for name, (value, field) in values.items()
        if is_number(field.type)
    }
    listed = _LIST.join([sql.SQL("count(*)"), *sums.values()])
    ((count, *totals),) = fetch(sql.SQL("SELECT {} FROM {} AS t").format(listed, rows))
    return RowTotals(count, dict(zip(sums, totals, strict=True)))
