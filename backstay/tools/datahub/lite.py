"""The embedded catalog: a DataHub Lite file, as `datahub ingest` writes it."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from datahub.emitter.aspect import ASPECT_MAP
from datahub.emitter.mcp import MetadataChangeProposalWrapper
from datahub.emitter.serialization_helper import post_json_transform
from datahub.lite.sqlite_lite import SqliteLite

from backstay.domain.errors import InputError, UnavailableError
from backstay.tools.datahub import urns
from backstay.tools.datahub.catalog import Aspect, Entity, Merge
from backstay.tools.datahub.producers import outputs_of

# One run for each set of inputs and outputs. Lite's own interface would load every run in turn.
_DISTINCT_RUNS = """
SELECT min(writes.urn)
FROM metadata_aspect_v2 AS writes
LEFT JOIN metadata_aspect_v2 AS reads
  ON reads.urn = writes.urn AND reads.aspect_name = 'dataProcessInstanceInput' AND reads.version = 0
WHERE writes.aspect_name = 'dataProcessInstanceOutput' AND writes.version = 0
GROUP BY writes.metadata, reads.metadata
"""
# Version 0 mirrors the highest.
_DROP_EARLIER_VERSIONS = """
DELETE FROM metadata_aspect_v2
WHERE urn = :urn AND aspect_name = :aspect AND version > 0 AND version < (
  SELECT max(version) FROM metadata_aspect_v2 WHERE urn = :urn AND aspect_name = :aspect
)
"""


class Lite:
    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise InputError(
                f"datahub.file is {file}, which does not exist. Create it with `datahub ingest` "
                "and the datahub-lite sink, or set datahub.url instead."
            )
        self._file = file
        with self._translated():
            self._lite = SqliteLite.create({"file": str(file)})

    def describe(self) -> str:
        return f"DataHub Lite in {self._file}"

    def search(self, entity_type: str, platforms: Sequence[str]) -> list[str]:
        with self._translated():
            found = [urn for urn in self._lite.list_ids() if urns.entity_type(urn) == entity_type]
        return sorted(urn for urn in found if not platforms or urns.key(urn).platform in platforms)

    def read(self, urns: Collection[str], aspects: Sequence[str]) -> dict[str, Entity]:
        entities = {}
        with self._translated():
            for urn in urns:
                found: dict[str, Any] = self._lite.get(urn, list(aspects)) or {}
                if found.pop("urn", None):
                    entities[urn] = found
        return entities

    def last_observed(self, urns: Collection[str], aspect: str) -> dict[str, datetime]:
        times = {}
        with self._translated():
            for urn in urns:
                found: dict[str, Any] = self._lite.get(urn, [aspect], details=True) or {}
                if at := found.get(aspect, {}).get("__systemMetadata", {}).get("lastObserved"):
                    times[urn] = datetime.fromtimestamp(at / 1000, UTC)
        return times

    def producers(self, datasets: Collection[str]) -> dict[str, list[str]]:
        return {urn: self._producers[urn] for urn in datasets if urn in self._producers}

    def update(self, urn: str, aspect: str, merge: Merge) -> None:
        with self._translated(), self._lite.sqlite_client as connection:
            connection.execute("BEGIN IMMEDIATE")
            stored = self.read([urn], [aspect]).get(urn, {}).get(aspect)
            merged = merge(stored)
            if merged is not None and merged != stored:
                typed = ASPECT_MAP[aspect].from_obj(post_json_transform(merged))
                self._lite.write(MetadataChangeProposalWrapper(entityUrn=urn, aspect=typed))

    def append(self, urn: str, aspect: str, event: Aspect) -> None:
        self.update(urn, aspect, lambda stored: event)
        # Lite gives back only the latest, but would keep every earlier one as a version.
        with self._translated(), self._lite.sqlite_client as connection:
            connection.execute(_DROP_EARLIER_VERSIONS, {"urn": urn, "aspect": aspect})

    def set_tag(self, urn: str, tag: str, *, present: bool) -> None:
        def merge(stored: Aspect | None) -> Aspect:
            others = [item for item in (stored or {}).get("tags", []) if item["tag"] != tag]
            return {**(stored or {}), "tags": [*others, {"tag": tag}] if present else others}

        self.update(urn, "globalTags", merge)

    def shows_incidents_on_models(self) -> bool:
        return False  # Lite stores any incident, and builds no summary that would show one.

    def privileges(self, urn: str) -> set[str] | None:
        return None

    def close(self) -> None:
        # Lite's own close rebuilds its browse index over the whole file, which nothing here needs.
        self._lite.sqlite_client.close()

    @cached_property
    def _producers(self) -> dict[str, list[str]]:
        """Lite keeps no lineage edges, so they are gathered from the jobs and runs."""
        with self._translated():
            runs = [urn for (urn,) in self._lite.sqlite_client.execute(_DISTINCT_RUNS)]
        entities = self.read(self.search("dataJob", ()), ["dataJobInputOutput"])
        entities |= self.read(runs, ["dataProcessInstanceOutput"])
        producers: dict[str, list[str]] = {}
        for urn, entity in entities.items():
            for output in outputs_of(entity):
                producers.setdefault(output, []).append(urn)
        return producers

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise UnavailableError(
                f"The DataHub Lite file {self._file} cannot be used: {error}. "
                "It must be a writable Lite file of type sqlite."
            ) from error
