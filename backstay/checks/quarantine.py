"""What must be true of staged rows before they are published, on any back end."""

from collections.abc import Iterable
from decimal import MAX_PREC, localcontext

from backstay.domain.errors import RefusedError
from backstay.domain.plan import Selection
from backstay.domain.quarantine import Holding, Tally
from backstay.domain.shape import Field, Shape


class UnverifiedError(RefusedError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The staged rows failed verification: {problem}. Nothing was published.")


def added(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    with localcontext(prec=MAX_PREC):
        for tally in tallies:
            sums = {name: total.totals.get(name, 0) + n for name, n in tally.totals.items()}
            total = Tally(total.rows + tally.rows, total.totals | sums)
    return total


def require_balance(whole: Tally, kept: Tally, moved: Tally, expected: int) -> None:
    """`whole` is the table with the moved rows, and `kept` is the table without them."""
    parts = added([kept, moved])
    if moved.rows != expected:
        raise UnverifiedError(f"{expected:,} rows were to move, and {moved.rows:,} did")
    if parts.rows != whole.rows:
        raise UnverifiedError(
            f"{kept.rows:,} rows and the {moved.rows:,} that moved do not make {whole.rows:,}"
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


def require_all_held(holding: Holding, found: int) -> None:
    assert holding.pending
    numbers = holding.pending.numbers
    if numbers is not None and found != len(numbers):
        raise RefusedError(
            f"Only {found:,} of those {len(numbers):,} rows are in the batch. "
            f"`backstay quarantine show {holding.id}` lists its rows."
        )
    if numbers is None and found != holding.held:
        raise RefusedError(
            f"{holding.sibling} has {found:,} of the batch's rows, and should have "
            f"{holding.held:,}. Someone has changed it. Name the rows, or dispose of the batch."
        )


def way_back(holding: Holding, now: Shape) -> list[tuple[Field, Field]]:
    """Each held column, and the one that it goes into. A column that was dropped has none."""
    numbered = {f.number: f for f in now.fields} if now.identity == holding.identity else {}
    taken = {numbered[old.number].name for old in holding.fields if old.number in numbered}
    named = {field.name: field for field in now.fields if field.name not in taken}
    return [
        (old, new)
        for old in holding.fields
        if (new := numbered.get(old.number) or named.get(old.name)) and not new.is_generated
    ]
