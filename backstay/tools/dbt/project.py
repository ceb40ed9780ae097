"""What a scan learns from the dbt project as it is now, which the catalog cannot show."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from backstay.domain.comparison import Pair
from backstay.domain.errors import InputError
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import ModelOutput, TableName
from backstay.tools.postgres.describe import result_columns
from backstay.tools.postgres.source import Source
from backstay.tools.store import Store

if TYPE_CHECKING:
    from backstay.tools.dbt.manifest import DbtNode

# Differs once dbt has written its manifest again.
Stamp = tuple[int, int] | None


@dataclass
class SelectedColumns:
    outputs: dict[TableName, ModelOutput] = field(default_factory=dict)
    unchecked: dict[TableName, str] = field(default_factory=dict)


def manifest_stamp(source: Source) -> Stamp:
    file = source.settings.dbt_manifest
    return (file.stat().st_mtime_ns, file.stat().st_size) if file and file.is_file() else None


def selected_columns(
    source: Source, store: Store, protected: Mapping[TableName, ProtectedTable]
) -> SelectedColumns:
    """The columns that each incremental model's SQL gives, where the baseline has others."""
    names = [n for n, t in protected.items() if t.dbt and t.dbt.materialization == "incremental"]
    if not (names and source.settings.dbt_manifest):
        return SelectedColumns()
    try:
        nodes = nodes_of(source)
    except InputError as error:
        return SelectedColumns(unchecked=dict.fromkeys(names, str(error)))
    pinned = store.baselines.relations(source.name, names)
    known = {name: each.selected.identity for name, each in pinned.items() if each.selected}
    queries = {
        name: node.sql
        for name in names
        if (node := nodes.get(name)) and node.model and node.sql
        if node.model.materialization == "incremental"
    }
    found = SelectedColumns()
    for name, columns in result_columns(source, queries).items():
        if not isinstance(columns, str):
            output = ModelOutput(nodes[name].checksum, columns)
            found.outputs |= {name: output} if output.identity != known.get(name) else {}
        # SQL that fails makes dbt fail too, so it is not a silent change. An open case stays open.
        elif name in store.cases.current(source.name):
            found.unchecked[name] = f"the SQL of its dbt model does not run: {columns}"
    return found


def removed_views(source: Source, store: Store, pairs: Mapping[TableName, Pair]) -> list[TableName]:
    """Views that are gone because dbt no longer has their model, and that no model read itself."""
    gone = {n: p.table for n, p in pairs.items() if p.pinned and p.pinned.view and not p.live}
    if not (gone and source.settings.dbt_manifest):
        return []
    try:
        nodes = nodes_of(source)
    except InputError:
        return []
    if nodes.keys().isdisjoint(store.baselines.markers(source.name)):
        return []  # It is the manifest of another target.
    cases = store.cases.current(source.name)
    return [
        name
        for name, on_map in gone.items()
        if (table := on_map or (cases[name].dataset if name in cases else None))
        if table.dbt and name not in nodes and not any(route.is_direct for route in table.routes)
    ]


def nodes_of(source: Source) -> dict[TableName, DbtNode]:
    """Empty if the source has no dbt project. Raises InputError."""
    file = source.settings.dbt_manifest
    return _nodes(file, manifest_stamp(source)) if file else {}


@lru_cache(maxsize=4)
def _nodes(manifest: Path, stamp: Stamp) -> dict[TableName, DbtNode]:
    from backstay.tools.dbt.manifest import read_manifest

    return read_manifest(manifest)
