"""What the online form of a repair has to know of the table, beyond its schema."""

from dataclasses import dataclass

from backstay.domain.finding import stable_id


@dataclass(frozen=True)
class ColumnIndex:
    """An index on a column that is to be replaced, under the table's live names."""

    name: str
    definition: str
    # Such as "PRIMARY KEY", if it belongs to a constraint.
    key: str | None = None
    trimmings: tuple[str, ...] = ()


@dataclass(frozen=True)
class OnlineFacts:
    megabytes: float
    obstacles: tuple[str, ...] = ()
    indexes: tuple[ColumnIndex, ...] = ()
    # The statements that give the new columns the old ones' comments and grants.
    trimmings: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        """Of all that a plan is made from."""
        return stable_id(repr((self.indexes, self.trimmings)))
