"""A contract's results as DataHub's assertions."""

from collections.abc import Collection

from backstay.domain.schema import TableName
from backstay.domain.watchdog import Assertion
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.catalog import Aspect, Catalog
from backstay.tools.datahub.datasets import urn_of
from backstay.tools.datahub.urns import platform_urn

_RESULTS = {True: "SUCCESS", False: "FAILURE", None: "ERROR"}


def find_datasets(
    catalog: Catalog, source: DataSource, tables: Collection[TableName]
) -> dict[TableName, str]:
    """Leaves out those that DataHub does not have. An ingestion may have lower-cased the names."""
    spellings = {
        table: [urn_of(source, table), urn_of(source, table, lower_case=True)] for table in tables
    }
    found = catalog.read({urn for urns in spellings.values() for urn in urns}, ["schemaMetadata"])
    return {table: urn for table, urns in spellings.items() for urn in urns[::-1] if urn in found}


def write_assertion(catalog: Catalog, assertion: Assertion, dataset: str) -> None:
    """Safe to retry: DataHub keys a run event by its time, so a second write replaces it."""
    urn, result = f"urn:li:assertion:backstay-{assertion.id}", assertion.result
    catalog.update(
        urn, "status", lambda stored: {**(stored or {}), "removed": assertion.is_retired}
    )
    if assertion.is_retired:
        return
    finding = result.finding
    custom = {
        "type": "Data contract",
        "entity": dataset,
        "logic": result.clause and result.clause.text,
    }
    info: Aspect = {
        "type": "CUSTOM",
        "customAssertion": custom,
        "description": f"{finding.headline} ({finding.constraint})",
        "source": {"type": "EXTERNAL"},
    }
    catalog.update(urn, "assertionInfo", lambda stored: {**(stored or {}), **info})
    # The tool that ran the check. Without it, DataHub shows the platform as unknown.
    catalog.update(
        urn, "dataPlatformInstance", lambda stored: stored or {"platform": platform_urn("backstay")}
    )
    counts = {"rowCount": result.total, "unexpectedCount": result.rows}
    details = {"measured": finding.note, "move": result.move, "suppression": result.suppression}
    event = {
        "timestampMillis": int(assertion.at.timestamp() * 1000),
        "runId": assertion.report,
        "asserteeUrn": dataset,
        "assertionUrn": urn,
        "status": "COMPLETE",
        "result": {
            "type": _RESULTS[result.holds],
            "nativeResults": {name: str(text) for name, text in details.items() if text},
            **{name: count for name, count in counts.items() if count is not None},
        },
    }
    catalog.append(urn, "assertionRunEvent", event)
