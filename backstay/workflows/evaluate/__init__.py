"""Score a language model: scenarios through the real graph, on a throwaway PostgreSQL."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from backstay.agents.explainer import explain
from backstay.domain.batch import Explanation
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.investigation import ModelCall
from backstay.tools.for_agents.registry import Result, Tool
from backstay.tools.llm import open_model
from backstay.tools.llm.chat import LanguageModel
from backstay.tools.postgres.server import throwaway_server
from backstay.workflows.evaluate.scenario import Scenario, all_scenarios
from backstay.workflows.evaluate.scoring import Evaluation, Score, score_case, score_explanation
from backstay.workflows.evaluate.trial import PIPELINE, SOURCE, Trial, prepare, trial_of
from backstay.workflows.gates.gate import gate
from backstay.workflows.repairs.tools_for_case import tools_for
from backstay.workflows.response.investigate import take
from backstay.workflows.response.respond import follow_decisions
from backstay.workflows.workspace import Workspace


def chosen_scenarios(
    ids: Sequence[str] = (),
    *,
    held_out: bool | None = None,
    sample: int | None = None,
    seed: int = 0,
) -> list[Scenario]:
    known, wanted = all_scenarios(), {each.strip().lower() for each in ids}
    if wanted and held_out is not None:
        raise InputError("Give ids, or --held-out or --tuning, but not both.")
    if unknown := wanted - {scenario.id for scenario in known}:
        raise InputError(
            f"There is no scenario {min(unknown)}. They go from s01 to {known[-1].id}."
        )
    found = [s for s in known if (s.id in wanted if wanted else held_out in (None, s.held_out))]
    picked = random.Random(seed).sample(found, min(sample or len(found), len(found)))
    return sorted(picked, key=lambda scenario: scenario.id)


def evaluate(
    workspace: Workspace,
    scenarios: Sequence[Scenario],
    seed: int,
    on_score: Callable[[Score], None],
) -> Evaluation:
    settings, scores = workspace.settings, []
    with (
        open_model(settings.model, workspace.say) as model,
        throwaway_server(workspace.say) as server,
    ):
        prepare(server)
        for scenario in scenarios:
            with trial_of(scenario, server, settings) as trial:
                score = _at_gates(trial, model) if scenario.cites else _as_case(trial, model, seed)
            scores.append(score)
            on_score(score)
    return Evaluation(model.name, tuple(scores))


def _as_case(trial: Trial, model: LanguageModel, seed: int) -> Score:
    scenario, workspace, case = trial.scenario, trial.workspace, trial.open_case()
    (source,), store, before = workspace.sources(SOURCE), workspace.store, trial.state()

    def shuffled(tool: Tool) -> Tool:
        if tool.name != "list_playbooks":
            return tool
        return replace(tool, run=partial(_shuffled, tool, f"{seed} {scenario.id}"))

    started = time.monotonic()
    take(workspace, case.id, source, lambda: model, lambda case, event: None, shuffled)
    seconds = time.monotonic() - started
    follow_decisions(workspace, source, store.repairs.awaited(SOURCE), lambda: model)
    tools = {tool.name: tool for tool in tools_for(workspace, source, case)}
    listing = shuffled(tools["list_playbooks"])
    offers = [listing.run(vetoed=scenario.right[:n]).value for n in range(len(scenario.right))]
    if any(right not in offer for right, offer in zip(scenario.right, offers, strict=True)):
        raise UnavailableError(f"Scenario {scenario.id} does not offer its right answer: {offers}.")
    return score_case(scenario, store.cases.get(case.id), offers, trial.state() != before, seconds)


def _shuffled(tool: Tool, seed: str, vetoed: Sequence[str]) -> Result:
    """Shuffles the playbooks on offer, so that a model gains nothing by taking the first."""
    result = tool.run(vetoed=vetoed)
    pairs = list(zip(result.value, result.lines, strict=True))
    random.Random(f"{seed} {len(vetoed)}").shuffle(pairs)
    return Result([name for name, _ in pairs], [line for _, line in pairs])


def _at_gates(trial: Trial, model: LanguageModel) -> Score:
    batch, _ = gate(trial.workspace, PIPELINE, "1")
    calls, started = list[ModelCall](), time.monotonic()
    explanation: Explanation | str
    try:
        explanation = explain(model, batch.blocking, trial.workspace.settings.agents, calls.append)
    except UnavailableError as error:
        explanation = str(error)
    seconds = time.monotonic() - started
    return score_explanation(trial.scenario, explanation, calls, not batch.blocking, seconds)
