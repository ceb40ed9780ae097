"""The cases of contracts, goals and gates. The agents get those whose rows can be quarantined."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from backstay.checks.reach import with_reach
from backstay.domain.case import BACKSTAY, OPENED, Case, Status
from backstay.domain.finding import Check, Finding
from backstay.domain.investigation import Investigation
from backstay.domain.schema import TableName
from backstay.tools.store import Store


def keep_open(
    store: Store,
    check: Check,
    about: str,
    place: tuple[str, TableName],
    findings: Sequence[Finding],
    reason: str,
    can_move_rows: bool = False,
) -> Case:
    """The case that answers for these findings, made or brought up to date.

    Unless a playbook can move its rows, it goes to a person, with this reason.
    """
    protection, cases = store.protection_map(), store.cases.current_about(check, about)
    # The rule has said in advance how severe it is, so the models do not raise that.
    reached = tuple(replace(f, models=with_reach(f, protection).models) for f in findings)
    known = next((case for case in cases if (case.source, case.table) == place), None)
    if known and not known.status.is_open:
        if {finding.id for finding in findings} <= {finding.id for finding in known.findings}:
            return known  # A person has closed the case on exactly this.
        store.cases.save(replace(known, current=False))
        known = None
    if known:
        case = replace(known, findings=reached)
        is_new = case.signature != known.signature or known.status is Status.APPLIED
        if known.rebuilds or (is_new and (can_move_rows or known.status is not Status.ESCALATED)):
            case = replace(case, investigation=Investigation(), rebuilds=())
            status = Status.INVESTIGATING if can_move_rows else Status.ESCALATED
            case = case.moved(
                status, BACKSTAY, f"Now it is: {case.title}." if can_move_rows else reason
            )
    else:
        case = Case(
            secrets.token_hex(6), *place, datetime.now(UTC), reached, check=check, about=about
        )
        case = case.noting(BACKSTAY, OPENED, case.title)
        case = case if can_move_rows else case.moved(Status.ESCALATED, BACKSTAY, reason)
    if protection:
        models = tuple(protection.model(model.urn) for model in case.affected)
        case = replace(case, dataset=protection.table(*place) or case.dataset, models=models)
    if case != known:
        case = case.published() if case.dataset else case
        store.cases.save(case)
    return case


def close(store: Store, case: Case, status: Status, actor: str, reason: str) -> None:
    case = replace(case, current=False)
    store.cases.save(case.moved(status, actor, reason) if case.status.is_open else case)
