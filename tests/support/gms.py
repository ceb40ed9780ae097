"""A small stand-in for a GMS. It checks writes against the Avro schemas in the SDK's wheel."""

import json
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import unquote, urlsplit

import graphql
from datahub.emitter.serialization_helper import post_json_transform, pre_json_transform
from datahub.metadata.schema_classes import ASPECT_NAME_MAP, KEY_ASPECTS

from tests.support.http_server import LoopbackServer

TOKEN = "dummy-datahub-token"


@dataclass(frozen=True)
class Generation:
    version: str
    accepts_model_incidents: bool
    shows_model_incidents: bool


# The wheel holds the newest schemas. These are the ways in which those of 1.6.0 and 1.7.0 differ.
GENERATIONS = {
    "rejects": Generation("v1.6.0", False, False),
    "hides": Generation("v1.7.0", True, False),
    "shows": Generation("v1.7.1", True, True),
}

_SINCE_1_0 = """
extend input SearchFlags { filterNonLatestVersions: Boolean }
extend input ScrollAcrossEntitiesInput { sortInput: SearchSortInput }
"""
_SYSTEM_ACTOR = "urn:li:corpuser:__datahub_system"

# By aspect: its plain outputs, its edges, and the type of relationship that those edges get.
_OUTPUTS = {
    "dataJobInputOutput": ("outputDatasets", "outputDatasetEdges", "Produces"),
    "dataProcessInstanceOutput": ("outputs", "outputEdges", "DataProcessInstanceProduces"),
}


class RejectedError(Exception):
    pass


