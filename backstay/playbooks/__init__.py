"""Vetted remedies. Each renders its part of a plan from facts that it is given. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from backstay.domain.plan import Plan
from backstay.domain.strategy import Strategy
from backstay.playbooks import (
    accept_change,
    adapt,
    hand_over,
    online,
    recreate_column,
    rename_back,
    restore_constraint,
    restore_default,
    restore_nullability,
    restore_type,
    restore_view,
)
from backstay.playbooks.compose import PlanDraft, compose, repair_draft
from backstay.playbooks.playbook import Situation
from backstay.playbooks.rows import ROW_PLAYBOOKS

PLAYBOOKS = {
    playbook.name: playbook
    for playbook in (
        rename_back.PLAYBOOK,
        restore_type.PLAYBOOK,
        recreate_column.PLAYBOOK,
        restore_default.PLAYBOOK,
        restore_nullability.PLAYBOOK,
        restore_constraint.PLAYBOOK,
        restore_view.PLAYBOOK,
        accept_change.NEW_COLUMNS,
        accept_change.OTHERS,
    )
}


def plans_for(situation: Situation) -> list[Plan]:
    """The recommended plan, if one can be made, and then the hand-over."""
    draft = adapt.ending(situation) or _repair_draft(situation)
    made = compose([draft]) if draft else []
    if isinstance(made, Plan):
        return [made, hand_over.plan(situation, ())]
    return [hand_over.plan(situation, made)]


def accepting_harmless(situation: Situation) -> Plan | None:
    """None unless all the drift is harmless."""
    remedies = {
        p.name: p.remedy(situation) for p in (accept_change.NEW_COLUMNS, accept_change.OTHERS)
    }
    remedies = {name: remedy for name, remedy in remedies.items() if remedy.findings}
    if sum(len(remedy.findings) for remedy in remedies.values()) < len(situation.findings):
        return None
    made = compose([PlanDraft(situation, tuple(remedies), tuple(remedies.values()))])
    return made if isinstance(made, Plan) else None


def plan_by(strategy: Strategy, situations: Sequence[Situation]) -> Plan | list[str]:
    """One plan for all the tables, or what stands in the way of it."""
    situations = _as_peers(situations)
    endings = list(filter(None, map(adapt.ending, situations)))
    if endings:
        is_fit = strategy is Strategy.ADAPT and len(endings) == len(situations)
        return compose(endings) if is_fit else ["the producer has reverted the change"]
    if strategy is Strategy.ADAPT:
        return compose(adapt.drafts(situations))
    if strategy is Strategy.ACCEPT:
        playbook = accept_change.EVERYTHING
        return compose([PlanDraft(s, (playbook.name,), (playbook.remedy(s),)) for s in situations])
    drafts = [_repair_draft(situation) for situation in situations]
    if unfit := [s.table for s, draft in zip(situations, drafts, strict=True) if not draft]:
        return [f"no playbook reverts the drift of {table}" for table in unfit]
    made = compose(list(filter(None, drafts)))
    is_harmless = isinstance(made, Plan) and not made.statements
    return ["the drift is harmless, and needs only to be accepted"] if is_harmless else made


def purpose_of(plan: Plan) -> str:
    known = {each.name: each.purpose for each in (*PLAYBOOKS.values(), accept_change.EVERYTHING)}
    known |= {each.name: each.purpose for each in ROW_PLAYBOOKS.values()}
    known |= adapt.PURPOSES | {online.NAME: online.PURPOSE}
    return "; ".join(known.get(name, hand_over.PURPOSE) for name in plan.playbooks)


def _repair_draft(situation: Situation) -> PlanDraft | None:
    remedies = {name: playbook.remedy(situation) for name, playbook in PLAYBOOKS.items()}
    return repair_draft(situation, {name: r for name, r in remedies.items() if r.findings})


def _as_peers(situations: Sequence[Situation]) -> list[Situation]:
    """Each comes after the tables that it references, so that their keys are there first."""
    by_name = {each.table: each for each in situations}
    references = {
        name: [
            c.references for c in each.pinned.constraints if c.references in by_name.keys() - {name}
        ]
        for name, each in by_name.items()
    }
    try:
        order = [by_name[name] for name in TopologicalSorter(references).static_order() if name]
    except CycleError:
        order = list(situations)
    return [
        replace(
            each,
            peers=tuple(other for other in order if other is not each),
            retyped_elsewhere=frozenset(
                u for u in each.retyped_elsewhere if u.table not in by_name
            ),
        )
        for each in order
    ]
