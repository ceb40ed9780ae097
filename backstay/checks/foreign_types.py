"""Other platforms' names for types, as one standard name each.

The standard name is PostgreSQL's wherever it has the same type. Two spellings of one type, as
different versions of a connector or a server give them, get the same name.
"""

import re
from collections.abc import Iterator

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.type_names import is_integer, is_number, is_text, without_modifier
from backstay.domain.schema import Column

STRUCT, MAP, ARRAY = "struct", "map", "array"

_DOUBLE, _VARCHAR = "double precision", "character varying"
_LOCAL, _ZONED = "timestamp without time zone", "timestamp with time zone"
_SPELLINGS = {
    UNKNOWN_TYPE: "null, nulltype, void",
    "boolean": "bool",
    "tinyint": "byte, byteint",
    "smallint": "int2, int16, short",
    "integer": "int, int4, int32",
    "bigint": "int8, int64, long",
    "tinyint unsigned": "uint8",
    "smallint unsigned": "uint16",
    "integer unsigned": "uint32",
    "bigint unsigned": "uint64",
    "real": "float, float4, float32",
    _DOUBLE: "double, double_precision, float8, float64",
    "numeric": "decimal, dec, number, decimal128, decimal256",
    _VARCHAR: "varchar, nvarchar, varchar2, nvarchar2, string, large_string, utf8",
    "character": "char, nchar, bpchar",
    "bytea": "binary, varbinary, bytes, large_binary, varbyte, binary varying, fixed, blob, "
    "tinyblob, mediumblob, longblob, fixed_size_binary",
    "date": "date32, date64",
    "time without time zone": "time, time32, time64",
    "time with time zone": "timetz",
    _LOCAL: "timestamp, datetime, timestamp_ntz",
    _ZONED: "timestamptz, timestamp_tz, timestamp_ltz",
    STRUCT: "row, record",
    ARRAY: "list, large_list",
}
_STANDARD = {each: name for name, others in _SPELLINGS.items() for each in others.split(", ")}
_FLOAT_IS_DOUBLE = {"float": _DOUBLE}
_FILES = {"int8": "tinyint"}
# Where a platform means something else by a name.
_BY_PLATFORM = {
    "bigquery": _FLOAT_IS_DOUBLE | {"int": "bigint", "integer": "bigint", "timestamp": _ZONED},
    "snowflake": _FLOAT_IS_DOUBLE | {"real": _DOUBLE, "text": _VARCHAR},
    "redshift": _FLOAT_IS_DOUBLE,
    "postgres": _FLOAT_IS_DOUBLE,
    "databricks": {"timestamp": _ZONED},
    "mysql": {"timestamp": _ZONED, "year": "smallint", "bit": "bigint unsigned"},
    **dict.fromkeys(("s3", "gcs", "abs", "file"), _FILES),
}
# Snowflake gives a string that has no limit its longest length. With none, the length is unknown.
_NO_LIMITS = (["16777216"], ["134217728"])
_HAS_LIMITS = ("numeric", _VARCHAR, "character", "time")
_CONTAINER = re.compile(r"(?is)(struct|row|record|array|list|large_list|map)\s*[<(](.*)[>)]")
_MEMBER = re.compile(r'(?s)("(?:[^"]|"")*"|`[^`]*`|[^\s:]+)\s*:?\s*(.+)')
_NOISE = re.compile(r"""\s+(collate|character set)\s+("[^"]*"|\S+)|\s+(zerofill|not null)""")
_LABEL = re.compile(r"""(\w+=)?(?:'((?:[^']|'')*)'|"([^"]*)")""")
_LIMITS = ("length", "precision", "scale", "fsp")
_MOST_NESTING = 20
_OTHERS = {"boolean": "B", "date": "D", "enum": "E", "set": "E", STRUCT: "C", MAP: "C", ARRAY: "A"}
_OTHERS |= dict.fromkeys(("bytea", "json", "jsonb", "uuid"), "U")


