"""Deletes the old records that nothing needs any more. Decisions are never among them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from sqlalchemy import Column, func, select

from backstay.domain.batch import Batch
from backstay.domain.errors import BusyError
from backstay.domain.finding import stable_id
from backstay.domain.kind import Check
from backstay.domain.notification import Delivery
from backstay.domain.watchdog import Streak
from backstay.tools.store.cases import OPEN
from backstay.tools.store.database import Database, stamp
from backstay.tools.store.records import Condition, Records, documents
from backstay.tools.store.tables import (
    assertions,
    batches,
    cases,
    deliveries,
    events,
    model_calls,
    reports,
    streaks,
)
from backstay.tools.system.documents import from_json

T = TypeVar("T")

# So that years of backlog never hold the write lock for long.
_ROWS_AT_ONCE = 200


class Pruning(Records):
    """Each method deletes one kind of record from before the cutoff, and gives how many."""

    def __init__(self, database: Database, cutoff: datetime) -> None:
        super().__init__(database)
        self._cutoff, self._before = cutoff, stamp(cutoff)
        self._is_long_closed = cases.c.status.not_in(OPEN) & (cases.c.moved_at < self._before)

    def reports(self) -> int:
        """The latest of each kind stays: the next run and the daily schedule start from them."""
        latest = select(func.max(reports.c.at)).group_by(
            reports.c.is_stopped, reports.c.is_scheduled
        )
        unsent = select(assertions.c.pending).where(assertions.c.pending.is_not(None))
        is_old = (reports.c.at < self._before) & reports.c.at.not_in(latest.correlate(None))
        return self._delete(reports.c.id, is_old & reports.c.id.not_in(unsent))

    def batches(self, history_of: Callable[[str], int]) -> int:
        """`history_of` gives the number of earlier batches that a pipeline's gates learn from."""
        column, by_pipeline = batches.c, defaultdict(list)
        old = select(column.pipeline, column.id, column.is_sound).where(
            column.first_at < self._before
        )
        in_cases = select(cases.c.about, ~self._is_long_closed).where(
            cases.c.found_by == Check.GATE, cases.c.is_current
        )
        with self._database.reading():
            for pipeline, *row in self._rows(old.order_by(column.first_at.desc())):
                by_pipeline[pipeline].append(row)
            may_run_again = dict(self._rows(in_cases))
        deleted = 0
        for pipeline, rows in by_pipeline.items():
            # Any newer batch that is run again is compared with those before it.
            wanted, spare = history_of(pipeline), []
            for batch_id, is_sound in rows:
                name = f"{pipeline}/{batch_id}"
                if is_sound and wanted:
                    wanted -= 1
                elif name not in may_run_again:
                    spare.append(batch_id)
                if may_run_again.get(name):
                    wanted = history_of(pipeline)
            deleted += sum(self._batches(pipeline, ids) for ids in _in_parts(spare))
        return deleted

    def events(self) -> int:
        """The case itself keeps each agent's reasoning, tool calls and model calls."""
        closed = select(cases.c.id).where(self._is_long_closed)
        return self._delete(events.c.case_id, events.c.case_id.in_(closed))

    def checkpoints(self) -> int:
        """Left by investigations that broke off. A thread's name starts with its case's id."""
        deleted = 0
        for thread in sorted(self._database.threads()):
            case_id = thread.partition("-")[0]
            if self._has_long_closed(case_id):
                # An undo may open the case again just now.
                with suppress(BusyError), self._database.lock(f"case-{case_id}", wait=False):
                    if self._has_long_closed(case_id):
                        with self._database.checkpoints() as saver:
                            saver.delete_thread(thread)
                        deleted += 1
        return deleted

    def model_calls(self) -> int:
        return self._delete(model_calls.c.id, model_calls.c.at < self._before)

    def deliveries(self) -> int:
        """A sent notification stays for as long as it prevents a duplicate."""
        column = deliveries.c
        standing = select(cases.c.id).where(
            ~self._is_long_closed | (cases.c.told < cases.c.entries)
        )
        unsent = select(column.case_id).where(column.due_at.is_not(None)).correlate(None)
        # SQLite would give the highest number out again, and records refer to these numbers.
        highest = select(func.max(column.id)).correlate(None).scalar_subquery()
        is_spare = column.case_id.not_in(standing) & column.case_id.not_in(unsent)
        old = self._old_deliveries(is_spare & (column.id < highest))
        if not old:
            return 0
        kept = select(batches.c.pipeline, batches.c.id).where(batches.c.first_at < self._before)
        topics = {stable_id(f"{pipeline}/{key}") for pipeline, key in self._rows(kept)}
        violations = self._documents(Streak, documents(streaks))
        told = {number for streak in violations for number in streak.deliveries}
        spare = [number for number, topic in old if number not in told and topic not in topics]
        return sum(self._delete(column.id, is_spare & column.id.in_(p)) for p in _in_parts(spare))

    def _old_deliveries(self, condition: Condition) -> list[tuple[int, str]]:
        """Their numbers are in the order of time, so the reading ends at the first recent one."""
        query = select(deliveries.c.id, deliveries.c.document).where(condition)
        query = query.order_by(deliveries.c.id).limit(_ROWS_AT_ONCE)
        old: list[tuple[int, str]] = []
        while True:
            rows = self._rows(query.where(deliveries.c.id > (old[-1][0] if old else 0)))
            for number, document in rows:
                if (delivery := from_json(Delivery, document)).created_at >= self._cutoff:
                    return old
                old.append((number, delivery.case))
            if len(rows) < _ROWS_AT_ONCE:
                return old

    def _batches(self, pipeline: str, ids: Sequence[str]) -> int:
        """Keeps those that a person released, that had rows moved, or that ran again lately."""
        with self._database.writing():
            is_here = batches.c.pipeline == pipeline
            query = documents(batches, is_here, batches.c.id.in_(ids))
            spare = [
                batch.id
                for batch in self._documents(Batch, query)
                if batch.at < self._cutoff and not (batch.release or batch.quarantine)
                if not (batch.earlier_quarantines or batch.last_judged)
            ]
            return self._delete(batches.c.id, is_here & batches.c.id.in_(spare))

    def _has_long_closed(self, case_id: str) -> bool:
        return bool(self._count(cases, cases.c.id == case_id, self._is_long_closed))

    def _delete(self, key: Column[T], condition: Condition) -> int:
        """Takes the write lock only if there is something to delete."""
        deleted = 0
        for part in _in_parts(self._values(select(key).where(condition).distinct())):
            with self._database.changing() as connection:
                statement = key.table.delete().where(key.in_(part), condition)
                deleted += connection.execute(statement).rowcount
        return deleted


def _in_parts(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _ROWS_AT_ONCE] for start in range(0, len(items), _ROWS_AT_ONCE))
