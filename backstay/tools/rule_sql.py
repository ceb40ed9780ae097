"""A contract's rule as SQL on a live table. Every value from the contract is a literal."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal, InvalidOperation

from psycopg import sql

from backstay.checks.sql_names import column, identifier, type_sql
from backstay.checks.type_names import (
    FLOAT_DIGITS,
    is_fractional,
    is_moment,
    is_number,
    is_zoned,
    unlimited,
)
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
from backstay.tools.reader import Aggregate

_BREAKS = {
    Operator.AT_LEAST: "<",
    Operator.AT_MOST: ">",
    Operator.ABOVE: "<=",
    Operator.BELOW: ">=",
}
# A row dated further ahead must not make a stalled table look fresh.
_CLOCK_SKEW = timedelta(minutes=5)

_MAY_BE_A_VALUE = re.compile(r"\d|-?infinity$")


@dataclass(frozen=True)
class Breach:
    """True of each row that breaks a rule."""

    condition: sql.Composable
    join: sql.Composable | None = None

    @property
    def count(self) -> Aggregate:
        return Aggregate(sql.SQL("count(*) FILTER (WHERE {})").format(self.condition), self.join)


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
        _require(is_number(field.type), field, "a number")
        condition = sql.SQL("CAST({} AS {}) % {} <> 0").format(value, _exact(field), test.step)
    if blank := _is_blank(rule, field):
        return Breach(sql.SQL("({} AND NOT {})").format(condition, blank))
    return Breach(condition)


def has_key(rule: Rule | None, fields: list[Field]) -> sql.Composable:
    parts: list[sql.Composable] = [sql.SQL("{} IS NOT NULL").format(column(f.name)) for f in fields]
    if blank := rule and _is_blank(rule, fields[0]):
        parts.append(sql.SQL("NOT {}").format(blank))
    return sql.SQL(" AND ").join(parts)


def key_of(fields: list[Field]) -> sql.Composable:
    return sql.SQL(", ").join(column(field.name) for field in fields)


def surplus_rows(rule: Rule, fields: list[Field]) -> Aggregate:
    """All but one of each key's rows."""
    if len(fields) == 1 and not _is_blank(rule, fields[0]):
        return Aggregate(sql.SQL("count({0}) - count(DISTINCT {0})").format(key_of(fields)))
    template = "count(*) FILTER (WHERE {0}) - count(DISTINCT ({1})) FILTER (WHERE {0})"
    return Aggregate(sql.SQL(template).format(has_key(rule, fields), key_of(fields)))


def orphans(
    rule: Rule, fields: list[Field], parents: list[Shape], names: list[str], alias: str
) -> Breach:
    """By a join, since a subquery for each row would scan a parent that has no index each time."""
    selects = []
    for parent in parents:
        keys = [parent.needed(name) for name in names]
        listed = sql.SQL(", ").join(sql.Identifier(key.name) for key in keys)
        is_unique = parent.is_unique_on(keys)
        template = "SELECT {} FROM {}" if is_unique else "SELECT DISTINCT {} FROM {}"
        selects.append(sql.SQL(template).format(listed, identifier(parent.name)))
    theirs = [sql.Identifier(alias, f"k{number}") for number in range(len(fields))]
    join = sql.SQL("LEFT JOIN ({}) AS {} ({}) ON ({}) = ({})").format(
        sql.SQL(" UNION ").join(selects),
        sql.Identifier(alias),
        sql.SQL(", ").join(sql.Identifier(f"k{number}") for number in range(len(fields))),
        sql.SQL(", ").join(theirs),
        key_of(fields),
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
    """Words that the column's type cannot hold are left out, and cost nothing."""
    if is_number(field.type):
        values = sorted(filter(_is_number, rule.blanks))
        return _is_among(field, values) if values else None
    is_wordy = field.category in "SEUA"
    values = sorted(value for value in rule.blanks if is_wordy or _MAY_BE_A_VALUE.match(value))
    return sql.SQL("{} = ANY ({})").format(_text(field), _array(values)) if values else None


def _not_allowed(test: Allowed, field: Field) -> sql.Composable:
    parts: list[sql.Composable] = []
    if test.values is not None:
        if is_number(field.type):
            _require(all(map(_is_number, test.values)), field, "text")
        among = _is_among(field, sorted(test.values))
        parts.append(sql.SQL("(NOT {} AND {} IS NOT NULL)").format(among, column(field.name)))
    if test.pattern:
        if field.engine is Engine.POSTGRES:
            parts.append(sql.SQL("{} !~ {}").format(_text(field), _posix(test.pattern)))
        else:
            parts.append(sql.SQL("NOT regexp_matches({}, {})").format(_text(field), test.pattern))
    return _any(parts)


def _is_among(field: Field, values: list[str]) -> sql.Composable:
    if field.category not in "NBD":
        return sql.SQL("({} = ANY ({}))").format(_text(field), _array(values))
    # As numeric, so that an integer column can be asked about 0.5 or 1e30.
    is_exact = is_number(field.type) and field.type not in FLOAT_DIGITS
    is_whole = all(re.fullmatch(r"-?\d{1,4}", value) for value in values)
    kind = type_sql(unlimited(field.type))
    if is_exact and (not is_whole or field.engine is Engine.DUCKDB):
        kind = _exact(field)
    return sql.SQL("({} = ANY (CAST({} AS {}[])))").format(column(field.name), _array(values), kind)


def _out_of_bounds(test: Bounded, field: Field) -> sql.Composable:
    value: sql.Composable = column(field.name)
    bound: sql.Composable = sql.Literal(test.bound)
    if test.on_length:
        is_array = field.category == "A"
        counter = "cardinality" if is_array and field.engine is Engine.POSTGRES else "length"
        value = sql.SQL("{}({})").format(sql.SQL(counter), value if is_array else _text(field))
        _require(not field.type.startswith("json"), field, "text or an array")
    elif isinstance(test.bound, datetime):
        _require(is_moment(field.type), field, "a date or a timestamp")
        # A column with no zone is compared with the time as the contract writes it.
        bound = sql.Literal(test.bound if is_zoned(field.type) else test.bound.replace(tzinfo=None))
    elif isinstance(test.bound, time):
        _require(field.category == "D" and not is_moment(field.type), field, "a time")
    else:
        _require(is_number(field.type), field, "a number")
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


def _exact(field: Field) -> sql.SQL:
    """DuckDB's bare numeric has only three decimals."""
    return sql.SQL("numeric" if field.engine is Engine.POSTGRES else "numeric(38, 12)")


def _text(field: Field) -> sql.Composable:
    return sql.SQL("CAST({} AS text)").format(column(field.name))


def _array(values: list[str]) -> sql.Composable:
    return sql.SQL("CAST(ARRAY[{}] AS text[])").format(sql.SQL(", ").join(map(sql.Literal, values)))


def _any(conditions: list[sql.Composable]) -> sql.Composable:
    return sql.SQL("({})").format(sql.SQL(" OR ").join(conditions))


def _is_number(text: str) -> bool:
    try:
        return Decimal(text) is not None
    except InvalidOperation:
        return False


def _require(is_fit: bool, field: Field, needed: str) -> None:
    if not is_fit:
        raise QueryError(f"the rule needs {needed}, and the column is {field.type}")
