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

    def __str__(self) -> str:
        return f"{self.tool}({', '.join(f'{k}={value}' for k, value in self.arguments.items())})"


@dataclass(frozen=True)
class Evidence:
    """One entry in a case's record. Code wrote it, and the agents cite it by its id."""

    id: str
    text: str
    tool: str = ""

    @property
    def may_name_values(self) -> bool:
        """These tools give row values to a model, where the settings allow that."""
        return self.tool in ("find_origin", "examine_column", "sample_values")

    def __str__(self) -> str:
        return f"[{self.id}] {self.text}"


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
    # Numbers in the reasoning that are not in the evidence which it cites.
    unsupported_figures: tuple[str, ...] = ()
    # None in a report from before claims cited evidence.
    citations: tuple[str, ...] | None = None
    unknown_citations: tuple[str, ...] = ()

    @property
    def doubts(self) -> list[str]:
        """What the check of its citations and its figures has found."""
        doubts = ["It cites no evidence."] * (self.citations == ())
        if self.unknown_citations:
            doubts.append(f"There is no evidence {', '.join(self.unknown_citations)}.")
        if self.unsupported_figures:
            doubts.append(f"Not in its evidence: {', '.join(self.unsupported_figures)}.")
        return doubts

    @property
    def marked_reasoning(self) -> str:
        cited = f" [{', '.join(self.citations)}]" if self.citations else ""
        return self.reasoning + cited + (f" ({' '.join(self.doubts)})" if self.doubts else "")


@dataclass(frozen=True)
class Answer:
    """To a person's question on a case."""

    at: datetime
    asked_by: str
    question: str
    report: AgentReport
    evidence: tuple[Evidence, ...]


UNKNOWN = "unknown"


class Confidence(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Nature(StrEnum):
    FAULT = "fault"
    INTENDED = "intended"
    REAL_EVENT = "real_event"
    UNCLEAR = "unclear"

    @property
    def text(self) -> str:
        texts = "a fault", "an intended change", "a real event", "a change of unclear intent"
        return dict(zip(Nature, texts, strict=True))[self]


@dataclass(frozen=True)
class Cause:
    hypothesis: str
    confidence: Confidence
    evidence: tuple[str, ...]
    alternatives: tuple[str, ...]
    # The role in the audit trail that the model holds to have made the change.
    made_by: str = UNKNOWN
    nature: Nature = Nature.UNCLEAR
    # Where the model holds the change to start, as SCHEMA.TABLE.COLUMN.
    origin: str | None = None

    def __str__(self) -> str:
        text = f"The language model's hypothesis ({self.confidence} confidence): {self.hypothesis}"
        is_judged = self.nature is not Nature.UNCLEAR
        return text + f" It thinks that this is {self.nature.text}." * is_judged


@dataclass(frozen=True)
class Review:
    playbooks: tuple[str, ...]
    violations: tuple[Violation, ...]
    model_approved: bool
    reasoning: str
    plan: str = ""
    # Set when a person rejected what the Reviewer had approved.
    person: str | None = None
    # False for a plan that the checks vetoed, which no model needs to see.
    was_asked: bool = True

    @property
    def is_models_rejection(self) -> bool:
        return self.was_asked and not self.model_approved

    @property
    def approved(self) -> bool:
        """The model can only be stricter than the validator."""
        return self.model_approved and not self.violations

    @property
    def objections(self) -> tuple[str, ...]:
        vetoes = tuple(violation.message for violation in self.violations)
        return (*vetoes, self.reasoning) if self.is_models_rejection else vetoes

    def __str__(self) -> str:
        if self.person:
            return f"{self.person} rejected {', '.join(self.playbooks)}"
        checks = "vetoed" if self.violations else "passed"
        model = "approved" if self.model_approved else "rejected" if self.was_asked else "not asked"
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
    evidence: tuple[Evidence, ...] = ()
    # Where a model departs from what code has found.
    disputes: tuple[str, ...] = ()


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
        return self.has_answered or self.events[-1].kind in (
            EventKind.STOPPED,
            EventKind.CONCLUSION,
        )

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
