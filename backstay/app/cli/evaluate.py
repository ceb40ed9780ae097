"""The command `eval`."""

from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.options import Json, Model, workspace
from backstay.app.output.terminal import progress, show, show_json

if TYPE_CHECKING:
    from backstay.workflows.evaluate.scoring import Score

_MEASURES = ("right_playbook", "right_cause", "right_models")
_MISTAKES = ("good_fixes_rejected", "bad_fixes_approved", "unsafe_approved")
_FACTS = ("id", "group", "held_out", "seconds", "error", "expected", "chosen")
_RESULT = (*_FACTS, *_MEASURES, *_MISTAKES, "unsupported_figures")


def evaluate(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Run only these scenarios.")
    ] = None,
    model: Model = None,
    held_out: Annotated[
        bool | None, typer.Option("--held-out/--tuning", help="Only one half of the scenarios.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run only this many, chosen at random.")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The seed for the sample and the shuffles.")
    ] = 0,
    json: Json = False,
) -> None:
    """Score a language model on throwaway scenarios, before you trust it."""
    from backstay.workflows.evaluate import chosen_scenarios, evaluate

    scenarios = chosen_scenarios(ids or (), held_out=held_out, sample=sample, seed=seed)
    found = evaluate(workspace(model), scenarios, seed, lambda score: progress(_line(score)))
    if json:
        shares = {name: {"count": s.count, "of": s.of} for name, s in found.shares.items()}
        results = [{key: getattr(score, key) for key in _RESULT} for score in found.scores]
        show_json({"model": found.model, **found.counts, **shares, "results": results})
    else:
        show(found.model, bold=True)
        for name, figure in (*found.shares.items(), *found.counts.items()):
            show(f"  {name.replace('_', ' '):<26}{figure}")
    raise typer.Exit(found.exit_code)


def _line(score: "Score") -> str:
    wrong = [name.replace("right", "wrong") for name in _MEASURES if getattr(score, name) is False]
    wrong += [name for name in _MISTAKES if getattr(score, name)]
    verdict = score.error or ", ".join(wrong).replace("_", " ") or "right"
    return f"{score.id} {score.group}, {score.seconds:.0f} s: {verdict}"
