"""What has become of the rows that an adaptation reads."""

from datetime import datetime

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.adaptation import Correction
from backstay.domain.schema import TableName
from backstay.tools.postgres.source import Source

# The odds, as a logarithm, from which the latest rows are taken to be normal ones.
_CONVINCING = 25
_REVERTED = """
SELECT at FROM (
    SELECT at, sum(odds) OVER later AS odds, sum(rows) OVER later AS rows
    FROM (SELECT {moment} AS at, sum({normality}) AS odds, count(*) AS rows
          FROM {table} WHERE {rows} AND {column} IS NOT NULL GROUP BY 1) AS loads
    WINDOW later AS (ORDER BY at DESC)) AS from_each_load_on
WHERE odds > {convincing} AND odds > rows * {half_of_usual}
ORDER BY odds DESC LIMIT 1
"""


def count_rows(source: Source, table: TableName, condition: str) -> int:
    query = f"SELECT count(*) FROM {identifier(table).as_string()} WHERE {condition}"
    with source.reading() as connection:
        ((rows,),) = connection.execute(query.encode(), binary=True)
    return int(rows)


def reverted_at(source: Source, table: TableName, correction: Correction) -> datetime | None:
    """The time from which the corrected rows look as they did before the change, if they do."""
    query = _REVERTED.format(
        moment=correction.moment,
        normality=correction.normality,
        table=identifier(table).as_string(),
        rows=correction.rows,
        column=sql.Identifier(correction.column).as_string(),
        convincing=_CONVINCING,
        half_of_usual=correction.usual_normality / 2,
    )
    with source.reading() as connection:
        found = connection.execute(query.encode(), binary=True).fetchone()
    return found[0] if found else None
