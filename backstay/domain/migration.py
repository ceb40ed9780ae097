"""A proposed migration, and what running it would do."""

from dataclasses import dataclass
from enum import StrEnum

from backstay.domain.damage import Damage
from backstay.domain.finding import AffectedModel, Finding, Severity, Suppressed, Unchecked
from backstay.domain.protection import Owner
from backstay.domain.schema import TableName


@dataclass(frozen=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Failure:
    """Why the run ended early."""

    place: Place
    # In PostgreSQL's own words.
    error: str
    advice: str | None = None
    # False where the copy may be to blame, and the migration may be sound.
    is_certain: bool = True

    def __str__(self) -> str:
        outcome = "The migration fails" if self.is_certain else "The check could not continue"
        return f"{outcome}: {self.error}" + (f" ({self.advice})" if self.advice else "")


@dataclass(frozen=True)
class Reach:
    model: AffectedModel
    owners: tuple[Owner, ...]
    path: tuple[str, ...]

    def __str__(self) -> str:
        owners = ", ".join(map(str, self.owners)) or "none in DataHub"
        return (
            f"{self.model.name} is {self.model.certainty.adverb} affected. Owner: {owners}. "
            f"Path: {' → '.join(self.path)}"
        )


@dataclass(frozen=True)
class ShippedAdaptation:
    """What gives the models the old shape, if it goes out together with the migration."""

    # What it does for each table.
    summaries: dict[TableName, str]
    # To run after the migration, and a patch to the dbt project.
    sql: str
    patch: str | None
    notes: tuple[str, ...]

    @property
    def pieces(self) -> list[tuple[str, str]]:
        """Each with its title."""
        titled = {
            "To keep the models working, end the migration with": self.sql,
            "To keep the models working, apply this patch in the dbt project": self.patch,
        }
        return [(title, text) for title, text in titled.items() if text]


@dataclass(frozen=True)
class Prediction:
    """A finding that a scan would report after the migration."""

    finding: Finding
    place: Place
    reach: tuple[Reach, ...]
    table_owners: tuple[Owner, ...]
    safer: str | None
    # What the report's adaptation does about it, or why it has none.
    adaptation: str | None = None
    is_adapted: bool = False

    def __str__(self) -> str:
        return f"{self.place}: {self.finding.severity}: {self.finding.summary}"

    @property
    def details(self) -> list[str]:
        lines = [
            f"It also changes: {effect.table}, {effect.change}" for effect in self.finding.effects
        ]
        lines += map(str, self.reach)
        if self.table_owners:
            lines.append(f"The table's owner: {', '.join(map(str, self.table_owners))}")
        if self.adaptation:
            lines.append(
                f"{'Adaptation' if self.is_adapted else 'No adaptation'}: {self.adaptation}"
            )
        return [*lines, f"Safer: {self.safer}"] if self.safer else lines


class MigrationVerdict(StrEnum):
    PASSED = "passed"
    BLOCKED = "blocked"
    FAILED = "failed"
    INCOMPLETE = "incomplete"


@dataclass(frozen=True)
class MigrationReport:
    fail_on: Severity
    files: tuple[str, ...] = ()
    predictions: tuple[Prediction, ...] = ()
    failure: Failure | None = None
    checked: int = 0
    unchecked: tuple[Unchecked, ...] = ()
    suppressed: tuple[Suppressed, ...] = ()
    # What was left out or assumed.
    notes: tuple[str, ...] = ()
    adaptation: ShippedAdaptation | None = None
    # On a sample of rows: after the migration, and after its adaptation too.
    damage: tuple[Damage, ...] = ()
    damage_left: tuple[Damage, ...] = ()

    @property
    def damage_lines(self) -> list[str]:
        return [*map(str, self.damage), *(f"With the adaptation: {d}" for d in self.damage_left)]

    def blocks(self, prediction: Prediction) -> bool:
        return prediction.finding.severity.rank >= self.fail_on.rank

    @property
    def gaps(self) -> list[str]:
        return [f"{item.table} is unchecked: {item.reason}" for item in self.unchecked]

    @property
    def remarks(self) -> list[str]:
        return [*(line for item in self.suppressed for line in item.lines), *self.notes]

    @property
    def status(self) -> str:
        """The status that a scan would report."""
        if self.predictions:
            return "drift"
        return "incomplete" if self.failure or self.unchecked else "clean"

    @property
    def verdict(self) -> MigrationVerdict:
        if self.failure and self.failure.is_certain:
            return MigrationVerdict.FAILED
        if any(map(self.blocks, self.predictions)):
            return MigrationVerdict.BLOCKED
        return (
            MigrationVerdict.INCOMPLETE
            if self.failure or self.unchecked
            else MigrationVerdict.PASSED
        )

    @property
    def exit_code(self) -> int:
        return {MigrationVerdict.PASSED: 0, MigrationVerdict.INCOMPLETE: 3}.get(self.verdict, 1)

    @property
    def summary(self) -> str:
        if not self.files:
            return "Passed: there is no migration to run."
        blocking = sum(map(self.blocks, self.predictions))
        return (
            f"{self.verdict.capitalize()}. Findings: {len(self.predictions):,}, of which "
            f"{blocking:,} at {self.fail_on} or above. Files: {len(self.files):,}. "
            f"Tables and views: {self.checked:,}."
        )
