"""The case of a table that misses its goals, and what a person's verdict on it teaches."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from backstay.checks.goals import verdicts
from backstay.checks.same_cause import alters_values
from backstay.checks.suppress import suppress_goal
from backstay.domain.case import Case
from backstay.domain.checker import Checker
from backstay.domain.finding import Severity
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.history import Status
from backstay.domain.kind import Check, Kind
from backstay.domain.notification import Notification
from backstay.domain.protection import Owner
from backstay.domain.schema import TableName
from backstay.domain.series import PeriodMark, Series
from backstay.tools.contract_files import suppressions_if_readable
from backstay.tools.data_source import DataSource
from backstay.workflows.cases import rebuilds
from backstay.workflows.cases.reconcile import close, reconcile_rows
from backstay.workflows.contracts.table_policy import owners_of_table
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace

_GOALS = Checker(Check.GOAL, "goals")


def has_news(workspace: Workspace, health: TableHealth) -> bool:
    """A person has closed the case, or its rows or their cause have been dealt with."""
    if (case := _case_of(workspace, health)) is None:
        return False
    is_own = case.found_by == _GOALS
    is_dealt_with = (
        case.status is Status.APPLIED and not (case.awaits_checks or case.left_to_do)
        if is_own
        else case.awaits_checks
    )
    return is_dealt_with or not case.status.is_open


def with_verdicts(workspace: Workspace, health: TableHealth) -> Series:
    """A dismissed case's periods are normal. A resolved one's are over, and teach nothing."""
    store, case = workspace.store, _case_of(workspace, health)
    series = store.goals.series(health.source, health.table)
    if case is None or case.status.is_open:
        return series
    verdict = PeriodMark.ACCEPTED if case.status is Status.DISMISSED else PeriodMark.SET_ASIDE
    with store.transaction():
        store.goals.save(health, series := verdicts.after_closing(series, health.goals, verdict))
        close(store, store.cases.get(case.id), _GOALS, case.status, "")
    return series


def record(workspace: Workspace, health: TableHealth, series: Series) -> TableHealth:
    """A case closes only once its goals have been seen to be met."""
    store, place = workspace.store, (health.source, health.table)
    snapshot, today = (
        health.metadata.snapshot if health.metadata else None,
        datetime.now(UTC).date(),
    )
    suppressions = suppressions_if_readable(workspace.settings.contracts, workspace.say)
    judged = [
        suppress_goal(each, each.finding(*place, snapshot), suppressions, today)
        for each in health.goals
    ]
    health = replace(health, goals=tuple(each for each, _ in judged))
    missed = [each for each in health.goals if each.is_missed and not each.is_suppressed]
    # What is not worth an alert does not keep a case that was open, nor swell it.
    alerts = [each for each in missed if not each.is_minor]
    earlier = _case_of(workspace, health)
    missed = alerts if alerts or (earlier and earlier.severity is not Severity.LOW) else missed
    findings = [finding for each, finding in judged if each in missed]
    people = _people(workspace, health, alerts)
    with store.transaction():
        case = _case_of(workspace, health)
        unknown = {each.finding(*place).id for each in health.goals if each.score is None}
        known = case.findings_of(_GOALS) if case else ()
        findings += [finding for finding in known if finding.id in unknown]
        if findings:
            is_for_agents = any(e.has_excess or (e.goal.is_inferred and e.origin) for e in alerts)
            reason = "Backstay cannot tell which rows cause this, so it proposes no quarantine."
            reason = reason if alerts else "It is not worth an alert, so it goes into the digest."
            case = reconcile_rows(store, place, _GOALS, findings, reason, is_for_agents)
            untold = recipients.not_yet_told(workspace, people, store.deliveries.of_case(case.id))
            recipients.post(workspace, case.id, untold, _notification(case), found_by=_GOALS)
        elif case and {f.id for f in known} & {f.id for g, f in judged if g.is_suppressed}:
            close(store, case, _GOALS, Status.DISMISSED, "What remains is suppressed.")
        elif case and case.status.is_open:
            rebuilds.resolve_or_await(workspace, case, _GOALS, "The table meets its goals again.")
        health = replace(health, case=case.id if case and findings else None)
        store.goals.save(health, series)
    return health


def retire(
    workspace: Workspace,
    sources: Sequence[DataSource] | None,
    kept: Collection[tuple[str, TableName]],
) -> None:
    """Tables that have no goals any more. What was learned stays, should they come back.

    In a source that was given by itself, contracts are not all seen, so only features retire.
    """
    store, names = workspace.store, {(source, str(table).lower()) for source, table in kept}
    seen = {data_source.name for data_source in sources or workspace.configured}
    for health in store.goals.all():
        is_judged = sources is None if health.contract else health.source in seen
        if health.goals and is_judged and (health.source, str(health.table).lower()) not in names:
            with store.transaction():
                if case := _case_of(workspace, health):
                    reason = (
                        "The table no longer has goals, from an active contract or from a "
                        "protected model."
                    )
                    close(store, case, _GOALS, Status.DISMISSED, reason)
                store.goals.save(replace(health, goals=(), case=None))


def has_finding(workspace: Workspace, health: TableHealth, kind: Kind) -> bool:
    case = _case_of(workspace, health)
    return case is not None and any(each.kind is kind for each in case.findings_of(_GOALS))


def drift_behind(workspace: Workspace, health: TableHealth) -> Case | None:
    """The open case of a change of schema, here or upstream, that alters the table's features."""
    protection = workspace.store.protection_map() if health.models else None
    for case in workspace.store.cases.open() if protection else ():
        assert protection
        if case.source == health.source and case.is_drift and not case.awaits_checks:
            reached = {each.name for each in protection.downstream(case.source, case.table)}
            models = {m.name for f in case.findings if alters_values(f) for m in f.models}
            if health.table in {case.table, *reached} and not models.isdisjoint(health.models):
                return case
    return None


def _people(workspace: Workspace, health: TableHealth, alerts: list[GoalHealth]) -> list[Owner]:
    """The table's owners, and for a feature those of the models that read it."""
    protection = workspace.store.protection_map()
    has_feature = any(each.goal.is_inferred for each in alerts)
    models = protection.models if protection and has_feature else ()
    of_models = [owner for model in models if model.name in health.models for owner in model.owners]
    return owners_of_table(workspace, health.source, health.table, of_models) if alerts else []


def _case_of(workspace: Workspace, health: TableHealth) -> Case | None:
    cases = workspace.store.cases.current_on(health.source, health.table)
    return next((case for case in cases if case.answers_for(_GOALS)), None)


def _notification(case: Case) -> Notification:
    return Notification(
        f"Goal missed ({case.severity}): {case.title}",
        (
            *case.damage_lines,
            *case.origin_lines(with_values=False),
            *(finding.summary for finding in case.all_findings),
            *case.affected_lines,
        ),
        case.severity.rank >= Severity.HIGH.rank,
        f"case?id={case.id}",
        f"backstay cases show {case.id}",
    )