class FakeGms(LoopbackServer):
    def __init__(self, generation="shows", page_size=5000, before_1_0=False):
        self.generation = GENERATIONS[generation]
        self.page_size = page_size
        self.aspects = defaultdict(dict)
        self.versions = defaultdict(int)
        self.observed = {}
        self.requests = []
        self.writes = []
        self.before_1_0 = before_1_0
        # DataHub's quickstart has it off.
        self.authenticates = True
        self.privileges = ["EDIT_ENTITY"]
        # The types of resource that the policy covers, or None for all.
        self.policy_types = None
        # Elasticsearch neither counts nor pages beyond this.
        self.result_window = 10_000
        # Called before each request; a status and a document from it stand in for the answer.
        self.interfere = lambda path, body: None
        self._lock = threading.RLock()
        self._producers = defaultdict(set)
        sdl = files(__package__).joinpath("gms.graphql").read_text()
        if self.generation.shows_model_incidents:
            sdl += "extend type MLModel { incidents: String }"
        if not before_1_0:
            sdl += _SINCE_1_0
        self._schema = graphql.build_schema(sdl)

    def handle(self, method, path, headers, body):
        self.requests.append(path)
        if answer := self.interfere(path, body):
            return answer
        route = urlsplit(path).path
        if route == "/config":
            versions = {"acryldata/datahub": {"version": self.generation.version}}
            return 200, {"noCode": "true", "versions": versions, "datahub": {"serverEnv": "core"}}
        if self.authenticates and headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"message": "Unauthorized"}
        with self._lock:
            if route == "/api/graphql":
                root, variables = _Resolvers(self), body.get("variables")
                return 200, graphql.graphql_sync(
                    self._schema, body["query"], root, None, variables
                ).formatted
            if route.endswith("/batchGet"):
                return 200, [{"urn": e["urn"], **self._stored(e["urn"], e)} for e in body]
            if route.startswith("/entitiesV2/"):
                urn = unquote(route.removeprefix("/entitiesV2/"))
                return 200, {"urn": urn, "aspects": self._stored(urn, self.aspects.get(urn, ()))}
            if path == "/aspects?action=ingestProposal":
                return self._ingest(body["proposal"])
            if path == "/entities?action=ingest":
                return self._ingest_snapshot(*body["entity"]["value"].values())
        return 404, {"message": f"no route {route}"}

    def store(self, urn, name, value):
        with self._lock:
            self.aspects[urn][name] = value
            self.versions[urn, name] += 1
            self.observed[urn, name] = time.time() * 1000
            plain, edges, edge_type = _OUTPUTS.get(name, ("", "", ""))
            for output in value.get(plain, ()):
                self._producers[output, "Produces"].add(urn)
            for edge in value.get(edges, ()):
                self._producers[edge["destinationUrn"], edge_type].add(urn)

    def _stored(self, urn, names):
        def system(name):
            observed = int(self.observed.get((urn, name), 0))
            return {"version": str(self.versions[urn, name]), "lastObserved": observed}

        return {
            name: {"value": value, "systemMetadata": system(name)}
            for name, value in self.aspects.get(urn, {}).items()
            if name in names
        }

    def _ingest(self, proposal):
        urn, name = proposal["entityUrn"], proposal["aspectName"]
        value = json.loads(proposal["aspect"]["value"])
        expected = (proposal.get("headers") or {}).get("If-Version-Match")
        if expected not in (None, str(self.versions[urn, name] or -1)):
            return 412, {"message": f"Expected version {expected}"}
        try:
            self._validate(proposal["entityType"], name, value)
        except RejectedError as error:
            return 422, {"message": str(error)}
        self.store(urn, name, value)
        self.writes.append((urn, name))
        return 200, {"value": urn}

    def _ingest_snapshot(self, snapshot):
        """The older form, in which `datahub ingest` still sends a table's schema."""
        names = {kind.RECORD_SCHEMA.name: name for name, kind in ASPECT_NAME_MAP.items()}
        for aspect in snapshot["aspects"]:
            ((record, value),) = aspect.items()
            name = names[record.rpartition(".")[2]]
            self._validate(snapshot["urn"].split(":")[2], name, value)
            self.store(snapshot["urn"], name, value)
        return 200, {}

    def _validate(self, entity_type, name, value):
        if name not in KEY_ASPECTS[entity_type].ASPECT_INFO["entityAspects"]:
            raise RejectedError(f"Unknown aspect {name} for entity {entity_type}")
        kind = ASPECT_NAME_MAP[name]
        try:
            typed = kind.from_obj(post_json_transform(value))
            assert typed.validate()
        except Exception as error:
            raise RejectedError(f"Failed to validate record {name}: {error}") from error
        _reject_unknown_fields(value, pre_json_transform(typed.to_obj()))
        if name == "incidentInfo":
            schema = json.loads(
                files("datahub.metadata").joinpath("schemas/IncidentInfo.avsc").read_text()
            )
            field = next(field for field in schema["fields"] if field["name"] == "entities")
            allowed = set(field["Relationship"]["/*"]["entityTypes"])
            if not self.generation.accepts_model_incidents:
                allowed.remove("mlModel")
            for urn in value["entities"]:
                if urn.split(":")[2] not in allowed:
                    raise RejectedError(f"Entity type for urn {urn} is not a valid destination")


def _reject_unknown_fields(given, understood):
    if isinstance(given, dict):
        for key, value in given.items():
            if key not in understood:
                raise RejectedError(f"unrecognized field found but not allowed: {key}")
            _reject_unknown_fields(value, understood[key])
    elif isinstance(given, list):
        for pair in zip(given, understood, strict=True):
            _reject_unknown_fields(*pair)


def _entity(urn):
    names = {"dataset": "Dataset", "mlModel": "MLModel"}
    return {"urn": urn, "__typename": names.get(urn.split(":")[2], "OtherEntity")}


def _indexed(urn, aspects, field):
    """What the search index holds in a field. It has none for a run's outputEdges."""
    job = aspects.get("dataJobInputOutput", {})
    match field:
        case "urn":
            return [urn]
        case "platform.keyword":
            return [urn.partition("(")[2].partition(",")[0]]
        case "removed":
            return [str(aspects.get("status", {}).get("removed", False)).lower()]
        case "outputs":
            run = aspects.get("dataProcessInstanceOutput", {})
            return [*job.get("outputDatasets", ()), *run.get("outputs", ())]
        case "outputDatasetEdges":
            return [edge["destinationUrn"] for edge in job.get(field, ())]
        case "parentTemplate":
            return [aspects.get("dataProcessInstanceRelationships", {}).get(field)]
        case "created":
            return [aspects.get("dataProcessInstanceProperties", {}).get(field, {}).get("time", 0)]
    raise ValueError(f"The stand-in does not index {field}.")


