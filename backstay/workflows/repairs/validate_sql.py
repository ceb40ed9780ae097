"""Run the static validator over a file that a person wrote."""

from pathlib import Path

from backstay.checks.sql_safety import table_scope, validate
from backstay.checks.sql_text import line_of, stray_lookalike
from backstay.checks.sql_tree import SqlSyntaxError, parse
from backstay.domain.errors import InputError
from backstay.domain.schema import TableName
from backstay.domain.scope import Violation
from backstay.settings.files import read_text


def validate_file(path: Path, table: str) -> tuple[Violation, ...]:
    scope, script = table_scope(_table_name(table)), read_text(path)
    if found := stray_lookalike(script):
        offset, description = found
        return (Violation("unparsable", f"Line {line_of(script, offset)} has {description}."),)
    violations = validate(script, scope)
    if not violations and not parse(script):
        raise InputError(f"{path} holds no SQL statement.")
    return violations


def _table_name(text: str) -> TableName:
    """Read as PostgreSQL would: unquoted names fold to lower case."""
    try:
        (statement,) = parse(f"TABLE {text}")
        relation = statement["select_stmt"]["from_clause"][0]["range_var"]
        if "catalogname" not in relation:
            return TableName(relation["schemaname"], relation["relname"])
    except (SqlSyntaxError, KeyError, ValueError):
        pass
    raise InputError(
        f"--table {text} is not SCHEMA.TABLE. Write it as in SQL: public.orders, "
        """or 'sales."Order Items"'."""
    )
