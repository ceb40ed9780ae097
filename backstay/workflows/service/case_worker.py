"""The service's work on one case."""

from datetime import timedelta
from functools import partial

from backstay.domain.case import Case
from backstay.domain.finding import Severity
from backstay.domain.history import BACKSTAY, Status
from backstay.workflows.drift.scan import check_source
from backstay.workflows.repairs.compare_strategies import compare_strategies
from backstay.workflows.response.investigate import model_on_demand, take
from backstay.workflows.response.respond import follow_decisions
from backstay.workflows.service.background_loop import log
from backstay.workflows.workspace import Workspace


def attend(workspace: Workspace, case_id: str) -> None:
    """Apply what has been approved, and investigate the case if it needs that."""
    store, settings = workspace.store, workspace.settings
    case = store.cases.get(case_id)
    (source,) = workspace.data_sources(case.source)
    meter = partial(
        store.activity.model_call,
        settings.watch.model_calls_per_hour,
        is_critical=case.severity is Severity.CRITICAL,
    )
    with model_on_demand(workspace, meter) as model:
        # First, since a plan from `backstay plan` must not wait for a model that hangs.
        awaited = [r for r in store.repairs.awaited(source.name) if r.case == case.id]
        repairs = follow_decisions(workspace, source, awaited, model)
        for done in repairs.done:
            workspace.say(
                f"Applied plan {done.repair.id}, and case {case.id} is {done.case.status}"
            )
        for reason in repairs.refused:
            log.warning(reason, extra={"case": case.id})
        case = store.cases.get(case_id)
        is_worth = case.is_worth_agents(settings.notifications.min_severity)
        if case.status.awaits_agents and is_worth and not repairs.done:
            workspace.say(f"Investigating case {case.id}: {case.title}")
            if take(workspace, case.id, source, model, lambda case, event: None):
                patience = timedelta(seconds=settings.watch.quiet_seconds)
                check_source(workspace, source, store.protection_map(), patience)
            move = store.cases.get(case.id).last_move
            workspace.say(f"Case {case.id} is {move.action}: {move.reason}")
            compare_strategies(workspace, case.id, source)


def give_up(workspace: Workspace, case_id: str, reason: str) -> None:
    """Marks the case as failed, so that the owners are notified and the retry is delayed."""

    def change(case: Case) -> Case:
        is_waiting = case.status is Status.INVESTIGATING
        return case.moved(Status.FAILED, BACKSTAY, reason) if is_waiting else case

    workspace.store.cases.update(case_id, change)
