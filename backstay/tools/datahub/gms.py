"""A DataHub server, through the SDK's client."""

import json
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import requests
from datahub.configuration.common import ConfigurationError, GraphError, OperationalError
from datahub.ingestion.graph.client import DataHubGraph, entity_type_to_graphql
from datahub.ingestion.graph.config import DatahubClientConfig
from datahub.metadata.schema_classes import GenericAspectClass, MetadataChangeProposalClass

from backstay.domain.errors import UnavailableError
from backstay.settings import DataHubSettings
from backstay.tools.datahub.catalog import Aspect, Entity, Merge
from backstay.tools.datahub.producers import Edges, Filter, find_producers, rule
from backstay.tools.datahub.urns import entity_type, platform_urn

BATCH_SIZE = 200
PAGE_SIZE = 500
_WRITE_ATTEMPTS = 4
# The actor on a server without authentication. No policy names it, and it may do everything.
_SYSTEM_ACTOR = "urn:li:corpuser:__datahub_system"

# The SDK's own search cannot ask for the versions of a model that are not its latest.
_SCROLL = """
query scroll($input: ScrollAcrossEntitiesInput!) {
  scrollAcrossEntities(input: $input) { nextScrollId searchResults { entity { urn } } }
}"""
_SEARCH_FLAGS = ("skipCache", "skipHighlighting", "skipAggregates", "includeSoftDeleted")
# One request for a whole batch, and from the graph index, which is not cached as lineage search is.
_INCOMING = """
query incoming($urns: [String!]!, $types: [String!]!, $start: Int!, $count: Int!) {
  entities(urns: $urns) {
    urn
    ... on Dataset {
      relationships(input: {types: $types, direction: INCOMING, start: $start, count: $count}) {
        total
        relationships { entity { urn } }
      }
    }
  }
}"""
_PRIVILEGES = """
query privileges($input: GetGrantedPrivilegesInput!) {
  getGrantedPrivileges(input: $input) { privileges }
}"""

# The SDK logs what it then raises, and Backstay reports that once.
logging.getLogger("datahub").addHandler(logging.NullHandler())


