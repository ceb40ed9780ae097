"""A contract's rule as SQL on a live table. Every value from the contract is a literal."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from psycopg import sql

from backstay.checks.sql_names import column, composed, identifier, joined
from backstay.checks.type_names import FLOAT_DIGITS, is_fractional, is_moment, is_zoned
from backstay.domain.contract import (
    AllowedValues,
    LandedBy,
    MultipleOf,
    NotBlank,
    Rule,
    Timing,
    WithinBound,
)
from backstay.domain.errors import QueryError
from backstay.domain.shape import Engine, Field, Shape
from backstay.tools.rows import value_sql
from backstay.tools.rows.reader import Aggregate, Reader, Rows
from backstay.tools.rows.value_sql import as_number, as_text, comparable, is_among

# A row dated further ahead must not make a stalled table look fresh.
_CLOCK_SKEW = timedelta(minutes=5)
_END = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*\])|\$", re.DOTALL)


@dataclass(frozen=True)
class Breach:
    """A condition that is true of each row that breaks a rule."""

    condition: sql.Composable
    join: sql.Composable | None = None

    @property
    def count(self) -> Aggregate:
        return Aggregate(composed("count(*) FILTER (WHERE {})", self.condition), self.join)


def fitted(reader: Reader, rows: Rows, rule: Rule) -> Rule:
    """Keeps only the rule's values that its column can hold. The functions below need that."""
    field, test = rows.shape.needed(rule.columns[0]), rule.test
    if isinstance(test, AllowedValues) and test.values:
        foreign: set[str] = set()
        for value in value_sql.foreign_values(reader, rows, field, sorted(test.values)):
            if value not in rule.blanks and value.lower() != "null":
                raise QueryError(f"{value!r:.60} is not a value of the column's type, {field.type}")
            foreign.add(value)
        test = replace(test, values=test.values - foreign)
    blanks = value_sql.possible_blanks(reader, rows, field, rule.blanks)
    return replace(rule, test=test, blanks=blanks)


def breach_of(rule: Rule, field: Field) -> Breach:
    blank = _is_blank(rule, field)
    if isinstance(rule.test, NotBlank):
        return Breach(_any([composed("{} IS NULL", column(field.name)), blank]))
    condition = _CONDITIONS[type(rule.test)](rule.test, field)
    return Breach(composed("({} AND NOT {})", condition, blank) if blank else condition)


def has_key(rule: Rule | None, fields: list[Field]) -> sql.Composable:
    parts = [composed("{} IS NOT NULL", column(f.name)) for f in fields]
    if blank := rule and _is_blank(rule, fields[0]):
        parts.append(composed("NOT {}", blank))
    return joined(parts, " AND ")


def key_of(fields: list[Field]) -> sql.Composable:
    return joined(map(comparable, fields))


def surplus_rows(rule: Rule, fields: list[Field]) -> Aggregate:
    """Counts the duplicates: all the rows of each key but one."""
    if list(map(comparable, fields)) == [column(fields[0].name)] and not rule.blanks:
        return Aggregate(composed("count({0}) - count(DISTINCT {0})", key_of(fields)))
    template = "count(*) FILTER (WHERE {0}) - count(DISTINCT ({1})) FILTER (WHERE {0})"
    return Aggregate(composed(template, has_key(rule, fields), key_of(fields)))


def orphans(
    rule: Rule, fields: list[Field], parents: list[Shape], names: list[str], alias: str
) -> Breach:
    """Uses a join, since a subquery would scan a parent that has no index once for each row."""
    selects, types = [], list(map(parents[0].needed, names))
    for parent in parents:
        keys = list(map(parent.needed, names))
        pairs = map(value_sql.sides, fields, types, (key.name for key in keys))
        ours, listed = map(joined, zip(*pairs, strict=True))
        select = "SELECT" if parent.is_unique_on(keys) else "SELECT DISTINCT"
        template = select + " {} FROM {} AS t WHERE {}"
        selects.append(composed(template, listed, identifier(parent.name), has_key(None, keys)))
    numbered = [f"k{number}" for number in range(len(fields))]
    theirs = [sql.Identifier(alias, name) for name in numbered]
    named = composed("{} ({})", sql.Identifier(alias), joined(map(sql.Identifier, numbered)))
    template = "LEFT JOIN ({}) AS {} ON ({}) = ({})"
    join = composed(template, joined(selects, " UNION "), named, joined(theirs), ours)
    return Breach(composed("({} IS NULL AND {})", theirs[0], has_key(rule, fields)), join)


