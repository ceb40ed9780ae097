"""One source's live schema against its baselines."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from backstay.checks.declared import starting_baseline
from backstay.domain.comparison import Comparison, Pair
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Scan
from backstay.domain.history import BACKSTAY
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import TableName
from backstay.tools.data_source import DataSource
from backstay.tools.dbt.project import manifest_stamp, removed_views, selected_columns
from backstay.tools.dbt.runs import awaited_views
from backstay.tools.postgres.catalog import CatalogEntry, RelationFilter, read_digest, read_snapshot
from backstay.tools.postgres.source import Source
from backstay.tools.schema.debts import outdated_corrections, outdated_shapes
from backstay.tools.schema.outcome import (
    RETIRED,
    Inspection,
    nothing_checked,
    scan_of,
    watched_markers,
)
from backstay.tools.store import Store
from backstay.tools.store.baselines import Marker, Pin

_VIEW_MISSING = "the lineage has this view, but the database has none by that name"
_REBUILDING = "a dbt run seems to be under way, and has not created it again yet"
_VIEW_WAITS = "the view will be pinned once the drift upstream of it is settled"


class RepeatedScans:
    """Spares a long-running process the scan of a source in which nothing has moved."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._clean: dict[str, tuple[object, Scan]] = {}
        # By plan: when the rows under its adaptation are to be looked at again.
        self.rows_due: dict[str, float] = {}

    def scan(self, source: DataSource, protection: ProtectionMap | None, is_patient: bool) -> Scan:
        state: object = None
        # Read before the scan, so that a change during it is seen the next time. A process that
        # scans only once never pays for it.
        if source.name in self._clean and isinstance(source, Source):
            with suppress(UnavailableError):
                suppressions = source.suppressions, datetime.now(UTC).date()
                catalog = read_digest(source), manifest_stamp(source)
                state = catalog, self._store.generation(), source, protection, suppressions
            earlier, scan = self._clean[source.name]
            if state and state == earlier:
                return scan
        scan = inspect_source(source, self._store, protection, is_patient=is_patient).scan
        self._clean[source.name] = None if scan.findings or scan.unchecked else state, scan
        return scan


def inspect_source(
    source: DataSource, store: Store, protection: ProtectionMap | None, *, is_patient: bool = False
) -> Inspection:
    """Compare every watched relation. One that is new to Backstay gets its baseline first."""
    if isinstance(source, Source):
        return _inspect_postgres(source, store, protection, is_patient)
    from backstay.tools.schema import beyond_postgres

    return beyond_postgres.inspect(source, store, protection)


