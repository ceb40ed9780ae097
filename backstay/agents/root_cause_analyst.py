"""RootCauseAnalyst: why it changed, and which models and people it reaches."""

from typing import Annotated, Any, Literal

from langgraph.runtime import Runtime
from pydantic import Field, create_model

from backstay.agents.state import Context, State, Update, update
from backstay.agents.turn import Reply, Sentence, Turn, read_prompt
from backstay.domain.investigation import UNKNOWN, AgentName, Cause, Confidence
from backstay.tools.for_agents.registry import as_line

TOOLS = (
    "trace_lineage",
    "lineage_paths",
    "read_audit_trail",
    "read_signals",
    "past_cases",
    "similar_cases",
    "describe_table",
)


class Analysis(Reply):
    hypothesis: Sentence
    alternatives: Annotated[list[Sentence], Field(min_length=1, max_length=2)]
    confidence: Literal["low", "medium", "high"]


def analyse(state: State, runtime: Runtime[Context]) -> Update:
    turn = Turn(AgentName.ROOT_CAUSE_ANALYST, TOOLS, state, runtime.context)
    if state.is_drift:
        turn.note(*[event.brief for event in state.audit_trail] or ["Who changed it is unknown."])
    else:
        turn.use("read_signals")
    turn.use("trace_lineage")
    turn.use("similar_cases")
    shape, task = Analysis, None
    if roles := list(dict.fromkeys(as_line(event.role) for event in state.audit_trail)):
        names: Any = Literal[tuple(dict.fromkeys([*roles, UNKNOWN]))]
        meaning = Field(description="The role whose statement made the change.")
        # The last base's fields come first. After its own prose, a small model forgets who it was.
        who = create_model("Who", __base__=Reply, made_by=(names, meaning))
        bases: Any = Analysis, who
        shape = create_model("Analysis", __base__=bases)
        task = read_prompt("drift/RootCauseAnalyst_with_trail")
    analysis = turn.ask(shape, task)
    effects = [f"{e.table}: {e.change}" for finding in state.findings for e in finding.effects]
    cause = Cause(
        analysis.hypothesis,
        Confidence(analysis.confidence),
        evidence=(
            *map(str, state.audit_trail),
            *(finding.summary for finding in state.findings),
            *dict.fromkeys(effects),
        ),
        alternatives=tuple(analysis.alternatives),
        made_by=analysis.model_dump().get("made_by", UNKNOWN),
    )
    reasoning = f"{cause.hypothesis} Otherwise: {' '.join(cause.alternatives)}"
    return update(cause=cause, reports=turn.report(reasoning, f"confidence {cause.confidence}"))
