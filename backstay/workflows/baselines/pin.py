"""Make a database's present schema the baseline."""

from dataclasses import dataclass, replace

from backstay.domain.case import Case
from backstay.domain.finding import Unchecked
from backstay.domain.history import Status
from backstay.domain.people import require_reason
from backstay.domain.quarantine import is_sibling
from backstay.domain.schema import Relation
from backstay.tools.postgres.catalog import Wanted, read_snapshot
from backstay.tools.schema.inspection import inspect_source
from backstay.tools.store.baselines import Pin
from backstay.workflows.baselines.accept import doubt_column_needs
from backstay.workflows.lineage.current_map import current_map
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class Pinned:
    tables: int
    unchecked: tuple[Unchecked, ...]
    # Open cases whose drift has become part of the baseline.
    absorbed: tuple[Case, ...] = ()


def pin_source(workspace: Workspace, name_or_url: str, *, actor: str, reason: str) -> Pinned:
    """Every table and view, as it is now. Earlier baselines stay in the history."""
    require_reason(reason)
    (source,) = workspace.sources(name_or_url)
    baselines = workspace.store.baselines
    markers = baselines.markers(source.name)
    snapshot = read_snapshot(source, Wanted(), lambda found: [sighting.oid for sighting in found])
    sightings = [s for s in snapshot.sightings if not _is_own(snapshot.relations.get(s.oid))]
    pins, unchecked = [], []
    for name, oid, database, fingerprint in sightings:
        marker = markers.get(name)
        if oid in snapshot.unreadable:
            unchecked.append(Unchecked(source.name, name, snapshot.unreadable[oid]))
        elif not (marker and marker.by_hand and marker.is_clean_at(database, fingerprint)):
            relation = snapshot.relations[oid]
            pins.append(Pin(name, relation, None if relation.dependents is None else fingerprint))
    present = {sighting.name for sighting in sightings}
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


def _is_own(relation: Relation | None) -> bool:
    """A quarantine table gains columns as Backstay needs them, which is no drift."""
    if relation is None or relation.view:
        return False
    return is_sibling(relation.name, [column.name for column in relation.columns])


def pin_protected(workspace: Workspace) -> Pinned:
    """Give each table on the protection map its first baseline. None that exists is moved."""
    sources, protection = workspace.sources(), current_map(workspace)
    scans = [inspect_source(source, workspace.store, protection).scan for source in sources]
    return Pinned(
        sum(len(scan.checked) for scan in scans),
        tuple(item for scan in scans for item in scan.unchecked),
    )
