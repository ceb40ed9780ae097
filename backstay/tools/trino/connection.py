"""Queries on one catalog of a Trino cluster."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import requests
from sqlalchemy import URL
from trino import dbapi, exceptions
from trino.sqlalchemy.dialect import TrinoDialect as UrlReader

from backstay.checks.foreign_types import columns_within
from backstay.domain.errors import (
    InputError,
    OutOfTimeError,
    QueryError,
    UnavailableError,
    UnreadableError,
)
from backstay.domain.schema import TableName
from backstay.tools.live.connection import NoSuchTableError, QueryResult, ScanCapError, Table
from backstay.tools.trino.dialect import Trino

_REQUEST_SECONDS = 30
_NAMES_PER_QUERY = 100
# Reading information_schema scans no table.
_NO_CAP = 2**40
_COLUMNS = """
SELECT table_schema, table_name, column_name, data_type, is_nullable = 'YES'
FROM information_schema.columns WHERE {} ORDER BY table_schema, table_name, ordinal_position"""
_VIEWS = "SELECT table_schema, table_name, view_definition FROM information_schema.views WHERE {}"
_MISSING = {"TABLE_NOT_FOUND", "SCHEMA_NOT_FOUND"}
# The messages of other errors of the user may quote a row.
_ABOUT_THE_QUERY = {
    "AMBIGUOUS_NAME",
    "COLUMN_NOT_FOUND",
    "EXPRESSION_NOT_AGGREGATE",
    "FUNCTION_NOT_FOUND",
    "INVALID_VIEW",
    "NOT_SUPPORTED",
    "PERMISSION_DENIED",
    "SYNTAX_ERROR",
    "TYPE_MISMATCH",
    "VIEW_IS_STALE",
}
_CLIENT_ERRORS = (exceptions.HttpError, exceptions.Error, requests.RequestException, OSError)


@contextmanager
def connect(url: URL, name: str) -> Iterator["TrinoConnection"]:
    """`name` is what messages call it."""
    try:
        arguments = dict(UrlReader().create_connect_args(url)[1])  # type: ignore[no-untyped-call]
        arguments["session_properties"] = dict(arguments.get("session_properties", {}))
    except (ValueError, TypeError):
        raise InputError(
            f"{name}: a parameter of its URL is not as Trino's client expects it. "
            "docs/platforms.md has examples."
        ) from None
    is_secure = "auth" in arguments and not arguments.get("allow_insecure_auth")
    scheme = url.query.get("http_scheme") or ("https" if is_secure else None)
    arguments |= {"http_scheme": scheme, "source": url.query.get("source", "backstay")}
    if "auth" not in arguments:
        arguments.setdefault("user", "backstay")
    with requests.Session() as http:
        http.verify = arguments.pop("verify", True)
        yield TrinoConnection(name, arguments | {"http_session": http})


class TrinoConnection:
    dialect = Trino

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self._name, self._arguments = name, arguments

    def describe(self, tables: Collection[TableName] | None, seconds: float) -> list[Table]:
        found: dict[TableName, Table] = {}
        for condition in _conditions(tables):
            rows = self.query(_COLUMNS.format(condition), seconds, _NO_CAP).rows
            for schema, name, column, native, is_nullable in rows:
                table = found.setdefault(own := TableName(schema, name), Table(own))
                table.columns += columns_within(column, native, "trino", is_nullable)
                table.native_types[column] = native
            views = self.query(_VIEWS.format(condition), seconds, _NO_CAP).rows if rows else []
            for schema, name, definition in views:
                if view := found.get(TableName(schema, name)):
                    view.is_view, view.definition = True, definition
        return list(found.values())

    def query(self, sql: str, seconds: float, most_bytes: int) -> QueryResult:
        limits = {
            "query_max_run_time": f"{max(round(1000 * seconds), 1)}ms",
            "query_max_scan_physical_bytes": f"{most_bytes}B",
        }
        arguments: dict[str, Any] = self._arguments | {
            "session_properties": self._arguments["session_properties"] | limits,
            "timezone": "UTC",
            "request_timeout": _REQUEST_SECONDS,
            "max_attempts": 2,
        }
        with self._translated():
            # The client fixes a session's properties, and a session costs no request.
            cursor = dbapi.Connection(**arguments).cursor()
            try:
                rows = list(map(tuple, cursor.execute(sql).fetchall()))
            except KeyboardInterrupt:
                with suppress(*_CLIENT_ERRORS), closing(cursor):
                    cursor.cancel()
                raise
            return QueryResult(rows, cursor.stats.get("physicalInputBytes", 0))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except exceptions.TrinoQueryError as error:
            raise self._of_query(error) from None
        except exceptions.TrinoDataError:
            raise QueryError("a value is out of Python's range") from None
        except _CLIENT_ERRORS as error:
            raise UnavailableError(f"{self._name}: {_about_connection(error)}") from None
        except (ValueError, TypeError, AttributeError):  # Its message may quote a token.
            raise UnavailableError(
                f"{self._name}: Trino's client cannot send what its URL holds. Check the "
                "parameters, and that no line end follows a token."
            ) from None

    def _of_query(self, error: exceptions.TrinoQueryError) -> Exception:
        kind, message = error.error_name, error.message.splitlines()[0][:300]
        message = message.partition(": ")[2] if message.startswith("line ") else message
        if kind == "EXCEEDED_TIME_LIMIT":
            return OutOfTimeError("the query ran past query_timeout_seconds")
        if kind == "EXCEEDED_SCAN_LIMIT":
            return ScanCapError()
        if kind in _MISSING:
            return NoSuchTableError(message)
        if kind in ("CATALOG_NOT_FOUND", "SERVER_STARTING_UP", "INVALID_SESSION_PROPERTY"):
            return UnavailableError(f"{self._name}: {message}")
        if kind in _ABOUT_THE_QUERY:
            return QueryError(message)
        if error.error_type == "USER_ERROR" and kind not in (
            "USER_CANCELED",
            "ADMINISTRATIVELY_KILLED",
        ):
            return QueryError(f"a value was refused ({kind})")
        # Such as a lost worker. No other query is tried until the next check.
        return UnreadableError(f"Trino could not finish the query {error.query_id} ({kind})")


def _conditions(tables: Collection[TableName] | None) -> Iterator[str]:
    """With the schema and the names spelled out, Trino opens only those tables."""
    if tables is None:
        yield "table_schema <> 'information_schema'"
    by_schema = defaultdict(list)
    for table in tables or ():
        by_schema[table.schema.lower()].append(table.name.lower())
    for schema, names in by_schema.items():
        for start in range(0, len(names), _NAMES_PER_QUERY):
            listed = ", ".join(map(_literal, names[start : start + _NAMES_PER_QUERY]))
            yield f"table_schema = {_literal(schema)} AND table_name IN ({listed})"


def _literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def _about_connection(error: Exception) -> str:
    text = str(error)
    if isinstance(error, exceptions.HttpError) and text.startswith(("error 401", "error 403")):
        return "Trino refused the sign-in. Check the user, and the password or token, in its URL."
    if "SSL" in text:
        return "the TLS connection failed. Check the port, and `verify` in its URL."
    if isinstance(error, exceptions.TrinoConnectionError | requests.RequestException):
        return "Trino cannot be reached. Check the host and the port in its URL."
    return f"Trino's client failed ({text.splitlines()[0][:200]})."
