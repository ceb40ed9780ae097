"""Which models a finding reaches, and what that does to its severity."""

from dataclasses import replace

from backstay.domain.finding import (
    VIEW_DROPPED,
    VIEW_FOLLOWS,
    AffectedModel,
    Certainty,
    Finding,
    Severity,
)
from backstay.domain.kind import Kind
from backstay.domain.protection import LineagePath, ProtectedTable, ProtectionMap

# These change every row that a reader gets, whichever columns it reads.
_WHOLE_TABLE = {
    Kind.TABLE_DROPPED,
    Kind.TABLE_RENAMED,
    Kind.TABLE_REPLACED,
    Kind.ROW_SECURITY_CHANGED,
    Kind.VIEW_CHANGED,
    Kind.FOREIGN_TARGET_CHANGED,
}
# Besides drift, these concern only their column's values. A duplicate key or a late table also
# names a column, but harms a model that never reads it.
_ONE_COLUMN = {
    Kind.COLUMN_MISSING,
    Kind.TYPE_MISMATCH,
    Kind.NULL_VALUES,
    Kind.BLANK_VALUES,
    Kind.INVALID_VALUES,
    Kind.OUT_OF_RANGE,
    Kind.COMPLETENESS,
    Kind.STABLE_DISTRIBUTION,
}
_ABSORBABLE = {Kind.COLUMN_RENAMED, Kind.TYPE_CHANGED}


def with_reach(finding: Finding, protection: ProtectionMap | None) -> Finding:
    """Adds the models that a finding affects, and adjusts its severity.

    Any severity but `low` goes up a step if a model is certainly affected. A finding that provably
    reaches none of its table's models is low.
    """
    lost_views = [effect.table for effect in finding.effects if effect.change == VIEW_DROPPED]
    severity = finding.severity
    if lost_views and severity.rank < Severity.HIGH.rank:
        severity = Severity.HIGH
    if protection is None:
        return replace(finding, severity=severity)
    own = protection.table(finding.source, finding.table)
    routes = own.routes if own else ()
    ignoring = {route.model for route in routes if _is_ignored(finding, route)}
    shielded = {r.model for r in routes if own and _is_absorbed(finding, own, r.model, protection)}
    # A model is not spared if a column that it needs has changed in a derived table.
    hit = {
        route.model
        for effect in finding.effects
        if effect.column and (table := protection.table(finding.source, effect.table))
        for route in table.routes
        if route.needs is None or effect.column.lower() in route.needs
    }
    spared = (ignoring | shielded) - hit
    certainties: dict[str, Certainty] = {}
    for name in (finding.table, *(effect.table for effect in finding.effects)):
        table = protection.table(finding.source, name)
        for route in table.routes if table else ():
            if name not in lost_views and route.model in spared:
                continue
            if name in lost_views or (name == finding.table and _is_certain(finding, route)):
                certainties[route.model] = Certainty.CERTAIN
            certainties.setdefault(route.model, Certainty.POSSIBLE)
    if routes and not (certainties or lost_views):
        why = _where_absorbed(finding, protection) if shielded else "no model reads this column"
        note = "; ".join(filter(None, [finding.note, why]))
        return replace(finding, severity=Severity.LOW, note=note, models=())
    if Certainty.CERTAIN in certainties.values() and severity is not Severity.LOW:
        severity = Severity.HIGH if severity is Severity.MEDIUM else Severity.CRITICAL
    models = [
        AffectedModel(urn, protection.model(urn).name, certainty)
        for urn, certainty in certainties.items()
    ]
    models.sort(key=lambda model: (model.certainty is not Certainty.CERTAIN, model.name))
    return replace(finding, severity=severity, models=tuple(models))


def _is_certain(finding: Finding, route: LineagePath) -> bool:
    if finding.column is None:
        return finding.kind in _WHOLE_TABLE
    return not _names(finding).isdisjoint(route.columns)


def _is_ignored(finding: Finding, route: LineagePath) -> bool:
    is_local = finding.column and (finding.kind.is_drift or finding.kind in _ONE_COLUMN)
    if not is_local or route.needs is None:
        return False
    return {name.lower() for name in _names(finding)}.isdisjoint(map(str.lower, route.needs))


def _names(finding: Finding) -> set[str]:
    """The map may be from before a rename or from after it, and names a struct as a whole."""
    new_name = finding.after if finding.kind is Kind.COLUMN_RENAMED else None
    struct = finding.kind.is_drift and (finding.column or "").partition(".")[0]
    return set(filter(None, [finding.column, new_name, struct or None]))


def _is_absorbed(
    finding: Finding, table: ProtectedTable, model: str, protection: ProtectionMap
) -> bool:
    """Whether, on every path to the model, a view or table restores the old name or type."""
    effects = {effect.table: effect for effect in finding.effects}
    route = table.route_to(model)
    if finding.kind not in _ABSORBABLE or not route or effects.keys().isdisjoint(route.through):
        return False

    def stops(reader: ProtectedTable | None) -> bool:
        if reader is None:
            return False
        if reader.name not in effects:
            return reader.is_view  # It would have followed, if it used the column.
        return effects[reader.name].absorbs or _is_absorbed(finding, reader, model, protection)

    return all(stops(protection.table(table.source, name)) for name in route.through)


def _where_absorbed(finding: Finding, protection: ProtectionMap) -> str:
    absorbers = [effect for effect in finding.effects if effect.absorbs]
    text = f"it is absorbed by {', '.join(str(e.table) for e in absorbers)} and reaches no model"
    for effect in absorbers:
        table = protection.table(finding.source, effect.table)
        # PostgreSQL carries a rename into a view, but not into the file that dbt builds it from.
        if table and table.dbt and effect.change == VIEW_FOLLOWS:
            text += f"; {table.dbt} must use the new name before the next dbt run"
    return text
