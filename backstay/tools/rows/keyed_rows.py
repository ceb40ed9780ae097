"""Rows that can be found again: a key for a table or a view, and the rows of some of its values."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from psycopg import sql

from backstay.checks.damage.fixed_sample import KeyedRows
from backstay.checks.sql_names import column, identifier
from backstay.checks.type_names import is_text
from backstay.domain.shape import Shape
from backstay.tools.rows.reader import Reader
from backstay.tools.rows.samples import as_text

_IDENTIFIER = re.compile(r"(?i:(^|_)(id|key|uuid))$|[a-z]I[dD]$")
_LOOKED_AT = 5000


def key_of(reader: Reader, shape: Shape, time_column: str | None) -> tuple[str, ...]:
    """A view declares none, so there it is the first columns that tell its rows apart."""
    if declared := shape.primary_key or next(iter(shape.unique), ()):
        return declared
    ids = [field.name for field in shape.fields if _IDENTIFIER.search(field.name)]
    words = [field.name for field in shape.fields if is_text(field.type)]
    names = list(dict.fromkeys([*ids, *filter(None, [time_column]), *words]))[:8]
    if not ids:
        return ()
    order = sql.SQL("ORDER BY {} LIMIT {}").format(column(ids[0]), _LOOKED_AT)
    rows = _read(reader, identifier(shape.name), names, order)
    for count in range(1, len(names) + 1):
        if len({row[:count] for row in rows}) >= 0.99 * len(rows):
            return tuple(names[:count])
    return ()


def draw_keyed_rows(
    reader: Reader,
    shape: Shape,
    key: Sequence[str],
    features: Sequence[str],
    within: sql.Composable,
    share: float,
) -> KeyedRows:
    where = sql.SQL("WHERE {} AND {} < {}").format(within, reader.draw(shape), share)
    return _keyed(key, features, _read(reader, identifier(shape.name), [*key, *features], where))


def read_keyed_rows(
    reader: Reader,
    relation: sql.Composable,
    key: Sequence[str],
    keys: Sequence[tuple[str, ...]],
    features: Sequence[str],
) -> KeyedRows:
    """It may give other rows besides."""
    conditions = [
        sql.SQL("{} IN ({})").format(
            column(name), sql.SQL(", ").join(map(sql.Literal, set(values)))
        )
        for name, values in zip(key, zip(*keys, strict=True), strict=True)
    ]
    where = sql.SQL("WHERE {}").format(sql.SQL(" AND ").join(conditions))
    return _keyed(key, features, _read(reader, relation, [*key, *features], where))


def _read(
    reader: Reader, relation: sql.Composable, names: Sequence[str], clauses: sql.Composable
) -> list[tuple[Any, ...]]:
    """As text, so that a row reads the same after a change of type that keeps its values."""
    values = sql.SQL(", ").join(map(as_text, names))
    return reader.fetch(sql.SQL("SELECT {} FROM {} AS t {}").format(values, relation, clauses))


def _keyed(key: Sequence[str], features: Sequence[str], rows: list[tuple[Any, ...]]) -> KeyedRows:
    width = len(key)
    counts = Counter(row[:width] for row in rows)
    return {
        row[:width]: dict(zip(features, row[width:], strict=True))
        for row in rows
        if counts[row[:width]] == 1 and None not in row[:width]
    }
