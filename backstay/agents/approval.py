"""The pause after a review, until a decision on the plan is on record. No model takes part."""

from langgraph.runtime import Runtime
from langgraph.types import interrupt

from backstay.agents.state import Context, State, Update, update
from backstay.domain.investigation import Review


def await_decision(state: State, runtime: Runtime[Context]) -> Update:
    plan = state.plan
    assert plan
    # Only the stored record counts. Resuming the graph without one pauses it again.
    while (decision := runtime.context.decision_on(plan.id)) is None:
        interrupt(plan.id)
    if decision.approved:
        return {}
    return update(
        reviews=[Review(plan.playbooks, (), False, decision.reason, plan.id, decision.actor)]
    )
