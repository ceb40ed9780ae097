"""What a plan or its undo does to the baselines, and to the record of one of its tables."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from backstay.domain.adaptation import Debt, DebtState
from backstay.domain.kind import Kind
from backstay.domain.plan import HazardKind, Plan
from backstay.domain.repair import Repair
from backstay.domain.schema import Relation
from backstay.tools.postgres.source import Source
from backstay.tools.store.baselines import Pin
from backstay.workflows.adaptations import take_effect
from backstay.workflows.baselines.accept import Acceptance, acceptance_by_plan
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class BaselineMove:
    """It is worked out from the source, and then recorded in one transaction of the store."""

    change: Acceptance
    debt: Debt | None = None

    def record(self, workspace: Workspace, repair: Repair) -> None:
        finished = replace(repair.finished(), debt=self.debt, is_partly_done=False)
        reason = f"plan {repair.id} was {finished.stage}"
        moved = self.change.record_for(
            workspace, finished, actor=repair.decision.actor, reason=reason
        )
        adaptation, repairs = repair.plan.adaptation, workspace.store.repairs
        for earlier in map(
            repairs.get, adaptation.replaces if repair.is_undoing and adaptation else ()
        ):
            assert earlier.debt
            repairs.save(replace(earlier, debt=replace(earlier.debt, state=DebtState.HOLDING)))
        is_in_effect = self.debt and self.debt.state is not DebtState.PENDING
        repairs.save(take_effect.in_effect(workspace, moved) if is_in_effect else moved)


def move_for(workspace: Workspace, source: Source, repair: Repair, whole: Plan) -> BaselineMove:
    """`whole` is the plan with the statements, of which the repair's may be a part."""
    if repair.is_undoing:
        return BaselineMove(_back(repair))
    if repair.plan.adaptation:
        return _adapted(workspace, source, repair, whole)
    plan, change = repair.plan, acceptance_by_plan(workspace, source, repair)
    if not (new_columns := plan.recreates + (plan.stages.columns if plan.stages else ())):
        return BaselineMove(change)
    stored = workspace.store.baselines.relations(source.name, [repair.table])[repair.table]
    own, *others = change.pins or [Pin(repair.table, stored)]
    assert own.relation
    own = replace(own, relation=_adopting(own.relation, new_columns))
    return BaselineMove(replace(change, pins=(own, *others)))


def _adapted(workspace: Workspace, source: Source, repair: Repair, whole: Plan) -> BaselineMove:
    adaptation = repair.plan.adaptation
    assert adaptation
    is_in_effect = take_effect.is_in_effect(workspace, source, adaptation)
    change = take_effect.table_as_it_is(workspace, source, repair) if is_in_effect else Acceptance()
    own = [view.on for view in adaptation.originals]
    own += filter(None, [adaptation.compatibility_view])
    rebuilt = [] if repair.plan.part_of else [each.on for each in whole.scope.objects]
    views = take_effect.views_as_they_are(source, dict.fromkeys(own + rebuilt))
    pins = take_effect.pins_of(workspace, repair, views)
    texts = tuple(
        (name, item.definition)
        for name in own
        for item in (views[name].dependents or () if name in views else ())
        if item.kind.is_view and item.on == name
    )
    counted = (h.rows or 0 for h in repair.plan.hazards if h.kind is HazardKind.READS_AS_NULL)
    state = DebtState.HOLDING if is_in_effect else DebtState.PENDING
    debt = Debt(state, repair.decision.actor, datetime.now(UTC), texts, sum(counted))
    return BaselineMove(replace(change, pins=(*change.pins, *pins)), debt)


def _adopting(pinned: Relation, names: tuple[str, ...]) -> Relation:
    """The new columns stand for the dropped ones, and are not reported as their replacements."""
    columns = [
        replace(column, number=None, written_by=None, replaced=False)
        if column.name in names
        else column
        for column in pinned.columns
    ]
    return replace(pinned, columns=tuple(columns))


def _back(repair: Repair) -> Acceptance:
    plan = repair.plan
    taken = [f for f in repair.findings if f.column and f.id in plan.accepts and f.kind.is_drift]
    renamed = {f.column: f.after for f in taken if f.kind is Kind.COLUMN_RENAMED}
    names = dict.fromkeys(finding.column or "" for finding in taken)
    edits = tuple((renamed.get(name) or name, repair.pinned.column(name)) for name in names)
    earlier = dict(repair.moved)
    if plan.accepts or plan.recreates:
        earlier[repair.table] = repair.pinned
    if plan.stages:  # The undo keeps the new column, and changes its type.
        earlier[repair.table] = _adopting(repair.pinned, plan.stages.columns)
    return Acceptance(tuple(Pin(name, relation) for name, relation in earlier.items()), edits)
