"""Detector -> RootCauseAnalyst -> ImpactAssessor and FixAuthor -> Reviewer, with checkpoints."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import langsmith
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime

from backstay.agents.approval import await_decision
from backstay.agents.detector import detect
from backstay.agents.fix_author import author
from backstay.agents.impact_assessor import assess
from backstay.agents.reviewer import review
from backstay.agents.root_cause_analyst import analyse
from backstay.agents.state import Context, State, update
from backstay.domain.errors import StoppedError
from backstay.domain.finding import Finding
from backstay.domain.investigation import AgentName

DETECTOR, ANALYST, ASSESSOR, AUTHOR, REVIEWER = (name.value for name in AgentName)
APPROVAL = "Approval"

# Long enough for a rehearsal to take its server away.
_STOP_SECONDS = 3


class Investigator:
    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver
        self.graph = _build().compile(checkpointer=saver)

    def run(self, thread: str, findings: Sequence[Finding], context: Context) -> State:
        """Run to the end or to the pause for approval, from the last checkpoint if there is one."""
        config = _config(thread)
        start: Any = None if self.progress(thread) else update(findings=findings)

        def invoke() -> Any:
            # A LangSmith variable in the environment must not send the evidence anywhere.
            with langsmith.tracing_context(enabled=False):
                return self.graph.invoke(start, config, context=context, durability="sync")

        # On a thread of its own, so that Ctrl-C need not wait for the model to answer.
        pool = ThreadPoolExecutor(1)
        try:
            running = pool.submit(invoke)
            while not wait([running], timeout=0.1).done:
                if context.stopping.is_set() and not wait([running], _STOP_SECONDS).done:
                    raise StoppedError
            return State.model_validate(running.result())
        finally:
            pool.shutdown(wait=False)

    def progress(self, thread: str) -> State | None:
        values = self.graph.get_state(_config(thread)).values
        return State.model_validate(values) if values.get("findings") else None

    def forget(self, thread: str) -> None:
        self._saver.delete_thread(thread)


def _build() -> StateGraph[State, Context, State, State]:
    graph = StateGraph(State, context_schema=Context)
    graph.add_node(DETECTOR, detect)
    graph.add_node(ANALYST, analyse)
    graph.add_node(ASSESSOR, assess)
    graph.add_node(AUTHOR, author)
    graph.add_node(REVIEWER, review, defer=True)
    graph.add_node(APPROVAL, await_decision)
    graph.add_edge(START, DETECTOR)
    graph.add_conditional_edges(DETECTOR, _after_detection, [ANALYST, END])
    graph.add_edge(ANALYST, ASSESSOR)
    graph.add_edge(ANALYST, AUTHOR)
    # Two edges and a deferred node, not one joint edge: that would wait for both branches again
    # in a second round, and end the run silently with the revised fix unreviewed.
    graph.add_edge(ASSESSOR, REVIEWER)
    graph.add_edge(AUTHOR, REVIEWER)
    graph.add_conditional_edges(REVIEWER, _after_review, [AUTHOR, APPROVAL, END])
    graph.add_conditional_edges(APPROVAL, _after_decision, [AUTHOR, END])
    return graph


def _after_detection(state: State) -> str:
    return END if state.superseded else ANALYST


def _after_review(state: State, runtime: Runtime[Context]) -> str:
    if state.awaits_decision:
        return APPROVAL
    out_of_rounds = len(state.reviews) >= runtime.context.settings.max_rounds
    return END if state.reviews[-1].approved or out_of_rounds else AUTHOR


def _after_decision(state: State) -> str:
    return END if state.reviews[-1].approved else AUTHOR


def _config(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}}
