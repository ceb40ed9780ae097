"""Drift where columns are nested, or where nothing but its name says which column is which."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from backstay.checks.catalog_schema import SOME_TIME
from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.foreign_types import ARRAY, MAP, STRUCT, category_of
from backstay.checks.type_names import without_modifier
from backstay.domain.comparison import Pair
from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, DeclaredColumn, Relation, TableName

# Their connectors can be told to put names into lower case, and some versions do so unasked.
_CASE_IS_THE_CONNECTORS = ("snowflake", "bigquery", "redshift", "databricks")
_OF_A_WHOLE_STRUCT = (Kind.COLUMN_DROPPED, Kind.COLUMN_ADDED, Kind.COLUMN_REPLACED)


def aligned(pinned: Relation | None, live: Relation, platform: str) -> Relation:
    """Each live column gets the number of the pinned column of its name, or else a new one."""
    before = pinned.columns if pinned else ()
    names = {column.name for column in live.columns}
    exact = {column.name: column for column in before}
    folded = {column.name.lower(): column for column in before if column.name not in names}
    number, columns = max((column.number or 0 for column in before), default=0), []
    for new in live.columns:
        if old := exact.get(new.name) or folded.pop(new.name.lower(), None):
            name = old.name if platform in _CASE_IS_THE_CONNECTORS else new.name
            kind = old.type if _says_less(new.type, old.type, platform) else new.type
            columns.append(replace(new, name=name, type=kind, number=old.number))
        else:
            columns.append(replace(new, number=(number := number + 1)))
    return replace(live, columns=tuple(columns))


def first_baseline(
    live: Relation, declared: Sequence[DeclaredColumn], *, has_ids: bool
) -> Relation:
    """The table as it is, but with what DataHub still records and the table has plainly lost.

    An engine may name a type otherwise than its platform does, so only another kind of type counts.
    """
    columns = {column.name.lower(): column for column in live.columns}
    number = len(columns)
    for each in (each for each in declared if "." not in each.name):
        if not (own := columns.get(key := each.name.lower())):
            own_number = None if has_ids else (number := number + 1)
            columns[key] = Column(each.name, each.native_type, each.nullable, number=own_number)
        elif {category_of(own.type), category_of(each.native_type)} == {"N", "S"}:
            columns[key] = Column(own.name, each.native_type, own.nullable, number=own.number)
    is_whole = len({column.name.lower() for column in live.columns}) == len(live.columns)
    return replace(live, columns=tuple(columns.values())) if is_whole else live


def completed(pinned: Relation, live: Relation, platform: str) -> Relation:
    """The baseline with the types that a newer connector spells out in full."""
    now = {column.number: column.type for column in live.columns}

    def in_full(old: Column) -> Column:
        kind = now.get(old.number, old.type)
        return replace(old, type=kind) if _says_less(old.type, kind, platform) else old

    return replace(pinned, columns=tuple(map(in_full, pinned.columns)))


def one_for_each_cause(
    findings: Sequence[Finding], pairs: Mapping[TableName, Pair]
) -> list[Finding]:
    """Leaves out the members of a struct that only went along with it."""
    by_place = {(f.table, f.column, f.kind): f for f in findings}

    def goes_along(finding: Finding) -> bool:
        parent, _, member = (finding.column or "").rpartition(".")
        pair = pairs[finding.table]
        had, has = (_has_members(side, parent) for side in (pair.pinned, pair.live))
        if not (had or has):
            return False
        if finding.kind is Kind.COLUMN_RENAMED:
            return (finding.after or "").rpartition(".")[2] == member
        causes = (*_OF_A_WHOLE_STRUCT, *[Kind.TYPE_CHANGED] * (had != has))
        return any((finding.table, parent, kind) in by_place for kind in causes)

    return [finding for finding in findings if not goes_along(finding)]


def possible_renames(findings: Sequence[Finding]) -> dict[str, str]:
    """Of one table's findings: each dropped column that an added one may be, and that one."""
    dropped = [finding for finding in findings if finding.kind is Kind.COLUMN_DROPPED]
    added = [finding for finding in findings if finding.kind is Kind.COLUMN_ADDED]
    found = {}
    for old in dropped:
        beside = [new for new in added if _parent(new) == _parent(old)]
        alike = [new for new in beside if new.after == old.before]
        if new := next(iter(alike or (beside if len(dropped) == len(beside) == 1 else ())), None):
            found[old.column or ""] = new.column or ""
            added.remove(new)
    return found


def with_possible_renames(findings: Sequence[Finding]) -> list[Finding]:
    notes = {}
    for table in {finding.table for finding in findings}:
        for old, new in possible_renames([f for f in findings if f.table == table]).items():
            notes[table, old, Kind.COLUMN_DROPPED] = f"it was possibly renamed to {new}"
            notes[table, new, Kind.COLUMN_ADDED] = f"it is possibly the new name of {old}"
    return [replace(f, note=notes.get((f.table, f.column or "", f.kind), f.note)) for f in findings]


def _says_less(one: str, other: str, platform: str) -> bool:
    """Whether `one` is the same type as `other`, as a connector gives it that leaves out more."""
    bare = without_modifier(other)
    if platform == "snowflake":
        return one in (UNKNOWN_TYPE, "character varying" if other == "text" else bare)
    if platform in ("kafka", "pulsar") and bare != other:
        return one in (UNKNOWN_TYPE, f"{bare}({SOME_TIME})") or one == bare == "numeric"
    return one == UNKNOWN_TYPE


def _has_members(relation: Relation | None, name: str) -> bool:
    column = relation and relation.column(name)
    return bool(column and (STRUCT in column.type or column.type.startswith((MAP, ARRAY))))


def _parent(finding: Finding) -> str:
    return (finding.column or "").rpartition(".")[0]