def _superseded(entities):
    """The versions that are not the latest of their set."""
    sets = defaultdict(list)
    for urn, aspects in entities.items():
        if version := aspects.get("versionProperties"):
            sets[version["versionSet"]].append((version["sortId"], urn))
    return {urn for versions in sets.values() for _, urn in sorted(versions)[:-1]}


class _Resolvers:
    def __init__(self, gms):
        self.gms = gms
        actor = "urn:li:corpuser:backstay" if gms.authenticates else _SYSTEM_ACTOR
        self.me = {"corpUser": {"urn": actor}}

    def scrollAcrossEntities(self, _, input):  # noqa: N802
        def indexed(urn, field):
            return _indexed(urn, entities[urn], field)

        def matches(urn, rule):
            is_among = any(value in rule["values"] for value in indexed(urn, rule["field"]))
            return is_among != rule.get("negated", False)

        types, flags = {name.replace("_", "") for name in input["types"]}, input["searchFlags"]
        entities = {u: a for u, a in self.gms.aspects.items() if u.split(":")[2].upper() in types}
        hides = not self.gms.before_1_0 and flags.get("filterNonLatestVersions", True)
        found = sorted(
            urn
            for urn in entities.keys() - (_superseded(entities) if hides else ())
            if flags.get("includeSoftDeleted") or indexed(urn, "removed") == ["false"]
            if any(all(matches(urn, rule) for rule in one["and"]) for one in input["orFilters"])
        )
        for order in input.get("sortInput", {}).get("sortCriteria", ()):
            is_descending = order["sortOrder"] == "DESCENDING"
            found.sort(key=lambda urn, o=order: indexed(urn, o["field"]), reverse=is_descending)
        start = int(input.get("scrollId") or 0)
        end = start + min(input["count"], self.gms.page_size)
        return {
            "nextScrollId": str(end) if end < len(found) else None,
            "searchResults": [{"entity": _entity(urn)} for urn in found[start:end]],
        }

    def entities(self, _, urns):
        def relationships(urn):
            def page(_, input):
                jobs = sorted(j for t in input["types"] for j in self.gms._producers[urn, t])
                end = input["start"] + input["count"]
                if end > self.gms.result_window:
                    raise ValueError("Result window is too large.")
                shown = jobs[input["start"] : end]
                return {
                    "total": min(len(jobs), self.gms.result_window),
                    "relationships": [{"entity": _entity(j)} for j in shown],
                }

            return page

        return [{**_entity(urn), "relationships": relationships(urn)} for urn in urns]

    def getGrantedPrivileges(self, _, input):  # noqa: N802
        types = self.gms.policy_types
        is_covered = types is None or input["resourceSpec"]["resourceType"] in types
        # Only policies are consulted here, and none names the system's actor.
        is_named = input["actorUrn"] != _SYSTEM_ACTOR
        return {"privileges": self.gms.privileges if is_covered and is_named else []}

    def addTag(self, _, input):  # noqa: N802
        for urn in input.values():
            if not self.gms.aspects.get(urn):
                raise ValueError(f"Failed to update label. {urn} does not exist.")
        return self._set_tags(input, [{"tag": input["tagUrn"]}])

    def removeTag(self, _, input):  # noqa: N802
        return self._set_tags(input, [])

    def _set_tags(self, input, added):
        tags = self.gms.aspects[input["resourceUrn"]].get("globalTags", {"tags": []})["tags"]
        others = [tag for tag in tags if tag["tag"] != input["tagUrn"]]
        self.gms.store(input["resourceUrn"], "globalTags", {"tags": others + added})
        self.gms.writes.append((input["resourceUrn"], "globalTags"))
        return True
