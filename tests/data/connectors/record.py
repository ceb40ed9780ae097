"""Record the schema fields that the installed acryl-datahub gives for one table per platform.

Usage: python record.py MYSQL_PORT [PLATFORM ...]
"""

import inspect
import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

os.environ["DATAHUB_TELEMETRY_ENABLED"] = "false"
KEYS = ("fieldPath", "nativeDataType", "nullable", "type", "isPartOfKey", "jsonProps")

MYSQL = """CREATE TABLE backstay_connectors.orders (
    id bigint unsigned NOT NULL PRIMARY KEY, quantity int NOT NULL, stock int unsigned,
    paid tinyint(1), tier tinyint, shelf smallint, batch mediumint, zip int(5) zerofill,
    status enum('new','Paid','on hold') NOT NULL, flags set('gift','rush'), payload json,
    total decimal(12,2) NOT NULL, points decimal, ratio float, rate float(7,3), weight double,
    mask bit(8), vintage year, due date, slot time(3), placed datetime(6), packed datetime,
    updated timestamp NULL, photo blob, digest varbinary(32), country char(2),
    name varchar(100) NOT NULL, code varchar(20) COLLATE utf8mb4_bin,
    legacy varchar(30) CHARACTER SET latin1, note text, story longtext)"""

# name, DATA_TYPE, CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, NUMERIC_SCALE
SNOWFLAKE = [
    ("ID", "NUMBER", None, 38, 0),
    ("TOTAL", "NUMBER", None, 12, 2),
    ("NAME", "TEXT", 100, None, None),
    ("NOTE", "TEXT", 16777216, None, None),
    ("MixedCase", "TEXT", 2, None, None),
    ("DIGEST", "BINARY", 32, None, None),
] + [
    (f"A_{kind}", kind, None, None, None)
    for kind in (
        *("FLOAT", "BOOLEAN", "DATE", "TIME", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ", "TIMESTAMP_TZ"),
        *("VARIANT", "OBJECT", "ARRAY", "MAP", "GEOGRAPHY", "GEOMETRY", "VECTOR"),
    )
]


def columns(text):
    return [line.strip().split(" ", 1) for line in text.replace(";", "\n").strip().splitlines()]


BIGQUERY = columns("""
    id INT64; total NUMERIC(12, 2); name STRING(100); note STRING; MixedCase STRING
    points NUMERIC; huge BIGNUMERIC; ratio FLOAT64; paid BOOL; photo BYTES; digest BYTES(32)
    due DATE; slot TIME; packed DATETIME; placed TIMESTAMP; payload JSON; place GEOGRAPHY
    wait INTERVAL; stay RANGE<DATE>; tags ARRAY<STRING>; counts ARRAY<INT64>
    address STRUCT<city STRING, zipCode INT64, geo STRUCT<lat FLOAT64, seen TIMESTAMP>>
    items ARRAY<STRUCT<sku STRING(20), price NUMERIC(10, 2), tax NUMERIC, gift BOOL, due DATE>>
""")
BIGQUERY_PATHS = {
    "address": ["city", "zipCode", "geo", "geo.lat", "geo.seen"],
    "items": ["sku", "price", "tax", "gift", "due"],
}
REDSHIFT = columns("""
    id bigint; total numeric(12,2); name character varying(100); note character varying(256)
    country character(2); quantity integer; shelf smallint; points numeric(18,0); ratio real
    weight double precision; paid boolean; due date; slot time without time zone
    cutoff time with time zone; packed timestamp without time zone
    placed timestamp with time zone; payload super; digest binary varying(32); place geometry
    visitors hllsketch; ext_tags array<varchar(20)>; ext_attributes map<string,int>
    ext_address struct<city:varchar(50),zip:int,geo:struct<lat:double,seen:timestamp>>
    ext_items array<struct<sku:string,price:decimal(10,2),due:date>>
""")
DATABRICKS = columns("""
    id bigint; total decimal(12,2); name varchar(100); note string; MixedCase string
    country char(2); quantity int; shelf smallint; tier tinyint; points decimal(10,0)
    ratio float; weight double; paid boolean; photo binary; due date; placed timestamp
    packed timestamp_ntz; payload variant; tags array<string>; attributes map<string,int>
    address struct<city:string,zipCode:int,geo:struct<lat:double,seen:timestamp>>
    items array<struct<sku:varchar(20),price:decimal(10,2),due:date,packed:timestamp_ntz>>
    stock struct<shelf:smallint,photo:binary,bins:map<string,bigint>,grid:array<array<int>>>
""")
REQUIRED = {"id", "total", "name", "tags", "counts"}


def find(name, *modules):
    """Return a connector's class from the first module that this version keeps it in."""
    for module in modules:
        try:
            return getattr(import_module(f"datahub.ingestion.source.{module}"), name)
        except ModuleNotFoundError as error:
            if error.name != f"datahub.ingestion.source.{module}":
                raise
    raise LookupError(name)


def unconnected(cls, **attributes):
    """Make a connector without running its constructor, which would connect."""
    instance = object.__new__(cls)
    vars(instance).update(attributes)
    return instance


def call(function, **arguments):
    """Pass only the arguments that this version takes."""
    known = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in known})


