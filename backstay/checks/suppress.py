"""Matches suppressions to findings, and applies them. Every check uses this."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING

from backstay.domain.finding import Finding, Scan, Severity, Suppressed
from backstay.domain.kind import Check, Kind
from backstay.domain.suppression import Suppression, SuppressionState

if TYPE_CHECKING:
    from backstay.domain.health import GoalHealth
    from backstay.domain.result import Result


def folded(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).lower()


def kinds_by_name() -> dict[str, Kind]:
    return {folded(kind): kind for kind in Kind}


@dataclass(frozen=True)
class _Outcome:
    # With a lower severity, if the suppression gives it one.
    finding: Finding
    suppression: Suppression | None = None
    state: SuppressionState = SuppressionState.UNUSED

    @property
    def is_hidden(self) -> bool:
        return self.state is SuppressionState.ACTIVE

    @property
    def note(self) -> str | None:
        return self.suppression.explain(self.state) if self.suppression else None


def suppress_drift(scan: Scan, suppressions: Sequence[Suppression], today: date) -> Scan:
    """Each suppression of drift is reported with what became of it, so that none is forgotten."""
    if not suppressions:
        return scan
    outcomes, reported = [_outcome(f, suppressions, today) for f in scan.findings], []
    drift = _kinds_of(Check.SCHEMA)
    for each in suppressions:
        if folded(each.kind) in drift:
            own = [outcome for outcome in outcomes if outcome.suppression is each]
            states = {outcome.state for outcome in own} | {SuppressionState.UNUSED}
            state = min(states, key=list(SuppressionState).index)
            hidden = tuple(outcome.finding for outcome in own if outcome.is_hidden)
            state = SuppressionState.EXPIRED if each.until < today else state
            reported.append(Suppressed(each, state, hidden))
    left = tuple(outcome.finding for outcome in outcomes if not outcome.is_hidden)
    return replace(scan, findings=left, suppressed=tuple(reported))


def suppress_result(
    result: Result, suppressions: Sequence[Suppression], today: date, batch: str | None = None
) -> Result:
    """Applies the suppressions to the result of a contract's rule or of a gate's check."""
    from backstay.domain.contract import Move

    if result.holds:
        return result
    outcome = _outcome(result.finding, suppressions, today, batch)
    # Only a gate acts on a move, and the watchdog never overrides one.
    if outcome.state is SuppressionState.LOWERING and result.move.blocks and batch is not None:
        result = replace(result, move=Move.REVIEW)
    return replace(
        result, finding=outcome.finding, suppression=outcome.note, is_suppressed=outcome.is_hidden
    )


def suppress_goal(
    health: GoalHealth, finding: Finding, suppressions: Sequence[Suppression], today: date
) -> tuple[GoalHealth, Finding]:
    if not health.is_missed:
        return health, finding
    outcome = _outcome(finding, suppressions, today)
    health = replace(health, suppression=outcome.note, is_suppressed=outcome.is_hidden)
    return health, outcome.finding


def idle_suppressions(
    suppressions: Sequence[Suppression], results: Sequence[Result], today: date
) -> list[str]:
    """Notes for the watchdog's report on suppressions that have expired or match nothing."""
    notes, broken = [], [result.finding for result in results if not result.holds]
    of_other_checks = _kinds_of(Check.SCHEMA, Check.GOAL)
    for each in suppressions:
        is_elsewhere = each.batch or folded(each.kind) in of_other_checks
        subject = f"{each.file}:{each.line}: the suppression"
        if each.until < today:
            notes.append(f"{subject} expired on {each.until}.")
        elif not (is_elsewhere or any(_matches(each, finding) for finding in broken)):
            notes.append(f"{subject} matches no violation in this run.")
    return notes


def _outcome(
    finding: Finding, suppressions: Sequence[Suppression], today: date, batch: str | None = None
) -> _Outcome:
    fitting = (s for s in suppressions if _matches(s, finding) and s.batch in (None, batch))
    best = max(fitting, key=lambda s: (s.until >= today, not s.only_lowers, s.until), default=None)
    if best is None:
        return _Outcome(finding)
    if best.until < today:
        return _Outcome(finding, best, SuppressionState.EXPIRED)
    if finding.severity is Severity.CRITICAL:
        return _Outcome(finding, best, SuppressionState.OVERRULED)
    if not best.only_lowers:
        return _Outcome(finding, best, SuppressionState.ACTIVE)
    if finding.severity is not Severity.HIGH:
        return _Outcome(finding)
    return _Outcome(replace(finding, severity=Severity.MEDIUM), best, SuppressionState.LOWERING)


def _kinds_of(*checks: Check) -> set[str]:
    return {name for name, kind in kinds_by_name().items() if kind.check in checks}


def _matches(suppression: Suppression, finding: Finding) -> bool:
    names = {folded(finding.kind)}
    # For any other finding, `constraint` is a database's constraint, or a related table.
    if finding.kind.check in (Check.CONTRACT, Check.GATE):
        names.add(folded(finding.constraint or ""))
    if finding.diff is not None:  # Whatever an edit of a view does to its columns.
        names.add(folded(Kind.VIEW_CHANGED))
    column = (suppression.column or "").replace('"', "").lower()
    return (
        finding.table.is_called(suppression.table)
        and column in ("", (finding.column or "").lower())
        and folded(suppression.kind) in names
        and suppression.source in (None, finding.source)
    )
