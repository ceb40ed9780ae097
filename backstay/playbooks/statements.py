"""How the playbooks write SQL. Names go through `quoted`, and values through `literal`."""

from collections.abc import Mapping
from importlib.resources import files

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.schema import Column, TableName


def quoted(name: str | TableName) -> str:
    return (identifier(name) if isinstance(name, TableName) else sql.Identifier(name)).as_string()


def literal(text: str) -> str:
    return sql.Literal(text).as_string()


def render(package: str, template: str, **parts: str) -> str:
    """The parts are SQL, so names among them must already be quoted."""
    return files(package).joinpath(f"{template}.sql").read_text().strip().format(**parts)


def column_type(column: Column) -> str:
    return f"{column.type} COLLATE {column.collation}" if column.collation else column.type


def alter_columns(table: TableName, changes: Mapping[str, str], *, only: bool = False) -> str:
    """One statement, so that PostgreSQL rewrites the table once however many columns change."""
    clauses = (f"ALTER COLUMN {quoted(column)} {change}" for column, change in changes.items())
    return f"ALTER TABLE {'ONLY ' if only else ''}{quoted(table)} {', '.join(clauses)}"


def default_like(column: Column) -> str:
    return f"SET DEFAULT {column.default.text}" if column.default else "DROP DEFAULT"


def defaults_of(*columns: Column) -> tuple[str, ...]:
    return tuple(column.default.text for column in columns if column.default)