def standard_type(native: str, platform: str, depth: int = 0) -> str:
    """A struct's members are no part of its name. `columns_within` lists them."""
    text = native.strip()
    if text.endswith("[]"):
        return standard_type(text.rstrip("[]"), platform) + "[]"
    if container := _CONTAINER.fullmatch(text):
        kind = _STANDARD.get(container[1].lower(), container[1].lower())
        parts = _parts(container[2]) if depth < _MOST_NESTING and kind != STRUCT else []
        inner = [standard_type(_unnamed(each), platform, depth + 1) for each in parts]
        if kind == ARRAY and inner:
            return f"{inner[0]}[]"
        return f"map({', '.join(inner[:2])})" if inner else kind
    return _simple_type(_NOISE.sub("", text.lower()), platform)


def columns_within(name: str, native: str, platform: str, nullable: bool = True) -> list[Column]:
    """The column, and then each member of its structs under a dotted name."""
    found, waiting = [], [(name, native, nullable, 0)]
    while waiting:
        name, native, nullable, depth = waiting.pop()
        found.append(
            Column(name, standard_type(native, platform), nullable, labels=_labels(native))
        )
        members = list(_members(native)) if depth < _MOST_NESTING else []
        waiting += [(f"{name}.{own}", kind, True, depth + 1) for own, kind in reversed(members)]
    return found


def category_of(kind: str) -> str:
    """As `Field.category`, or X for a type that is not known."""
    if kind.endswith("[]"):
        return "A"
    if is_number(kind) or is_text(kind):
        return "N" if is_number(kind) else "S"
    return "D" if kind.startswith("time") else _OTHERS.get(without_modifier(kind), "X")


def _simple_type(text: str, platform: str) -> str:
    brackets = re.search(r"(?s)[(\[](.*)[)\]]", text)
    inside = brackets[1] if brackets else ""
    base = " ".join((text.replace(brackets[0], " ") if brackets else text).split())
    is_unsigned = base.endswith(" unsigned") or "unsigned=true" in inside
    base = base.removesuffix(" unsigned")
    base = _BY_PLATFORM.get(platform, {}).get(base) or _STANDARD.get(base, base)
    if re.search(r"timezone=true|tz=", inside):
        base = base.replace("without", "with")
    # Old connectors wrote SQLAlchemy's repr, such as NUMERIC(precision=12, scale=2).
    named = dict(re.findall(r"(\w+)=(-?\d+)", inside))
    limits = [named[key] for key in _LIMITS if key in named]
    limits = limits or (re.findall(r"-?\d+", inside) if re.fullmatch(r"[\d, -]+", inside) else [])
    if is_integer(base):  # Its width is only for display.
        return base + " unsigned" * (is_unsigned and not base.endswith("unsigned"))
    if base == _VARCHAR and (limits in _NO_LIMITS if platform == "snowflake" else not limits):
        return "text"
    if platform == "mysql" and base.startswith("time"):
        limits = limits or ["0"]
    if not (limits and base.startswith(_HAS_LIMITS)):
        return base
    limits += ["0"] * (base == "numeric" and len(limits) == 1)
    name, zone, rest = base.partition(" with")
    return f"{name}({','.join(limits)}){zone}{rest}"


def _labels(native: str) -> tuple[str, ...] | None:
    """Of MySQL's ENUM or SET, in SQL or as Python prints them."""
    if not re.match(r"(?i)(enum|set)\(", native):
        return None
    found = _LABEL.findall(native.rpartition(")")[0])
    return tuple(single.replace("''", "'") or double for key, single, double in found if not key)


def _members(native: str) -> Iterator[tuple[str, str]]:
    """Of a struct, or of the structs that an array or a map holds."""
    for _ in range(_MOST_NESTING):
        if not (container := _CONTAINER.fullmatch(native.strip())):
            return
        parts = _parts(container[2])
        if _STANDARD.get(container[1].lower(), container[1].lower()) == STRUCT:
            members = filter(None, map(_MEMBER.fullmatch, parts))
            yield from ((each[1].strip('"`').replace('""', '"'), each[2]) for each in members)
            return
        native = _unnamed(parts[-1]) if parts else ""


def _unnamed(element: str) -> str:
    """Parquet names a list's elements."""
    return re.sub(r"^\w+: ", "", element)


def _parts(text: str) -> list[str]:
    """Split at the commas that are outside all brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r'"[^"]*"|`[^`]*`|(?s:.)', text):
        depth += (token in ("(", "<", "[")) - (token in (")", ">", "]"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]
