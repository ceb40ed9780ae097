"""A person's question on a case, answered from its evidence and with the agents' tools."""

from backstay.agents import impact_assessor, root_cause_analyst
from backstay.agents.state import Context, State
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import AgentName, AgentReport, Evidence

TOOLS = (*root_cause_analyst.TOOLS, *impact_assessor.TOOLS)


class Response(Reply):
    answer: Sentence


def answer(question: str, state: State, context: Context) -> tuple[AgentReport, list[Evidence]]:
    """Also gives the evidence that it cites."""
    turn = Turn(AgentName.ROOT_CAUSE_ANALYST, TOOLS, state, context)
    for tool in ("find_origin", "trace_lineage", "nearby_changes", "read_intent"):
        turn.use(tool)
    task = f"{turn.task('follow_up')}\nQuestion: {question}"
    return turn.checked(turn.ask(Response, task).answer), turn.cited
