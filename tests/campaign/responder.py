"""The process that meets the fault. It responds and approves, as an operator would, until done."""

import itertools
import os
import resource
import signal
import socket
import traceback
from contextlib import suppress

import psycopg
from sqlalchemy import Engine, event

import backstay.agents.graph
import backstay.tools.iceberg.quarantine  # noqa: F401
from backstay.domain.errors import BackstayError
from backstay.domain.history import Status
from backstay.domain.plan import HazardKind
from backstay.domain.repair import Stage
from backstay.domain.strategy import Strategy
from backstay.settings import load_settings
from backstay.workflows.approval import by_person
from backstay.workflows.contracts.watchdog import watchdog
from backstay.workflows.quarantine import review_rows
from backstay.workflows.repairs.apply import undo
from backstay.workflows.repairs.plan import make_plans
from backstay.workflows.response.respond import respond
from backstay.workflows.workspace import Workspace

ROUNDS = 8
STORE_ROLE = "keeper"
OPERATOR = {"actor": "operator", "reason": "The campaign."}


def run(folder, parent, fault=None, at=None):
    """Tells the parent how many steps it took, and of any error that has no message for a user."""
    os.chdir(folder)
    steps, crash = _Steps(parent, fault, at), None
    try:
        for _ in range(ROUNDS):
            with suppress(BackstayError):
                if _operate(Workspace(load_settings(), lambda _: None), steps):
                    break
            if steps.has_struck and fault == "full disk":
                break
    except Exception:  # noqa: BLE001
        crash = traceback.format_exc()
    parent.send(("done", steps.counts, crash))


def _operate(workspace, steps):
    store = workspace.store
    if workspace.settings.lakes and not store.cases.with_status(list(Status)):
        watchdog(workspace)
    approved = [r.plan for r in store.repairs.awaited("shop") if r.stage is Stage.APPROVED]
    is_online = any(not each.long_lock_megabytes for each in workspace.settings.sources.values())
    steps.is_repairing = any(plan.stages or not is_online for plan in approved)
    response = respond(workspace)
    steps.is_repairing = False
    for case in store.cases.open():
        plan, repair = case.investigation.plan, None
        is_unrehearsed = plan and any(h.kind is HazardKind.UNREHEARSED for h in plan.hazards)
        if case.status is Status.ESCALATED or case.setback or is_unrehearsed:
            repair = next(iter(make_plans(workspace, quarantines=True).repairs), None)
        elif case.status is Status.REVIEWED and not plan.is_manual:
            repair = store.repairs.get(plan.id)
        if repair and any(each.kind is HazardKind.LONG_LOCK for each in repair.plan.hazards):
            repair = _online(workspace)
        if repair and repair.stage is Stage.PROPOSED:
            by_person.approve(workspace, repair.id, accept=["column_order"], **OPERATOR)
        if workspace.settings.lakes and case.status is Status.APPLIED:
            watchdog(workspace)
    if store.cases.open() or store.cases.with_pending_incident() or response.report.exit_code:
        return False
    for quarantined in store.quarantined_rows.open() if workspace.settings.lakes else ():
        if quarantined.pending or quarantined.held == quarantined.rows:
            review_rows.reinstate(workspace, quarantined.id, rows="1", **OPERATOR)
    return not store.quarantined_rows.unsettled()


def _online(workspace):
    """A plan that was refused part of the way is undone before the next is made."""
    for repair in workspace.store.repairs.followed("shop"):
        if repair.stage is Stage.PROPOSED:
            undo(workspace, repair.id, **OPERATOR)
    return next(iter(make_plans(workspace, strategy=Strategy.REVERT).repairs), None)


class _Steps:
    """A step is a round trip to any PostgreSQL, or a commit to the store or the lake's catalog."""

    def __init__(self, parent, fault, at):
        self._parent, self._fault, self._at = parent, fault, at
        self._numbers = {kind: itertools.count(1) for kind in ("any", "source", "repair", "store")}
        self.counts, self.is_repairing, self.has_struck = {}, False, False
        wait = psycopg.Connection.wait

        def waiting(connection, *arguments, **options):
            # The fault comes once the server has done the work, and before Backstay hears of it.
            result = wait(connection, *arguments, **options)
            if connection.closed:
                return result
            self._step("any", connection)
            if connection.info.user == STORE_ROLE:
                self._step("store", connection)
            else:
                self._step("source", connection)
                if self.is_repairing:
                    self._step("repair", connection)
            return result

        psycopg.Connection.wait = waiting
        event.listen(Engine, "commit", lambda _: self._step("any"))

    def _step(self, kind, connection=None):
        self.counts[kind] = next(self._numbers[kind])
        if (kind, self.counts[kind]) != self._at:
            return
        self.has_struck = True
        self._parent.send(("struck",))
        if self._fault == "kill -9":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self._fault == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        elif self._fault in ("cut connection", "cut store connection"):
            with socket.socket(fileno=os.dup(connection.fileno())) as line:
                line.shutdown(socket.SHUT_RDWR)
            connection.pgconn.exec_(b"")
            raise psycopg.OperationalError("the connection is lost")
        else:
            self._parent.send((self._fault,))
            self._parent.recv()
