"""Which cases are due for the service's work, in which order, and which are held up."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from backstay.domain.case import Case
from backstay.domain.case_summary import CaseSummary
from backstay.domain.finding import ScanRecord, Severity, stable_id
from backstay.domain.history import Status
from backstay.domain.kind import Check
from backstay.domain.repair import Repair, Stage, Tier
from backstay.workflows.cases.widespread import still_gathering
from backstay.workflows.publishing import slow_cases
from backstay.workflows.repairs.rehearse_again import unrehearsed_plan
from backstay.workflows.workspace import Workspace

# The pause between tries grows to this many times `retry_seconds`.
_LONGEST_PAUSE = 16
# A rehearsal reads the table's rows, and what it lacks may never come.
_LONGEST_REHEARSAL_PAUSE = 128
_REPAIR_RANK = len(Severity)


@dataclass(frozen=True)
class Job:
    case: str
    # Jobs with the same table run one at a time.
    table: str
    rank: int
    # What the case needs. While this stays the same, it is tried ever more rarely.
    need: str
    first_pause: float
    is_retry: bool = False
    rehearses: bool = False


@dataclass(frozen=True)
class _Attempt:
    ended: float
    pause: float


class CaseSchedule:
    """Reads what is due from the store, so that a restart forgets nothing."""

    def __init__(self, workspace: Workspace) -> None:
        self._store, self._settings = workspace.store, workspace.settings
        self._sources = {source.name: source.settings for source in workspace.scanned_if_any}
        self._generation = -1
        self._waiting: list[CaseSummary] = []
        self._failures: dict[str, str] = {}
        self._setback: str | None = None
        self._outage: str | None = None
        self._repairs: list[Repair] = []
        self._rehearsals: list[Job] = []
        self._scans: dict[str, ScanRecord] = {}
        self._gathering: dict[str, set[str]] = {}
        self._quiet = timedelta(seconds=self._settings.watch.quiet_seconds)
        self._tries: dict[Job, _Attempt] = {}

    def refresh(self) -> None:
        store, sources = self._store, self._sources
        earlier, self._scans = self._scans, store.activity.scans()
        for name, scan in self._scans.items():
            if scan != earlier.get(name):
                self._gathering[name] = still_gathering(store, name, scan.started_at)
        if (generation := store.generation()) == self._generation:
            return
        remediating = [
            name
            for name, source in sources.items()
            if {source.tier, *source.tiers.values()} & {Tier.CONTAIN, Tier.REMEDIATE}
        ]
        waiting = store.listings.awaiting_agents(self._settings.notifications.min_severity)
        self._waiting = [case for case in waiting if case.source in sources]
        self._repairs = [r for r in store.repairs.to_follow_up(remediating) if r.source in sources]
        self._rehearsals = [
            self._job(case.id, case, case.severity.rank, plan.id, is_retry=True, rehearses=True)
            for case in map(store.cases.get, store.listings.maybe_unrehearsed())
            if case.source in sources and (plan := unrehearsed_plan(store, case))
        ]
        self._failures = {
            case.id: store.cases.get(case.id).last_move.reason
            for case in self._waiting
            if case.status is Status.FAILED
        }
        self._generation, self._setback = generation, self._first_setback()

    @property
    def problem(self) -> str | None:
        return self._first_failure(self._waiting) or self._setback

    def outage(self) -> str | None:
        """Why the agents make no progress. A source that goes down does not change the answer."""
        self._outage = self._hold_up(
            self._waiting if self._outage else self._checked(self._waiting)
        )
        return self._outage

    def _hold_up(self, ready: list[CaseSummary]) -> str | None:
        if failure := self._first_failure(ready):
            return failure
        overdue = datetime.now(UTC) - self._quiet - slow_cases.PATIENCE
        late = next((case for case in ready if case.moved_at < overdue), None)
        if late and slow_cases.are_agents_stuck(self._store):
            return f"Case {late.id} waits. {slow_cases.STUCK}"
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
        """By priority, and within one the job that has gone longest without a try."""
        jobs, now = self._jobs(), time.monotonic()
        self._tries = {job: self._tries[job] for job in jobs if job in self._tries}
        for job in jobs:
            if job.rehearses:  # It has only just failed, for all that is known.
                self._tries.setdefault(job, _Attempt(now, job.first_pause))
            # A pause counts from the end of a try, or one that hangs would leave no pause at all.
            if job.case in queued and job in self._tries:
                self._tries[job] = replace(self._tries[job], ended=now)
        tries = {
            job: self._tries.get(job, _Attempt(0, 0)) for job in jobs if job.case not in queued
        }
        ready = [job for job, last in tries.items() if last.ended + last.pause <= now]
        return sorted(ready, key=lambda job: (-self.priority(job), tries[job].ended))

    def priority(self, job: Job) -> int:
        """Repairs, then cases by severity. Within each, what is untried goes first."""
        return 2 * job.rank + (not (job.is_retry or job in self._tries))

    def tried(self, job: Job) -> None:
        factor = _LONGEST_REHEARSAL_PAUSE if job.rehearses else _LONGEST_PAUSE
        pause = 2 * self._tries[job].pause if job in self._tries else job.first_pause
        longest = factor * self._settings.watch.retry_seconds
        self._tries[job] = _Attempt(time.monotonic(), min(pause, longest))

    def _jobs(self) -> list[Job]:
        jobs, now = [], datetime.now(UTC)
        for repair in self._repairs:
            need = f"{repair.id} {repair.plan.status} {repair.decisions}"
            jobs.append(self._job(repair.case, repair, _REPAIR_RANK, need))
        for case in self._checked(self._waiting):
            if case.status is Status.FAILED:
                job = self._job(case.id, case, case.severity.rank, case.status, is_retry=True)
                # The first try was another job's, or another process's.
                ended = time.monotonic() - max(0, (now - case.moved_at).total_seconds())
                self._tries.setdefault(job, _Attempt(ended, job.first_pause))
                jobs.append(job)
            elif self._is_settled(case) and case.id not in self._gathering.get(case.source, ()):
                job = self._job(case.id, case, case.severity.rank, str(case.moved_at))
                jobs.append(replace(job, first_pause=1))
        return jobs + self._rehearsals

    def _job(
        self, case_id: str, on: Case | CaseSummary | Repair, rank: int, need: str, **flags: bool
    ) -> Job:
        table = stable_id(on.source, on.table.schema, on.table.name)
        return Job(case_id, table, rank, need, self._settings.watch.retry_seconds, **flags)

    def _checked(self, cases: list[CaseSummary]) -> list[CaseSummary]:
        listed = (item for scan in self._scans.values() for item in scan.unchecked)
        unchecked = {(u.source, u.table) for u in listed if not u.is_stale}
        return [case for case in cases if (case.source, case.table) not in unchecked]

    def _first_failure(self, cases: list[CaseSummary]) -> str | None:
        failed = next((case.id for case in cases if case.id in self._failures), None)
        return failed and f"Case {failed} is not investigated. {self._failures[failed]}"

    def _first_setback(self) -> str | None:
        for repair in self._repairs:
            is_approved = repair.stage in (Stage.APPROVED, Stage.APPLYING)
            if is_approved and (setback := self._store.cases.get(repair.case).setback):
                return f"Case {repair.case} is not repaired. {setback.reason}"
        return None

    def _is_settled(self, case: CaseSummary) -> bool:
        """A scan that began after the quiet time found the case as it was."""
        scan = self._scans.get(case.source)
        is_confirmed = scan is not None and scan.started_at >= case.moved_at + self._quiet
        return is_confirmed or case.status is Status.FAILED or case.check is not Check.SCHEMA
