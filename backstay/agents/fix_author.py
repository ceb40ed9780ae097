"""FixAuthor: which playbook to use. The model picks a name; code writes all SQL."""

from typing import Any, Literal

from langgraph.runtime import Runtime
from pydantic import create_model

from backstay.agents.state import Context, State, Update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import AgentName
from backstay.tools.for_agents.registry import Result

TOOLS = ("list_playbooks", "render_fix", "similar_cases", "describe_table", "read_intent")


def author(state: State, runtime: Runtime[Context]) -> Update:
    turn = Turn(AgentName.FIX_AUTHOR, TOOLS, state, runtime.context)
    refused = turn.use("similar_cases").value or set()
    vetoed = ["+".join(r.playbooks) for r in state.reviews if r.violations or r.person]
    offer = turn.look_up("list_playbooks", vetoed=vetoed, is_brief=turn.is_compact)
    for review in state.reviews:
        objections = " ".join(review.objections)
        who = review.person or "The Reviewer"
        turn.remark(f"{who} rejected {', '.join(review.playbooks)}: {objections}")
    if state.plan:
        turn.note(*(f"Its hazard {h}" for h in state.plan.hazards if not h.kind.blocks))
    # The reason comes first, so that the choice follows from it.
    names: Any = Literal[tuple(offer.value)]
    shape = create_model("Choice", __base__=Reply, reason=(Sentence, ...), playbook=(names, ...))
    choice = turn.ask(shape, _task(turn, offer, refused)).model_dump()
    name, usual = choice["playbook"], offer.value[0]
    plan = turn.need("render_fix", playbook=name)
    dispute = f"The language model chose {name}. Without it, Backstay would propose {usual}."
    disputes = [dispute] if name != usual and not state.reviews else []
    return turn.report(
        turn.checked(choice["reason"]), f"chose {name}", plan=plan, disputes=disputes
    )


def _task(turn: Turn, offer: Result, refused: set[str]) -> str:
    """The choices stand apart from the evidence, where no column's name can pose as one."""
    marks = [not refused.isdisjoint(name.split("+")) for name in offer.value]
    listed = "".join(
        f"- {line}{'. A person refused this' * is_refused}\n"
        for line, is_refused in zip(offer.lines, marks, strict=True)
    )
    is_warned = any(marks) and turn.is_compact
    return f"Playbooks:\n{listed}\n{turn.task('FixAuthor' + '_after_refusal' * is_warned)}"
