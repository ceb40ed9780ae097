"""How each production model stands. Read from the store alone."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from backstay.domain.finding import ScanRecord
from backstay.domain.protection import Model, ProtectionMap, Suggestion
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
    tables: int


@dataclass(frozen=True)
class Overview:
    models: tuple[ModelStanding, ...]
    discovered_at: datetime | None
    # None for a source that was never scanned.
    scans: dict[str, ScanRecord | None]
    open_cases: int
    suggestions: tuple[Suggestion, ...] = ()
    notes: tuple[str, ...] = ()

    def count(self, standing: Standing) -> int:
        return sum(model.standing is standing for model in self.models)

    def matching(self, text: str) -> list[ModelStanding]:
        def fits(item: ModelStanding) -> bool:
            names = [item.model.name, item.standing, *(owner.name for owner in item.model.owners)]
            return all(word in " ".join(names).casefold() for word in text.casefold().split())

        return list(filter(fits, self.models))


def overview(workspace: Workspace) -> Overview:
    store, protection = workspace.store, workspace.store.protection_map()
    recorded = store.activity.scans()
    on_the_map = [table.source for table in protection.tables] if protection else []
    others = (name for name in (*workspace.settings.lakes, DATAHUB) if name in on_the_map)
    scans = {name: recorded.get(name) for name in (*workspace.settings.sources, *others)}
    open_cases = sum(store.listings.open_counts().values())
    if protection is None:
        return Overview((), None, scans, open_cases)
    gaps, exposures = _gaps(workspace, protection, scans), store.listings.exposures()
    tables = Counter(route.model for table in protection.tables for route in table.routes)
    least, models = workspace.settings.notifications.min_severity, []
    for model in protection.models:
        exposure = exposures.get(model.urn)
        if exposure and (exposure.incidents or exposure.worst.severity.rank >= least.rank):
            standing = Standing.AT_RISK
        else:
            standing = Standing.UNCOVERED if gaps[model.urn] else Standing.HEALTHY
        reasons = tuple(dict.fromkeys(gaps[model.urn]))
        models.append(ModelStanding(model, standing, exposure, reasons, tables[model.urn]))
    ordered, at = tuple(sorted(models, key=_urgency)), protection.discovered_at
    return Overview(ordered, at, scans, open_cases, protection.suggestions, protection.notes)


def _gaps(
    workspace: Workspace, protection: ProtectionMap, scans: dict[str, ScanRecord | None]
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
    fresh = {
        name: workspace.store.baselines.markers(name)
        for name, scan in scans.items()
        if scan and scan.started_at > datetime.now(UTC) - holds
    }
    unchecked = {(u.source, u.table): u.reason for s in scans.values() if s for u in s.unchecked}
    for table in protection.tables:
        if table.source not in fresh:
            lately = " lately" if scans.get(table.source) else ""
            reason = f"{table.source} has not been scanned{lately}"
        elif why := unchecked.get((table.source, table.name)):
            reason = f"{table.name} could not be checked: {why}"
        elif table.name not in fresh[table.source]:
            reason = f"{table.name} has not been scanned"
        else:
            continue
        for route in table.routes:
            gaps[route.model].append(reason)
    return gaps


def _urgency(item: ModelStanding) -> tuple[int, int, str]:
    severity = item.exposure.worst.severity.rank if item.exposure else -1
    return list(Standing).index(item.standing), -severity, item.model.name
