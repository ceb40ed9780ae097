"""The statements that succeed on the empty copy, but that the source's rows would make fail."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.checks.sql_tree import Node, walk
from backstay.checks.statements import Statement, quoted
from backstay.domain.errors import UnavailableError
from backstay.domain.migration import Failure
from backstay.domain.schema import TableName
from backstay.tools.postgres.sandbox import Sandbox
from backstay.tools.postgres.source import read_sql

# A table's oid, and a column's number.
Key = tuple[int, int]

_REMOVES = re.compile(r"\b(?:DELETE\s+FROM|TRUNCATE|THEN\s+DELETE)\b", re.IGNORECASE)
_MAY_FILL = re.compile(r"\b(?:UPDATE|MERGE|PERFORM|CALL|EXECUTE|USING|DEFAULT)\b", re.IGNORECASE)
_WRITES = ("update_stmt", "delete_stmt", "merge_stmt")
_RUN_AT_ONCE = (*_WRITES, "insert_stmt", "select_stmt", "call_stmt", "create_table_as_stmt")
_BACKFILL = "give the column a default, or fill it before it is made NOT NULL"


class ExistingRowsError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _Column(NamedTuple):
    table: TableName
    name: str
    is_required: bool
    is_unique: bool
    # It was added with a default that is the same for every row.
    has_one_value: bool
    has_default: bool


class ExistingRows:
    """Follows what the source's rows would hold, for as long as that is certain."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        # The columns whose values are still those in the source, under their names there.
        self._untouched = {
            key: column
            for key, column in self._columns(None).items()
            if sandbox.structure.may_have_rows(column.table)
        }
        self._tables = {oid: column.table for (oid, _), column in self._untouched.items()}
        self._all_null: set[Key] = set()
        self._all_equal: set[Key] = set()

    @contextmanager
    def judging(self, statement: Statement) -> Iterator[None]:
        """Wraps the statement's run on the copy, and raises if the real rows would fail it."""
        self._forget_what_it_writes(statement)
        is_plain_block = statement.kind == "do_stmt" and not _MAY_FILL.search(statement.text)
        is_ddl = is_plain_block or statement.kind in ("alter_table_stmt", "index_stmt")
        if not (is_ddl and self._tables):
            yield
            return
        table = None if is_plain_block else quoted(statement.fields["relation"])
        before = self._columns(table)
        yield
        for key, column in self._columns(table).items():
            if key[0] in self._tables and column != before.get(key):
                if key not in before:
                    self._note_new(key, column)
                if failure := self._failure(statement, key, column):
                    raise ExistingRowsError(failure)

    def _note_new(self, key: Key, column: _Column) -> None:
        self._forget({key})  # A rollback frees a column's number.
        if column.has_one_value:
            self._all_equal.add(key)
        elif not column.has_default:
            self._all_null.add(key)

    def _failure(self, statement: Statement, key: Key, column: _Column) -> Failure | None:
        table, original = self._tables[key[0]], self._untouched.get(key)
        subject = f'column "{column.name}" of relation "{column.table.name}"'
        error, advice = f"{subject} contains null values", _BACKFILL
        if column.is_required and key in self._all_null:
            fails = self._has_rows(table, 1)
        elif column.is_required and original and not original.is_required:
            # Nothing suggests that it holds a null, so it fails only if the source has one.
            fails = bool(self._has_rows(table, 1, null_in=original.name))
        elif column.is_unique and key in self._all_equal:
            error = f"{subject} contains duplicated values"
            advice = "every row gets the same default; fill the column before it is made unique"
            fails = self._has_rows(table, 2)
        else:
            return None
        if fails is None:
            error = f"{error} if the table has rows, which is not known"
        return None if fails is False else Failure(statement.place, error, advice, bool(fails))

    def _has_rows(self, table: TableName, count: int, null_in: str | None = None) -> bool | None:
        """None if the source cannot be asked."""
        if (source := self._sandbox.structure.source) is None:
            return None
        test = sql.SQL("num_nulls({}) = 1").format(sql.Identifier(null_in)) if null_in else True
        query = sql.SQL("SELECT FROM ONLY {} WHERE {} LIMIT {}")
        with suppress(UnavailableError), source.reading() as connection:
            found = connection.execute(query.format(identifier(table), test, count))
            return found.rowcount == count
        return None

    def _forget_what_it_writes(self, statement: Statement) -> None:
        kind, fields = statement.kind, statement.fields
        nodes = list(walk({kind: fields}))
        is_block, removes = kind in ("do_stmt", "unknown"), bool(_REMOVES.search(statement.text))
        targets = [node[each]["relation"] for node in nodes for each in _WRITES if each in node]
        is_indirect = kind in _RUN_AT_ONCE and self._writes_elsewhere(nodes, targets)
        if is_indirect or (is_block and _MAY_FILL.search(statement.text)):
            self._forget({*self._untouched, *self._all_null, *self._all_equal})
        cascades = kind == "truncate_stmt" and fields.get("behavior") == "DROP_CASCADE"
        if cascades or (removes and (is_block or is_indirect)):
            self._tables.clear()
        if kind == "truncate_stmt":
            targets = [each["range_var"] for each in fields["relations"]]
        elif "on_conflict_clause" in fields or any(
            node.get("subtype") == "AT_AlterColumnType"
            and "raw_default" in node["def"]["column_def"]
            for node in nodes
        ):
            targets.append(fields["relation"])
        for target in targets:
            written = self._columns(quoted(target), with_cascades=removes).keys()
            self._forget(set(written))
            if removes:
                for oid, _ in written:
                    self._tables.pop(oid, None)

    def _writes_elsewhere(self, nodes: list[Node], targets: list[Node]) -> bool:
        """A function, a view, a rule or a trigger may change tables that are not named."""
        functions = [node["funcname"][-1]["string"]["sval"] for node in nodes if "funcname" in node]
        if not (functions or targets):
            return False
        parameters = {"functions": functions, "tables": list(map(quoted, targets))}
        found = self._sandbox.connection.execute(read_sql("indirect_writes"), parameters)
        return found.rowcount > 0

    def _forget(self, keys: set[Key]) -> None:
        self._all_null -= keys
        self._all_equal -= keys
        for key in keys:
            self._untouched.pop(key, None)

    def _columns(self, table: str | None, *, with_cascades: bool = False) -> dict[Key, _Column]:
        parameters = {"table": table, "with_cascades": with_cascades}
        rows = self._sandbox.connection.execute(read_sql("column_rules"), parameters)
        return {
            (oid, number): _Column(TableName(schema, name), *rest)
            for oid, number, schema, name, *rest in rows
        }
