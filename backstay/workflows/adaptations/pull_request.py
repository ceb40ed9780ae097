"""The patch of a plan, and a description for its pull request. Nothing is pushed."""

from pathlib import Path

from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.domain.plan import Plan
from backstay.workflows.publishing.case_markdown import as_markdown

AFTER_THE_MERGE = "Once it is merged, run dbt. The next scan sees that it has taken effect."


def description(plan: Plan, case: Case) -> str:
    sections = {
        "Why": [*(each.summary for each in case.findings), *case.origin_lines(with_values=False)],
        "Damage": case.damage_lines,
        "What it does": [plan.summary, *plan.warnings],
        "Check before you merge": [str(hazard) for hazard in plan.hazards],
        "Proof": [plan.rehearsal or ""],
        "Afterwards": list(plan.steps) if plan.is_only_a_patch else [AFTER_THE_MERGE],
    }
    verb = "End an adaptation to" if plan.adaptation and not plan.adaptation.mark else "Adapt to"
    lines = [f"# {verb} a change of {as_markdown(str(plan.scope.table))}", ""]
    for heading, texts in sections.items():
        if items := [f"- {as_markdown(text)}" for text in texts if text]:
            lines += [f"## {heading}", "", *items, ""]
    return "\n".join([*lines, f"Backstay case {case.id}, plan {plan.id}.", ""])


def patch_file(home: Path, plan: Plan) -> Path:
    return (home / "patches" / f"{plan.id}.patch").absolute()


def write_patch(home: Path, plan: Plan, case: Case) -> None:
    assert plan.patch
    file = patch_file(home, plan)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(plan.patch.diff.encode())
        file.with_suffix(".md").write_text(description(plan, case), encoding="utf-8")
    except OSError as error:
        raise RefusedError(
            f"Cannot write {file}: {error.strerror}. `backstay export {plan.id}` prints the patch."
        ) from None
