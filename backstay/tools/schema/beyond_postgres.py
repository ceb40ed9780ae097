"""The schemas of a lake, of a live source or in DataHub, against their baselines."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from backstay.checks.drift import compare
from backstay.checks.drift.by_name import (
    aligned,
    completed,
    first_baseline,
    one_for_each_cause,
    with_possible_renames,
)
from backstay.domain.comparison import Pair
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Unchecked
from backstay.domain.history import BACKSTAY
from backstay.domain.protection import ProtectedTable, ProtectionMap
from backstay.domain.schema import TableName
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.source import CatalogSource
from backstay.tools.datahub.urns import key
from backstay.tools.iceberg.lake import Lake
from backstay.tools.live.source import LiveSource
from backstay.tools.schema import description
from backstay.tools.schema.description import Description
from backstay.tools.schema.outcome import (
    RETIRED,
    Inspection,
    nothing_checked,
    scan_of,
    watched_markers,
)
from backstay.tools.store import Store
from backstay.tools.store.baselines import Pin

_MISSING = "the lineage has this table, but the source has none by that name"


def inspect(source: DataSource, store: Store, protection: ProtectionMap | None) -> Inspection:
    """A table that is new to Backstay gets its baseline first."""
    protected = protection.tables_in(source.name) if protection else {}
    markers = watched_markers(store, source.name, protected)
    if not (watched := markers.keys() | protected.keys()):
        return Inspection()
    try:
        found, pairs = read_pairs(source, store, protected, watched)
        reasons = dict(found.unreadable)
        for name in [name for name, pair in pairs.items() if not pair.pinned]:
            if not (live := pairs[name].live):
                reasons[name] = RETIRED if name in markers else _MISSING
                del pairs[name]
            else:
                declared = protected[name].declared if name in protected else ()
                first = first_baseline(live, declared, has_ids=isinstance(source, Lake))
                pairs[name] = replace(pairs[name], pinned=first)
        comparison = compare(pairs, source.expects_swaps)
        findings = one_for_each_cause(comparison.findings, pairs)
        if not isinstance(source, Lake):
            findings = with_possible_renames(findings)
        elif findings:
            findings = description.with_writers(source, findings)
    except UnavailableError as error:
        return nothing_checked(source, watched, error)
    stored = store.baselines.relations(source.name, pairs)
    pins = [
        Pin(name, each) for name, each in comparison.anchored.items() if each != stored.get(name)
    ]
    store.baselines.anchor(source.name, [pin for pin in pins if pin.name in stored], markers)
    new = [pin for pin in pins if pin.name not in stored]
    store.baselines.start(source.name, new, actor=BACKSTAY, reason="first seen on a lineage path")
    scan = scan_of(source, protection, findings, watched, reasons)
    # Drift in an old view still happened, but such a view can't vouch for a table or end a case.
    stale = [Unchecked(source.name, n, why, is_stale=True) for n, why in found.stale.items()]
    quiet = found.stale.keys() - {finding.table for finding in scan.findings}
    checked = scan.checked - {(source.name, name) for name in quiet}
    scan = replace(scan, checked=checked, unchecked=(*scan.unchecked, *stale))
    return Inspection(replace(scan, catalog_seen_at=found.oldest_at), pairs)


def read_pairs(
    source: DataSource,
    store: Store,
    protected: Mapping[TableName, ProtectedTable],
    names: Collection[TableName] | None,
) -> tuple[Description, dict[TableName, Pair]]:
    """Each table that could be read, beside its baseline. With no names, all the source's."""
    pinned = store.baselines.relations(source.name, names or store.baselines.markers(source.name))
    platforms: dict[TableName, str] = {}
    if isinstance(source, Lake):
        found = description.of_lake(source, names, pinned if names else {})
    elif isinstance(source, LiveSource):
        found = description.of_live_source(source, names)
    else:
        assert isinstance(source, CatalogSource)
        cases = store.cases.current(source.name).items()
        tables = {name: case.dataset for name, case in cases if case.dataset} | dict(protected)
        urns = {name: table.urn for name, table in tables.items() if not names or name in names}
        found, names = description.of_catalog(source, urns), urns.keys()
        platforms = {name: key(urn).platform for name, urn in urns.items()}
    pairs = {}
    for name in sorted({*(found.relations if names is None else names)} - found.unreadable.keys()):
        old, live, platform = pinned.get(name), found.relations.get(name), platforms.get(name, "")
        if live and not isinstance(source, Lake):
            live = aligned(old, live, platform)
            old = old and completed(old, live, platform)
        pairs[name] = Pair(old, live, protected.get(name))
    return found, pairs
