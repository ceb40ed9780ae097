"""Drift that hits many tables alike has one cause, so the agents investigate only a few of them."""

import shlex
from collections import defaultdict
from datetime import datetime, timedelta

from backstay.domain.case import WIDESPREAD_TABLES, Case
from backstay.domain.finding import Severity
from backstay.domain.history import BACKSTAY, WIDESPREAD, Status
from backstay.domain.kind import Kind
from backstay.tools.store import Store

INVESTIGATED = 3
_TOGETHER = timedelta(minutes=10)
# People are not kept waiting for the end of a migration that takes longer than this.
_LONGEST_WAIT = timedelta(seconds=30)


def set_widespread_apart(store: Store, source: str, now: datetime, quiet: timedelta) -> None:
    """It waits until no table has joined them for `quiet`, so that one message names them all."""
    for cases in _groups(store, source, now):
        if times := [case.drifted_at for case in cases if _is_new(case)]:
            is_over = not quiet or max(times) <= now - quiet
            if is_over or min(times) <= now - _LONGEST_WAIT:
                _set_apart(store, cases)


def still_gathering(store: Store, source: str, now: datetime) -> set[str]:
    """The ids of the cases that a later scan will set apart. The agents leave them until then."""
    return {case.id for cases in _groups(store, source, now) for case in cases if _is_new(case)}


def _groups(store: Store, source: str, now: datetime) -> list[list[Case]]:
    alike: dict[Kind, list[Case]] = defaultdict(list)
    for case in store.cases.current(source).values():
        is_recent = case.status.is_open and case.drifted_at > now - _TOGETHER
        if is_recent and case.severity is not Severity.LOW:
            alike[case.worst.kind].append(case)
    return [cases for cases in alike.values() if len(cases) >= WIDESPREAD_TABLES]


def _is_new(case: Case) -> bool:
    return case.status.awaits_agents and not case.is_widespread


def _set_apart(store: Store, cases: list[Case]) -> None:
    new = sorted(
        filter(_is_new, cases), key=lambda c: (-c.severity.rank, -len(c.affected), c.table)
    )
    taken = [
        c for c in cases if not _is_new(c) and (c.investigation.agents or c.status.awaits_agents)
    ]
    examples = [case.id for case in (*taken, *new)][:INVESTIGATED]
    fact = f"{len(cases):,} tables have changed in the same way at about the same time."
    reason = f"{fact} The agents investigate only the cases {', '.join(examples)}."
    for case in new:
        case = case.noting(BACKSTAY, WIDESPREAD, fact)
        if case.id not in examples:
            command = shlex.join(["backstay", "plan", str(case.table)])
            advice = f"{reason} For a repair, run `{command}`."
            case = case.moved(Status.ESCALATED, BACKSTAY, advice).published()
        store.cases.save(case)
