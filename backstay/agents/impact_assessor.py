"""ImpactAssessor: what it means in predictions and rows. The figures come from queries."""

from langgraph.runtime import Runtime

from backstay.agents.state import Context, State, Update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.evidence import RowImpact
from backstay.domain.investigation import AgentName

TOOLS = ("measure_rows", "profile_column", "sample_values", "describe_table", "trace_lineage")


class Assessment(Reply):
    assessment: Sentence


def assess(state: State, runtime: Runtime[Context]) -> Update:
    turn = Turn(AgentName.IMPACT_ASSESSOR, TOOLS, state, runtime.context)
    result = turn.use("measure_rows")
    impact = result.value or [
        RowImpact(finding.id, finding.place, error=result.lines[-1].rstrip("."))
        for finding in state.findings
    ]
    return turn.report(turn.checked(turn.ask(Assessment).assessment), impact=impact)
