"""plan, approve, reject, apply, undo and export."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.cli.confirm import can_ask, confirm
from backstay.app.cli.options import Accept, By, Json, Reason, Source, Yes, workspace
from backstay.app.login import actor
from backstay.app.output.terminal import is_confirmed, show, show_json, warn
from backstay.domain.errors import CommittedError, InputError, RefusedError, UnavailableError
from backstay.domain.strategy import Strategy

if TYPE_CHECKING:
    from backstay.workflows.repairs.apply import ApplyResult

PlanId = Annotated[
    str, typer.Argument(metavar="PLAN", help="A plan's id, or its first characters.")
]


def plan(
    table: Annotated[str | None, typer.Argument(metavar="[TABLE]", help="Only this table.")] = None,
    quarantine: Annotated[
        bool,
        typer.Option(
            "--quarantine",
            help="First quarantine the rows that cannot be cast back to the old type.",
        ),
    ] = False,
    strategy: Annotated[
        Strategy | None,
        typer.Option(
            case_sensitive=False, help="Use this strategy instead of the recommended one."
        ),
    ] = None,
    source: Source = None,
    json: Json = False,
) -> None:
    """Make and rehearse plans for open cases. Changes nothing, and needs no language model."""
    from backstay.app.output import as_json, as_text
    from backstay.workflows.repairs.plan import make_plans
    from backstay.workflows.repairs.plan_text import approval_request

    if quarantine and strategy not in (None, Strategy.CONTAIN):
        raise InputError(
            f"--quarantine and --strategy {strategy} ask for different plans. Leave one out."
        )
    here = workspace()
    planned = make_plans(here, source, table, quarantines=quarantine, strategy=strategy)
    if json:
        show_json(
            {
                "plans": list(map(as_json.repair, planned.repairs)),
                "alternatives": list(map(as_json.repair, planned.alternatives)),
                "unchecked": list(map(as_json.unchecked, planned.unchecked)),
            }
        )
    else:
        for repair in planned.repairs:
            as_text.request(approval_request(repair, here.store.cases.get(repair.case)))
        as_text.strategies(planned.repairs, planned.alternatives)
        as_text.unchecked(planned.unchecked)
        for name in {repair.source for repair in planned.repairs}:
            for repair in (r for r in here.store.repairs.followed(name) if r.is_partly_done):
                show(repair.standing, "yellow")
        for case in here.store.cases.open():
            if case.left_to_do:
                show(f"Case {case.id} waits for you. {case.left_to_do}", "yellow")
        if not (planned.repairs or planned.alternatives):
            show("No open case needs a plan.")
            for case in here.store.cases.open():
                if case.traits.planning and not (case.is_drift or case.is_minor or case.left_to_do):
                    show(f"No playbook answers case {case.id}, {case.title}. {case.next_step}")
    raise typer.Exit(1 if planned.repairs else 3 if planned.unchecked else 0)


def approve(
    plan_id: PlanId,
    accept: Accept = None,
    reason: Reason = "Approved.",
    by: By = None,
    json: Json = False,
) -> None:
    """Approve a plan, even a rejected one. `watch`, the next `respond` or `apply` applies it."""
    from backstay.app.output import as_json
    from backstay.workflows.approval.by_person import approve

    repair = approve(
        workspace(), plan_id, accept=accept or (), actor=actor(by), reason=reason, overrules=True
    )
    if overruled := repair.decisions[-1].overruled:
        warn(
            f"This approval overrules a rejection, and the case's history records that. {overruled}"
        )
    if json:
        show_json(as_json.repair(repair))
    else:
        show(f"Approved plan {repair.id}: {repair.plan.summary}", "green")
        show(f"`watch` or the next `respond` applies it. To do so now: backstay apply {repair.id}")


def reject(plan_id: PlanId, reason: Reason, by: By = None, json: Json = False) -> None:
    """Reject a plan. If the agents proposed it, they get your reason and try again."""
    from backstay.app.output import as_json
    from backstay.workflows.approval.by_person import reject

    repair = reject(workspace(), plan_id, actor=actor(by), reason=reason)
    if json:
        show_json(as_json.repair(repair))
    else:
        show(f"Rejected plan {repair.id}.")


def apply(
    plan_id: PlanId,
    yes: Yes = False,
    accept: Accept = None,
    source: Source = None,
    reason: Reason = "Approved and applied.",
    by: By = None,
    json: Json = False,
) -> None:
    """Run a plan, then scan again."""
    from backstay.app.output import as_text
    from backstay.domain.repair import Stage
    from backstay.workflows.cases.stale_decisions import ShownState
    from backstay.workflows.repairs.apply import apply
    from backstay.workflows.repairs.plan_text import approval_request

    here, seen = workspace(), None
    repair = here.store.repairs.get(plan_id)
    if can_ask(yes, json) and repair.stage is Stage.PROPOSED:
        seen = ShownState(here.store.cases.get(repair.case), repair)
        as_text.request(approval_request(repair, seen.case))
        yes = is_confirmed("Approve and apply it?")
    approver = actor(by) if yes else None
    _report(
        "applied",
        lambda: apply(
            here, plan_id, source, approver=approver, accept=accept or (), reason=reason, seen=seen
        ),
        json,
    )


def undo(
    plan_id: PlanId,
    yes: Yes = False,
    accept: Accept = None,
    source: Source = None,
    reason: Reason = "Undone.",
    by: By = None,
    json: Json = False,
) -> None:
    """Reverse an applied plan, which brings the drift and its case back."""
    from backstay.workflows.cases.stale_decisions import ShownState
    from backstay.workflows.repairs.apply import effect_of_undo, undo

    here = workspace()

    def run() -> "ApplyResult":
        repair, seen, shown = here.store.repairs.get(plan_id), None, None
        if can_ask(yes, json):
            seen = ShownState(here.store.cases.get(repair.case), repair)
            effect, shown = effect_of_undo(here, repair, source)
            confirm(effect)
        elif not yes:
            raise RefusedError("An undo needs your approval. Add --yes.")
        return undo(
            here,
            plan_id,
            source,
            accept=accept or (),
            actor=actor(by),
            reason=reason,
            seen=seen,
            shown=shown,
        )

    _report("undone", run, json)


def export(
    plan_id: PlanId,
    undo: Annotated[bool, typer.Option("--undo", help="Print the plan's undo instead.")] = False,
    json: Json = False,
) -> None:
    """Print a plan's SQL as a forward migration, or its patch to dbt models."""
    from backstay.workflows.repairs.plan_text import migration

    store = workspace().store
    repair = store.repairs.get(plan_id)
    script, patch = migration(repair, store.cases.get(repair.case), undo=undo), repair.plan.patch
    if json:
        is_sql = repair.plan.statements or not patch
        show_json(
            {"sql": script if is_sql else "", "patch": patch.diff if patch and not undo else None}
        )
    else:
        # As it is: cleaning it for the terminal could change a name.
        sys.stdout.buffer.write(script.encode())


def _report(key: str, run: Callable[[], "ApplyResult"], json: bool) -> None:
    from backstay.app.output import as_json, as_text

    try:
        done = run()
    except (RefusedError, UnavailableError) as error:
        has_run = isinstance(error, CommittedError)
        warn(str(error) if has_run else f"Not {key}. {error}")
        if json:
            show_json({key: has_run, "reason": str(error)})
        raise typer.Exit(error.exit_code) from None
    if json:
        outcome = {key: True, "reason": as_text.outcome(done), "case": as_json.case(done.case)}
        show_json(
            outcome | {"scan": as_json.scan(done.report)} | as_json.written(done.report.written)
        )
    else:
        as_text.done(done)
