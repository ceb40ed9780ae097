"""What must be true of staged rows before they are published, on any back end."""

from collections.abc import Collection, Iterable
from decimal import MAX_PREC, localcontext

from psycopg import sql

from backstay.checks.sql_tree import parse
from backstay.domain.errors import RefusedError
from backstay.domain.plan import Selection
from backstay.domain.quarantine import (
    NUMBER,
    RANGES_NAMED,
    InheritedTable,
    QuarantinedRows,
    RowTotals,
)
from backstay.domain.ranges import as_text, ranges_of
from backstay.domain.shape import Field, Shape


class UnverifiedError(RefusedError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The staged rows failed verification: {problem}. Nothing was published.")
        self.problem = problem


def added(tallies: Iterable[RowTotals]) -> RowTotals:
    total = RowTotals()
    with localcontext(prec=MAX_PREC):
        for tally in tallies:
            sums = {name: total.totals.get(name, 0) + n for name, n in tally.totals.items()}
            total = RowTotals(total.rows + tally.rows, total.totals | sums)
    return total


def require_balance(whole: RowTotals, kept: RowTotals, moved: RowTotals, expected: int) -> None:
    """`whole` is the table with the moved rows, and `kept` is the table without them."""
    parts = added([kept, moved])
    if moved.rows != expected:
        raise UnverifiedError(f"{expected:,} rows should have moved, but {moved.rows:,} did")
    if parts.rows != whole.rows:
        raise UnverifiedError(
            f"{kept.rows:,} rows and the {moved.rows:,} that moved do not add up to {whole.rows:,}"
        )
    for name in sorted(whole.totals.keys() | parts.totals.keys()):
        if whole.totals.get(name, 0) != parts.totals.get(name, 0):
            raise UnverifiedError(f"the total of {name} did not change by exactly the rows' amount")


def require_as_approved(selection: Selection, rows: int) -> None:
    if not rows:
        raise RefusedError(f"No row of {selection.table} is left to quarantine.")
    if selection.rows is not None and rows > selection.rows:
        raise RefusedError(
            f"{rows:,} rows would move now, and the approval is for {selection.rows:,}. "
            "Run `backstay plan` again."
        )


def require_all_held(quarantined: QuarantinedRows, found: int) -> None:
    assert quarantined.pending
    numbers = quarantined.pending.numbers
    if numbers is not None and found != len(numbers):
        raise not_all_in(quarantined.id, found, len(numbers))
    if numbers is None and found != quarantined.held:
        raise RefusedError(
            f"{quarantined.quarantine_table} has {found:,} of the quarantine batch's rows, and "
            f"should have {quarantined.held:,}. Someone has changed it. Name the rows, or dispose "
            "of the quarantine batch."
        )


def naming_matches(update: str) -> str:
    """A correction's UPDATE, which then gives the number of each row that it matches, last."""
    statement = parse(update)[0]["update_stmt"]
    target = statement["relation"]
    number = sql.Identifier(target.get("alias", {}).get("aliasname", target["relname"]), NUMBER)
    returns = statement.keys() & {"returning_list", "returning_clause"}
    return f"{update}\n{',' if returns else 'RETURNING'} {number.as_string()}"


def require_all_corrected(matched: Collection[int], rows: int) -> None:
    """A row that no statement matches would go back as bad as it was, on record as corrected."""
    if not matched:
        raise RefusedError(
            "The correction matches none of the chosen rows, so nothing was changed. Check its "
            "WHERE clauses, or reinstate the rows without a correction."
        )
    if len(matched) < rows:
        raise RefusedError(
            f"The correction matches only {len(matched):,} of the {rows:,} chosen rows, so nothing "
            f"was changed. Choose just the rows that it matches: "
            f"{as_text(ranges_of(matched), 10 * RANGES_NAMED)}."
        )


def way_back(
    quarantined: QuarantinedRows | InheritedTable, now: Shape
) -> list[tuple[Field, Field]]:
    """Each held column, and the one that it goes into. A column that was dropped has none."""
    numbered = {f.number: f for f in now.fields} if now.identity == quarantined.identity else {}
    taken = {numbered[old.number].name for old in quarantined.fields if old.number in numbered}
    named = {field.name: field for field in now.fields if field.name not in taken}
    return [
        (old, new)
        for old in quarantined.fields
        if (new := numbered.get(old.number) or named.get(old.name)) and not new.is_generated
    ]


def needed_since(quarantined: QuarantinedRows, now: Shape) -> list[Field]:
    """The columns that the table has gained, and that take no row without a value."""
    known = {new.name for _, new in way_back(quarantined, now)}
    known.update(field.name for field in quarantined.fields)
    known.update(quarantined.added_columns)
    return [f for f in now.fields if not (f.nullable or f.has_default or f.name in known)]


def member_way_back(
    quarantined: QuarantinedRows, parent: Shape, member: InheritedTable, now: Shape
) -> list[tuple[Field, Field]]:
    """The same for an inheritance child, which keeps a column that only its parent dropped."""
    inherited = way_back(quarantined, parent)
    held = {old.name: old for old in quarantined.fields if old not in dict(inherited)}
    held |= {new.name: old for old, new in (*way_back(member, now), *inherited)}
    return [
        (held[new.name], new) for new in now.fields if new.name in held and not new.is_generated
    ]


def not_all_in(batch_id: str, found: int, given: int) -> RefusedError:
    return RefusedError(
        f"The quarantine batch has {found:,} of the {given:,} row numbers given. "
        f"`backstay quarantine show {batch_id}` lists its rows."
    )
