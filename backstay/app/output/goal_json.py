"""The JSON of goals, quarantine and the report. Scripts depend on these keys."""

from datetime import UTC, datetime

from backstay.app.output.as_json import Document, place
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.quarantine import Escape, QuarantinedRows, Transfer
from backstay.domain.ranges import as_text
from backstay.tools.system.documents import to_plain
from backstay.workflows.reports.scorecard import Scorecard


def table(item: TableHealth) -> Document:
    return place(item.source, item.table) | {
        "contract": item.contract,
        "models": item.models,
        "time": item.time_column,
        "time_inferred": item.is_time_inferred,
        "notes": item.notes,
        "profiled_at": item.profiled_at,
        "snapshot": item.metadata and _long_id(item.metadata.snapshot),
        "hints": [hint.signal.text for hint in item.hints],
        "goals": list(map(_goal, item.goals)),
        "case": item.case,
    }


def quarantined(item: QuarantinedRows) -> Document:
    return place(item.source, item.table) | {
        "id": item.id,
        "status": item.state,
        "quarantine_table": item.quarantine_table.name,
        "playbook": item.playbook,
        "detector": item.detector,
        "rows": item.rows,
        "held": item.held,
        "held_numbers": as_text(item.held_ranges),
        "review_by": item.review_by,
        "overdue": item.is_overdue(datetime.now(UTC)),
        "case": item.case,
        "history": list(map(_transfer, item.history)),
    }


def escape(item: Escape) -> Document:
    own = {"at": item.at, "actor": item.actor, "reason": item.reason}
    return place(item.source, item.table) | own


def scorecard(found: Scorecard) -> Document:
    return {
        "days": found.days,
        "tables": list(map(table, found.tables)),
        "backlog": {
            "rows": found.rows_held,
            "overdue": len(found.overdue),
            "batches": list(map(quarantined, found.backlog)),
        },
        "containment": {
            "count": len(found.containments),
            "median_seconds": found.median_containment,
            "longest_seconds": max(found.containments, default=None),
        },
        "escapes": list(map(escape, found.escapes)),
        "actions": [to_plain(each) | place(each.source, each.table) for each in found.records],
        "supervision": to_plain(found.supervision),
        "promotions": found.promotions,
    }


def _goal(item: GoalHealth) -> Document:
    goal = item.goal
    return {
        "goal": goal.kind,
        "columns": goal.columns,
        "priority": goal.priority,
        "severity": item.severity if item.is_missed else None,
        "inferred": goal.is_inferred,
        "accepts": item.band or None,
        "too_wide": item.is_too_wide,
        "invariant": goal.is_invariant,
        "status": item.standing,
        "health": item.score,
        "note": item.note,
        "signals": to_plain(item.signals),
        "periods": item.periods,
        "suppression": item.suppression,
    }


def _long_id(number: int | None) -> str | None:
    """Many readers of JSON would round a number of 64 bits."""
    return None if number is None else str(number)


def _transfer(item: Transfer) -> Document:
    return {
        "at": item.at,
        "action": item.action,
        "rows": item.rows,
        "numbers": as_text(item.ranges or ((1, item.rows),)),
        "paused": item.paused,
        "actor": item.actor,
        "reason": item.reason,
        "snapshot": _long_id(item.snapshot),
        "correction": item.correction,
    }
