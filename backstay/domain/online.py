"""A change of type in stages, none of which stops the table's writers for long."""

from dataclasses import dataclass

# Starts the name of each column, function, index and constraint that exists only between the first
# stage and the switch. No check sees them.
SPARE = "backstay_spare_"
# Triggers fire in the order of their names, and this one has to see what the others leave.
SPARE_TRIGGER = f"~{SPARE}"


def is_spare(name: str) -> bool:
    return name.startswith((SPARE, SPARE_TRIGGER))


@dataclass(frozen=True)
class Stages:
    """What comes before the switch, which is the plan's own statements."""

    # The pinned columns that get a new one in their place.
    columns: tuple[str, ...]
    # One transaction that adds those columns, and the trigger that keeps them in step.
    expand: tuple[str, ...]
    # An UPDATE of the rows whose place in the table's file is from $1 up to $2.
    backfill: str
    # Each index's name, and the statement that builds it concurrently.
    indexes: tuple[tuple[str, str], ...]
    # Each constraint's name, the statement that adds it as NOT VALID, and its validation.
    constraints: tuple[tuple[str, str, str], ...]
    analyze: str
    # One transaction that removes whatever the stages have added.
    abandon: tuple[str, ...]
    # The names that the columns have until the switch, and a digest of what hangs on them.
    live_columns: tuple[str, ...]
    facts: str

    @property
    def statements(self) -> tuple[str, ...]:
        indexes = (statement for _, statement in self.indexes)
        constraints = (each for _, *statements in self.constraints for each in statements)
        return *self.expand, self.backfill, *indexes, *constraints, self.analyze
