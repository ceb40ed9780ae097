"""How each production model stands. Read from the store alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from backstay.domain.finding import ScanRecord
from backstay.domain.protection import Level, Model, ProtectedTable, ProtectionMap, Suggestion
from backstay.tools.datahub.source import DATAHUB
from backstay.tools.datahub.urns import short_name
from backstay.tools.store.listings import Exposure
from backstay.workflows.workspace import Workspace

_SCAN_HOLDS_AT_LEAST = timedelta(minutes=15)


class Standing(StrEnum):
    """Worst first."""

    AT_RISK = "at risk"
    UNCOVERED = "uncovered"
    HEALTHY = "healthy"


@dataclass(frozen=True)
class ModelStanding:
    model: Model
    standing: Standing
    exposure: Exposure | None
    # Why some of its data is not known to be sound.
    gaps: tuple[str, ...]
    # None if it is not traced to any table.
    level: Level | None
    suggestions: tuple[Suggestion, ...]
    # The share of its predictions that is affected now, if that was measured.
    changed: float | None


@dataclass(frozen=True)
class Overview:
    models: tuple[ModelStanding, ...]
    discovered_at: datetime | None
    # None for a source that was never scanned.
    scans: dict[str, ScanRecord | None]
    open_cases: int
    notes: tuple[str, ...] = ()

    def count(self, standing: Standing) -> int:
        return sum(model.standing is standing for model in self.models)


def overview(workspace: Workspace, only: Sequence[Model] | None = None) -> Overview:
    store, protection = workspace.store, workspace.store.protection_map()
    recorded = store.activity.scans()
    on_the_map = [table.source for table in protection.tables] if protection else []
    others = (name for name in (*workspace.settings.lakes, DATAHUB) if name in on_the_map)
    scans = {name: recorded.get(name) for name in (*workspace.settings.sources, *others)}
    open_cases = sum(store.listings.open_counts().values())
    if protection is None:
        return Overview((), None, scans, open_cases)
    wanted, urns = protection.models if only is None else only, [m.urn for m in only or ()]
    own = [table for urn in urns for table, _ in protection.tables_of(urn)]
    tables = protection.tables if only is None else own
    gaps = _gaps(workspace, protection, tables, scans)
    exposures = store.listings.exposures(None if only is None else urns)
    damage = store.listings.damage_in_effect()
    suggested = defaultdict(list)
    for suggestion in protection.suggestions:
        suggested[suggestion.model].append(suggestion)
    least, models = workspace.settings.notifications.min_severity, []
    for model in wanted:
        exposure = exposures.get(model.urn)
        if exposure and (exposure.incidents or exposure.worst.severity.rank >= least.rank):
            standing = Standing.AT_RISK
        else:
            standing = Standing.UNCOVERED if gaps[model.urn] else Standing.HEALTHY
        reasons = tuple(dict.fromkeys(gaps[model.urn]))
        changed = damage.get(model.name) if exposure else None
        level, links = protection.level_of(model.urn), tuple(suggested[model.name])
        models.append(ModelStanding(model, standing, exposure, reasons, level, links, changed))
    ordered, at = tuple(sorted(models, key=_urgency)), protection.discovered_at
    return Overview(ordered, at, scans, open_cases, protection.notes)


def _gaps(
    workspace: Workspace,
    protection: ProtectionMap,
    tables: Sequence[ProtectedTable],
    scans: dict[str, ScanRecord | None],
) -> dict[str, list[str]]:
    """By model. What could not be checked, or not lately, is never healthy."""
    gaps: dict[str, list[str]] = defaultdict(list)
    lost = {each.model: str(each) for each in protection.lost}
    for model in protection.models:
        gaps[model.urn] += [lost[model.name]] if model.name in lost else []
    for gap in protection.uncovered:
        gaps[gap.model].append(
            f"{short_name(gap.dataset)}: {gap.reason}" if gap.dataset else gap.reason
        )
    holds = max(_SCAN_HOLDS_AT_LEAST, timedelta(seconds=3 * workspace.settings.watch.scan_seconds))
    baselines = workspace.store.baselines
    unpinned = {
        name: baselines.without_baseline(name, [t.name for t in tables if t.source == name])
        for name, scan in scans.items()
        if scan and scan.started_at > datetime.now(UTC) - holds
    }
    unchecked = {(u.source, u.table): u.reason for s in scans.values() if s for u in s.unchecked}
    for table in tables:
        if table.source not in unpinned:
            lately = " lately" if scans.get(table.source) else ""
            reason = f"{table.source} has not been scanned{lately}"
        elif why := unchecked.get((table.source, table.name)):
            reason = f"{table.name} could not be checked: {why}"
        elif table.name in unpinned[table.source]:
            reason = f"{table.name} has not been scanned"
        else:
            continue
        for route in table.routes:
            gaps[route.model].append(reason)
    return gaps


def _urgency(item: ModelStanding) -> tuple[int, float, int, str]:
    severity = item.exposure.worst.severity.rank if item.exposure else -1
    return list(Standing).index(item.standing), -(item.changed or 0), -severity, item.model.name
