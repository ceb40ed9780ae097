"""A live table, as far as checks of its rows need to know it."""

from dataclasses import dataclass

from backstay.domain.schema import TableName


@dataclass(frozen=True)
class Field:
    name: str
    # Behind any domain.
    type: str
    # The name of the column's own type, with no schema and no limits.
    own_type: str
    # PostgreSQL's: N for numbers, S for strings, D for dates and times, and so on.
    category: str
    nullable: bool
    # Or is an identity, or generated.
    has_default: bool


@dataclass(frozen=True)
class Shape:
    name: TableName
    fields: tuple[Field, ...]
    primary_key: tuple[str, ...] = ()
    # The sets of columns that an index keeps unique.
    unique: tuple[tuple[str, ...], ...] = ()

    def field(self, name: str) -> Field | None:
        """In another letter case too, if only one fits."""
        exact = [field for field in self.fields if field.name in (name, name.strip('"'))]
        fitting = exact or [field for field in self.fields if field.name.lower() == name.lower()]
        return fitting[0] if len(fitting) == 1 else None

    @property
    def types(self) -> dict[str, str]:
        return {field.name: field.type for field in self.fields}
