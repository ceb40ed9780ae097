"""What a naive rule, Backstay's code alone and the model each say, against the right answers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from backstay.domain.case import Case
from backstay.domain.health import TableHealth
from backstay.domain.history import Status
from backstay.domain.origin import Origin
from backstay.playbooks import hand_over
from backstay.playbooks.rows.leave_rows import DO_NOTHING
from backstay.workflows.evaluate.causes.scenario import CauseScenario
from backstay.workflows.evaluate.scoring import Share

ANSWERERS, MEASURES = ("naive", "code", "model"), ("origin", "segment", "start", "decision")

# The raw column behind each feature, as a catalog's column lineage would give it.
_LINEAGE = {"dep_delay": "raw.departures.delay_min", "hour": "raw.departures.sched_hour"}
_LINEAGE |= {"carrier": "raw.departures.airline", "origin": "raw.departures.airport"}
_LINEAGE |= {"dest": "raw.departures.dest", "distance": "raw.legs.miles"}
_LINEAGE |= {"air_time": "raw.airtimes.minutes_aloft", "temp": "raw.weather.temp_f"}
_LINEAGE |= {"wind_speed": "raw.weather.wind_mph", "visib": "raw.weather.visib_mi"}


@dataclass(frozen=True)
class CauseAnswer:
    decision: str | None
    origin: str | None = None
    segment: dict[str, str] = field(default_factory=dict)
    start: datetime | None = None

    @classmethod
    def of(cls, decision: str | None, origin: Origin | None) -> "CauseAnswer":
        if origin is None:
            return cls(decision)
        return cls(decision, origin.place, origin.segment or {}, origin.since)


@dataclass(frozen=True)
class CauseScore:
    right_decision: str
    said: dict[str, CauseAnswer]
    # By answerer and measure. None where a measure does not apply.
    right: dict[str, dict[str, bool | None]]
    # All that a rule which reads no text could decide by.
    signs: tuple[str, ...]
    # Those that the model asked for.
    tool_calls: int = 0


def naive_answer(health: TableHealth, first_load: Callable[[datetime], datetime]) -> CauseAnswer:
    """Blames the raw column behind the feature that misses its goal furthest, from that day on."""
    missed = [each for each in health.goals if each.is_missed and each.periods]
    if not missed:
        return CauseAnswer(DO_NOTHING)
    worst = max(missed, key=lambda each: max((miss.strength for miss in each.misses), default=0))
    origin = _LINEAGE.get(worst.goal.columns[0]) if worst.goal.columns else None
    return CauseAnswer(hand_over.NAME, origin, {}, first_load(min(worst.periods)))


def code_answer(case: Case | None) -> CauseAnswer:
    return (
        CauseAnswer.of(hand_over.NAME, next(iter(case.origins), None))
        if case
        else CauseAnswer(DO_NOTHING)
    )


def model_answer(case: Case | None) -> CauseAnswer:
    """Where code opens no case, no model is asked. The rows and the start follow its origin."""
    if case is None:
        return CauseAnswer(DO_NOTHING)
    found = case.investigation
    decision = (
        "+".join(found.plan.playbooks) if found.plan and case.status is Status.REVIEWED else None
    )
    named = found.cause.origin if found.cause else None
    origin = next((each for each in case.origins if each.place == named), None)
    return CauseAnswer.of(decision, origin) if origin else CauseAnswer(decision, named)


def judged(scenario: CauseScenario, since: datetime, said: CauseAnswer) -> dict[str, bool | None]:
    change, is_placed = scenario.change, said.origin in scenario.change.origin
    found = is_placed, is_placed and said.segment == change.segment, said.start == since
    right: list[bool | None] = [each if change.sql else None for each in found]
    return dict(zip(MEASURES, [*right, said.decision == scenario.decision], strict=True))


def table_of(scores: Sequence[CauseScore]) -> dict[str, dict[str, Share]]:
    return {
        who: {name: Share.among([s.right[who][name] for s in scores]) for name in MEASURES}
        for who in ANSWERERS
        if all(who in score.right for score in scores)
    }


def best_rule(scores: Sequence[CauseScore]) -> Share:
    """For each set of signs it takes the decision that is right most often, with hindsight."""
    decisions: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for score in scores:
        decisions[score.signs][score.right_decision] += 1
    return Share(sum(max(each.values()) for each in decisions.values()), len(scores))
