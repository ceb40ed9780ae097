"""Before each scan: which adaptations have taken effect, and what has become of their rows."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from backstay.domain.adaptation import Adaptation, Debt, DebtState
from backstay.domain.errors import UnavailableError
from backstay.domain.history import BACKSTAY
from backstay.domain.notification import Notification
from backstay.domain.protection import Owner
from backstay.domain.repair import Repair
from backstay.tools.postgres.adapted_rows import count_rows, reverted_at
from backstay.tools.postgres.source import Source
from backstay.workflows.adaptations import take_effect
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace

# A service spends no more than this share of its time on one adaptation's rows.
_SHARE_OF_THE_TIME = 1 / 20
# Values that are corrected twice are urgent, and values that read as null are not.
_CORRECTION_SECONDS, _NULL_SECONDS = 1, 600


def follow_adaptations(workspace: Workspace, source: Source) -> None:
    followed = [each for each in workspace.store.repairs.followed(source.name) if each.debt]
    with suppress(UnavailableError):  # The scan reports that.
        # All are judged first, since several may wait for the same view.
        for repair in list(_newly_in_effect(workspace, source, followed)):
            _hold(workspace, source, repair)
    for repair in followed:
        assert repair.debt and repair.plan.adaptation
        if _is_settled(workspace, repair):
            _update(workspace, repair, replace(repair.debt, state=DebtState.ENDED))
        elif repair.debt.state in (DebtState.HOLDING, DebtState.OUTDATED):
            _look_at_rows(workspace, source, repair, repair.plan.adaptation)


def _newly_in_effect(
    workspace: Workspace, source: Source, followed: list[Repair]
) -> Iterator[Repair]:
    for repair in followed:
        assert repair.debt and repair.plan.adaptation
        is_pending = repair.debt.state is DebtState.PENDING
        if is_pending and take_effect.is_in_effect(workspace, source, repair.plan.adaptation):
            yield repair


def _hold(workspace: Workspace, source: Source, repair: Repair) -> None:
    store, adaptation, debt = workspace.store, repair.plan.adaptation, repair.debt
    assert adaptation and debt
    change = take_effect.table_as_it_is(workspace, source, repair)
    views = take_effect.views_as_they_are(source, adaptation.patched)
    change = replace(change, pins=(*change.pins, *take_effect.pins_of(workspace, repair, views)))
    with store.transaction():
        if store.repairs.get(repair.id) == repair:
            reason = f"The adaptation of plan {repair.id} has taken effect."
            repair = change.record_for(workspace, repair, actor=debt.owner, reason=reason)
            store.repairs.save(take_effect.in_effect(workspace, repair))
            case = store.cases.get(repair.case).noting(BACKSTAY, "took effect", reason)
            rebuild = "The case closes once its checks find the models' features right again."
            store.cases.save(replace(case, left_to_do=rebuild if case.left_to_do else ""))


def _is_settled(workspace: Workspace, repair: Repair) -> bool:
    """Whether a person has dealt with it in another way than by a plan."""
    store, adaptation, debt = workspace.store, repair.plan.adaptation, repair.debt
    assert adaptation and debt
    if debt.state is DebtState.PENDING:
        return not store.cases.get(repair.case).status.is_open
    marker = store.baselines.markers(repair.source).get(adaptation.table)
    if marker is None or marker.retired:
        return True
    if debt.state is DebtState.OUTDATED:
        return marker.version != debt.baseline_version
    pinned = store.baselines.relations(repair.source, [adaptation.table]).get(adaptation.table)
    return adaptation.is_taken_back(repair.pinned, pinned)


def _look_at_rows(
    workspace: Workspace, source: Source, repair: Repair, adaptation: Adaptation
) -> None:
    assert repair.debt
    started, due = time.monotonic(), workspace.scans.rows_due
    if started < due.get(repair.id, 0):
        return
    debt, correction = replace(repair.debt, problem=None), adaptation.correction
    try:
        if adaptation.reads_as_null:
            nulls = count_rows(source, adaptation.table, adaptation.reads_as_null)
            debt = replace(debt, null_rows=nulls)
        if correction:
            is_backfilled = not count_rows(source, adaptation.table, correction.witness)
            since = None if is_backfilled else reverted_at(source, adaptation.table, correction)
            state = DebtState.OUTDATED if is_backfilled or since else DebtState.HOLDING
            version = workspace.store.baselines.markers(source.name)[repair.table].version
            debt = replace(debt, state=state, is_backfilled=is_backfilled, reverted_at=since)
            debt = replace(debt, baseline_version=version)
    except UnavailableError as error:
        debt = replace(debt, problem=str(error))
    least = _CORRECTION_SECONDS if correction else _NULL_SECONDS
    due[repair.id] = started + max((time.monotonic() - started) / _SHARE_OF_THE_TIME, least)
    if debt != repair.debt:
        _update(workspace, repair, debt)


def _update(workspace: Workspace, repair: Repair, debt: Debt) -> None:
    store = workspace.store
    assert repair.debt
    with store.transaction():
        if store.repairs.get(repair.id) != repair:
            return
        store.repairs.save(updated := replace(repair, debt=debt))
        # Its owners hear of the first such row, and then of each tenfold.
        if len(str(debt.null_rows or "")) > len(str(repair.debt.null_rows or "")):
            dataset = store.cases.get(repair.case).dataset
            people = [Owner.called(debt.owner), *(dataset.owners if dataset else ())]
            title = f"Values of {repair.table} read as null"
            news = Notification(
                title, (updated.standing,), False, f"case?id={repair.case}", "backstay scan"
            )
            recipients.post(workspace, f"adaptation-{repair.id}", people, news)
