"""What the FixAuthor's and the Reviewer's tools say about a plan."""

from collections.abc import Sequence

from backstay.domain.errors import InputError
from backstay.domain.plan import Plan
from backstay.playbooks import hand_over, purpose_of
from backstay.tools.for_agents.registry import Result


def offering(plans: dict[str, Plan], vetoed: Sequence[str]) -> Result:
    offered = {n: plan for n, plan in plans.items() if n not in vetoed or n == hand_over.NAME}
    return Result(list(offered), [f"{name}: {purpose_of(plan)}" for name, plan in offered.items()])


def rendered(plans: dict[str, Plan], playbook: str) -> Result:
    if playbook not in plans:
        raise InputError(f"the playbooks that apply are {', '.join(plans)}")
    return Result(plans[playbook], [plans[playbook].summary, *map(str, plans[playbook].hazards)])


def as_it_is_now(plans: dict[str, Plan], plan: Plan) -> Plan:
    """A checkpoint may be old, and its playbooks may no longer apply."""
    return plans.get("+".join(plan.playbooks), plans[hand_over.NAME])


def verdict_on(plan: Plan) -> Result:
    lines = [f"Veto: {violation.message}" for violation in plan.vetoes]
    if not lines:
        has_sql = plan.statements or plan.selection
        lines = ["Validator: passed." if has_sql else "Validator: no SQL to check."]
        lines += ["What it accepts is of low severity, and harmless."] if plan.accepts else []
        lines += [f"Rehearsal: {plan.rehearsal}"] if plan.rehearsal else []
    lines += [f"Hazard {hazard}" for hazard in plan.hazards if not hazard.kind.blocks]
    return Result(plan, lines)


def by_name(plans: Sequence[Plan]) -> dict[str, Plan]:
    """Playbooks that apply together are offered as one, so that no finding is passed over."""
    return {"+".join(plan.playbooks): plan for plan in plans}
