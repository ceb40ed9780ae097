"""Vetted remedies. Each renders its part of a plan from facts that it is given. No I/O."""

from backstay.domain.plan import Plan
from backstay.playbooks import (
    accept_change,
    hand_over,
    recreate_column,
    rename_back,
    restore_constraint,
    restore_default,
    restore_nullability,
    restore_type,
    restore_view,
)
from backstay.playbooks.compose import compose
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
    """The plan of all playbooks that apply, if one can be made, and then the hand-over."""
    remedies = {name: playbook.remedy(situation) for name, playbook in PLAYBOOKS.items()}
    plan, obstacles = compose(situation, {n: r for n, r in remedies.items() if r.findings})
    return [*([plan] if plan else []), hand_over.plan(situation, obstacles)]


def purpose_of(plan: Plan) -> str:
    known = {each.name: each.purpose for each in PLAYBOOKS.values()}
    known |= {each.name: each.purpose for each in ROW_PLAYBOOKS.values()}
    return "; ".join(known.get(name, hand_over.PURPOSE) for name in plan.playbooks)
