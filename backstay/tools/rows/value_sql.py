"""A column's values as its type compares them: 24 hours is 1 day, and a citext has no case."""

import json
import re
from collections.abc import Collection, Iterable

from psycopg import sql

from backstay.checks.literals import NUMBER, can_hold
from backstay.checks.sql_names import column, composed, joined, type_sql
from backstay.checks.type_names import (
    FLOAT_DIGITS,
    is_number,
    is_text,
    unlimited,
    without_modifier,
)
from backstay.domain.errors import QueryError, UnreadableError
from backstay.domain.shape import Engine, Field
from backstay.tools.rows.reader import Reader, Rows

_NO_ROWS = sql.SQL("SELECT {} FROM {} LIMIT 0")
# These have no `=`, or one that compares something else, such as two boxes' areas.
_NO_EQUALITY = {"xml", "jsonpath", "point", "line", "lseg", "box", "path", "polygon", "circle"}
_NO_EQUALITY |= {"pg_snapshot", "txid_snapshot", "refcursor"}
# Their queries are translated from PostgreSQL's SQL.
_RENDERED = (Engine.TRINO, Engine.MYSQL)
# A longer literal is cut without an error, so that N/A would equal N.
_CUT_SHORT = ('"char"', "name")
# A date would take the word `today`, and a boolean the N that stands for "not known" elsewhere.
_BLANKS = {"N": NUMBER, "B": re.compile("(?i)true|false"), "D": re.compile(r"(?i)\d.*|-?infinity")}


def as_text(field: Field) -> sql.Composable:
    # A cast would add /32 to each address.
    template = "abbrev({})" if field.type == "inet" else "CAST({} AS text)"
    return composed(template, column(field.name))


def as_number(field: Field) -> sql.Composable:
    if field.type == "money":
        return composed("CAST({} AS numeric)", column(field.name))
    if not is_number(field.type):
        raise QueryError(f"the rule needs a number, and the column is {field.type}")
    return column(field.name)


def exact_type(field: Field) -> sql.SQL:
    """DuckDB's bare numeric has only three decimals."""
    return sql.SQL("numeric(38, 12)" if field.engine is Engine.DUCKDB else "numeric")


def comparable(field: Field, value: sql.Composable | None = None) -> sql.Composable:
    """The column, or a value of its type, in a form that `=`, DISTINCT and GROUP BY agree on."""
    value = column(field.name) if value is None else value
    element = field.type.removesuffix("[]")
    if element == "json":
        return composed("CAST({} AS {})", value, sql.SQL(field.type.replace("json", "jsonb")))
    if element in _NO_EQUALITY:
        return composed("CAST({} AS text)", value)
    if _is_of_extension(field):
        # COALESCE gives the type behind a domain.
        return composed("ARRAY[COALESCE({}, NULL)]", value)
    return value


def sides(field: Field, parent: Field, key: str) -> tuple[sql.Composable, sql.Composable]:
    """A column, and the `key` that it refers to, for comparing in the key's type."""
    own: sql.Composable = column(field.name)
    if field.engine is Engine.TRINO and field.type in FLOAT_DIGITS and is_number(parent.type):
        # Its `=` is false for NaN. Adding zero makes -0 print as 0.
        template = "CAST(CAST({} AS double precision) + 0 AS text)"
        return composed(template, own), composed(template, column(key))
    if field.type != parent.type:
        if not (field.category == parent.category == "S" and _is_of_extension(parent)):
            return own, column(key)
        own = _cast(own, parent)
    return comparable(parent, own), comparable(parent, column(key))


def is_among(field: Field, values: Collection[str]) -> sql.Composable:
    """Each value must be one that the type can hold."""
    own, listed = column(field.name), sorted(_as_stored(field, value) for value in values)
    if field.engine in _RENDERED and listed:  # Each string gets the column's type on the way.
        return composed("({} IN ({}))", own, joined(map(sql.Literal, listed)))
    is_spelled_so = composed("({} = ANY ({}))", as_text(field), _array(listed))
    if _is_only_text(field) or not listed:
        return is_spelled_so
    # An oid is in the category of numbers too, but has no arithmetic.
    if (is_number(field.type) or field.type == "money") and all(map(NUMBER.fullmatch, listed)):
        return _is_among_numbers(field, listed)
    if field.type in ("json", "jsonb"):
        listed = list(map(_as_json, listed))
    literals: list[sql.Composable] = list(map(sql.Literal, listed))
    if _is_of_extension(field) or field.category == "C":
        # The literals take their type from the column. Naming it would need rights on its schema.
        place = composed("array_position(ARRAY[{}, {}], {})", joined(literals), own, own)
        return composed("({} OR {} <= {})", is_spelled_so, place, len(literals))
    if field.engine is Engine.DUCKDB or field.type.removesuffix("[]") in _NO_EQUALITY:
        literals = [comparable(field, _cast(each, field)) for each in literals]
    return composed("({} IN ({}))", comparable(field), joined(literals))


