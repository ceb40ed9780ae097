"""Reviewer: the validator and the rehearsal, then the model's verdict. Each can reject a fix."""

from typing import Literal

from langgraph.runtime import Runtime

from backstay.agents.state import Context, State, Update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import AgentName, Review
from backstay.domain.plan import Plan

TOOLS = ("validate_plan", "describe_table", "trace_lineage", "nearby_changes", "read_intent")

_MOST_STATEMENTS, _MOST_IF_COMPACT = 40, 3
_NOT_ASKED = "The checks vetoed the plan, so the language model was not asked."


class Verdict(Reply):
    reason: Sentence
    verdict: Literal["approve", "reject"]


def review(state: State, runtime: Runtime[Context]) -> Update:
    assert state.plan
    turn = Turn(AgentName.REVIEWER, TOOLS, state, runtime.context)
    plan: Plan = turn.need("validate_plan", plan=state.plan)
    if plan.vetoes:
        outcome = Review(plan.playbooks, plan.vetoes, False, _NOT_ASKED, plan.id, was_asked=False)
        return turn.report(None, str(outcome), plan=plan, reviews=[outcome])
    turn.note(*(f"Left open: {f.headline}" for f in state.findings if f.id not in plan.findings))
    turn.note(*_sql_of(plan, _MOST_IF_COMPACT if turn.is_compact else _MOST_STATEMENTS))
    turn.remark(f"Proposed fix: {plan.summary}")
    verdict = turn.ask(Verdict)
    outcome = Review(plan.playbooks, (), verdict.verdict == "approve", verdict.reason, plan.id)
    return turn.report(turn.checked(verdict.reason), str(outcome), plan=plan, reviews=[outcome])


def _sql_of(plan: Plan, most: int) -> list[str]:
    """Where they do not all fit, those that change the table itself are kept."""
    statements = list(plan.own_sql)
    added = (
        line[1:] for line in (plan.patch.diff if plan.patch else "").split("\n") if line[:1] == "+"
    )
    statements += [" ".join(added)] * bool(plan.patch)
    kept = sorted(statements, key=lambda text: not text.startswith("ALTER TABLE"))[:most]
    lines = [
        f"SQL: {' '.join(plan.without_row_values(text).split())}"
        for text in statements
        if text in kept
    ]
    rest = len(statements) - len(kept)
    return [*lines, *[f"The plan has {rest:,} more statements."] * bool(rest)]