def mysql():
    import pymysql

    port = int(sys.argv[1])
    with pymysql.connect(host="127.0.0.1", port=port, user="root") as connection:
        connection.query("DROP DATABASE IF EXISTS backstay_connectors")
        connection.query("CREATE DATABASE backstay_connectors")
        connection.query(MYSQL)
    config = {
        "host_port": f"127.0.0.1:{port}",
        "username": "root",
        "database": "backstay_connectors",
    }
    with tempfile.TemporaryDirectory() as folder:
        recipe, output = Path(folder, "recipe.yml"), Path(folder, "output.json")
        sink = {"type": "file", "config": {"filename": str(output)}}
        recipe.write_text(json.dumps({"source": {"type": "mysql", "config": config}, "sink": sink}))
        subprocess.run([sys.executable, "-m", "datahub", "ingest", "-c", recipe], check=True)
        events = json.loads(output.read_text().replace(".pegasus2avro", ""))
    for event in events:
        if event.get("aspectName") == "schemaMetadata":
            return event["aspect"]["json"]["fields"]
        for snapshot in event.get("proposedSnapshot", {}).values():
            for aspect in snapshot["aspects"]:
                if "com.linkedin.schema.SchemaMetadata" in aspect:
                    return aspect["com.linkedin.schema.SchemaMetadata"]["fields"]
    raise LookupError("schemaMetadata")


def s3():
    import pyarrow as pa
    import pyarrow.parquet as pq

    item = pa.struct({"sku": pa.string(), "price": pa.decimal128(10, 2)})
    plain = "int8 int16 int32 uint32 float32 float64 bool large_string binary date32"
    schema = pa.schema(
        [
            pa.field("id", pa.int64(), nullable=False),
            pa.field("name", pa.string(), nullable=False),
            *((f"a_{kind}", pa.type_for_alias(kind)) for kind in plain.split()),
            ("total", pa.decimal128(12, 2)),
            ("digest", pa.binary(16)),
            ("slot", pa.time64("us")),
            ("packed", pa.timestamp("ms")),
            ("placed", pa.timestamp("us", "UTC")),
            ("status", pa.dictionary(pa.int32(), pa.string())),
            ("tags", pa.list_(pa.string())),
            ("address", pa.struct({"city": pa.string(), "geo": pa.struct({"lat": pa.float64()})})),
            ("items", pa.list_(item)),
            ("attributes", pa.map_(pa.string(), pa.int32())),
        ]
    )
    with tempfile.TemporaryFile() as file:
        pq.write_table(schema.empty_table(), file)
        file.seek(0)
        return find("ParquetInferrer", "schema_inference.parquet")().infer_schema(file)


