"""What has become of the rows that an adaptation reads. A `table` is SQL, and may be a query."""

from datetime import datetime

from psycopg import sql

from backstay.domain.adaptation import Correction
from backstay.tools.postgres.source import Source

# The odds, as a logarithm, from which the rows since some time are taken to be of one kind.
_CONVINCING = 25
_LIKELIEST_START = """
SELECT at FROM (
    SELECT at, sum(odds) OVER later AS odds, sum(rows) OVER later AS rows
    FROM (SELECT {moment} AS at, {sign} * sum({normality}) AS odds, count(*) AS rows
          FROM {table} AS t WHERE {rows} AND {column} IS NOT NULL GROUP BY 1) AS loads
    WINDOW later AS (ORDER BY at DESC)) AS from_each_load_on
WHERE odds > {convincing} AND odds > rows * {least_mean}
ORDER BY odds DESC, at LIMIT 1
"""


def count_rows(source: Source, table: str, condition: str) -> int:
    query = f"SELECT count(*) FROM {table} AS t WHERE {condition}"
    with source.reading() as connection:
        ((rows,),) = connection.execute(query.encode(), binary=True)
    return int(rows)


def reverted_at(source: Source, table: str, correction: Correction) -> datetime | None:
    """The time from which the corrected rows look as they did before the change, if they do."""
    # One unusual day must not pass for that, so they must look at least half as normal as usual.
    return _likeliest_start(source, table, correction, 1, correction.usual_normality / 2)


def still_changed_from(source: Source, table: str, correction: Correction) -> datetime | None:
    return _likeliest_start(source, table, correction, -1, 0)


def _likeliest_start(
    source: Source, table: str, correction: Correction, sign: int, least_mean: float
) -> datetime | None:
    query = _LIKELIEST_START.format(
        moment=correction.moment,
        sign=sign,
        normality=correction.normality,
        table=table,
        rows=correction.rows,
        column=sql.Identifier(correction.column).as_string(),
        convincing=_CONVINCING,
        least_mean=least_mean,
    )
    with source.reading() as connection:
        found = connection.execute(query.encode(), binary=True).fetchone()
    return found[0] if found else None
