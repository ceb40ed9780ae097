"""A contract's rule as SQL on a live table. Every value from the contract is a literal."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta

from psycopg import sql

from backstay.checks.sql_names import column, identifier
from backstay.checks.type_names import is_fractional, is_moment, is_zoned
from backstay.domain.contract import (
    Allowed,
    Bounded,
    Filled,
    LandedBy,
    MultipleOf,
    Operator,
    Rule,
    Timing,
)
from backstay.domain.errors import QueryError
from backstay.domain.shape import Engine, Field, Shape
from backstay.tools.rows.reader import Aggregate, Reader, Rows
from backstay.tools.rows.value_sql import (
    as_number,
    as_text,
    comparable,
    exact_type,
    foreign_values,
    is_among,
    possible_blanks,
    sides,
)

_BREAKS = {
    Operator.AT_LEAST: "<",
    Operator.AT_MOST: ">",
    Operator.ABOVE: "<=",
    Operator.BELOW: ">=",
}
# A row dated further ahead must not make a stalled table look fresh.
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class Breach:
    """True of each row that breaks a rule."""

    condition: sql.Composable
    join: sql.Composable | None = None

    @property
    def count(self) -> Aggregate:
        return Aggregate(sql.SQL("count(*) FILTER (WHERE {})").format(self.condition), self.join)


def fitted(reader: Reader, rows: Rows, rule: Rule) -> Rule:
    """With only the values that its column can hold, as the functions below need it."""
    field, test = rows.shape.needed(rule.columns[0]), rule.test
    if isinstance(test, Allowed) and test.values:
        foreign: set[str] = set()
        for value in foreign_values(reader, rows, field, sorted(test.values)):
            if value not in rule.blanks and value.lower() != "null":
                raise QueryError(f"{value!r:.60} is no value of the column's type, {field.type}")
            foreign.add(value)
        test = replace(test, values=test.values - foreign)
    return replace(rule, test=test, blanks=possible_blanks(reader, rows, field, rule.blanks))


def breach_of(rule: Rule, field: Field) -> Breach:
    test, value = rule.test, column(field.name)
    if isinstance(test, Filled):
        blank = _is_blank(rule, field)
        return Breach(_any([sql.SQL("{} IS NULL").format(value), *([blank] if blank else [])]))
    if isinstance(test, Allowed):
        condition = _not_allowed(test, field)
    elif isinstance(test, Bounded):
        condition = _out_of_bounds(test, field)
    else:
        assert isinstance(test, MultipleOf)
        exact = sql.SQL("CAST({} AS {})").format(as_number(field), exact_type(field))
        condition = sql.SQL("{} % {} <> 0").format(exact, test.step)
    if blank := _is_blank(rule, field):
        return Breach(sql.SQL("({} AND NOT {})").format(condition, blank))
    return Breach(condition)


def has_key(rule: Rule | None, fields: list[Field]) -> sql.Composable:
    parts: list[sql.Composable] = [sql.SQL("{} IS NOT NULL").format(column(f.name)) for f in fields]
    if blank := rule and _is_blank(rule, fields[0]):
        parts.append(sql.SQL("NOT {}").format(blank))
    return sql.SQL(" AND ").join(parts)


def key_of(fields: list[Field]) -> sql.Composable:
    return sql.SQL(", ").join(map(comparable, fields))


def surplus_rows(rule: Rule, fields: list[Field]) -> Aggregate:
    """All but one of each key's rows."""
    if list(map(comparable, fields)) == [column(fields[0].name)] and not rule.blanks:
        return Aggregate(sql.SQL("count({0}) - count(DISTINCT {0})").format(key_of(fields)))
    template = "count(*) FILTER (WHERE {0}) - count(DISTINCT ({1})) FILTER (WHERE {0})"
    return Aggregate(sql.SQL(template).format(has_key(rule, fields), key_of(fields)))


