"""The profiler: named figures over a set of rows, whole or by period, in one pass on any engine."""

from collections.abc import Mapping
from typing import Any, TypeVar

from psycopg import sql

from backstay.checks.sql_names import column
from backstay.checks.type_names import is_moment, is_number
from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.shape import Field, Shape
from backstay.tools.rows import rule_sql
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Aggregate, Reader, Rows

Name = TypeVar("Name")


def measure(
    reader: Reader,
    source: sql.Composable,
    figures: Mapping[Name, Aggregate],
    where: sql.Composable | None = None,
    timeline: Timeline | None = None,
) -> dict[Name, Any]:
    """Each figure's value or, with a timeline, its values by the start of each period with rows.

    `source` gives the rows under the name `t`.
    """
    selected = [each.expression for each in figures.values()]
    query = sql.SQL("SELECT {} FROM {} {} WHERE {} {}").format(
        sql.SQL(", ").join([timeline.period, *selected] if timeline else selected),
        source,
        sql.SQL(" ").join(each.join for each in figures.values() if each.join),
        where or sql.SQL("true"),
        sql.SQL("GROUP BY 1" if timeline else ""),
    )
    found = reader.fetch(query)
    if not timeline:
        return dict(zip(figures, found[0], strict=True))
    periods = {timeline.start_of(row[0]): row for row in found}
    return {
        name: {start: row[place] for start, row in periods.items()}
        for place, name in enumerate(figures, 1)
    }


def measure_each(reader: Reader, rows: Rows, figures: Mapping[Name, Aggregate]) -> dict[Name, Any]:
    """Like `measure`, but a figure that cannot be computed gives its QueryError instead."""
    try:
        return measure(reader, rows.source, figures)
    except UnreadableError:
        raise
    except QueryError as error:
        if len(figures) == 1:
            return dict.fromkeys(figures, error)
    # Most errors show on no rows at all, and then the rest still need only one pass.
    found = {}
    for name, aggregate in figures.items():
        try:
            measure(reader, rows.source, {name: aggregate}, sql.SQL("false"))
        except UnreadableError:
            raise
        except QueryError as error:
            found[name] = error
    rest = [item for item in figures.items() if item[0] not in found]
    for part in [rest] if found else [rest[: len(rest) // 2], rest[len(rest) // 2 :]]:
        found |= measure_each(reader, rows, dict(part)) if part else {}
    return found


def count_rows(reader: Reader, shape: Shape, where: sql.Composable | None) -> int:
    return int(measure(reader, Rows(shape).source, {"rows": ROW_COUNT}, where)["rows"])


def figure(template: str, *parts: object) -> Aggregate:
    return Aggregate(sql.SQL(template).format(*parts))


ROW_COUNT = figure("count(*)")


def not_null(field: Field) -> Aggregate:
    return figure("count({})", column(field.name))


def sum_of(field: Field) -> Aggregate:
    # A landed load often holds its numbers as text, and a real's sum would lose cents.
    is_exact = is_number(field.type) and field.type != "real"
    return figure("sum({})" if is_exact else "sum(CAST({} AS numeric))", column(field.name))


def rows_with_key(key: list[Field]) -> Aggregate:
    return figure("count(*) FILTER (WHERE {})", rule_sql.has_key(None, key))


def distinct_keys(key: list[Field]) -> Aggregate:
    template = "count(DISTINCT ({})) FILTER (WHERE {})"
    return figure(template, rule_sql.key_of(key), rule_sql.has_key(None, key))


def oldest_time(moment: sql.Composable) -> Aggregate:
    """In seconds since 1970, as is `newest_time`."""
    return figure("extract(epoch FROM min({}))", moment)


def newest_time(moment: sql.Composable) -> Aggregate:
    return figure("extract(epoch FROM max({}))", moment)


def watermark(field: Field, zone: str) -> Aggregate:
    """The largest value as text, since it need not be a time. `zone` is for times with none."""
    value = column(field.name)
    if is_moment(field.type) and "without" in field.type:
        return figure("CAST(max({}) AT TIME ZONE {} AS text)", value, zone)
    if field.category == "S":
        return figure("CAST(max(CAST({} AS timestamptz)) AS text)", value)
    return figure("CAST(max({}) AS text)", value)
