"""Which models a finding reaches, and what that does to its severity."""

from dataclasses import replace

from backstay.checks.drift.views import DROPPED
from backstay.domain.finding import AffectedModel, Certainty, Finding, Kind, Severity
from backstay.domain.protection import ProtectionMap, Route

# These change every row that a reader gets, whichever columns it reads.
_WHOLE_TABLE = {
    Kind.TABLE_DROPPED,
    Kind.TABLE_RENAMED,
    Kind.TABLE_REPLACED,
    Kind.ROW_SECURITY_CHANGED,
    Kind.VIEW_CHANGED,
}


def with_reach(finding: Finding, protection: ProtectionMap | None) -> Finding:
    """Name the models. A certain one raises any severity but `low` by a step."""
    lost_views = [e.table for e in finding.effects if e.change == f"view {DROPPED}"]
    severity = finding.severity
    if lost_views and severity.rank < Severity.HIGH.rank:
        severity = Severity.HIGH
    certainties: dict[str, Certainty] = {}
    for name in (finding.table, *(effect.table for effect in finding.effects)):
        table = protection and protection.table(finding.source, name)
        for route in table.routes if table else ():
            if name in lost_views or (name == finding.table and _is_certain(finding, route)):
                certainties[route.model] = Certainty.CERTAIN
            certainties.setdefault(route.model, Certainty.POSSIBLE)
    if Certainty.CERTAIN in certainties.values() and severity is not Severity.LOW:
        severity = Severity.HIGH if severity is Severity.MEDIUM else Severity.CRITICAL
    models = [
        AffectedModel(urn, protection.model(urn).name, certainty)
        for urn, certainty in certainties.items()
        if protection
    ]
    models.sort(key=lambda model: (model.certainty is not Certainty.CERTAIN, model.name))
    return replace(finding, severity=severity, models=tuple(models))


def _is_certain(finding: Finding, route: Route) -> bool:
    return finding.kind in _WHOLE_TABLE or finding.column in route.columns
