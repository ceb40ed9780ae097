"""Play scenarios about causes, with a language model or with code alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from backstay.domain.case import Case
from backstay.domain.history import Status
from backstay.settings import Settings
from backstay.tools.postgres.server import Server
from backstay.workflows.evaluate.causes import scoring
from backstay.workflows.evaluate.causes.flights import served_model
from backstay.workflows.evaluate.causes.scenario import CauseScenario
from backstay.workflows.evaluate.causes.scoring import CauseScore
from backstay.workflows.evaluate.causes.trial import checked_estate, first_changed_load, load_time
from backstay.workflows.evaluate.scoring import Score, verdicts_of
from backstay.workflows.workspace import Workspace

# Has the agents investigate a case of the scenario with that id.
Investigate = Callable[[Workspace, Case, str], None]


def play_causes(
    scenarios: Sequence[CauseScenario],
    server: Server,
    settings: Settings,
    investigate: Investigate | None,
) -> Iterator[tuple[Score, CauseScore]]:
    with served_model() as endpoint:
        for scenario in scenarios:
            with checked_estate(scenario, server, endpoint, settings) as workspace:
                score = _scored(scenario, workspace, investigate)
            yield score


def _scored(
    scenario: CauseScenario, workspace: Workspace, investigate: Investigate | None
) -> tuple[Score, CauseScore]:
    store, started = workspace.store, time.monotonic()
    (health,) = store.goals.all()
    case = next((each for each in store.cases.open() if not each.is_minor), None)
    said = {"naive": scoring.naive_answer(health, partial(load_time, load=0))}
    said["code"] = scoring.code_answer(case)
    clues = [clue.kind for origin in case.origins[:1] for clue in origin.clues] if case else []
    signs = str(said["code"].decision), *clues
    if investigate:
        if case:
            investigate(workspace, case, scenario.id)
        said["model"] = scoring.model_answer(case := case and store.cases.get(case.id))
    since = first_changed_load(scenario)
    right = {who: scoring.judged(scenario, since, answer) for who, answer in said.items()}
    agents = case.investigation.agents if case else ()
    asked = sum(call.asked_by_model for agent in agents for call in agent.tool_calls)
    score = Score(
        scenario.id,
        scenario.change.group,
        scenario.held_out,
        time.monotonic() - started,
        tuple(call for agent in agents for call in agent.model_calls),
        case.last_move.reason if case and case.status is Status.FAILED else None,
        verdicts=verdicts_of(case, scenario.decision) if case else (),
        unsupported_figures=tuple(each for agent in agents for each in agent.unsupported_figures),
    )
    return score, CauseScore(scenario.decision, said, right, signs, asked)
