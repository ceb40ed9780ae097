"""DataHub's record of a table, read in PostgreSQL's terms.

The spelling of `nativeDataType` depends on the version of the CLI that ingested the table.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from backstay.checks.type_names import without_modifier
from backstay.domain.schema import (
    Column,
    Constraint,
    ConstraintKind,
    DeclaredColumn,
    Expression,
    Relation,
    TableName,
)

UNKNOWN_TYPE = "unknown"

_SPELLINGS = {
    "null": UNKNOWN_TYPE,
    "nulltype": UNKNOWN_TYPE,
    "varchar": "character varying",
    "string": "character varying",
    "char": "character",
    "double_precision": "double precision",
    "float": "double precision",
    "float8": "double precision",
    "float4": "real",
    "int": "integer",
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "bool": "boolean",
    "decimal": "numeric",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
    "time": "time without time zone",
}
# What the ingestion reports as a bare VARCHAR, besides varchar itself.
_REPORTED_AS_VARCHAR = {"name", '"char"'}
_QUALIFIER = re.compile(r'^(?:\w+|"(?:[^"]|"")+")\.')


def postgres_type(native: str) -> str:
    """The type as `format_type` prints it, though perhaps without its schema."""
    text = re.sub(r"\s+COLLATE\s.*?(?=(\[\])*$)", "", native.strip(), flags=re.IGNORECASE)
    if element := re.fullmatch(r"ARRAY\((.*?)(?:, dimensions=\d+)?\)|(.*?)(?:\[\])+", text):
        inner = postgres_type(element[1] or element[2] or "null")
        return inner if inner == UNKNOWN_TYPE else f"{inner}[]"
    if call := re.fullmatch(r"(\w+)\((|.*=.*)\)", text):
        return _from_python_repr(call[1].lower(), call[2])
    if '"' in text:
        return text
    text = re.sub(r"\s+(?=\()|(?<=,)\s+", "", text.lower())
    base = without_modifier(text)
    modifier = re.search(r"\(.*\)", text)
    return _with_modifier(_SPELLINGS.get(base, base), modifier[0] if modifier else "")


def agrees(native: str, live: Column) -> bool:
    declared = postgres_type(native)
    if native == live.type or declared in (UNKNOWN_TYPE, live.type, _QUALIFIER.sub("", live.type)):
        return True
    # What follows is lost by some ingestion versions, so its absence is no disagreement.
    brackets = "[]" if live.type.endswith("[]") else ""
    if live.domain:
        base = _QUALIFIER.sub("", live.domain.base_type) + brackets
        return without_modifier(_QUALIFIER.sub("", declared)) == without_modifier(base)
    if live.type.removesuffix("[]") in _REPORTED_AS_VARCHAR:
        return declared == "character varying" + brackets
    return declared == without_modifier(live.type) and bool(
        re.search(r"\(\d+,-\d+\)|\([A-Za-z]", live.type)  # a negative scale; a PostGIS modifier
    )


def starting_baseline(
    name: TableName, declared: Sequence[DeclaredColumn], live: Relation | None
) -> Relation:
    """DataHub's schema, completed from the live catalog wherever the two agree."""
    live = live or Relation(name)
    columns = tuple(_starting_column(column, live.column(column.name)) for column in declared)
    known = {column.name for column in columns}
    constraints = [item for item in live.constraints if known.issuperset(item.columns)]
    key = tuple(column.name for column in declared if column.in_key)
    if key and not any(item.kind is ConstraintKind.PRIMARY_KEY for item in live.constraints):
        quoted = ", ".join('"{}"'.format(column.replace('"', '""')) for column in key)
        definition = Expression(f"PRIMARY KEY ({quoted})")
        constraints.append(
            Constraint(f"{name.name}_pkey", ConstraintKind.PRIMARY_KEY, definition, key)
        )
    # Whether the dependents are from before any drift is for the comparison to say.
    live = replace(live, dependents=None, seen_at=None)
    return replace(live, name=name, columns=columns, constraints=tuple(constraints))


def _starting_column(declared: DeclaredColumn, live: Column | None) -> Column:
    if live and agrees(declared.native_type, live):
        # DataHub also counts a domain's NOT NULL, which says nothing of the column's own.
        in_strict_domain = live.domain is not None and live.domain.not_null
        return live if in_strict_domain else replace(live, nullable=declared.nullable)
    return Column(
        declared.name,
        postgres_type(declared.native_type),
        declared.nullable,
        declared=declared.native_type,
        number=live.number if live else None,
    )


def _from_python_repr(name: str, arguments: str) -> str:
    """Old CLIs wrote SQLAlchemy's `repr`, such as `NUMERIC(precision=12, scale=2)`."""
    given = {
        key: value.strip("'") for key, value in re.findall(r"(\w+)=('[^']*'|[\w-]+)", arguments)
    }
    if name in ("enum", "domain"):
        parts = [given[part] for part in ("schema", "name") if part in given]
        quoted = [part if re.fullmatch(r"[a-z_][a-z\d_]*", part) else f'"{part}"' for part in parts]
        return ".".join(quoted) or UNKNOWN_TYPE
    base = _SPELLINGS.get(name, name)
    if base in ("double precision", "real"):
        return base
    if given.get("timezone") == "True":
        base = base.replace("without", "with")
    if given.get("varying") == "True":
        base += " varying"
    if "fields" in given:
        base += f" {given['fields']}"
    limits = [given[key] for key in ("length", "precision", "scale") if key in given]
    return _with_modifier(base, f"({','.join(limits)})" if limits else "")


def _with_modifier(base: str, modifier: str) -> str:
    if base == "numeric" and modifier and "," not in modifier:
        modifier = modifier.replace(")", ",0)")
    name, zone, rest = base.partition(" with")
    return name + modifier + zone + rest
