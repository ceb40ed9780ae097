"""Turn what a check found on a table into its case. Findings with one cause share one case."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from backstay.checks.reach import with_reach
from backstay.checks.same_cause import explain_all
from backstay.domain.case import Case
from backstay.domain.checker import Checker, Symptoms
from backstay.domain.finding import Finding
from backstay.domain.history import BACKSTAY, JOINED, OPENED, Status
from backstay.domain.investigation import Investigation
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import TableName
from backstay.tools.store import Store

Place = tuple[str, TableName]
# A check's own rule for a case's status. It gets the case as it was, if any, and as it is now.
Advance = Callable[[Case | None, Case], Case]


def reconcile(
    store: Store,
    place: Place,
    checker: Checker,
    findings: Sequence[Finding],
    protection: ProtectionMap | None,
    advance: Advance,
    *,
    is_for_agents: bool = True,
    not_before: datetime | None = None,
) -> Case:
    """The case that answers for these findings, made or brought up to date.

    `not_before` is the last time at which they were seen to be absent. They explain nothing older.
    """
    found, cases = tuple(findings), store.cases.current_on(*place)
    known = next((case for case in cases if case.answers_for(checker)), None)
    if known and not known.status.is_open:
        if {f.signature for f in found} <= {f.signature for f in known.findings_of(checker)}:
            return known  # A person has closed the case on exactly this.
        close(store, known, checker, Status.RESOLVED, "")
        known = None
    if known is None or known.found_by != checker:
        if cause := _case_of_cause(store, [known] if known else cases, found, is_for_agents):
            return _save(store, cause, _with_models(_joined(cause, checker, found), protection))
        if known:
            _leave(store, known, checker)
        known = _case_of_symptoms(store, store.cases.current_on(*place), found, not_before)
    if known is None:
        case = Case(secrets.token_hex(6), *place, datetime.now(UTC), found)
        case = case.noting(BACKSTAY, OPENED, case.title)
    elif known.found_by != checker:
        case = replace(known, symptoms=(Symptoms(known.found_by, known.findings), *known.symptoms))
    else:
        case = known
    case = replace(case, check=checker.check, about=checker.about, findings=found)
    return _save(store, known, advance(known, _with_models(case, protection)))


def reconcile_rows(
    store: Store,
    place: Place,
    checker: Checker,
    findings: Sequence[Finding],
    reason: str,
    is_for_agents: bool = False,
) -> Case:
    """For contracts, goals and gates. Unless the agents get it, a person does, with `reason`."""

    def advance(known: Case | None, case: Case) -> Case:
        has_failed = known and known.status is Status.APPLIED and not known.left_to_do
        is_new = not known or case.signature != known.signature or bool(has_failed)
        is_new = is_new or bool(known and known.is_minor and not case.is_minor)
        if known and is_for_agents and (is_new or known.is_waiting):
            case = replace(case, investigation=Investigation())
            case = case.moved(Status.INVESTIGATING, BACKSTAY, f"Now it is: {case.title}.")
        elif not is_for_agents and (
            case.is_waiting or (is_new and case.status is not Status.ESCALATED)
        ):
            case = replace(case, investigation=Investigation(), rebuilds=())
            case = case.moved(Status.ESCALATED, BACKSTAY, reason)
        return case.published() if case != known and not case.is_minor else case

    protection = store.protection_map()
    # The rule has said in advance how severe it is, so the models do not raise that.
    reached = [replace(f, models=with_reach(f, protection).models) for f in findings]
    return reconcile(
        store, place, checker, reached, protection, advance, is_for_agents=is_for_agents
    )


def close(
    store: Store, case: Case, checker: Checker, status: Status, reason: str, actor: str = BACKSTAY
) -> None:
    """The check no longer has findings for this case. Other checks may keep it open."""
    if checker != case.found_by:
        if not (case.awaits_checks and case.status.is_open):
            _leave(store, case, checker)
            return
        seen_gone = (replace(s, is_open=s.is_open and s.found_by != checker) for s in case.symptoms)
        case = replace(case, symptoms=tuple(seen_gone)).with_findings_gone(reason)
    elif not case.status.is_open:
        case = replace(case, current=False)
    elif status is Status.RESOLVED and case.open_symptoms:
        case = case.with_findings_gone(reason)
    elif status is Status.DISMISSED:
        case = case.with_findings_waived(reason)
    else:
        case = replace(case, current=False).moved(status, actor, reason)
    store.cases.save(case)


def _case_of_cause(
    store: Store, cases: list[Case], found: tuple[Finding, ...], is_for_agents: bool
) -> Case | None:
    for case in cases:
        if case.status.is_open and not case.awaits_checks and explain_all(case.findings, found):
            # Where two checks see one fault, the one that can quarantine its rows leads.
            gives_way = case.status is Status.ESCALATED and _case_of_symptoms(store, [case], found)
            if not (is_for_agents and gives_way):
                return case
    return None


def _case_of_symptoms(
    store: Store, cases: list[Case], found: tuple[Finding, ...], not_before: datetime | None = None
) -> Case | None:
    """One that was opened before its cause was found. It goes on, with its incident."""
    for case in cases:
        # Drift whose suppression has ended goes back to its case, unless that would revive a
        # decision from before the suppression.
        was_its_own = {f.id for f in found} & {f.id for s in case.suppressed for f in s.findings}
        plans = [
            each for each in store.repairs.of_case(case.id) if each.decisions or not was_its_own
        ]
        is_idle = not (case.is_waiting or plans)
        is_recent = was_its_own or not_before is None or case.opened_at >= not_before
        if case.status.is_open and is_idle and is_recent and explain_all(found, case.findings):
            return case
    return None


def _joined(case: Case, checker: Checker, found: tuple[Finding, ...]) -> Case:
    symptoms = {each.found_by: each for each in case.symptoms} | {checker: Symptoms(checker, found)}
    joined = replace(case, symptoms=tuple(symptoms.values()))
    if not case.answers_for(checker):
        listed = "; ".join(finding.headline for finding in found)
        joined = joined.noting(BACKSTAY, JOINED, f"A check of {checker} found {listed}.")
    return joined.published() if joined != case else joined


def _leave(store: Store, case: Case, checker: Checker) -> None:
    left = replace(case, symptoms=tuple(s for s in case.symptoms if s.found_by != checker))
    if left.awaits_checks and left.status.is_open:
        reason = f"The cause is gone, but {checker} still had findings. Those are in a new case."
        left = left.with_findings_gone(reason)
    store.cases.save(left.republished())


def _with_models(case: Case, protection: ProtectionMap | None) -> Case:
    if protection is None:
        return case
    known = {model.urn: model for model in (*case.models, *protection.models)}
    models = tuple(known[model.urn] for model in case.affected)
    dataset = protection.table(case.source, case.table) or case.dataset
    return replace(case, dataset=dataset, models=models)


def _save(store: Store, before: Case | None, case: Case) -> Case:
    if case != before:
        store.cases.save(case)
    return case
