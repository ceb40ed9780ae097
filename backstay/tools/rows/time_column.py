"""Which of a table's columns says when its rows arrived, where nobody has said so."""

import re
from datetime import datetime, timedelta

from psycopg import sql

from backstay.checks.sql_names import column
from backstay.checks.type_names import is_moment
from backstay.domain.shape import Shape
from backstay.tools.rows import profile
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.reader import Aggregate, Reader, Rows

# Best first. Any other name comes after these.
_NAMES = (
    "load|ingest|insert|synced",
    "event|creat|occur|record|^(ts|time|timestamp|date|day|dt)$",
)
# Such a time changes after a row has arrived, or lies long before or after its arrival.
_NOT_ARRIVAL = (
    "updat|modif|last|first|latest|birth|born|dob|join|sign.?up|regist|expir|due|next|until|delet"
)


def inferred_time_column(reader: Reader, shape: Shape, now: datetime) -> str | None:
    """None too for a table that is rebuilt whole, in which all rows are of one day."""
    fields = [f for f in shape.fields if is_moment(f.type)]
    fields = [f for f in fields if not re.search(_NOT_ARRIVAL, f.name.lower())]
    if not fields:
        return None
    fields.sort(key=lambda field: [not re.search(each, field.name.lower()) for each in _NAMES])
    figures: dict[object, Aggregate] = {"rows": profile.ROW_COUNT}
    for field in fields:
        figures[field, "filled"] = profile.not_null(field)
        figures[field, "oldest"] = profile.oldest_time(column(field.name))
        figures[field, "newest"] = profile.newest_time(column(field.name))
    found = profile.measure(reader, Rows(shape).source, figures)
    day = timedelta(days=1).total_seconds()
    for field in fields:
        filled, oldest, newest = (found[field, each] for each in ("filled", "oldest", "newest"))
        is_filled = filled and filled >= 0.99 * found["rows"]
        if is_filled and float(oldest) + day <= float(newest) <= now.timestamp() + 2 * day:
            return field.name
    return None


def newest_row(reader: Reader, shape: Shape, timeline: Timeline, now: datetime) -> datetime | None:
    figures = {"newest": profile.newest_time(timeline.moment)}
    is_past = sql.SQL("{} <= {}").format(timeline.moment, now)
    seconds = profile.measure(reader, Rows(shape).source, figures, is_past)["newest"]
    return None if seconds is None else datetime.fromtimestamp(float(seconds), now.tzinfo)
