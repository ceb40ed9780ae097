"""What the agents said and did."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from backstay.domain.evidence import DdlEvent, RowImpact
from backstay.domain.plan import Plan
from backstay.domain.scope import Violation


class AgentName(StrEnum):
    DETECTOR = "Detector"
    ROOT_CAUSE_ANALYST = "RootCauseAnalyst"
    IMPACT_ASSESSOR = "ImpactAssessor"
    FIX_AUTHOR = "FixAuthor"
    REVIEWER = "Reviewer"


class Outcome(StrEnum):
    OK = "ok"
    NO_DATA = "no_data"
    ERROR = "error"
    REFUSED = "refused"


@dataclass(frozen=True)
class ToolCall:
    tool: str
    arguments: dict[str, str]
    outcome: Outcome
    result: str
    asked_by_model: bool = False


@dataclass(frozen=True)
class ModelCall:
    input_tokens: int | None
    output_tokens: int | None
    seconds: float
    error: str | None = None

    def __str__(self) -> str:
        tokens = f"{self.input_tokens} tokens in, {self.output_tokens} out, "
        text = f"{tokens if self.input_tokens is not None else ''}{self.seconds:.1f} s"
        return f"{text}; failed: {self.error}" if self.error else text


@dataclass(frozen=True)
class AgentReport:
    name: AgentName
    model: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...] = ()
    model_calls: tuple[ModelCall, ...] = ()
    # Numbers in the reasoning that no tool gave the agent.
    unsupported_figures: tuple[str, ...] = ()

    @property
    def marked_reasoning(self) -> str:
        if not self.unsupported_figures:
            return self.reasoning
        return f"{self.reasoning} (Not from any query: {', '.join(self.unsupported_figures)}.)"


UNKNOWN = "unknown"


class Confidence(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@dataclass(frozen=True)
class Cause:
    hypothesis: str
    confidence: Confidence
    evidence: tuple[str, ...]
    alternatives: tuple[str, ...]
    # The role in the audit trail that the model holds to have made the change.
    made_by: str = UNKNOWN


@dataclass(frozen=True)
class Review:
    playbooks: tuple[str, ...]
    violations: tuple[Violation, ...]
    model_approved: bool
    reasoning: str
    plan: str = ""
    # Set when a person rejected what the Reviewer had approved.
    person: str | None = None

    @property
    def approved(self) -> bool:
        """The model can only be stricter than the validator."""
        return self.model_approved and not self.violations

    @property
    def objections(self) -> tuple[str, ...]:
        vetoes = tuple(violation.message for violation in self.violations)
        return vetoes if self.model_approved else (*vetoes, self.reasoning)

    def __str__(self) -> str:
        if self.person:
            return f"{self.person} rejected {', '.join(self.playbooks)}"
        checks = "vetoed" if self.violations else "passed"
        model = "approved" if self.model_approved else "rejected"
        outcome = "approved" if self.approved else "rejected"
        return f"{outcome} {', '.join(self.playbooks)} (checks {checks}, model {model})"


@dataclass(frozen=True)
class Investigation:
    agents: tuple[AgentReport, ...] = ()
    audit_trail: tuple[DdlEvent, ...] = ()
    cause: Cause | None = None
    impact: tuple[RowImpact, ...] = ()
    plan: Plan | None = None
    reviews: tuple[Review, ...] = ()


class EventKind(StrEnum):
    STARTED = "started"
    TOOL_CALL = "tool_call"
    THINKING = "thinking"
    MODEL_CALL = "model_call"
    REASONING = "reasoning"
    CONCLUSION = "conclusion"
    # The turn ended without an answer.
    STOPPED = "stopped"


@dataclass(frozen=True)
class Event:
    """One step of an agent, reported as it happens."""

    at: datetime
    agent: AgentName
    kind: EventKind
    text: str
    model_call: ModelCall | None = None


@dataclass(frozen=True)
class Transcript:
    """The events of one agent's turn, beginning with its start."""

    events: tuple[Event, ...]

    @property
    def agent(self) -> AgentName:
        return self.events[0].agent

    @property
    def has_answered(self) -> bool:
        return any(event.kind is EventKind.REASONING for event in self.events)

    @property
    def is_over(self) -> bool:
        return self.has_answered or self.events[-1].kind is EventKind.STOPPED

    @property
    def seconds(self) -> float:
        return (self.events[-1].at - self.events[0].at).total_seconds()

    @property
    def model_calls(self) -> list[ModelCall]:
        return [event.model_call for event in self.events if event.model_call]


def transcripts(events: Iterable[Event]) -> list[Transcript]:
    """In the order in which the turns began."""
    turns: list[list[Event]] = []
    latest: dict[AgentName, list[Event]] = {}
    for event in events:
        if event.kind is EventKind.STARTED or event.agent not in latest:
            latest[event.agent] = []
            turns.append(latest[event.agent])
        latest[event.agent].append(event)
    return [Transcript(tuple(turn)) for turn in turns]
