"""DataHub's datasets as tables in the configured sources and lakes."""

from collections.abc import Sequence

from backstay.checks.catalog_schema import column_name, columns_of
from backstay.checks.declared import agrees
from backstay.checks.type_names import is_fractional, is_integer
from backstay.domain.baseline import SchemaEdit
from backstay.domain.protection import DbtModel
from backstay.domain.schema import Column, DeclaredColumn, TableName
from backstay.domain.shape import Engine
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.catalog import Aspect, Catalog, Entity, is_removed
from backstay.tools.datahub.urns import escape, key, unescape
from backstay.tools.live.source import LiveSource
from backstay.tools.postgres.source import Source

_TYPE_CLASSES = {
    "boolean": "Boolean",
    "bytea": "Bytes",
    "character": "String",
    "date": "Date",
    "interval": "Time",
    "json": "Record",
    "text": "String",
    "time": "Time",
    "uuid": "String",
}


def locate(
    urn: str, entity: Entity, sources: Sequence[DataSource]
) -> tuple[DataSource, TableName] | None:
    """The URN reads `[instance.][database.]schema.table`, with dots in names left unescaped."""
    name = key(urn).name
    for source, prefix in _candidates(urn, sources):
        if not name.lower().startswith(prefix.lower()):
            continue
        path = name[len(prefix) :]
        if not isinstance(source, Source):
            if table_name := _named_in(source, path, entity):
                return source, table_name
            continue
        # The URN may be lower-cased; schemaName never is, and never holds the instance.
        recorded = entity.get("schemaMetadata", {}).get("schemaName", "")
        if recorded.lower().endswith(path.lower()):
            if not prefix.lower().endswith(recorded[: -len(path)].lower()):
                continue
            path = recorded[-len(path) :]
        table = entity.get("datasetProperties", {}).get("name")
        # A name that itself holds an escape, such as %28, goes into the URN as it is.
        if table and path.endswith(tail := f".{unescape(table)}"):
            return source, TableName(path.removesuffix(tail), table)
        schema, _, table = path.partition(".")
        if table:
            return source, TableName(schema, table)
    return None


def _named_in(source: DataSource, path: str, entity: Entity) -> TableName | None:
    """Only a lake has namespaces within namespaces, and a MySQL source is one database."""
    schema, _, table = path.rpartition(".")
    if not isinstance(source, LiveSource):
        return TableName(schema, table) if schema else None
    if source.engine is Engine.MYSQL:
        # The URN may be lower-cased, and the server may tell letter case apart.
        recorded = entity.get("datasetProperties", {}).get("name") or table
        table = recorded if recorded.lower() == table.lower() else table
        is_own = schema.lower() == source.database.lower()
        return TableName(source.database, table) if is_own else None
    return TableName(schema.lower(), table.lower()) if schema and "." not in schema else None


def _candidates(urn: str, sources: Sequence[DataSource]) -> list[tuple[DataSource, str]]:
    """The sources on the URN's platform and in its environment, the longest prefix first."""
    platform, _, environment = key(urn)
    own = (each for each in sources if each.settings.environment == environment)
    found = [(each, each.in_datahub[platform]) for each in own if platform in each.in_datahub]
    return sorted(found, key=lambda pair: -len(pair[1]))


def urn_of(source: DataSource, table: TableName, *, lower_case: bool = False) -> str:
    platform, prefix = next(iter(source.in_datahub.items()))
    name = escape(f"{prefix}{table}")
    name = name.lower() if lower_case else name
    return f"urn:li:dataset:(urn:li:dataPlatform:{platform},{name},{source.settings.environment})"


def is_view(entity: Entity) -> bool:
    kinds = entity.get("subTypes", {}).get("typeNames", ())
    return "viewProperties" in entity or any("view" in kind.lower() for kind in kinds)


def dbt_model(node: Entity) -> DbtModel | None:
    """None for a source, which dbt only reads."""
    properties = node.get("datasetProperties", {})
    custom = properties.get("customProperties", {})
    if custom.get("node_type", "source") == "source":
        return None
    file, materialization = custom.get("dbt_file_path"), custom.get("materialization", "")
    return DbtModel(properties.get("name", ""), file or "its file is unknown", materialization)


def declared_columns(entity: Entity) -> tuple[DeclaredColumn, ...]:
    return tuple(
        DeclaredColumn(
            column_name(field["fieldPath"]),
            field["nativeDataType"],
            field.get("nullable", False),
            field.get("isPartOfKey", False),
        )
        for field in entity.get("schemaMetadata", {}).get("fields", ())
    )


def standard_columns(urn: str, entity: Entity) -> tuple[DeclaredColumn, ...]:
    """With the types under their standard names."""
    fields = () if is_removed(entity) else entity.get("schemaMetadata", {}).get("fields", ())
    columns = columns_of(fields, key(urn).platform)
    return tuple(DeclaredColumn(each.name, each.type, each.nullable) for each in columns)


def write_schema_edit(catalog: Catalog, edit: SchemaEdit) -> None:
    """Descriptions, tags and terms on the fields stay as they are."""

    def merge(stored: Aspect | None) -> Aspect | None:
        if stored is None:
            return None
        fields = {column_name(field["fieldPath"]): field for field in stored["fields"]}
        earlier = dict(fields)
        kept = {column.name for _, column in edit.columns if column}
        for old_name, column in edit.columns:
            if old_name not in kept:
                fields.pop(old_name, None)
            if column:
                field = earlier.get(column.name) or earlier.get(old_name, {})
                fields[column.name] = _field(column, field)
        return {**stored, "fields": list(fields.values())}

    catalog.update(edit.dataset, "schemaMetadata", merge)


def _field(column: Column, stored: Aspect) -> Aspect:
    field = {**stored, "fieldPath": column.name, "nullable": column.nullable}
    if not stored or not agrees(stored["nativeDataType"], column):
        type_class = f"com.linkedin.schema.{_type_class(column)}Type"
        field |= {"nativeDataType": column.type, "type": {"type": {type_class: {}}}}
    return field


def _type_class(column: Column) -> str:
    if column.type.endswith("[]"):
        return "Array"
    if column.labels is not None:
        return "Enum"
    if is_integer(column.type) or is_fractional(column.type):
        return "Number"
    matches = (kind for start, kind in _TYPE_CLASSES.items() if column.type.startswith(start))
    return next(matches, "Null")
