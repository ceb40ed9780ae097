"""Detector: what changed, and who changed it."""

from langgraph.runtime import Runtime

from backstay.agents.state import Context, State, Update, update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import AgentName

TOOLS = ("compare_schema", "read_audit_trail", "read_signals", "describe_table")


class Detection(Reply):
    summary: Sentence


def detect(state: State, runtime: Runtime[Context]) -> Update:
    turn = Turn(AgentName.DETECTOR, TOOLS, state, runtime.context)
    if not state.is_drift:
        turn.use("read_signals")
        return update(reports=turn.report(turn.ask(Detection).summary))
    findings = turn.need("compare_schema")
    if {f.signature for f in findings} != {f.signature for f in state.findings}:
        return update(superseded=True)
    trail = turn.use("read_audit_trail").value or ()
    return update(audit_trail=trail, reports=turn.report(turn.ask(Detection).summary))
