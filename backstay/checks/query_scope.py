"""The values in a query, and which of them a column's name stands for at each place in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from backstay.domain.finding import stable_id
from backstay.domain.schema import ColumnUse, TableName

# Gives None for a table whose columns are not known.
ColumnsOf = Callable[[TableName], Sequence[str] | None]


class ColumnRead(NamedTuple):
    use: ColumnUse
    # The type that the column is cast to before anything else is done with it, as `type_key`.
    cast: str | None = None


@dataclass(frozen=True)
class Value:
    # Equal for values that are computed in the same way, whatever their aliases are.
    digest: str
    reads: frozenset[ColumnRead] = frozenset()
    # It is a table's column, passed on untouched.
    is_bare: bool = False
    # If it is only a cast of another value: that value's digest.
    cast_from: str | None = None

    @property
    def uses(self) -> set[ColumnUse]:
        return {read.use for read in self.reads}


Columns = tuple[tuple[str, Value], ...]
# The pairs of table columns that one join takes to be equal.
JoinKeys = tuple[tuple[ColumnUse, ColumnUse], ...]


@dataclass(frozen=True)
class QueryLineage:
    columns: Columns
    rows: Value
    # It calls a function of the user's, whose body may read any table.
    has_own_function: bool = False
    joins: tuple[JoinKeys, ...] = ()

    @property
    def reads(self) -> set[ColumnRead]:
        return set(self.rows.reads).union(*(value.reads for _, value in self.columns))


class UnclearError(Exception):
    """The query cannot be followed to its tables."""


@dataclass(frozen=True)
class FromItem:
    alias: str
    columns: Columns = ()
    # Where the names of its columns are not known: the value of any name.
    any_column: Callable[[str], Value] | None = None

    def find(self, name: str) -> list[Value]:
        found = [value for own, value in self.columns if own == name]
        return found or ([self.any_column(name)] if self.any_column else [])

    def every_column(self) -> Columns:
        if self.any_column:
            raise UnclearError
        return self.columns


@dataclass(frozen=True)
class Scope:
    columns_of: ColumnsOf
    named: Mapping[str, QueryLineage]
    # The sources of each enclosing query, innermost first.
    levels: tuple[Sequence[FromItem], ...] = ()
    # Filled as they are met, in all the scopes of one statement.
    joins: list[JoinKeys] = field(default_factory=list)

    def within(self, sources: Sequence[FromItem]) -> "Scope":
        return replace(self, levels=(sources, *self.levels))

    def resolve(self, parts: list[str]) -> Value:
        """The value of a column reference, which may also name a whole row."""
        *qualifiers, name = parts
        if qualifiers and name != "*":
            return either(self.source_called(qualifiers[-1]).find(name))
        if not qualifiers and name != "*" and (found := self.lookup(name)):
            return either(found)
        whole_row = self.source_called(qualifiers[-1] if qualifiers else name).every_column()
        return combined([own for own, _ in whole_row], [value for _, value in whole_row])

    def lookup(self, name: str) -> list[Value]:
        """Every column that an unqualified name can mean."""
        found: list[Value] = []
        for sources in self.levels:
            found += [value for source in sources for value in source.find(name)]
            if any(name in dict(source.columns) for source in sources):
                break
        return found

    def source_called(self, alias: str) -> FromItem:
        for source in chain.from_iterable(self.levels):
            if source.alias == alias:
                return source
        raise UnclearError


def either(values: Sequence[Value]) -> Value:
    if not values:
        raise UnclearError
    return values[0] if len(values) == 1 else combined("either", values)


def combined(how: object, values: Iterable[Value]) -> Value:
    values = list(values)
    reads = frozenset[ColumnRead]().union(*(value.reads for value in values))
    return Value(stable_id(how, [value.digest for value in values]), reads)
