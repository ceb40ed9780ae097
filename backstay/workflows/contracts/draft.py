"""A first contract for a table, from what its definition already promises."""

from typing import Any

import yaml

from backstay.checks.contracts.judge import logical_type_of
from backstay.checks.sql_tree import names, parse
from backstay.domain.errors import InputError, QueryError, UnavailableError
from backstay.domain.finding import stable_id
from backstay.domain.schema import Constraint, ConstraintKind, Relation, TableName
from backstay.domain.shape import Engine, Field, Shape
from backstay.domain.typography import LOOKALIKE
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader
from backstay.tools.iceberg.lake import Lake
from backstay.tools.live.source import LiveSource
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.source import Source, is_address
from backstay.tools.schema.description import of_lake, of_live_source
from backstay.workflows.workspace import Workspace, only_one

_PORTS = {Engine.TRINO: 8080, Engine.MYSQL: 3306}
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
    sources = workspace.data_sources(given)
    source = only_one([each for each in sources if isinstance(each, Source)] or sources)
    try:
        with open_reader(source, source.settings.query_timeout_seconds) as reader:
            shape = reader.shape(table, source.default_schema)
    except QueryError as error:
        raise InputError(f"{error}. Write it as SCHEMA.TABLE.") from None
    if not (relation := _definition(source, shape.name)):
        raise UnavailableError(f"{shape.name} has just been dropped.")
    described: dict[str, Any] = {
        "name": shape.name.name,
        "physicalType": "view"
        if relation.view or (not shape.is_table and shape.engine is not Engine.POSTGRES)
        else "table",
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
        "type": "custom" if isinstance(source, Lake) else shape.engine.value,
        # ODCS demands these two, and Backstay reads neither.
        "host": "HOST",
        "port": _PORTS.get(shape.engine, 5432),
        "catalog" if shape.engine is Engine.TRINO else "database": source.database,
        "schema": shape.name.schema,
    }
    if shape.engine is Engine.MYSQL:  # Its database is its schema.
        del server["schema"]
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


def _definition(source: DataSource, name: TableName) -> Relation | None:
    if isinstance(source, Lake):
        return of_lake(source, [name], {}).relations.get(name)
    if isinstance(source, LiveSource):
        return of_live_source(source, [name]).relations.get(name)
    assert isinstance(source, Source)
    with source.reading() as connection:
        return read_relation(connection, name)


def _property(field: Field, shape: Shape, relation: Relation) -> dict[str, Any]:
    column = relation.column(field.name)
    labels = (
        list(column.labels or ())
        if column and field.category == "E" and field.type != "set"
        else []
    )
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
