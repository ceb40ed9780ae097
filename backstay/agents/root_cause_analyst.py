"""RootCauseAnalyst: why it changed, whether that was meant, and what else it could be."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from langgraph.runtime import Runtime
from pydantic import Field, create_model

from backstay.agents.state import Context, State, Update
from backstay.agents.turn import Reply, Sentence, Turn
from backstay.domain.investigation import UNKNOWN, AgentName, Cause, Confidence, Nature, Outcome
from backstay.tools.for_agents.registry import as_line

TOOLS = (
    *("find_origin", "examine_column", "list_inputs", "check_joins"),
    *("nearby_changes", "read_intent", "read_audit_trail", "read_signals"),
    *("trace_lineage", "lineage_paths", "past_cases", "similar_cases", "describe_table"),
)
# Only what people have written can show that a change was meant.
_OF_INTENT = ("nearby_changes", "read_intent", "similar_cases", "past_cases", "read_audit_trail")


def analyse(state: State, runtime: Runtime[Context]) -> Update:
    turn = Turn(AgentName.ROOT_CAUSE_ANALYST, TOOLS, state, runtime.context)
    for tool in ("trace_lineage", "nearby_changes", "read_intent", "similar_cases"):
        turn.use(tool)
    turn.note(*(f"With it: {effect}" for each in state.findings for effect in each.effects))
    task = turn.task(AgentName.ROOT_CAUSE_ANALYST)
    turn.gather(task)
    analysis = turn.ask(_shape(turn, state), task).model_dump()
    others = [(each, turn.record.cited(each["evidence"])) for each in analysis["alternatives"]]
    cause = Cause(
        analysis["hypothesis"],
        Confidence(analysis["confidence"]),
        _facts(turn, state),
        tuple(_alternative(each, [one.id for one in cited]) for each, cited in others),
        analysis.get("made_by", UNKNOWN),
        Nature(analysis["nature"]),
        analysis.get("origin"),
    )
    reasoning = f"{cause.hypothesis} Other possible causes: {' '.join(cause.alternatives)}"
    report = turn.checked(reasoning, (one for _, cited in others for one in cited))
    conclusion = f"{cause.nature.text}, confidence {cause.confidence}"
    return turn.report(
        report, conclusion, cause=cause, disputes=list(_disputes(turn, state, cause))
    )


def _facts(turn: Turn, state: State) -> tuple[str, ...]:
    """Who changed what is part of the cause, whatever else the model has cited."""
    cited = (each.text for each in turn.cited if each.tool not in ("", "read_audit_trail"))
    found = (finding.summary for finding in state.findings)
    effects = (f"{e.table}: {e.change}" for finding in state.findings for e in finding.effects)
    return tuple(dict.fromkeys([*map(str, state.audit_trail), *found, *effects, *cited]))


def _shape(turn: Turn, state: State) -> type[Reply]:
    """The names come first, since after its own prose a small model forgets them."""
    fields: dict[str, Any] = {}
    if roles := [as_line(event.role) for event in state.audit_trail]:
        fields["made_by"] = _one_of([*roles, UNKNOWN], "The role whose statement made the change.")
    examined = [
        f"{call.arguments['table']}.{call.arguments['column']}"
        for call in turn.tool_calls
        if call.tool == "examine_column" and call.outcome is Outcome.OK
    ]
    traced = [place for each in state.origins for place in (each.place, *each.path)]
    if traced and not state.is_drift:
        fields["origin"] = _one_of([*traced, *examined], "Where the harmful change first appears.")
    alternative = create_model(
        "Alternative",
        __base__=Reply,
        cause=(Sentence, ...),
        refuted_if=(Sentence, Field(description="What would have to be seen to rule it out.")),
        is_refuted=(bool, Field(description="Whether the evidence shows just that.")),
        evidence=turn.citations(),
    )
    most = Field(min_length=1, max_length=1 if turn.is_compact else 3)
    listed: Any = list[alternative]  # type: ignore[valid-type]
    return create_model(
        "Analysis",
        __base__=Reply,
        **fields,
        hypothesis=(Sentence, ...),
        nature=_one_of(list(Nature), "Whether it is a fault, was intended, or is a real event."),
        alternatives=(Annotated[listed, most], ...),
        confidence=_one_of(list(Confidence), "How sure the hypothesis is."),
    )


def _one_of(choices: list[Any], meaning: str) -> tuple[Any, Any]:
    return Literal[tuple(dict.fromkeys(map(str, choices)))], Field(description=meaning)


def _alternative(given: dict[str, Any], cited: list[str]) -> str:
    """It counts as ruled out only if it cites evidence that exists."""
    cause, test = given["cause"].rstrip("."), given["refuted_if"].rstrip(".")
    if given["is_refuted"] and cited:
        return f"{cause}. This is ruled out by {', '.join(cited)}: {test}."
    return f"{cause}. This is not ruled out. It would be if: {test}."


def _disputes(turn: Turn, state: State, cause: Cause) -> Iterator[str]:
    """Where the model departs from what code has found. The case then shows both."""
    if cause.origin and cause.origin != state.origins[0].place:
        traced = state.origins[0].place
        yield (
            f"The language model puts the origin at {cause.origin}, but Backstay traced it to "
            f"{traced}."
        )
    looks_broken = any(finding.is_natural is False for finding in state.findings)
    if cause.nature is Nature.REAL_EVENT and (looks_broken or state.is_drift):
        yield (
            "The language model thinks that this is a real event, but the evidence shows a change "
            "in the feed."
        )
    if cause.nature is Nature.INTENDED and not any(e.tool in _OF_INTENT for e in turn.cited):
        yield (
            "The language model thinks that the change was intended, but cites nothing that says "
            "so."
        )