class Gms:
    def __init__(self, settings: DataHubSettings) -> None:
        assert settings.url
        self._url = settings.url
        self._is_before_1_0 = False
        self._token = settings.token.get_secret_value().strip() if settings.token else None
        with self._translated():
            self._graph = DataHubGraph(
                DatahubClientConfig(
                    server=settings.url,
                    token=self._token,
                    timeout_sec=settings.timeout_seconds,
                    # The default backs off for half a minute; a failed write waits in the store.
                    retry_max_times=1,
                    openapi_ingestion=False,
                )
            )

    def describe(self) -> str:
        with self._translated():
            self._graph.test_connection()
            version = self._graph.server_config.service_version or "of unknown version"
        return f"DataHub {version} at {self._url}"

    def search(self, entity_type: str, platforms: Sequence[str]) -> list[str]:
        rules = [rule("removed", ["true"], negated=True)]
        if platforms:
            rules.append(rule("platform.keyword", [platform_urn(name) for name in platforms]))
        order = {"field": "urn", "sortOrder": "ASCENDING"}
        pages = self._scroll(entity_type, [rules], order, PAGE_SIZE * 10)
        return [urn for page in pages for urn in page]

    def read(self, urns: Collection[str], aspects: Sequence[str]) -> dict[str, Entity]:
        entities = {}
        for batch in _batches(urns):
            with self._translated():
                found = self._graph.get_entities(entity_type(batch[0]), batch, list(aspects))
            for urn, entity in found.items():
                wanted = {name: entity[name][0].to_obj() for name in aspects if name in entity}
                if wanted:
                    entities[urn] = wanted
        return entities

    def last_observed(self, urns: Collection[str], aspect: str) -> dict[str, datetime]:
        times = {}
        for batch in _batches(urns):
            with self._translated():
                found = self._graph.get_entities(
                    entity_type(batch[0]), batch, [aspect], with_system_metadata=True
                )
            for urn, entity in found.items():
                if aspect in entity and (system := entity[aspect][1]) and system.lastObserved:
                    times[urn] = datetime.fromtimestamp(system.lastObserved / 1000, UTC)
        return times

    def producers(self, datasets: Collection[str]) -> dict[str, list[str]]:
        producers = {}
        for batch in _batches(datasets):
            producers.update(find_producers(self, batch))
        return producers

    def incoming(self, datasets: list[str], types: Sequence[str], limit: int) -> dict[str, Edges]:
        """What points to each dataset: how many in all, and the first `limit` of them."""
        found: dict[str, Edges] = {}
        start = 0
        while datasets and start < limit:
            count = min(PAGE_SIZE, limit - start)
            variables = {"urns": datasets, "types": types, "start": start, "count": count}
            with self._translated():
                entities = self._graph.execute_graphql(_INCOMING, variables)["entities"]
                pages = {e["urn"]: e["relationships"] for e in entities if e}
                for urn, page in pages.items():
                    edges = [edge["entity"] for edge in page["relationships"]]
                    urns = found.setdefault(urn, Edges(page["total"], [])).urns
                    urns.extend(e["urn"] for e in edges if e)
                start += count
                datasets = [urn for urn, page in pages.items() if page["total"] > start]
        return found

    def scroll_producers(self, entity_type: str, matching: Filter) -> Iterator[list[str]]:
        """Jobs, or runs with the latest first, in pages that take one request to read."""
        order = {"field": "urn" if entity_type == "dataJob" else "created"}
        return self._scroll(entity_type, matching, order | {"sortOrder": "DESCENDING"}, BATCH_SIZE)

    def update(self, urn: str, aspect: str, merge: Merge) -> None:
        stored, version = self._read_raw(urn, aspect)
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            merged = merge(stored)
            if merged is None or merged == stored:
                return
            try:
                self._write_raw(urn, aspect, merged, version)
                return
            except UnavailableError:
                # Servers report a lost race in different ways; a new version is the sure sign.
                tried = version
                stored, version = self._read_raw(urn, aspect)
                if version == tried or not attempts_left:
                    raise

    def append(self, urn: str, aspect: str, event: Aspect) -> None:
        self._write_raw(urn, aspect, event, None)

    def set_tag(self, urn: str, tag: str, *, present: bool) -> None:
        mutation = "addTag" if present else "removeTag"
        with self._translated():
            self._graph.execute_graphql(
                f"mutation tag($input: TagAssociationInput!) {{ {mutation}(input: $input) }}",
                {"input": {"tagUrn": tag, "resourceUrn": urn}},
            )

    def shows_incidents_on_models(self) -> bool:
        # DataHub 1.7.0 accepts such an incident but never shows it, so only its schema can tell.
        query = '{ __type(name: "MLModel") { fields { name } } }'
        with self._translated():
            try:
                answer = self._graph.execute_graphql(query)
            except GraphError:
                return False  # Introspection is switched off.
            return any(field["name"] == "incidents" for field in answer["__type"]["fields"])

    def privileges(self, urn: str) -> set[str] | None:
        resource = {"resourceType": entity_type_to_graphql(entity_type(urn)), "resourceUrn": urn}
        with self._translated():
            try:
                me = self._graph.execute_graphql("{ me { corpUser { urn } } }")["me"]["corpUser"]
                if me["urn"] == _SYSTEM_ACTOR:
                    return None
                variables = {"input": {"actorUrn": me["urn"], "resourceSpec": resource}}
                granted = self._graph.execute_graphql(_PRIVILEGES, variables)
            except GraphError:
                return None
            return set(granted["getGrantedPrivileges"]["privileges"])

    def close(self) -> None:
        self._graph.close()

    def _scroll(
        self, kind: str, matching: Filter, order: dict[str, str], count: int
    ) -> Iterator[list[str]]:
        """Finds what is soft-deleted too, unless a rule leaves it out."""
        request: dict[str, Any] = {
            "types": [entity_type_to_graphql(kind)],
            "query": "*",
            "orFilters": [{"and": rules} for rules in matching],
            "count": count,
        }
        while True:
            with self._translated():
                page = self._scroll_page(request, order)
                urns = [result["entity"]["urn"] for result in page["searchResults"]]
                request["scrollId"] = page["nextScrollId"]
            yield urns
            if not request["scrollId"]:
                return

    def _scroll_page(self, request: dict[str, Any], order: dict[str, str]) -> Any:
        flags = dict.fromkeys(_SEARCH_FLAGS, True)
        sent = {**request, "searchFlags": flags}
        if not self._is_before_1_0:
            flags["filterNonLatestVersions"] = False
            sent["sortInput"] = {"sortCriteria": [order]}
        try:
            return self._graph.execute_graphql(_SCROLL, {"input": sent})["scrollAcrossEntities"]
        except GraphError as error:
            # An older server knows neither field, and hides no versions.
            is_unknown = "filterNonLatestVersions" in str(error) or "sortInput" in str(error)
            if self._is_before_1_0 or not is_unknown:
                raise
            self._is_before_1_0 = True
            return self._scroll_page(request, order)

    def _read_raw(self, urn: str, aspect: str) -> tuple[Aspect | None, str | None]:
        """Untyped, so that fields newer than the SDK survive the write that follows."""
        with self._translated():
            found = self._graph.get_entity_raw(urn, [aspect]).get("aspects", {}).get(aspect)
            if found is None:
                return None, "-1"
            return found["value"], found.get("systemMetadata", {}).get("version")

    def _write_raw(self, urn: str, aspect: str, value: Aspect, version: str | None) -> None:
        proposal = MetadataChangeProposalClass(
            entityType=entity_type(urn),
            entityUrn=urn,
            changeType="UPSERT",
            aspectName=aspect,
            aspect=GenericAspectClass(json.dumps(value).encode(), "application/json"),
            headers={"If-Version-Match": version} if version else None,
        )
        with self._translated():
            self._graph.emit_mcp(proposal)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The SDK lets the errors of every library under it through.
            problem = _explain(error)
            if self._token:
                problem = problem.replace(self._token, "***")
            raise UnavailableError(f"DataHub at {self._url} {problem}") from error


def _explain(error: BaseException) -> str:
    causes: list[Any] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    if 401 in statuses:
        return "refused the token. Set a valid one in BACKSTAY_DATAHUB__TOKEN."
    if 403 in statuses:
        return "denied access. `backstay doctor` lists the privileges that the token lacks."
    if any(isinstance(cause, requests.ConnectionError | requests.Timeout) for cause in causes):
        return "cannot be reached. Check that it is up, and that datahub.url names the GMS."
    if 404 in statuses or isinstance(error, ConfigurationError | requests.JSONDecodeError):
        return "does not answer as a GMS. Set datahub.url to the GMS (port 8080), not the website."
    said: object = error
    if isinstance(error, OperationalError):
        said = error.info.get("message", error.message)
    status = "".join(f" with HTTP {code}" for code in sorted(filter(None, statuses))[:1])
    return f"failed{status}: {str(said)[:400].rstrip('.')}. Check the server's log."


def _batches(urns: Collection[str]) -> list[list[str]]:
    ordered = sorted(urns)
    return [ordered[start : start + BATCH_SIZE] for start in range(0, len(ordered), BATCH_SIZE)]
