"""The service's work on one case, and which cases are due for it."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from backstay.domain.case import BACKSTAY, Case, CaseSummary, Check, Status
from backstay.domain.finding import ScanRecord, Severity, stable_id
from backstay.domain.repair import Repair, Stage, Tier
from backstay.domain.schema import TableName
from backstay.tools.postgres.source import Source
from backstay.workflows.duty import log
from backstay.workflows.investigate import model_on_demand, take
from backstay.workflows.respond import follow_decisions
from backstay.workflows.scan import check_source
from backstay.workflows.workspace import Workspace

# The pause between tries grows to this many times `retry_seconds`.
_LONGEST_PAUSE = 16


@dataclass(frozen=True)
class Job:
    case: str
    # Jobs with the same table run one at a time.
    table: str
    priority: int
    # What the case needs. While this stays the same, it is tried ever more rarely.
    need: str
    first_pause: float


def attend(workspace: Workspace, case_id: str) -> None:
    """Investigate the case if it needs that, then apply whatever has been approved."""
    store, settings = workspace.store, workspace.settings
    case = store.cases.get(case_id)
    (source,) = workspace.origins(case.source)
    with model_on_demand(workspace, settings.watch.model_calls_per_hour) as model:
        if case.status.awaits_agents and case.is_worth_agents(settings.notifications.min_severity):
            workspace.say(f"Investigating case {case.id}: {case.title}")
            if take(workspace, case.id, source, model, lambda case, event: None):
                assert isinstance(source, Source)
                patience = timedelta(seconds=settings.watch.quiet_seconds)
                check_source(workspace, source, store.protection_map(), patience)
            move = store.cases.get(case.id).last_move
            workspace.say(f"Case {case.id} is {move.action}: {move.reason}")
        awaited = [
            repair for repair in store.repairs.awaited(source.name) if repair.case == case.id
        ]
        repairs = follow_decisions(workspace, source, awaited, model)
    for done in repairs.done:
        workspace.say(f"Applied plan {done.repair.id}, and case {case.id} is {done.case.status}")
    for reason in repairs.refused:
        log.warning(reason, extra={"case": case.id})


def give_up(workspace: Workspace, case_id: str, reason: str) -> None:
    """So that the owners get the bare finding, and the next try waits its turn."""

    def change(case: Case) -> Case:
        is_waiting = case.status is Status.INVESTIGATING
        return case.moved(Status.FAILED, BACKSTAY, reason) if is_waiting else case

    workspace.store.cases.update(case_id, change)


class Agenda:
    """Reads what is due from the store, so that a restart forgets nothing."""

    def __init__(self, workspace: Workspace) -> None:
        self._store, self._settings = workspace.store, workspace.settings
        self._generation = -1
        self.problem: str | None = None
        self._waiting: list[CaseSummary] = []
        self._repairs: list[Repair] = []
        self._scans: dict[str, ScanRecord] = {}
        self._quiet = timedelta(seconds=self._settings.watch.quiet_seconds)
        # When each job may be tried again, and the pause after that.
        self._tried: dict[Job, tuple[float, float]] = {}

    def refresh(self) -> None:
        store, sources = self._store, {**self._settings.sources, **self._settings.lakes}
        self._scans = store.activity.scans()
        if (generation := store.generation()) != self._generation:
            remediating = [
                name
                for name, source in sources.items()
                if {source.tier, *source.tiers.values()} & {Tier.CONTAIN, Tier.REMEDIATE}
            ]
            waiting = store.listings.awaiting_agents(self._settings.notifications.min_severity)
            self._waiting = [case for case in waiting if case.source in sources]
            self._repairs = [
                r for r in store.repairs.to_follow_up(remediating) if r.source in sources
            ]
            self._generation, self.problem = generation, self._first_problem()

    def _first_problem(self) -> str | None:
        for summary in self._waiting:
            if summary.status is Status.FAILED:
                reason = self._store.cases.get(summary.id).last_move.reason
                return f"Case {summary.id} is not investigated. {reason}"
        for repair in self._repairs:
            is_approved = repair.stage in (Stage.APPROVED, Stage.APPLYING)
            if is_approved and (setback := self._store.cases.get(repair.case).setback):
                return f"Case {repair.case} is not repaired. {setback.reason}"
        return None

    def sources_to_scan(self) -> set[str]:
        """Those with a case that has been quiet for long enough, and needs a scan to confirm it."""
        now = datetime.now(UTC)
        return {
            case.source
            for case in self._waiting
            if case.moved_at + self._quiet <= now and not self._is_settled(case)
        }

    def due(self, queued: Collection[str] = ()) -> list[Job]:
        """Most urgent first."""
        jobs, now = self._jobs(), time.monotonic()
        self._tried = {job: self._tried[job] for job in jobs if job in self._tried}
        return [j for j in jobs if j.case not in queued and self._tried.get(j, (0, 0))[0] <= now]

    def hand_out(self, job: Job) -> None:
        _, pause = self._tried.get(job, (0, job.first_pause))
        longest = _LONGEST_PAUSE * self._settings.watch.retry_seconds
        self._tried[job] = time.monotonic() + pause, min(2 * pause, longest)

    def _jobs(self) -> list[Job]:
        retry, now = self._settings.watch.retry_seconds, datetime.now(UTC)
        jobs = [
            Job(r.case, _lock(r.source, r.table), len(Severity), f"{r.id} {r.decisions}", retry)
            for r in self._repairs
        ]
        unchecked = {(u.source, u.table) for scan in self._scans.values() for u in scan.unchecked}
        for case in self._waiting:
            is_retry, table = case.status is Status.FAILED, _lock(case.source, case.table)
            is_early = is_retry and now < case.moved_at + timedelta(seconds=retry)
            if (
                self._is_settled(case)
                and (case.source, case.table) not in unchecked
                and not is_early
            ):
                need = case.status if is_retry else str(case.moved_at)
                jobs.append(Job(case.id, table, case.severity.rank, need, retry if is_retry else 1))
        return jobs

    def _is_settled(self, case: CaseSummary) -> bool:
        """A scan that began after the quiet time found the case as it was."""
        scan = self._scans.get(case.source)
        is_confirmed = scan is not None and scan.started_at >= case.moved_at + self._quiet
        return is_confirmed or case.status is Status.FAILED or case.check is not Check.SCHEMA


def _lock(source: str, table: TableName) -> str:
    return stable_id(source, table.schema, table.name)
