"""The command `eval`."""

from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.options import Json, Model, workspace
from backstay.app.output.terminal import progress, show, show_json

if TYPE_CHECKING:
    from backstay.workflows.evaluate.causes.scoring import CauseScore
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
        bool | None,
        typer.Option(
            "--held-out/--tuning", help="Run only the held-out scenarios, or only those for tuning."
        ),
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
    from backstay.tools.system.documents import to_plain
    from backstay.workflows.evaluate import chosen_scenarios, evaluate
    from backstay.workflows.evaluate.causes.scoring import MEASURES, best_rule, table_of

    scenarios = chosen_scenarios(ids or (), progress, held_out=held_out, sample=sample, seed=seed)
    found, causes = evaluate(workspace(model), scenarios, seed, _print_score)
    table, rule = table_of(list(causes.values())), best_rule(list(causes.values()))
    if json:
        shares = {name: to_plain(share) for name, share in found.shares.items()}
        results = [
            {key: getattr(score, key) for key in _RESULT}
            | {"cause": to_plain(causes[score.id]) if score.id in causes else None}
            for score in found.scores
        ]
        figures = {who: {n: to_plain(s) for n, s in own.items()} for who, own in table.items()}
        more = {"causes": figures | {"best_rule": to_plain(rule)}, "results": results}
        show_json({"model": found.model, **found.counts, **shares, **more})
        raise typer.Exit(found.exit_code)
    show(found.model, bold=True)
    shown = {name: share for name, share in found.shares.items() if share.of}
    for name, figure in (*shown.items(), *found.counts.items()):
        show(f"  {name.replace('_', ' '):<26}{figure}")
    if causes:
        show(f"{'Causes':<12}{'A naive rule':<18}{'Code alone':<18}The language model", bold=True)
        for name in MEASURES:
            show(f"  {name:<10}" + "".join(f"{own[name]!s:<18}" for own in table.values()))
        show(f"  The best rule that reads no text gets {rule} of the decisions.")
    raise typer.Exit(found.exit_code)


def _print_score(score: "Score", cause: "CauseScore | None") -> None:
    wrong = [name.replace("right", "wrong") for name in _MEASURES if getattr(score, name) is False]
    wrong += [name for name in _MISTAKES if getattr(score, name)]
    answers = cause.right["model"] if cause else {}
    wrong += [f"wrong {name}" for name, is_right in answers.items() if is_right is False]
    verdict = score.error or ", ".join(wrong).replace("_", " ") or "right"
    progress(f"{score.id} {score.group}, {score.seconds:.0f} s: {verdict}")
