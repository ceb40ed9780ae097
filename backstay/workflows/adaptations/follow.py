"""Before each scan: which adaptations have taken effect, and what has become of their rows."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from backstay.domain.adaptation import TABLE, Adaptation, Debt, DebtState
from backstay.domain.errors import BackstayError, UnavailableError
from backstay.domain.history import BACKSTAY
from backstay.domain.notification import Notification
from backstay.domain.protection import Owner
from backstay.domain.repair import Repair
from backstay.playbooks.dbt_patch import begin_of
from backstay.playbooks.statements import quoted
from backstay.tools.dbt.project import nodes_of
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
        if _is_settled(workspace, source, repair):
            _update(workspace, repair, replace(repair.debt, state=DebtState.ENDED))
        elif repair.debt.state in (DebtState.HOLDING, DebtState.OUTDATED):
            _look_at_rows(workspace, source, repair, _as_it_was_then(workspace, repair, followed))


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


def _is_settled(workspace: Workspace, source: Source, repair: Repair) -> bool:
    """Whether a person has dealt with it in another way than by a plan."""
    store, adaptation, debt = workspace.store, repair.plan.adaptation, repair.debt
    assert adaptation and debt
    if debt.state is DebtState.PENDING:
        return not store.cases.get(repair.case).status.is_open
    marker = store.baselines.markers(repair.source).get(adaptation.table)
    if marker is None or marker.retired:
        return True
    if adaptation.correction:
        is_in_doubt = debt.state is DebtState.OUTDATED or debt.problem
        return bool(is_in_doubt) and not _is_in_place(source, adaptation, debt)
    pinned = store.baselines.relations(repair.source, [adaptation.table]).get(adaptation.table)
    return adaptation.is_taken_back(repair.pinned, pinned)


def _is_in_place(source: Source, adaptation: Adaptation, debt: Debt) -> bool:
    """Whether a view or a dbt model still has the correction. In doubt, it has."""
    assert adaptation.correction
    start = f"{adaptation.correction.start:%Y-%m-%d %H:%M:%S}"
    try:
        views = take_effect.views_as_they_are(source, dict(debt.views))
        nodes = nodes_of(source) if adaptation.patched else {}
    except BackstayError:
        return True
    texts = [views[name].view if name in views else None for name, _ in debt.views]
    codes = [nodes[name].code for name in adaptation.patched if name in nodes]
    is_in_a_view = any(each is None or start in each.text for each in texts)
    return is_in_a_view or any(begin_of(adaptation.mark) in code for code in codes)


def _as_it_was_then(workspace: Workspace, repair: Repair, followed: list[Repair]) -> str:
    """As SQL: its table, with the columns that it had when the adaptation was made."""
    assert repair.plan.adaptation
    name, template = repair.plan.adaptation.table, TABLE
    for later in followed[followed.index(repair) + 1 :]:
        own, debt = later.plan.adaptation, later.debt
        if own and own.query and debt and debt.state is DebtState.HOLDING and later.table == name:
            name, template = own.table, template.replace(TABLE, f"({own.query} AS later)")
    pinned = workspace.store.baselines.relations(repair.source, [name]).get(name)
    if template == TABLE and pinned and repair.plan.adaptation.correction:
        # A rename that the views have absorbed is accepted, and needs no adaptation.
        then = {each.number: each.name for each in repair.pinned.columns}
        names = {c.name: then[c.number] for c in pinned.columns if c.number in then}
        if pinned.oid == repair.pinned.oid and any(now != old for now, old in names.items()):
            listed = ", ".join(f"{quoted(now)} AS {quoted(old)}" for now, old in names.items())
            template = f"(SELECT {listed} FROM {TABLE})"
    return template.replace(TABLE, quoted(name))


def _look_at_rows(workspace: Workspace, source: Source, repair: Repair, table: str) -> None:
    adaptation = repair.plan.adaptation
    assert repair.debt and adaptation
    started, due = time.monotonic(), workspace.scans.rows_due
    if started < due.get(repair.id, 0):
        return
    debt, correction = replace(repair.debt, problem=None), adaptation.correction
    try:
        if adaptation.reads_as_null:
            nulls = count_rows(source, table, adaptation.reads_as_null)
            debt = replace(debt, null_rows=nulls)
        if correction:
            is_off = not count_rows(source, table, correction.witness)
            since = None if is_off else reverted_at(source, table, correction)
            state = DebtState.OUTDATED if is_off or since else DebtState.HOLDING
            debt = replace(debt, state=state, is_off=is_off, reverted_at=since)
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