def arrival(test: Timing, field: Field, zone: str, now: datetime) -> Aggregate:
    """The first row that a deadline was for, or else the newest. `zone` is for times with none."""
    _require(is_moment(field.type), field, "a date or a timestamp")
    value, latest = column(field.name), moment_literal(now + _CLOCK_SKEW, field, zone)
    condition, pick = composed("{} <= {} AND isfinite({})", value, latest, value), "max"
    if isinstance(test, LandedBy):
        first = test.first_moment(now)
        since = first.date() if field.type == "date" else moment_literal(first, field, zone)
        condition, pick = composed("{} AND {} >= {}", condition, value, since), "min"
    picked = composed("({}({}) FILTER (WHERE {}))", sql.SQL(pick), value, condition)
    if field.type == "date":
        if isinstance(test, LandedBy):
            return Aggregate(picked)
        picked = composed("{} + interval '1 day'", picked)  # The end of that day.
    if is_zoned(field.type):
        return Aggregate(picked)
    return Aggregate(composed("CAST({} AS timestamp) AT TIME ZONE {}", picked, zone))


def _is_blank(rule: Rule, field: Field) -> sql.Composable | None:
    return is_among(field, rule.blanks) if rule.blanks else None


def _not_allowed(test: AllowedValues, field: Field) -> sql.Composable:
    parts = []
    if test.values is not None:
        among = is_among(field, test.values)
        parts.append(composed("(NOT {} AND {} IS NOT NULL)", among, column(field.name)))
    if test.pattern:
        if field.engine is Engine.POSTGRES:
            parts.append(composed("{} !~ {}", as_text(field), _posix(test.pattern)))
        else:
            pattern = _as_postgres_reads_it(test.pattern)
            parts.append(composed("NOT regexp_matches({}, {})", as_text(field), pattern))
    return _any(parts)


def _out_of_bounds(test: WithinBound, field: Field) -> sql.Composable:
    value: sql.Composable = column(field.name)
    bound: sql.Composable = sql.Literal(test.bound)
    if test.on_length:
        is_array = field.category == "A"
        counter = "cardinality" if is_array and field.engine is not Engine.DUCKDB else "length"
        value = composed("{}({})", sql.SQL(counter), value if is_array else as_text(field))
        _require(not field.type.startswith("json"), field, "text or an array")
    elif isinstance(test.bound, datetime):
        _require(is_moment(field.type), field, "a date or a timestamp")
        # A column with no zone is compared with the time as the contract writes it.
        bound = sql.Literal(test.bound if is_zoned(field.type) else test.bound.replace(tzinfo=None))
    elif isinstance(test.bound, time):
        _require(field.category == "D" and not is_moment(field.type), field, "a time")
    else:
        value = as_number(field)
        # As a double, the 0.1 in such a column would be above 0.1.
        bound = composed("CAST({} AS real)", bound) if field.type == "real" else bound
    sign = ("<" if test.is_minimum else ">") + ("=" if test.is_exclusive else "")
    breaks = composed("{} {} {}", value, sql.SQL(sign), bound)
    # PostgreSQL puts NaN above every number.
    has_nan = field.engine is Engine.POSTGRES or field.type in FLOAT_DIGITS
    if test.is_minimum and not test.on_length and is_fractional(field.type) and has_nan:
        return _any([breaks, composed("{} = 'NaN'", value)])
    return breaks


def _not_a_multiple(test: MultipleOf, field: Field) -> sql.Composable:
    value, exact = as_number(field), value_sql.exact_type(field)
    if field.engine is Engine.POSTGRES or field.type not in FLOAT_DIGITS:
        return composed("CAST({} AS {}) % {} <> 0", value, exact, test.step)
    # A float counts as the number that it prints as. No decimal holds NaN, or a huge float.
    printed = value if field.engine is Engine.TRINO else as_text(field)
    return composed(
        "CASE WHEN abs({0}) < 1e25 THEN CAST({1} AS {2}) % {3} <> 0 ELSE NOT abs({0}) <= {4} END",
        *(value, printed, exact, test.step, sys.float_info.max),
    )


# For each test of a single value: the condition that is true where the value breaks it.
_CONDITIONS: dict[type, Callable[..., sql.Composable]] = {
    AllowedValues: _not_allowed,
    WithinBound: _out_of_bounds,
    MultipleOf: _not_a_multiple,
}


def moment_literal(moment: datetime, field: Field, zone: str) -> sql.Composable:
    """The moment in the column's own type, so that no row needs converting for a comparison."""
    if is_zoned(field.type):
        return sql.Literal(moment.astimezone(UTC))
    return sql.Literal(moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None))


def _posix(pattern: str) -> str:
    r"""ODCS takes ECMAScript's patterns, and PostgreSQL would read their \b as a backspace."""
    parts = pattern.split("\\\\")
    return "\\\\".join(part.replace(r"\b", r"\y").replace(r"\B", r"\Y") for part in parts)


def _as_postgres_reads_it(pattern: str) -> str:
    """There, `$` does not match before a last line feed, and `.` matches a line feed."""
    return "(?s)" + _END.sub(lambda found: found[1] or r"\z", pattern)


def _any(conditions: Iterable[sql.Composable | None]) -> sql.Composable:
    return composed("({})", joined(conditions, " OR "))


def _require(is_fit: bool, field: Field, needed: str) -> None:
    if not is_fit:
        raise QueryError(f"the rule needs {needed}, and the column is {field.type}")