def _inspect_postgres(
    source: Source, store: Store, protection: ProtectionMap | None, is_patient: bool
) -> Inspection:
    protected = protection.tables_in(source.name) if protection else {}
    markers = watched_markers(store, source.name, protected)
    watched = markers.keys() | protected.keys()
    if not watched:
        return Inspection()

    followed = store.repairs.followed(source.name)
    outdated = outdated_corrections(followed)
    moved: dict[TableName, CatalogEntry | None] = {}
    as_pinned: set[TableName] = set()

    def to_describe(entries: list[CatalogEntry]) -> list[int]:
        moved.clear()
        moved.update(locate_moved(watched, markers, entries))
        # One that has kept its shape may have absorbed the drift of a table that it is built from.
        built = {n for n, t in protected.items() if t.is_derived and moved.keys() & t.fed_by}
        as_pinned.clear()
        corrected = {finding.table for finding in outdated}
        as_pinned.update((built | corrected | selected.outputs.keys()) - moved.keys())
        moved.update({each.name: each for each in entries if each.name in as_pinned})
        return [entry.oid for entry in moved.values() if entry]

    oids = [marker.oid for marker in markers.values() if marker.oid]
    try:
        selected = selected_columns(source, store, protected)
        snapshot = read_snapshot(source, RelationFilter(watched, oids), to_describe)
    except UnavailableError as error:
        return nothing_checked(source, watched, error)

    pinned = store.baselines.relations(source.name, moved)
    pairs, reasons = {}, {}
    for name, entry in moved.items():
        live = snapshot.relations.get(entry.oid) if entry else None
        if live and name in selected.outputs and not live.view:
            live = replace(live, selected=selected.outputs[name])
        table = protected.get(name)
        if entry and not live:
            reasons[name] = snapshot.unreadable[entry.oid]
        elif name in pinned:
            pairs[name] = Pair(pinned[name], live, table)
        elif live is None and name in markers:
            reasons[name] = RETIRED
        elif table and (table.is_view or (live and live.view)):
            pairs[name] = Pair(None, live, table)
        elif table:
            pairs[name] = Pair(starting_baseline(name, table.declared, live), live, table)
    for name in removed_views(source, store, pairs):
        del pairs[name]
    try:
        rebuilding = awaited_views(source, store, pairs, is_patient=is_patient)
    except UnavailableError as error:
        return nothing_checked(source, watched, error)
    for name in rebuilding:
        del pairs[name]
        reasons[name] = _REBUILDING
    _hold_back(pairs, reasons, rebuilding)
    reasons = {name: reason for name, reason in reasons.items() if name not in as_pinned}
    reasons = selected.unchecked | reasons

    comparison = Comparison()
    if pairs:
        from backstay.checks.drift import compare

        comparison = compare(pairs, source.expects_swaps)
    for name, pair in pairs.items():
        if pair.pinned is None and name not in comparison.anchored:
            reasons[name] = _VIEW_WAITS if pair.live else _VIEW_MISSING
    pins = []
    for name, relation in comparison.anchored.items():
        live, entry = pairs[name].live, moved[name]
        # One whose dependents could not be read is described again by the next scan.
        is_settled = name in comparison.unchanged and live and live.dependents is not None
        pins.append(Pin(name, relation, entry.fingerprint if entry and is_settled else None))
    store.baselines.anchor(source.name, [pin for pin in pins if pin.name in pinned], markers)
    for is_view, reason in (
        (False, "started from discovery"),
        (True, "first seen on a lineage path"),
    ):
        new = [p for p in pins if p.name not in pinned and protected[p.name].is_view == is_view]
        store.baselines.start(source.name, new, actor=BACKSTAY, reason=reason)

    if findings := comparison.findings:
        from backstay.tools.schema.audited_findings import audited

        findings = audited(source, comparison, pairs)
    outdated += outdated_shapes(followed, pairs)
    findings = [*findings, *{finding.id: finding for finding in outdated}.values()]
    scan = scan_of(source, protection, findings, watched, reasons, rebuilding)
    anchored = {
        name: replace(pair, pinned=comparison.anchored.get(name, pair.pinned))
        for name, pair in pairs.items()
    }
    return Inspection(scan, anchored)


def locate_moved(
    watched: Collection[TableName], markers: Mapping[TableName, Marker], entries: list[CatalogEntry]
) -> dict[TableName, CatalogEntry | None]:
    """Where each watched relation is now, leaving out those that are as they were."""
    by_name = {entry.name: entry for entry in entries}
    by_oid = {(entry.database, entry.oid): entry for entry in entries}
    pinned_oids = {(marker.database, marker.oid) for marker in markers.values()}
    moved = {}
    for name in watched:
        entry, marker = by_name.get(name), markers.get(name)
        if entry and marker and marker.is_clean_at(entry.database, entry.fingerprint):
            continue
        # A newcomer under the pinned name is a swap, even if the old table lives on as a backup.
        is_newcomer = entry and (entry.database, entry.oid) not in pinned_oids
        if marker and marker.database and marker.oid and not is_newcomer:
            entry = by_oid.get((marker.database, marker.oid), entry)
        moved[name] = entry
    return moved


def _hold_back(
    pairs: dict[TableName, Pair],
    reasons: dict[TableName, str],
    rebuilding: dict[TableName, datetime],
) -> None:
    """A change cannot be judged while something upstream that might explain it is unchecked."""
    while waiting := {
        name: blockers[0]
        for name, pair in pairs.items()
        if (blockers := [table for table in pair.inputs if table in reasons])
    }:
        for name, blocker in waiting.items():
            del pairs[name]
            reasons[name] = f"it depends on {blocker}, which could not be checked"
            if blocker in rebuilding:
                rebuilding[name] = rebuilding[blocker]