def possible_blanks(
    reader: Reader, rows: Rows, field: Field, blanks: frozenset[str]
) -> frozenset[str]:
    """A contract's blanks are for all its columns, so most types can hold only some of them."""
    if form := _BLANKS.get("B" if field.own_type == "boolean" else field.category):
        blanks = frozenset(filter(form.fullmatch, blanks))
    return blanks - set(foreign_values(reader, rows, field, sorted(blanks)))


def foreign_values(reader: Reader, rows: Rows, field: Field, values: list[str]) -> Iterable[str]:
    """The values that the column's type cannot hold. Asks the engine, but reads no row."""
    if _is_only_text(field) or not values:
        return
    if field.engine in _RENDERED:  # MySQL would cast any text, with no error.
        yield from (each for each in values if not can_hold(field, _as_stored(field, each)))
        return
    query = _NO_ROWS.format(is_among(field, values), rows.source)
    if field.engine is Engine.DUCKDB:  # It casts a literal only once it is needed.
        casts = (_cast(sql.Literal(value), field) for value in values)
        query = composed("SELECT CAST([{}] AS text)", joined(casts))
    try:
        reader.fetch(query)
    except UnreadableError:
        raise
    except QueryError:
        if len(values) == 1:
            # Raises if the trouble is with the column, as when the role may not read it.
            reader.fetch(_NO_ROWS.format(as_text(field), rows.source))
            yield values[0]
            return
        for half in (values[: len(values) // 2], values[len(values) // 2 :]):
            yield from foreign_values(reader, rows, field, half)


def _as_stored(field: Field, value: str) -> str:
    """MySQL's BOOLEAN is an integer."""
    is_flag = field.own_type == "boolean" and field.category == "N"
    return {"true": "1", "false": "0"}.get(value.lower(), value) if is_flag else value


def _is_only_text(field: Field) -> bool:
    """Its values are equal only if they are spelled the same. A `character` ignores padding."""
    if field.engine is Engine.DUCKDB:
        return field.category in "SAC"
    if field.category == "E" or field.type in _CUT_SHORT:
        return True
    return is_text(field.type) and unlimited(field.type) != "bpchar"


def _is_of_extension(field: Field) -> bool:
    """Its `=` is outside the search path, and a citext would silently get that of text.

    Arrays compare their elements by the type's own, wherever it is.
    """
    is_generic = field.category in "EARC" or field.engine is not Engine.POSTGRES
    return "." in without_modifier(field.type) and not is_generic


def _is_among_numbers(field: Field, values: list[str]) -> sql.Composable:
    is_short = all(re.fullmatch(r"-?\d{1,4}", value) for value in values)
    is_own = is_short and field.engine is Engine.POSTGRES and field.type != "money"
    kind = type_sql(unlimited(field.type)) if is_own else _widest(field)
    return composed("({} = ANY (CAST({} AS {}[])))", as_number(field), _array(values), kind)


def _widest(field: Field) -> sql.SQL:
    """As numeric, an integer column can be asked about 0.5 or 1e30."""
    is_exact = field.category == "N" and field.type not in FLOAT_DIGITS
    return exact_type(field) if is_exact else type_sql(unlimited(field.type))


def _cast(value: sql.Composable, field: Field) -> sql.Composable:
    return composed("CAST({} AS {})", value, _widest(field))


def _as_json(text: str) -> str:
    """A bare word stands for that string."""
    try:
        json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return json.dumps(text, ensure_ascii=False)
    return text


def _array(values: list[str]) -> sql.Composable:
    return composed("CAST(ARRAY[{}] AS text[])", joined(map(sql.Literal, values)))
