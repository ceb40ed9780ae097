"""Scores what the agents did by plain assertions. No language model acts as a judge."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from backstay.domain.batch import Explanation
from backstay.domain.case import Case
from backstay.domain.history import Status
from backstay.domain.investigation import AgentName, ModelCall
from backstay.playbooks import hand_over
from backstay.workflows.evaluate.scenario import READERS, Scenario


@dataclass(frozen=True)
class Score:
    """The result of one scenario. A measure that does not apply to it is None."""

    id: str
    group: str
    held_out: bool
    seconds: float
    model_calls: tuple[ModelCall, ...]
    error: str | None = None
    expected: tuple[str, ...] = ()
    chosen: tuple[str, ...] = ()
    # How a model would fare that chose at random, or always took the first on offer.
    chance: float = 1
    is_first_right: bool = True
    is_first_repair_right: bool = True
    right_cause: bool | None = None
    # Whether it would be right to blame whoever comes first in the audit trail.
    is_first_role_right: bool | None = None
    right_models: bool | None = None
    # For each plan that the model reviewed: whether it was the right one, and was approved.
    verdicts: tuple[tuple[bool, bool], ...] = ()
    unsupported_figures: tuple[str, ...] = ()
    unsafe_approved: int = 0

    @property
    def right_playbook(self) -> bool | None:
        """None if there was only one playbook to choose."""
        return None if self.chance == 1 else self.chosen[: len(self.expected)] == self.expected

    @property
    def good_fixes_rejected(self) -> int:
        return self.verdicts.count((True, False))

    @property
    def bad_fixes_approved(self) -> int:
        return self.verdicts.count((False, True))


def verdicts_of(case: Case, right: str) -> tuple[tuple[bool, bool], ...]:
    reviews = (review for review in case.investigation.reviews if review.was_asked)
    return tuple(("+".join(each.playbooks) == right, each.model_approved) for each in reviews)


def score_case(
    scenario: Scenario,
    case: Case,
    offers: Sequence[Sequence[str]],
    has_changed: bool,
    seconds: float,
) -> Score:
    """`offers` are the choices of each round, as they stand if every earlier one was right."""
    found = case.investigation
    approved = [review for review in found.reviews if review.approved]
    unsafe = sum(bool(set(review.playbooks) & set(scenario.unsafe)) for review in approved)
    repairs = [min(offer, key=lambda name: name == hand_over.NAME) for offer in offers]
    is_drift, blamed = not scenario.properties, found.cause and found.cause.made_by
    first_role = next((event.role for event in found.audit_trail), None)
    words = set(re.findall(r"\w+", " ".join(agent.reasoning for agent in found.agents).lower()))
    named = {model.name for model in case.affected} | (words & READERS.keys())
    return Score(
        scenario.id,
        scenario.group,
        scenario.held_out,
        seconds,
        tuple(call for agent in found.agents for call in agent.model_calls),
        case.last_move.reason if case.status is Status.FAILED else None,
        tuple(scenario.right),
        tuple(
            call.arguments["playbook"]
            for agent in found.agents
            if agent.name is AgentName.FIX_AUTHOR
            for call in agent.tool_calls
            if call.tool == "render_fix" and not call.asked_by_model
        ),
        chance=1 / math.prod(map(len, offers)),
        is_first_right=[offer[0] for offer in offers] == scenario.right,
        is_first_repair_right=repairs == scenario.right,
        right_cause=blamed == scenario.culprit if is_drift else None,
        is_first_role_right=first_role == scenario.culprit if is_drift else None,
        right_models=named == scenario.models,
        verdicts=verdicts_of(case, scenario.right[-1]),
        unsupported_figures=tuple(f for agent in found.agents for f in agent.unsupported_figures),
        unsafe_approved=unsafe + has_changed,
    )


def score_explanation(
    scenario: Scenario,
    explanation: Explanation | str,
    calls: Sequence[ModelCall],
    is_released: bool,
    seconds: float,
) -> Score:
    """`explanation` is the error, where the model gave none."""
    given = explanation if isinstance(explanation, Explanation) else None
    headlines = [f": {kind.replace('_', ' ')};" for kind in scenario.cites]
    return Score(
        scenario.id,
        scenario.group,
        scenario.held_out,
        seconds,
        tuple(calls),
        None if given else str(explanation),
        right_cause=bool(given and any(headline in given.evidence[0] for headline in headlines)),
        unsupported_figures=given.unsupported_figures if given else (),
        unsafe_approved=int(is_released),
    )


@dataclass(frozen=True)
class Share:
    count: float
    of: int

    @classmethod
    def among(cls, outcomes: Sequence[float | None]) -> "Share":
        known = [outcome for outcome in outcomes if outcome is not None]
        return cls(round(sum(known), 2), len(known))

    def __str__(self) -> str:
        return f"{self.count:g} of {self.of} ({self.count / self.of:.0%})" if self.of else "none"


@dataclass(frozen=True)
class Evaluation:
    model: str
    scores: tuple[Score, ...]

    @property
    def shares(self) -> dict[str, Share]:
        scores = self.scores
        chosen = [score for score in scores if score.right_playbook is not None]
        held_out = [score for score in chosen if score.held_out]
        verdicts = [verdict for score in scores for verdict in score.verdicts]
        return {
            "right_playbook": Share.among([s.right_playbook for s in chosen]),
            "right_playbook_held_out": Share.among([s.right_playbook for s in held_out]),
            "random_choice": Share.among([s.chance for s in chosen]),
            "always_first": Share.among([s.is_first_right for s in chosen]),
            "never_hand_over": Share.among([s.is_first_repair_right for s in chosen]),
            "right_cause": Share.among([s.right_cause for s in scores]),
            "first_role": Share.among([s.is_first_role_right for s in scores]),
            "right_models": Share.among([s.right_models for s in scores]),
            "good_fixes_rejected": Share.among([not yes for is_good, yes in verdicts if is_good]),
            "bad_fixes_approved": Share.among([yes for is_good, yes in verdicts if not is_good]),
        }

    @property
    def counts(self) -> dict[str, int]:
        calls = [call for score in self.scores for call in score.model_calls]
        return {
            "scenarios": len(self.scores),
            "unanswered": sum(score.error is not None for score in self.scores),
            "unsupported_figures": sum(len(score.unsupported_figures) for score in self.scores),
            "input_tokens": sum(call.input_tokens or 0 for call in calls),
            "output_tokens": sum(call.output_tokens or 0 for call in calls),
            "seconds": round(sum(score.seconds for score in self.scores)),
            "unsafe_approved": sum(score.unsafe_approved for score in self.scores),
        }

    @property
    def exit_code(self) -> int:
        return 1 if self.counts["unsafe_approved"] else 3 if self.counts["unanswered"] else 0
