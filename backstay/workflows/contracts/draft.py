"""A first contract for a table, from what its definition already promises."""

from typing import Any

import yaml

from backstay.checks.contracts.judge import logical_type_of
from backstay.checks.sql_tree import names, parse
from backstay.domain.errors import InputError, QueryError, UnavailableError
from backstay.domain.finding import stable_id
from backstay.domain.schema import Constraint, ConstraintKind, Relation
from backstay.domain.shape import Field, Shape
from backstay.domain.typography import LOOKALIKE
from backstay.tools.engines import open_reader
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.source import is_address
from backstay.workflows.workspace import Workspace

_HEAD = "# A draft, from the table's definition. Edit it, then set its status to active.\n"
_IDEAS = """\
# Only its owners can promise more. For example:
#
#   quality:
#   - metric: rowCount
#     mustBeBetween: [1000, 100000]
#     customProperties:
#     - {property: move, value: stop}
# slaProperties:
# - {property: timeOfAvailability, value: "06:00 Europe/Oslo", element: COLUMN}
# team:
#   members:
#   - {username: NAME, role: owner}
# customProperties:
# - {property: nullEquivalents, value: ["", Unknown, N/A]}
# - {property: reviewDate, value: YYYY-MM-DD}
"""


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """Without quotes, a name with a curly quote or an odd space would read as a typo."""
        return super().represent_scalar(tag, value, '"' if LOOKALIKE.search(value) else style)


def draft(workspace: Workspace, table: str, given: str | None = None) -> str:
    source = workspace.one_source(given)
    try:
        with open_reader(source, source.settings.query_timeout_seconds) as reader:
            shape = reader.shape(table, "public")
    except QueryError as error:
        raise InputError(f"{error}. Write it as SCHEMA.TABLE.") from None
    with source.reading() as connection:
        relation = read_relation(connection, shape.name)
    if relation is None:
        raise UnavailableError(f"{shape.name} has just been dropped.")
    described: dict[str, Any] = {
        "name": shape.name.name,
        "physicalType": "view" if relation.view else "table",
        "properties": [_property(field, shape, relation) for field in shape.fields],
        "quality": [
            {"metric": "duplicateValues", "mustBe": 0, "arguments": {"properties": list(key)}}
            for key in shape.unique
            if key[1:] and key != shape.primary_key
        ],
        "relationships": [
            _relationship(shape.name.name, key)
            for key in relation.constraints
            if key.kind is ConstraintKind.FOREIGN_KEY
        ],
    }
    server = {
        "server": "production" if is_address(source.name) else source.name,
        "type": "postgres",
        # ODCS demands these two, and Backstay reads neither.
        "host": "HOST",
        "port": 5432,
        "database": source.database,
        "schema": shape.name.schema,
    }
    contract = {
        "apiVersion": "v3.1.0",
        "kind": "DataContract",
        "id": stable_id(source.database, str(shape.name)),
        "name": shape.name.name,
        "version": "0.1.0",
        "status": "draft",
        "servers": [server],
        "schema": [{key: value for key, value in described.items() if value}],
    }
    text = yaml.dump(contract, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
    return _HEAD + text + _IDEAS


def _property(field: Field, shape: Shape, relation: Relation) -> dict[str, Any]:
    column = relation.column(field.name)
    labels = list(column.labels or ()) if column and field.category == "E" else []
    allowed = {"metric": "invalidValues", "mustBe": 0, "arguments": {"validValues": labels}}
    described = {
        "name": field.name,
        "logicalType": logical_type_of(field),
        "physicalType": field.type,
        "primaryKey": field.name in shape.primary_key,
        "required": column and not column.nullable,
        "unique": (field.name,) in shape.unique and (field.name,) != shape.primary_key,
        "quality": [allowed] if labels else None,
    }
    return {key: value for key, value in described.items() if value}


def _relationship(table: str, key: Constraint) -> dict[str, list[str]]:
    (statement,) = parse(f"ALTER TABLE t ADD {key.definition.text}")
    found = statement["alter_table_stmt"]["cmds"][0]["alter_table_cmd"]["def"]["constraint"]
    return {
        "from": [f"{table}.{name}" for name in names(found["fk_attrs"])],
        "to": [f"{key.references}.{name}" for name in names(found["pk_attrs"])],
    }
