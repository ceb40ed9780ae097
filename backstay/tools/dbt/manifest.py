"""A dbt project as its manifest.json describes it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from backstay.domain.errors import InputError
from backstay.domain.finding import stable_id
from backstay.domain.protection import DbtModel
from backstay.domain.registry import listed
from backstay.domain.schema import TableName
from backstay.settings.files import read_text
from backstay.tools.system.documents import first_problem

MAX_MANIFEST_BYTES = 500_000_000

_BUILDS_A_TABLE = ("model", "seed", "snapshot")


@dataclass(frozen=True)
class DbtNode:
    # None for a source, which dbt only reads.
    model: DbtModel | None
    reads: tuple[TableName, ...]
    owners: tuple[str, ...]
    # The query whose result is the table, where there is one.
    sql: str | None = None
    # Words that may name the columns by which its hooks, or an incremental run, pick rows.
    row_keys: frozenset[str] = frozenset()
    # A digest of its code, and of the code of the ephemeral models within it.
    checksum: str = ""
    # A pattern for the `source` or `ref` by which a model names it.
    reference: str = ""
    # Its own file and those of the ephemeral models within it, each with the tables that it names.
    files: tuple[tuple[str, tuple[TableName, ...]], ...] = ()
    code: str = ""
    # Of the target that dbt was run with, as far as this node shows them.
    database: str | None = None
    target_schema: str | None = None


class _Config(BaseModel):
    materialized: str = ""
    meta: dict[str, Any] | None = None
    group: str | None = None
    own_schema: str | None = Field(default=None, alias="schema")
    unique_key: Any = None
    event_time: Any = None
    incremental_predicates: Any = None
    pre_hook: list[dict[str, Any]] | None = Field(default=None, alias="pre-hook")
    post_hook: list[dict[str, Any]] | None = Field(default=None, alias="post-hook")


class _Node(BaseModel):
    name: str
    resource_type: str
    package_name: str
    original_file_path: str
    relation_name: str | None = None
    language: str = "sql"
    source_name: str | None = None
    database: str | None = None
    in_schema: str = Field(default="", alias="schema")
    config: _Config = _Config()
    meta: dict[str, Any] | None = None
    source_meta: dict[str, Any] | None = None
    depends_on: dict[str, Any] = {}
    raw_code: str = ""
    compiled_code: str | None = None


class _Group(BaseModel):
    name: str
    owner: dict[str, Any] = {}


class _Manifest(BaseModel):
    nodes: dict[str, _Node]
    sources: dict[str, _Node]
    groups: dict[str, _Group] = {}
    metadata: dict[str, Any] = {}


def read_manifest(file: Path) -> dict[TableName, DbtNode]:
    try:
        manifest = _Manifest.model_validate_json(read_text(file, MAX_MANIFEST_BYTES))
    except InputError as error:
        advice = "Run `dbt compile` to write it, or correct dbt_manifest."
        raise InputError(f"{error} {advice}") from None
    except ValidationError as error:
        cause = first_problem(error)
        raise InputError(
            f"{file} is not a whole dbt manifest ({cause}). Set dbt_manifest to the project's "
            "target/manifest.json, or try again if dbt is writing it just now."
        ) from None
    built = {k: node for k, node in manifest.nodes.items() if node.resource_type in _BUILDS_A_TABLE}
    nodes = manifest.sources | built

    def upstream(node: _Node) -> list[_Node]:
        """Follows ephemeral models, which are not tables but part of the SQL that uses them."""
        keys = [key for key in node.depends_on.get("nodes", ()) if key in nodes]
        for key in keys:
            inner = () if _table_of(nodes[key]) else nodes[key].depends_on.get("nodes", ())
            keys += [each for each in inner if each in nodes and each not in keys]
        return [nodes[key] for key in keys]

    def file_of(node: _Node) -> tuple[str, tuple[TableName, ...]]:
        named = (_table_of(nodes[key]) for key in node.depends_on.get("nodes", ()) if key in nodes)
        is_own = node.package_name == manifest.metadata.get("project_name", node.package_name)
        path = node.original_file_path.replace("\\", "/")
        return path if is_own else f"dbt_packages/{node.package_name}/{path}", (
            *filter(None, named),
        )

    return {
        table: DbtNode(
            DbtModel(node.name, node.original_file_path, node.config.materialized)
            if key in built
            else None,
            tuple(filter(None, map(_table_of, upstream(node)))),
            _owners(node, manifest),
            _sql(node, file.parent),
            _row_keys(node),
            stable_id(node.raw_code, [each.raw_code for each in within]),
            _reference(node),
            tuple(map(file_of, [node, *within])),
            "".join(each.raw_code for each in [node, *within]),
            node.database,
            _target_schema(node),
        )
        for key, node in nodes.items()
        if (table := _table_of(node))
        for within in [[each for each in upstream(node) if not _table_of(each)]]
    }


def _reference(node: _Node) -> str:
    def argument(name: str) -> str:
        return rf"""\s*(?:\w+\s*=\s*)?['"]{re.escape(name)}['"]\s*"""

    call = rf"ref\s*\((?:{argument(node.package_name)},)?{argument(node.name)}(?:,[^(){{}}]*)?\)"
    if node.source_name:
        call = rf"source\s*\({argument(node.source_name)},{argument(node.name)}\)"
    return rf"\{{\{{-?\s*{call}\s*-?\}}\}}"


def _target_schema(node: _Node) -> str | None:
    """By default, dbt appends a model's own schema to the target's."""
    own = node.config.own_schema
    if node.resource_type != "model" or (own and not node.in_schema.endswith(f"_{own}")):
        return None
    return node.in_schema.removesuffix(f"_{own}") if own else node.in_schema


def _table_of(node: _Node) -> TableName | None:
    """As PostgreSQL reads the name that dbt writes into SQL."""
    name = (node.relation_name or "").replace("`", '"')  # As on MySQL.
    parts = re.findall(r'"((?:[^"]|"")+)"|([^."]+)', name)
    names = [quoted.replace('""', '"') or bare.lower() for quoted, bare in parts]
    return TableName(*names[-2:]) if names[1:] else None


def _owners(node: _Node, manifest: _Manifest) -> tuple[str, ...]:
    metas = (node.config.meta, node.meta, node.source_meta)
    given = [meta.get("owner") for meta in metas if meta]
    given += [
        group.owner.get("email") or group.owner.get("name")
        for group in manifest.groups.values()
        if group.name == node.config.group
    ]
    owner = next(filter(None, given), None)
    names = owner if isinstance(owner, list) else [owner]
    return tuple(name for text in names if isinstance(text, str) for name in listed(text))


def _sql(node: _Node, target: Path) -> str | None:
    """A manifest holds the SQL only of the models that its own command compiled."""
    if node.resource_type != "model" or node.language != "sql":
        return None
    earlier = target / "compiled" / node.package_name / node.original_file_path
    return node.compiled_code or (read_text(earlier) if earlier.is_file() else None)


def _row_keys(node: _Node) -> frozenset[str]:
    """The SQL of a full refresh lacks the incremental filter, so that is read from its Jinja."""
    config = node.config
    texts = re.findall(r"is_incremental\(\)(.*?)endif", node.raw_code, re.DOTALL)
    texts += [hook.get("sql", "") for hook in (*(config.pre_hook or ()), *(config.post_hook or ()))]
    keys = config.unique_key, config.event_time, config.incremental_predicates
    texts += [str(each) for each in keys if each]
    return frozenset(re.findall(r"\w+", " ".join(texts).lower()))
