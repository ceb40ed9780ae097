"""What a file in `kinds/` states about its kind of drift."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from backstay.checks.drift.meaning import KnownChanges
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, Relation

# How serious a change is, what was pinned, and what is live.
Change = tuple[Severity, str | None, str | None]


def ask_first(why: str) -> str:
    return f"Have the models' owners adapt first, since {why}."


def add_a_column(which: str) -> str:
    return (
        f"Add a new column {which}, backfill it from {{column}} and write to both, switch the "
        "models to it, then drop {column} in a later migration."
    )


@dataclass(frozen=True)
class Rule:
    # One sentence, which a code review shows.
    description: str
    _: KW_ONLY
    # How to undo the change by hand.
    advice: str = "Revert it by hand, and the next scan resolves the case."
    # How a migration can make the change safely. It may use {table}, {column} and {after}.
    safer: str = ask_first("they may rely on how it is now")
    names_a_column: ClassVar[bool] = False


@dataclass(frozen=True)
class TableRule(Rule):
    """`compare` is given the pinned table and the live one."""

    compare: Callable[[Relation, Relation, KnownChanges], Change | None] | None = None


@dataclass(frozen=True)
class ColumnRule(Rule):
    """`compare` is given each pinned column and the live column that it has become."""

    compare: Callable[[Column, Column, KnownChanges], Change | None] | None = None
    _: KW_ONLY
    # It is not reported on a column that has one of these, since they have the same cause.
    explained_by: tuple[Kind, ...] = ()
    # DataHub records the fact, so it can be compared even where the baseline has only that record.
    is_in_datahub: bool = False
    names_a_column: ClassVar[bool] = True
