"""What flows through the graph, and what it is given."""

import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel

from backstay.domain.evidence import DdlEvent, RowImpact
from backstay.domain.finding import Finding
from backstay.domain.investigation import AgentReport, Cause, Event, Evidence, Investigation, Review
from backstay.domain.origin import Origin
from backstay.domain.plan import Plan
from backstay.domain.repair import Decision
from backstay.settings import AgentSettings
from backstay.tools.for_agents.registry import Tool
from backstay.tools.llm.chat import LanguageModel
from backstay.tools.system.documents import to_plain

Update = dict[str, Any]


class State(BaseModel):
    findings: tuple[Finding, ...]
    # The Detector found the table no longer as the case describes it.
    superseded: bool = False
    audit_trail: tuple[DdlEvent, ...] = ()
    origins: tuple[Origin, ...] = ()
    cause: Cause | None = None
    impact: tuple[RowImpact, ...] = ()
    plan: Plan | None = None
    reviews: Annotated[list[Review], operator.add] = []
    reports: Annotated[list[AgentReport], operator.add] = []
    evidence: Annotated[list[Evidence], operator.add] = []
    disputes: Annotated[list[str], operator.add] = []

    @property
    def is_drift(self) -> bool:
        """Otherwise it is about rows."""
        return self.findings[0].kind.is_drift

    @property
    def awaits_decision(self) -> bool:
        is_approved = bool(self.reviews) and self.reviews[-1].approved
        return is_approved and self.plan is not None and not self.plan.is_manual

    @property
    def investigation(self) -> Investigation:
        return Investigation(
            tuple(self.reports),
            self.audit_trail,
            self.cause,
            self.impact,
            self.plan,
            tuple(self.reviews),
            tuple(self.evidence),
            tuple(dict.fromkeys(self.disputes)),
        )


@dataclass(frozen=True)
class Context:
    # Starts the model on first use: a graph that only takes an approval needs none.
    model: Callable[[], LanguageModel]
    tools: Sequence[Tool]
    settings: AgentSettings
    emit: Callable[[Event], None] = lambda event: None
    # The stored decision on a plan, by the plan's id.
    decision_on: Callable[[str], Decision | None] = lambda plan_id: None
    stopping: threading.Event = field(default_factory=threading.Event)


def update(**values: object) -> Update:
    """Plain JSON, so that a checkpoint never names a class. `State` types it again."""
    return {name: to_plain(value) for name, value in values.items()}
