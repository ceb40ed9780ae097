"""Queries on a MySQL server, in one read-only snapshot."""

import configparser
import math
import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import pymysql
from pymysql.constants import CLIENT
from sqlalchemy import URL
from sqlalchemy.dialects.mysql.pymysql import MySQLDialect_pymysql as UrlReader

from backstay.checks.foreign_types import columns_within
from backstay.domain.errors import (
    InputError,
    OutOfTimeError,
    QueryError,
    UnavailableError,
    UnreadableError,
)
from backstay.domain.schema import Column, Expression, TableName
from backstay.tools.live.connection import NoSuchTableError, QueryResult, ScanCapError, Table
from backstay.tools.mysql.dialect import COLLATION, MySql

# The mode fixes how quotes and backslashes are read. Statistics are otherwise cached for a day.
_PIN_SETTINGS = f"""
SET NAMES utf8mb4 COLLATE {COLLATION}, SESSION time_zone = '+00:00', sql_mode = '',
  information_schema_stats_expiry = 0, div_precision_increment = 12, sql_select_limit = DEFAULT,
  transaction_isolation = 'REPEATABLE-READ', transaction_read_only = ON, lock_wait_timeout = %s"""
_TABLES = """
SELECT table_schema, table_name, table_type = 'VIEW', avg_row_length, update_time
FROM information_schema.tables WHERE {}"""
_COLUMNS = """
SELECT table_schema, table_name, column_name, column_type, is_nullable = 'YES', collation_name,
  column_default, generation_expression, extra
FROM information_schema.columns WHERE {} ORDER BY ordinal_position"""
_KEYS = """
SELECT table_schema, table_name, index_name, column_name
FROM information_schema.statistics WHERE non_unique = 0 AND {} ORDER BY seq_in_index"""
_VIEWS = "SELECT table_schema, table_name, view_definition FROM information_schema.views WHERE {}"
_WIDEST_BEHIND = """
WITH RECURSIVE behind (s, t) AS (
  SELECT table_schema, table_name FROM information_schema.view_table_usage
  WHERE (view_schema, view_name) IN %s
  UNION SELECT table_schema, table_name FROM behind
  JOIN information_schema.view_table_usage ON (view_schema, view_name) = (s, t))
SELECT coalesce(max(avg_row_length), 0)
FROM behind JOIN information_schema.tables ON (table_schema, table_name) = (s, t)"""
_ROWS_READ = "SHOW SESSION STATUS LIKE 'Handler_read%'"

_TIMED_OUT, _TOO_MANY_ROWS, _LOCKED, _KILLED = 3024, 1104, 1205, 1317
_UNKNOWN_COLLATION = 1273
_MISSING = {1049, 1146}
# Rights, names, syntax, broken views and patterns. Other messages may quote a row.
_ABOUT_THE_QUERY = {1044, 1052, 1054, 1064, 1142, 1143, 1305, 1356, 1370, 1449, *range(3685, 3701)}
_CLIENT_ERRORS = range(2000, 3000)
_USUAL_ROW_BYTES = 100
_CONNECT_SECONDS, _GRACE_SECONDS = 5, 10


@contextmanager
def connect(
    url: URL, name: str, seconds: float, lock_seconds: float
) -> Iterator["MySqlConnection"]:
    """`name` is what messages call it, and `seconds` is the longest that a query will be given."""
    try:
        arguments = dict(UrlReader(dbapi=pymysql).create_connect_args(url)[1])
        arguments.setdefault("connect_timeout", _CONNECT_SECONDS)
        # A server that has stopped answering enforces no limit.
        arguments |= {"read_timeout": seconds + _GRACE_SECONDS, "program_name": "backstay"}
        arguments |= {"client_flag": CLIENT.FOUND_ROWS, "local_infile": False, "charset": "utf8mb4"}
        arguments |= {"use_unicode": True}
        link = pymysql.connect(**arguments)
    except configparser.Error:  # Its message would quote the file.
        raise InputError(
            f"{name}: the file that read_default_file names is not an option file. It needs a "
            "line [client], and then lines such as user=NAME."
        ) from None
    except FileNotFoundError:
        raise InputError(
            f"{name}: a file that ssl_ca, ssl_cert or ssl_key names in its URL does not exist."
        ) from None
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"{name}: a parameter of its URL is not as PyMySQL expects it. docs/platforms.md has "
            "examples."
        ) from None
    except (pymysql.Error, OSError) as error:
        raise UnavailableError(f"{name}: {error.args[-1]}") from None
    with closing(link):
        connection = MySqlConnection(name, link, url.database or "")
        connection.run(_PIN_SETTINGS, math.ceil(lock_seconds))
        connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        yield connection