def kafka():
    from confluent_kafka.schema_registry import Schema

    def record(title, **members):
        fields = [{"name": name, "type": kind} for name, kind in members.items()]
        return {"type": "record", "name": title, "namespace": "shop", "fields": fields}

    def logical(base, kind, **more):
        return {"type": base, "logicalType": kind, **more}

    money = logical("bytes", "decimal", precision=12, scale=2)
    value = record(
        "Order",
        id="long",
        name="string",
        note=["null", "string"],
        quantity="int",
        ratio="float",
        weight=["double", "null"],
        paid="boolean",
        photo="bytes",
        total=money,
        refund=["null", money],
        token=logical("string", "uuid"),
        due=logical("int", "date"),
        slot=logical("int", "time-millis"),
        placed=logical("long", "timestamp-millis"),
        packed=["null", logical("long", "timestamp-micros")],
        seen=logical("long", "local-timestamp-millis"),
        status={"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]},
        digest={"type": "fixed", "name": "Digest", "size": 16},
        tags={"type": "array", "items": "string"},
        counts=["null", {"type": "array", "items": "int"}],
        attributes={"type": "map", "values": "long"},
        address=record("Address", city="string", geo=["null", record("Geo", lat="double")]),
        billing=["null", "shop.Address"],
        items={"type": "array", "items": record("Item", sku="string", price=money)},
        stock={"type": "map", "values": record("Bin", count="int")},
        reference=["null", "string", "long"],
        payment=[record("Card", last4="string"), record("Bank", iban="string")],
    )
    key = record("OrderKey", id="long", region=["null", "string"])
    config = SimpleNamespace(enable_meta_mapping=False, schema_tags_field="tags", tag_prefix="")
    cls = find("ConfluentSchemaRegistry", "confluent_schema_registry")
    registry = unconnected(cls, source_config=config)
    return [
        field
        for schema in (key, value)
        for field in registry._get_schema_fields(
            "orders", Schema(json.dumps(schema), "AVRO", []), is_key_schema=schema is key
        )
    ]


def snowflake():
    names = "COLUMN_NAME DATA_TYPE CHARACTER_MAXIMUM_LENGTH NUMERIC_PRECISION NUMERIC_SCALE"
    rows = [
        dict(zip(names.split(), row, strict=True))
        | {"TABLE_NAME": "ORDERS", "ORDINAL_POSITION": position, "COMMENT": None}
        | {"IS_NULLABLE": "NO" if row[0].lower() in REQUIRED else "YES"}
        for position, row in enumerate(SNOWFLAKE, 1)
    ]
    module = import_module("datahub.ingestion.source.snowflake.snowflake_schema")
    server = SimpleNamespace(query=lambda _: rows)
    reader = unconnected(module.SnowflakeDataDictionary, connection=server, query=server.query)
    where = {"schema_name": "PUBLIC", "db_name": "SHOP"}
    found = call(reader.get_columns_for_schema, **where, cache_exclude_all_objects=["ORDERS"])
    unknown = ("comment", "created", "last_altered", "size_in_bytes", "rows_count")
    table = module.SnowflakeTable(name="ORDERS", columns=found["ORDERS"], **dict.fromkeys(unknown))
    table.pk = module.SnowflakePK("PK", ["ID"])
    config = find("SnowflakeV2Config", "snowflake.snowflake_config").parse_obj(
        {"account_id": "example", "username": "example", "password": "example"}
    )
    state = {"config": config, "aggregator": None, "report": MagicMock()}
    try:
        cls = find("SnowflakeSchemaGenerator", "snowflake.snowflake_schema_gen")
        builder = find("SnowflakeIdentifierBuilder", "snowflake.snowflake_utils")
        state["identifiers"] = builder(config, state["report"])
    except LookupError:
        cls = find("SnowflakeV2Source", "snowflake.snowflake_v2")
    return unconnected(cls, **state).gen_schema_metadata(table, **where).fields


def bigquery():
    # The query gives one more row, without a type, for each nested field.
    rows = [
        SimpleNamespace(
            table_name="orders",
            column_name=name,
            ordinal_position=position,
            field_path=path,
            data_type=kind if path == name else None,
            is_nullable="NO" if name in REQUIRED or kind.startswith("ARRAY") else "YES",
            comment=None,
            is_partitioning_column="NO",
            clustering_ordinal_position=None,
        )
        for position, (name, kind) in enumerate(BIGQUERY, 1)
        for path in [name, *(f"{name}.{child}" for child in BIGQUERY_PATHS.get(name, []))]
    ]
    module = import_module("datahub.ingestion.source.bigquery_v2.bigquery_schema")
    api = getattr(module, "BigQuerySchemaApi", None) or module.BigQueryDataDictionary
    api.get_query_result = staticmethod(lambda *_: rows)
    reader = unconnected(api, report=MagicMock())
    where = {"conn": None, "project_id": "example", "dataset_name": "shop"}
    found = call(reader.get_columns_for_dataset, **where, column_limit=300, report=MagicMock())
    try:
        cls = find("BigQuerySchemaGenerator", "bigquery_v2.bigquery_schema_gen")
    except LookupError:
        cls = find("BigqueryV2Source", "bigquery_v2.bigquery")
    config = find("BigQueryV2Config", "bigquery_v2.bigquery_config").parse_obj({})
    return call(
        unconnected(cls, config=config).gen_schema_fields,
        columns=found["orders"],
        constraints=[SimpleNamespace(field_path="id", type="PRIMARY KEY")],
    )


def redshift():
    names = "table_name name type attnum notnull comment default distkey sortkey encode"
    rows = [
        ("orders", name, kind, position, name in REQUIRED, None, None, False, 0, "none")
        if not name.startswith("ext_")
        else ("orders", name, kind, None, None, None, None, None, 0, None)
        for position, (name, kind) in enumerate(REDSHIFT, 1)
    ]
    cursor = MagicMock(description=[(name,) for name in names.split()])
    cursor.fetchmany.side_effect = [rows, []]
    reader = find("RedshiftDataDictionary", "redshift.redshift_schema")
    found = call(
        reader.get_columns_for_schema,
        conn=SimpleNamespace(cursor=lambda: cursor),
        database="shop",
        schema=SimpleNamespace(name="public"),
    )
    source = unconnected(find("RedshiftSource", "redshift.redshift"), data_dictionary=reader)
    return source.gen_schema_fields(found["orders"])


def databricks():
    from databricks.sdk.service.catalog import ColumnInfo

    renamed = {"bigint": "long", "smallint": "short", "tinyint": "byte", "varchar": "string"}
    proxy = unconnected(find("UnityCatalogApiProxy", "unity.proxy"))
    source = find("UnityCatalogSource", "unity.source")
    fields = []
    for position, (name, kind) in enumerate(DATABRICKS):
        base = kind.split("(")[0].split("<")[0]
        row = {"name": name, "type_text": kind, "type_name": renamed.get(base, base).upper()}
        info = ColumnInfo.from_dict(row | {"position": position, "nullable": name not in REQUIRED})
        column = proxy._create_column("orders", info)
        fields += call(source._create_schema_field, column=column, tags=None)
    return fields


def save(platform, fields):
    path = Path(__file__).with_name(f"{platform}.json")
    recorded = json.loads(path.read_text()) if path.exists() else {}
    objects = [field if isinstance(field, dict) else field.to_obj() for field in fields]
    recorded[version("acryl-datahub")] = [{k: o[k] for k in KEYS if k in o} for o in objects]
    blocks = [
        f'"{cli}": [\n' + ",\n".join(map(json.dumps, recorded[cli])) + "\n]"
        for cli in sorted(recorded, key=lambda cli: [int(part) for part in cli.split(".")])
    ]
    path.write_text("{\n" + ",\n".join(blocks).replace(".pegasus2avro", "") + "\n}\n")


if __name__ == "__main__":
    for recorder in (mysql, s3, kafka, snowflake, bigquery, redshift, databricks):
        if recorder.__name__ in (sys.argv[2:] or [recorder.__name__]):
            save(recorder.__name__, recorder())
