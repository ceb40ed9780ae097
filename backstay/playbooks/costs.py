"""What a plan costs, and what it gives back, so that strategies can be weighed side by side."""

from dataclasses import replace

from backstay.domain.case import Case
from backstay.domain.damage import as_percent
from backstay.domain.plan import Plan
from backstay.domain.strategy import Strategy

_UNCHANGED = "None are restored. They stay as the change has left them."


def priced(plan: Plan, case: Case, megabytes: float = 0) -> Plan:
    """`megabytes` is the size of the tables that it rewrites."""
    if plan.is_manual:
        return plan
    restores = plan.restores or _restores(plan, case)
    return replace(plan, cost=_cost(plan, case, megabytes), restores=restores)


def _cost(plan: Plan, case: Case, megabytes: float) -> str:
    size = f"{megabytes:,.0f} MB" if megabytes >= 1 else "under 1 MB"
    if plan.strategy is Strategy.ACCEPT:
        models = ", ".join(model.name for model in case.affected)
        return f"Retraining {models}." if models else "No model is known to need retraining."
    if plan.strategy is Strategy.CONTAIN:
        return (
            f"The rows leave the table, and wait for a person's review: {plan.rows_moved:,} in all."
        )
    if plan.is_only_a_patch:
        return "The table is left alone. A person applies a patch, and Backstay does not track it."
    if plan.adaptation:
        work = ["a pull request to the dbt project"] * bool(plan.patch)
        work += ["a short lock on the views"] * bool(plan.statements)
        work += [f"pointing {name} at a new view" for name in plan.adaptation.to_repoint]
        debt = " It stays in place until it is removed, and scans list it." * bool(
            plan.adaptation.mark
        )
        return f"The table is left alone. It takes {' and '.join(work) or 'no work'}.{debt}"
    writers = "Writers that have moved on to the new shape break."
    if plan.stages:
        return f"A backfill of {size}, about as much disk again, and a few short locks. {writers}"
    if any(target.casts for target in plan.targets):
        return f"Readers and writers wait while {size} is rewritten. {writers}"
    return f"A lock on the table. {writers}"


def _restores(plan: Plan, case: Case) -> str:
    if plan.strategy is Strategy.CONTAIN:
        return "None are restored. The models no longer see those rows."
    if plan.strategy is Strategy.ACCEPT:
        left = [f"{as_percent(d.changed)} for {d.model}" for d in case.damage if d.changed]
        return f"None are restored. Still changed: {', '.join(left)}." if left else _UNCHANGED
    if plan.damage_left:
        return " ".join(each.restoration for each in plan.damage_left)
    why = "the change reaches no protected model" if not case.affected else "no model was run"
    return f"Not measured, since {why}."