class MySqlConnection:
    dialect = MySql

    def __init__(self, name: str, link: "pymysql.Connection[Any]", database: str) -> None:
        self._name, self._link, self._database = name, link, database
        # Of the widest table described so far. The server's own cap counts rows.
        self._row_bytes = 0

    def describe(self, tables: Collection[TableName] | None, seconds: float) -> list[Table]:
        self._limit(seconds, 2**63)
        condition, names = "table_schema = %s", list[object]([self._database])
        if tables is not None:
            condition = "(lower(table_schema), lower(table_name)) IN %s"
            names = [[(each.schema.lower(), each.name.lower()) for each in tables] or [("", "")]]
        found = {}
        for schema, name, is_view, row_bytes, written in self.run(
            _TABLES.format(condition), *names
        ):
            position = written and str(written)
            found[schema, name] = Table(TableName(schema, name), bool(is_view), position=position)
            self._row_bytes = max(self._row_bytes, row_bytes or _USUAL_ROW_BYTES)
        if views := [name for name, table in found.items() if table.is_view]:
            self._row_bytes = max(self._row_bytes, self.run(_WIDEST_BEHIND, views)[0][0])

        def rows_of(query: str) -> Iterator[tuple[Table, Any]]:
            rows = self.run(query.format(condition), *names)
            return ((found[row[:2]], row[2:]) for row in rows if row[:2] in found)

        for table, facts in rows_of(_COLUMNS):
            table.columns.append(_column(*facts))
            table.native_types[facts[0]] = facts[1]
        for table, (index, column) in rows_of(_KEYS):
            table.keys.setdefault(index, []).append(column)
        for table, (definition,) in rows_of(_VIEWS):
            table.definition = definition or None  # It is empty without the right SHOW VIEW.
        for table in found.values():
            # An index on an expression has no column there, and proves nothing about the others.
            table.keys = {index: key for index, key in table.keys.items() if None not in key}
            table.primary_key = "PRIMARY" if "PRIMARY" in table.keys else None
        return list(found.values())

    def query(self, sql: str, seconds: float, most_bytes: int) -> QueryResult:
        row_bytes, before = self._row_bytes or _USUAL_ROW_BYTES, self._rows_read()
        self._limit(seconds, max(most_bytes // row_bytes, 1))
        rows = self.run(sql)
        return QueryResult(rows, (self._rows_read() - before) * row_bytes)

    def run(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        try:
            with self._link.cursor() as cursor:
                cursor.execute(sql, parameters or None)
                return list(cursor.fetchall())
        except pymysql.Error as error:
            raise self._translated(error) from None

    def _limit(self, seconds: float, rows: int) -> None:
        milliseconds = max(round(1000 * seconds), 1)
        self.run("SET SESSION max_execution_time = %s, max_join_size = %s", milliseconds, rows)

    def _rows_read(self) -> int:
        self.run("SET SESSION max_execution_time = 0, sql_big_selects = ON")
        return sum(int(count) for _, count in self.run(_ROWS_READ))

    def _translated(self, error: pymysql.Error) -> Exception:
        code, message = error.args[0], str(error.args[-1])[:300]
        if code == _TIMED_OUT:
            return OutOfTimeError("the query ran past query_timeout_seconds")
        if code == _TOO_MANY_ROWS:
            return ScanCapError()
        if code in _MISSING:
            return NoSuchTableError(message)
        if code == _LOCKED:
            return UnreadableError("another transaction holds a lock that the query needs")
        if code == _KILLED:
            return UnreadableError("the query was killed on the server")
        if code in _ABOUT_THE_QUERY:
            return QueryError(message)
        if code == _UNKNOWN_COLLATION:
            return UnavailableError(f"{self._name}: Backstay needs MySQL 8.0.17 or later.")
        if code in _CLIENT_ERRORS or isinstance(error, pymysql.InterfaceError):
            return UnavailableError(f"{self._name}: {message or 'the connection is closed'}")
        return QueryError(f"a value was refused (MySQL error {code})")


def _column(
    name: str,
    native: str,
    is_nullable: int,
    collation: str | None,
    default: str | None,
    generated: str,
    extra: str,
) -> Column:
    # A float with a scale is rounded to it when it is stored, as a decimal is.
    native = re.sub(r"^(float|double)(?=\(\d+,)", "decimal", native)
    (column,) = columns_within(name, native, "mysql", bool(is_nullable))
    return replace(
        column,
        # Its old name, before MySQL 8.0.30.
        collation=collation and re.sub("^utf8_", "utf8mb3_", collation),
        default=None if default is None else Expression(repr(default)),
        identity="auto_increment" if "auto_increment" in extra else None,
        generated=Expression(repr(generated)) if generated else None,
    )
