"""Which of a table's columns says when its rows arrived, where nobody has said so."""

import re
from datetime import datetime, timedelta

from psycopg import sql

from backstay.checks.sql_names import column, identifier
from backstay.checks.type_names import is_moment
from backstay.domain.shape import Shape
from backstay.tools.rows.reader import Reader

# Best first. Any other name comes after these.
_NAMES = (
    "load|ingest|insert|synced",
    "event|creat|occur|record|^(ts|time|timestamp|date|day|dt)$",
)
# A row moves from one such period to another, or has it long before or after it arrives.
_OF_THE_SUBJECT = (
    "updat|modif|last|first|latest|birth|born|dob|join|sign.?up|regist|expir|due|next|until|delet"
)


def inferred_time_column(reader: Reader, shape: Shape, now: datetime) -> str | None:
    """None too for a table that is rebuilt whole, in which all rows are of one day."""
    names = [f.name for f in shape.fields if is_moment(f.type)]
    names = [name for name in names if not re.search(_OF_THE_SUBJECT, name.lower())]
    if not names:
        return None
    names.sort(key=lambda name: [not re.search(each, name.lower()) for each in _NAMES])
    figures = "count({0}), extract(epoch FROM min({0})), extract(epoch FROM max({0}))"
    query = sql.SQL("SELECT count(*), {} FROM {} AS t").format(
        sql.SQL(", ").join(sql.SQL(figures).format(column(name)) for name in names),
        identifier(shape.name),
    )
    ((rows, *found),) = reader.fetch(query)
    day = timedelta(days=1).total_seconds()
    for name, filled, oldest, newest in zip(names, *(found[at::3] for at in range(3)), strict=True):
        is_filled = filled and filled >= 0.99 * rows
        if is_filled and float(oldest) + day <= float(newest) <= now.timestamp() + 2 * day:
            return str(name)
    return None


def newest_row(
    reader: Reader, shape: Shape, moment: sql.Composable, now: datetime
) -> datetime | None:
    query = sql.SQL("SELECT extract(epoch FROM max({0})) FROM {1} AS t WHERE {0} <= {2}")
    ((seconds,),) = reader.fetch(query.format(moment, identifier(shape.name), now))
    return None if seconds is None else datetime.fromtimestamp(float(seconds), now.tzinfo)
