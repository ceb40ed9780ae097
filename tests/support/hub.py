"""Fills and reads a catalog, whether it is Lite, the stand-in or a live GMS."""

import secrets
import time
from contextlib import contextmanager

from backstay.settings import DataHubSettings
from backstay.tools.datahub.connect import open_catalog
from tests.support.gms import TOKEN, FakeGms

# A live server's search and graph indexes lag behind its writes.
_INDEX_LAG_SECONDS = 10


class Hub:
    """Names carry a suffix of their own, so that tests can share a live server."""

    def __init__(self, settings, database, server=None):
        self.settings, self.database, self.server = settings, database, server
        self.suffix = secrets.token_hex(4)
        self.production_tag = f"production_{self.suffix}"
        self._settings = DataHubSettings(**settings)
        self._indexed_at = 0

    def catalog(self):
        return open_catalog(self._settings)

    def put(self, urn, **aspects):
        with self.catalog() as catalog:
            for name, value in aspects.items():
                catalog.update(urn, name, lambda stored, value=value: value)
        if self._settings.url and self.server is None:
            self._indexed_at = time.monotonic() + _INDEX_LAG_SECONDS
        return urn

    def edit(self, urn, aspect, change):
        with self.catalog() as catalog:
            catalog.update(urn, aspect, change)

    def get(self, urn, aspect):
        with self.catalog() as catalog:
            return catalog.read([urn], [aspect]).get(urn, {}).get(aspect)

    def wait_for_indexes(self):
        time.sleep(max(0, self._indexed_at - time.monotonic()))

    def tags(self, urn):
        return {
            item["tag"].removeprefix("urn:li:tag:") for item in self.get(urn, "globalTags")["tags"]
        }

    def urn(self, kind, name):
        name = f"{name}_{self.suffix}"
        return {
            "mlModel": f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,{name},PROD)",
            "mlModelGroup": f"urn:li:mlModelGroup:(urn:li:dataPlatform:mlflow,{name},PROD)",
            "mlFeature": f"urn:li:mlFeature:({self.suffix},{name.removesuffix(f'_{self.suffix}')})",
            "dataJob": f"urn:li:dataJob:(urn:li:dataFlow:(airflow,flow,PROD),{name})",
        }.get(kind, f"urn:li:{kind}:{name}")

    def dataset(self, name, platform="postgres", environment="PROD"):
        return (
            f"urn:li:dataset:(urn:li:dataPlatform:{platform},{self.database}.{name},{environment})"
        )

    def table(self, name, columns=None, *, urn=None, upstreams=(), lineage=None, **aspects):
        """`lineage` maps each column to the (dataset, column) that it is computed from."""
        urn = urn or self.dataset(name)
        aspects["schemaMetadata"] = schema(f"{self.database}.{name}", columns or {"id": "INTEGER"})
        aspects["datasetProperties"] = {"name": name.partition(".")[2]}
        if upstreams:
            aspects["upstreamLineage"] = upstream_lineage(upstreams, lineage=lineage, of=urn)
        return self.put(urn, **aspects)

    def view(self, name, upstreams, columns=None, **options):
        return self.table(
            name, columns, upstreams=upstreams, subTypes={"typeNames": ["View"]}, **options
        )

    def model(self, name, reads=(), **aspects):
        aspects.setdefault("globalTags", {"tags": [{"tag": f"urn:li:tag:{self.production_tag}"}]})
        if reads:
            aspects["mlModelTrainingData"] = {"trainingData": [{"dataset": urn} for urn in reads]}
        return self.put(self.urn("mlModel", name), **aspects)


@contextmanager
def plain_hub(kind, folder):
    """With no database behind it: "lite", "server", or an "old server" from before DataHub 1.0."""
    if kind == "lite":
        (folder / "lite.db").touch()
        yield Hub({"file": str(folder / "lite.db")}, "shop")
        return
    with FakeGms(before_1_0=kind == "old server") as server:
        yield Hub({"url": server.url, "token": TOKEN}, "shop", server)


def schema(name, columns):
    fields = [
        {
            "fieldPath": column,
            "nativeDataType": native,
            "nullable": True,
            "type": {"type": {"com.linkedin.schema.NullType": {}}},
        }
        for column, native in columns.items()
    ]
    return {
        "schemaName": name,
        "platform": "urn:li:dataPlatform:postgres",
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.MySqlDDL": {"tableSchema": ""}},
        "fields": fields,
    }


def upstream_lineage(upstreams, kind="TRANSFORMED", lineage=None, of=None):
    columns = [
        {
            "upstreamType": "FIELD_SET",
            "upstreams": [f"urn:li:schemaField:({dataset},{source})"],
            "downstreamType": "FIELD",
            "downstreams": [f"urn:li:schemaField:({of},{column})"],
        }
        for column, (dataset, source) in (lineage or {}).items()
    ]
    return {
        "upstreams": [{"dataset": urn, "type": kind} for urn in upstreams],
        "fineGrainedLineages": columns,
    }


def owned_by(*urns):
    return {"owners": [{"owner": urn, "type": "TECHNICAL_OWNER"} for urn in urns]}


def edges(*urns):
    return [{"destinationUrn": urn} for urn in urns]
