"""FixAuthor: which playbook to use. The model picks a name; code writes all SQL."""

from typing import Any, Literal

from langgraph.runtime import Runtime
from pydantic import create_model

from backstay.agents.state import Context, State, Update, update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import AgentName

TOOLS = ("list_playbooks", "render_fix", "similar_cases", "describe_table")


def author(state: State, runtime: Runtime[Context]) -> Update:
    turn = Turn(AgentName.FIX_AUTHOR, TOOLS, state, runtime.context)
    turn.use("similar_cases")
    vetoed = ["+".join(r.playbooks) for r in state.reviews if r.violations or r.person]
    offered = turn.need("list_playbooks", vetoed=vetoed)
    for review in state.reviews:
        objections = " ".join(review.objections)
        who = review.person or "The Reviewer"
        turn.note(f"{who} rejected {', '.join(review.playbooks)}: {objections}")
    if state.plan:
        turn.note(*(f"Its hazard {h}" for h in state.plan.hazards if not h.kind.blocks))
    # The reason comes first, so that the choice follows from it.
    names: Any = Literal[tuple(offered)]
    shape = create_model("Choice", __base__=Reply, reason=(Sentence, ...), playbook=(names, ...))
    choice = turn.ask(shape).model_dump()
    plan = turn.need("render_fix", playbook=choice["playbook"])
    return update(plan=plan, reports=turn.report(choice["reason"], f"chose {choice['playbook']}"))
