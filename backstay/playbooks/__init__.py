"""Vetted remedies. Each renders a plan from facts that it is given. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from backstay.checks.sql_safety import validate
from backstay.domain.evidence import RowImpact
from backstay.domain.plan import Hazard, HazardKind, Plan, Violation
from backstay.playbooks import accept_column, hand_over, recreate_column, restore_type
from backstay.playbooks.playbook import Situation

PLAYBOOKS = {
    module.PLAYBOOK.name: module.PLAYBOOK
    for module in (restore_type, recreate_column, accept_column, hand_over)
}


def plans_for(situation: Situation) -> dict[str, Plan]:
    """A plan from each playbook that applies, naming the findings that it leaves open."""
    plans = {}
    for name, playbook in PLAYBOOKS.items():
        if plan := playbook.plan(situation):
            left = [f.summary for f in situation.findings if f.id not in plan.findings]
            steps = (*plan.steps, *(f"Still for the owner to settle: {text}." for text in left))
            plans[name] = replace(plan, steps=steps)
    return plans


def vet(plan: Plan, impact: Sequence[RowImpact]) -> tuple[Plan, tuple[Violation, ...]]:
    """The plan with the hazards that the rows show, and the reasons to veto it."""
    violations = list(validate(plan.script, plan.scope))
    hazards = list(plan.hazards)
    casts = [
        i for i in impact if i.finding in plan.findings and restore_type.NAME in plan.playbooks
    ]
    for counted in casts:
        if counted.error:
            message = f"The values in {counted.place} were not checked: {counted.error}."
            hazards.append(Hazard(HazardKind.UNCASTABLE_VALUES, message))
        elif counted.uncastable:
            message = f"{counted.uncastable:,} values in {counted.place} would make the cast fail."
            hazards.append(Hazard(HazardKind.UNCASTABLE_VALUES, message, counted.uncastable))
            violations.append(Violation(HazardKind.UNCASTABLE_VALUES, message))
    return replace(plan, hazards=tuple(hazards)), tuple(violations)