def orphans(
    rule: Rule, fields: list[Field], parents: list[Shape], names: list[str], alias: str
) -> Breach:
    """By a join, since a subquery for each row would scan a parent that has no index each time."""
    selects, types = [], list(map(parents[0].needed, names))
    for parent in parents:
        keys = list(map(parent.needed, names))
        ours, listed = zip(*map(sides, fields, types, (key.name for key in keys)), strict=True)
        select = sql.SQL("SELECT" if parent.is_unique_on(keys) else "SELECT DISTINCT")
        selects.append(
            sql.SQL("{} {} FROM {} AS t WHERE {}").format(
                select, sql.SQL(", ").join(listed), identifier(parent.name), has_key(None, keys)
            )
        )
    theirs = [sql.Identifier(alias, f"k{number}") for number in range(len(fields))]
    join = sql.SQL("LEFT JOIN ({}) AS {} ({}) ON ({}) = ({})").format(
        sql.SQL(" UNION ").join(selects),
        sql.Identifier(alias),
        sql.SQL(", ").join(sql.Identifier(f"k{number}") for number in range(len(fields))),
        sql.SQL(", ").join(theirs),
        sql.SQL(", ").join(ours),
    )
    return Breach(sql.SQL("({} IS NULL AND {})").format(theirs[0], has_key(rule, fields)), join)


def arrival(test: Timing, field: Field, zone: str, now: datetime) -> Aggregate:
    """The first row that a deadline was for, or else the newest. `zone` is for times with none."""
    _require(is_moment(field.type), field, "a date or a timestamp")
    value, latest = column(field.name), moment_literal(now + _CLOCK_SKEW, field, zone)
    condition, pick = sql.SQL("{} <= {} AND isfinite({})").format(value, latest, value), "max"
    if isinstance(test, LandedBy):
        first = test.first_moment(now)
        since = (
            sql.Literal(first.date())
            if field.type == "date"
            else moment_literal(first, field, zone)
        )
        condition, pick = sql.SQL("{} AND {} >= {}").format(condition, value, since), "min"
    picked = sql.SQL("({}({}) FILTER (WHERE {}))").format(sql.SQL(pick), value, condition)
    if field.type == "date":
        if isinstance(test, LandedBy):
            return Aggregate(picked)
        picked = sql.SQL("CAST({} + 1 AS timestamp)").format(picked)  # The end of that day.
    if is_zoned(field.type):
        return Aggregate(picked)
    return Aggregate(sql.SQL("{} AT TIME ZONE {}").format(picked, zone))


def _is_blank(rule: Rule, field: Field) -> sql.Composable | None:
    return is_among(field, rule.blanks) if rule.blanks else None


def _not_allowed(test: Allowed, field: Field) -> sql.Composable:
    parts: list[sql.Composable] = []
    if test.values is not None:
        among = is_among(field, test.values)
        parts.append(sql.SQL("(NOT {} AND {} IS NOT NULL)").format(among, column(field.name)))
    if test.pattern:
        if field.engine is Engine.POSTGRES:
            parts.append(sql.SQL("{} !~ {}").format(as_text(field), _posix(test.pattern)))
        else:
            parts.append(sql.SQL("NOT regexp_matches({}, {})").format(as_text(field), test.pattern))
    return _any(parts)


def _out_of_bounds(test: Bounded, field: Field) -> sql.Composable:
    value: sql.Composable = column(field.name)
    bound: sql.Composable = sql.Literal(test.bound)
    if test.on_length:
        is_array = field.category == "A"
        counter = "cardinality" if is_array and field.engine is Engine.POSTGRES else "length"
        value = sql.SQL("{}({})").format(sql.SQL(counter), value if is_array else as_text(field))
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
        bound = sql.SQL("CAST({} AS real)").format(bound) if field.type == "real" else bound
    breaks = sql.SQL("{} {} {}").format(value, sql.SQL(_BREAKS[test.operator]), bound)
    is_floor = test.operator in (Operator.AT_LEAST, Operator.ABOVE) and not test.on_length
    # PostgreSQL puts NaN above every number.
    if is_floor and is_fractional(field.type):
        return _any([breaks, sql.SQL("{} = 'NaN'").format(value)])
    return breaks


def moment_literal(moment: datetime, field: Field, zone: str) -> sql.Composable:
    """For comparing with the column, which then needs no conversion in each row."""
    literal = sql.Literal(moment.astimezone(UTC))
    return (
        literal if is_zoned(field.type) else sql.SQL("({} AT TIME ZONE {})").format(literal, zone)
    )


def _posix(pattern: str) -> str:
    r"""ODCS takes ECMAScript's patterns, and PostgreSQL would read their \b as a backspace."""
    parts = pattern.split("\\\\")
    return "\\\\".join(part.replace(r"\b", r"\y").replace(r"\B", r"\Y") for part in parts)


def _any(conditions: list[sql.Composable]) -> sql.Composable:
    return sql.SQL("({})").format(sql.SQL(" OR ").join(conditions))


def _require(is_fit: bool, field: Field, needed: str) -> None:
    if not is_fit:
        raise QueryError(f"the rule needs {needed}, and the column is {field.type}")
