"""Reviewer: the validator and the rehearsal, then the model's verdict. Each can reject a fix."""

from typing import Literal

from langgraph.runtime import Runtime

from backstay.agents.state import Context, State, Update, update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import AgentName, Review

TOOLS = ("validate_plan", "describe_table", "trace_lineage")


class Verdict(Reply):
    reason: Sentence
    verdict: Literal["approve", "reject"]


def review(state: State, runtime: Runtime[Context]) -> Update:
    assert state.plan
    turn = Turn(AgentName.REVIEWER, TOOLS, state, runtime.context)
    turn.note(*map(str, state.impact), f"Proposed fix: {state.plan.summary}")
    turn.note(
        *(f"Left open: {f.headline}" for f in state.findings if f.id not in state.plan.findings)
    )
    plan = turn.need("validate_plan", plan=state.plan)
    verdict = turn.ask(Verdict)
    outcome = Review(
        plan.playbooks, plan.vetoes, verdict.verdict == "approve", verdict.reason, plan.id
    )
    return update(plan=plan, reviews=[outcome], reports=turn.report(verdict.reason, str(outcome)))
