"""A view or dbt model that gives a changed table its old shape, and the debt that this leaves."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from backstay.domain.origin import Inverse
from backstay.domain.schema import Column, Dependent, Relation, TableName

# Stands in a query for the table. No name or value holds this character.
TABLE = "\1"


@dataclass(frozen=True)
class Correction:
    """Which rows of a table have changed values, and how to take the change back."""

    column: str
    inverse: Inverse
    time_column: str
    start: datetime
    # The rest is SQL on a row of the table. This is true of the segment's rows.
    segment: str
    # The row's time, as a timestamptz, and the condition that it is not before the start.
    moment: str
    since: str
    # True of one changed row for as long as nobody has backfilled it.
    witness: str
    # Above zero for a value that looks normal, and its mean on normal values.
    normality: str
    usual_normality: float
    # Set once the producer writes the old values again.
    until: str | None = None
    # The literals in `segment` and `witness` that are row values.
    row_values: tuple[str, ...] = ()

    @property
    def rows(self) -> str:
        return " AND ".join(filter(None, [self.since, self.until, self.segment]))


@dataclass(frozen=True)
class DbtPatch:
    """A change to dbt models' files, or a new file with a view. A person applies it."""

    # Each file's path in the project, and its new text.
    files: tuple[tuple[str, str], ...]
    diff: str
    # What the patched models build, and all that dbt builds from that for the ML models.
    tables: tuple[TableName, ...]
    # From the rehearsal: the SQL that each of those compiled to.
    compiled: tuple[tuple[TableName, str], ...] = ()


@dataclass(frozen=True)
class Adaptation:
    # Stands in the comments that it adds to dbt models. Empty for a plan that only removes one.
    mark: str
    # The table's name now, and the columns that it restores, by their old names.
    table: TableName
    columns: tuple[str, ...] = ()
    # The table in its old shape.
    query: str = ""
    # The views that it redefines, as they were.
    originals: tuple[Dependent, ...] = ()
    compatibility_view: TableName | None = None
    # The models that have to be pointed at that view, by name.
    to_repoint: tuple[str, ...] = ()
    # The tables that dbt builds with the mark in their SQL.
    patched: tuple[TableName, ...] = ()
    correction: Correction | None = None
    # True of a row with a value that the old type cannot hold.
    reads_as_null: str | None = None
    # The plans of the adaptations that this one removes, and their marks.
    replaces: tuple[str, ...] = ()
    replaced_marks: tuple[str, ...] = ()

    def is_taken_back(self, before: Relation, now: Relation | None) -> bool:
        """Whether the table has the shape again that it had `before` the drift."""

        def facts(column: Column | None) -> object:
            return column and (column.type, column.labels, column.collation)

        if self.correction or not self.mark or now is None or now.name != before.name:
            return False
        return all(facts(before.column(name)) == facts(now.column(name)) for name in self.columns)


class DebtState(StrEnum):
    # A person has yet to merge the patch, or to point the models at the view.
    PENDING = "pending"
    HOLDING = "holding"
    # The producer has backfilled the values, or writes the old ones again.
    OUTDATED = "outdated"
    ENDED = "ended"


@dataclass(frozen=True)
class Debt:
    """What has become of an adaptation since its plan was applied."""

    state: DebtState
    owner: str
    since: datetime
    # The views that the plan redefined, as PostgreSQL printed them then.
    views: tuple[tuple[TableName, str], ...] = ()
    # As last counted.
    null_rows: int = 0
    # Why the rows could not be checked.
    problem: str | None = None
    is_off: bool = False
    reverted_at: datetime | None = None

    @property
    def news(self) -> str:
        """What the producer has done, for an outdated correction."""
        if self.is_off:
            return "the first changed row has been backfilled or is gone, so the correction is off"
        when = f"{self.reverted_at:%Y-%m-%d %H:%M} UTC"
        return f"the values look right again from {when} on, so those rows are corrected twice"
