"""Run migrations in a sandbox as their own tools would, and say whether an error is their fault."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Protocol

import psycopg
from psycopg import errors

from backstay.checks.migration_files import Migration, Transaction
from backstay.checks.sql_text import stray_lookalike
from backstay.checks.sql_tree import walk
from backstay.checks.statements import Statement
from backstay.domain.migration import Failure
from backstay.tools.postgres.existing_rows import ExistingRows, ExistingRowsError
from backstay.tools.postgres.sandbox import Sandbox, is_only_owner

_DATA = {"insert_stmt", "update_stmt", "delete_stmt", "merge_stmt"}
# They change no table's shape, so the check goes on where the sandbox cannot run them.
_ADMINISTRATION = re.compile(
    r"grant|role|owner|owned|privileges|database|system|publication|subscription|event_trig"
    r"|extension|sec_label|comment|variable_set|check_point"
)
_NEEDS_NO_TRANSACTION = errors.ActiveSqlTransaction, errors.InvalidTransactionTermination
_UNDEFINED = errors.UndefinedObject, errors.UndefinedFunction, errors.UndefinedTable
_UNAVAILABLE = errors.FeatureNotSupported, errors.UndefinedFile, errors.InvalidCatalogName
_ALREADY_THERE = errors.DuplicateTable, errors.DuplicateColumn, errors.DuplicateObject
_ABOUT_ROWS = (
    psycopg.IntegrityError,
    errors.NoDataFound,
    errors.NullValueNotAllowed,
    errors.RaiseException,
    errors.AssertFailure,
)
# By the text, so that no statement is parsed before its turn.
_TRANSACTION = re.compile(
    r"(?:BEGIN|START|COMMIT|END|ROLLBACK|ABORT|SAVEPOINT|RELEASE|PREPARE\s+TRANSACTION)\b",
    re.IGNORECASE,
)
_BODY = re.compile(r"(\$\w*\$)(.*)\1", re.DOTALL)
_NOT_SQL = "-- THIS OPERATION CANNOT BE WRITTEN AS SQL"
_OF_THE_MACHINE = ("tablespace ", "collation ")


class Observer(Protocol):
    def note_rows(self, statement: Statement) -> None:
        """After every statement."""

    def observe(self, statement: Statement) -> None:
        """After each that may have changed the structure."""


@dataclass
class Replay:
    sandbox: Sandbox
    observer: Observer
    notes: list[str] = field(default_factory=list)
    _current: Statement | None = None
    _has_read_rows: bool = False

    def __post_init__(self) -> None:
        self._rows = ExistingRows(self.sandbox)

    def run(self, migrations: Sequence[Migration], seconds: float) -> Failure | None:
        """Stops at the first error, as the tools do."""
        with self.sandbox.limited(seconds):
            for migration in migrations:
                statements = migration.statements
                if isinstance(statements, Failure):
                    return statements
                try:
                    self._run_file(statements, migration.transaction)
                except psycopg.Error as error:
                    return self._failure(error, migration, seconds)
                except ExistingRowsError as error:
                    return error.failure
                if not statements:
                    self.notes.append(f"{migration.file} has no statement to run.")
                if self.sandbox.is_in_transaction:
                    advice = "if a program wrote this file, that program may have crashed"
                    return Failure(statements[-1].place, "a BEGIN has no COMMIT", advice, False)
                if _NOT_SQL in migration.script:
                    self.notes.append(f"{migration.file} has Python steps, which were not run.")
        return None

    def _run_file(self, statements: Sequence[Statement], transaction: Transaction) -> None:
        connection = self.sandbox.connection
        if not statements:
            return
        has_own = any(_TRANSACTION.match(statement.text) for statement in statements)
        self._current = statements[0]
        if transaction is not Transaction.NEVER and not has_own:
            connection.execute("BEGIN")
        try:
            for statement in statements:
                self._step(statement)
        except _NEEDS_NO_TRANSACTION:
            if transaction is not Transaction.IF_POSSIBLE or has_own:
                raise
            if statements[1:]:
                self.notes.append(
                    f"{self._current.place} cannot run in a transaction. Give it a file of its "
                    "own, unless your tool is set to run statements one by one."
                )
            connection.rollback()
            self.observer.observe(statements[0])
            self._run_file(statements, Transaction.NEVER)
            return
        if transaction is not Transaction.NEVER:
            connection.commit()
        connection.execute("RESET ALL")
        self.observer.observe(statements[-1])

    def _step(self, statement: Statement) -> None:
        self._current, kind = statement, statement.kind
        if self._is_done_by_sandbox(statement):
            return
        self._has_read_rows |= kind in (*_DATA, "select_stmt") and _reads_rows(statement)
        is_inert = kind in _DATA or _is_administration(statement)
        # No savepoint around DDL: its own transaction id is what gives a rewrite away.
        can_save = self.sandbox.is_in_transaction and not _sets_transaction(statement)
        savepoint = self.sandbox.connection.transaction if is_inert and can_save else nullcontext
        try:
            with self._rows.judging(statement), savepoint():
                self.sandbox.execute(statement)
        except psycopg.Error as error:
            if not (is_inert and self._can_be_ignored(statement, error)):
                raise
            self.notes.append(f"{statement.place} was passed over: {_message(error)}")
            if kind == "create_extension_stmt":
                self.sandbox.missing.append(_message(error))
        self.observer.note_rows(statement)
        # Reading first would make a SET TRANSACTION after BEGIN fail.
        is_opening = statement.fields.get("kind") in ("TRANS_STMT_BEGIN", "TRANS_STMT_START")
        if not (is_inert or is_opening):
            self.observer.observe(statement)

    def _is_done_by_sandbox(self, statement: Statement) -> bool:
        """Whether to skip the statement, because setting up the sandbox has covered it."""
        fields = statement.fields
        if statement.kind == "variable_set_stmt":
            return fields.get("name") in ("role", "session_authorization")
        if statement.kind in ("create_extension_stmt", "create_schema_stmt"):
            return fields.get("extname", fields.get("schemaname")) in self.sandbox.prepared
        return statement.kind == "create_role_stmt"

    def _can_be_ignored(self, statement: Statement, error: psycopg.Error) -> bool:
        if statement.kind in _DATA:
            # It takes values from rows that the copy lacks.
            return _reads_rows(statement) and isinstance(error, psycopg.IntegrityError)
        is_refused = isinstance(error, (errors.InsufficientPrivilege, *_UNAVAILABLE))
        return is_refused or self._is_missing_here(error)

    def _is_missing_here(self, error: psycopg.Error) -> bool:
        """The source may well have what the copy lacks."""
        message, sandbox = error.diag.message_primary or "", self.sandbox
        if not isinstance(error, _UNDEFINED):
            return False
        if message.startswith("role "):
            return sandbox.structure.source is None
        if message.startswith(_OF_THE_MACHINE):
            return True
        if isinstance(error, errors.UndefinedTable):
            return any(f'{table.name}"' in message for table in sandbox.failed_tables)
        return bool(sandbox.missing or sandbox.failed_tables)

    def _may_need_rows(self, error: psycopg.Error) -> bool:
        is_bad_value = isinstance(error, psycopg.IntegrityError | errors.NumericValueOutOfRange)
        return (
            isinstance(error, errors.ForeignKeyViolation)
            or (is_bad_value and self._has_read_rows)
            or (bool(error.diag.context) and isinstance(error, _ABOUT_ROWS))
        )

    def _failure(self, error: psycopg.Error, migration: Migration, seconds: float) -> Failure:
        assert self._current
        place = self._current.place_of(int(error.diag.statement_position or 1) - 1)
        if self.sandbox.is_out_of_time:
            advice = "raise --timeout if it is meant to take longer"
            return Failure(place, f"the limit of {seconds:g} s was reached", advice, False)
        if isinstance(error, psycopg.ProgrammingError) and (found := _in_body(self._current)):
            return found
        if isinstance(error, errors.InsufficientPrivilege):
            doubt = "the check runs as an ordinary role"
        elif self._is_missing_here(error):
            doubt = "the copy lacks some of what the source may have"
        elif self._may_need_rows(error):
            doubt = "it may rely on rows, and the copy has none"
        elif self.sandbox.connection.closed:
            doubt = "the connection to the copy ended"
        else:
            return Failure(place, _message(error), _advice(error, migration))
        return Failure(place, _message(error), doubt, is_certain=False)


def _in_body(statement: Statement) -> Failure | None:
    """A curly quote or the like in the code of a DO block or a function."""
    has_code = statement.kind in ("do_stmt", "create_function_stmt")
    body = _BODY.search(statement.text) if has_code else None
    if body and (found := stray_lookalike(body[2])):
        offset, description = found
        return Failure(statement.place_of(body.start(2) + offset), f"the line has {description}")
    return None


def _reads_rows(statement: Statement) -> bool:
    return any(node.keys() & {"sub_link", "from_clause"} for node in walk(statement.fields))


def _is_administration(statement: Statement) -> bool:
    return bool(_ADMINISTRATION.search(statement.kind)) or is_only_owner(statement)


def _sets_transaction(statement: Statement) -> bool:
    """PostgreSQL refuses SET TRANSACTION inside a savepoint."""
    return str(statement.fields.get("name")).upper().startswith("TRANSACTION")


def _advice(error: psycopg.Error, migration: Migration) -> str | None:
    if isinstance(error, _ALREADY_THERE):
        return "if it has been applied already, name only the new files, or give --after"
    if isinstance(error, _NEEDS_NO_TRANSACTION) and migration.transaction is Transaction.ALWAYS:
        return "dbmate needs `-- migrate:up transaction:false` for this"
    return None


def _message(error: psycopg.Error) -> str:
    said = error.diag.message_primary or str(error).strip().partition("\n")[0]
    parts = (said, error.diag.message_detail, error.diag.message_hint)
    return ". ".join("; ".join(part.splitlines()).rstrip(".") for part in parts if part)
