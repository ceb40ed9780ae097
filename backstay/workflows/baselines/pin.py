"""Make a database's present schema the baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from backstay.domain.case import Case
from backstay.domain.errors import InputError
from backstay.domain.finding import Unchecked
from backstay.domain.history import Status
from backstay.domain.people import require_reason
from backstay.domain.protection import Level
from backstay.domain.quarantine import is_quarantine_table
from backstay.domain.schema import Relation, TableName
from backstay.tools.data_source import DataSource
from backstay.tools.postgres.catalog import RelationFilter, read_snapshot
from backstay.tools.postgres.source import Source
from backstay.tools.schema.inspection import inspect_source
from backstay.tools.store.baselines import Marker, Pin
from backstay.workflows.baselines.accept import doubt_column_needs
from backstay.workflows.lineage.current_map import current_map
from backstay.workflows.workspace import Workspace

# The new baselines, the tables that could not be read, and the names of all that exist.
_Found = tuple[list[Pin], list[Unchecked], set[TableName]]


@dataclass(frozen=True)
class Pinned:
    tables: int
    unchecked: tuple[Unchecked, ...]
    # Open cases whose drift has become part of the baseline.
    absorbed: tuple[Case, ...] = ()


def pin_source(workspace: Workspace, name_or_url: str, *, actor: str, reason: str) -> Pinned:
    """Every table and view, as it is now. Earlier baselines stay in the history."""
    require_reason(reason)
    (source,) = workspace.data_sources(name_or_url)
    baselines = workspace.store.baselines
    markers = baselines.markers(source.name)
    pins, unchecked, present = (
        _on_postgres(source, markers)
        if isinstance(source, Source)
        else _elsewhere(workspace, source, markers)
    )
    pins += [
        Pin(name, None) for name, m in markers.items() if name not in present and not m.retired
    ]
    store, moved = workspace.store, {pin.name for pin in pins}
    with store.transaction():
        baselines.move(source.name, pins, actor=actor, reason=reason, by_hand=True)
        doubt_column_needs(store, source.name, [pin for pin in pins if pin.name in markers])
        drifts = (case for case in store.cases.open() if case.is_drift)
        cases = [case for case in drifts if case.source == source.name and case.table in moved]
        for case in cases:
            case = case.moved(Status.RESOLVED, actor, f"Pinned with its drift: {reason}")
            store.cases.save(replace(case, current=False))
    return Pinned(len(present) - len(unchecked), tuple(unchecked), tuple(cases))


def _on_postgres(source: Source, markers: Mapping[TableName, Marker]) -> _Found:
    snapshot = read_snapshot(source, RelationFilter(), lambda found: [entry.oid for entry in found])
    entries = [s for s in snapshot.entries if not _is_own(snapshot.relations.get(s.oid))]
    pins, unchecked = [], []
    for name, oid, database, fingerprint in entries:
        marker = markers.get(name)
        if oid in snapshot.unreadable:
            unchecked.append(Unchecked(source.name, name, snapshot.unreadable[oid]))
        elif not (marker and marker.by_hand and marker.is_clean_at(database, fingerprint)):
            relation = snapshot.relations[oid]
            pins.append(Pin(name, relation, None if relation.dependents is None else fingerprint))
    return pins, unchecked, {entry.name for entry in entries}


def _elsewhere(
    workspace: Workspace, source: DataSource, markers: Mapping[TableName, Marker]
) -> _Found:
    from backstay.tools.schema.beyond_postgres import read_pairs

    if source.level is Level.CATALOG:
        raise InputError(
            "The tables that only DataHub shows get their baselines from `backstay pin` with no "
            "--source. To change one of those baselines, run `backstay accept`."
        )
    found, pairs = read_pairs(source, workspace.store, {}, None)
    pairs = {name: pair for name, pair in pairs.items() if not _is_own(pair.live)}
    pins = [
        Pin(name, pair.live)
        for name, pair in pairs.items()
        if not (pair.pinned == pair.live and markers[name].by_hand)
    ]
    unchecked = [Unchecked(source.name, name, why) for name, why in found.unreadable.items()]
    return pins, unchecked, pairs.keys() | found.unreadable.keys()


def _is_own(relation: Relation | None) -> bool:
    """A quarantine table gains columns as Backstay needs them, which is no drift."""
    if relation is None or relation.view:
        return False
    return is_quarantine_table(relation.name, [column.name for column in relation.columns])


def pin_protected(workspace: Workspace) -> Pinned:
    """Give each table on the protection map its first baseline. None that exists is moved."""
    sources, protection = workspace.scanned(), current_map(workspace)
    scans = [inspect_source(source, workspace.store, protection).scan for source in sources]
    return Pinned(
        sum(len(scan.checked) for scan in scans),
        tuple(item for scan in scans for item in scan.unchecked),
    )
