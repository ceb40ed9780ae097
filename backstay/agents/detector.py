"""Detector: what changed, where it starts, in which rows, and since when."""

from langgraph.runtime import Runtime

from backstay.agents.state import Context, State, Update, update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import AgentName

TOOLS = ("compare_schema", "read_audit_trail", "read_signals", "describe_table", "find_origin")


class Detection(Reply):
    summary: Sentence


def detect(state: State, runtime: Runtime[Context]) -> Update:
    turn, trail = Turn(AgentName.DETECTOR, TOOLS, state, runtime.context), ()
    if state.is_drift:
        findings = turn.need("compare_schema")
        if {f.signature for f in findings} != {f.signature for f in state.findings}:
            return update(superseded=True)
        trail = turn.use("read_audit_trail").value or ()
    else:
        turn.use("read_signals")
    origins = turn.use("find_origin").value or ()
    report = turn.checked(turn.ask(Detection).summary)
    return turn.report(report, audit_trail=trail, origins=origins)
