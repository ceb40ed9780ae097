"""Drift in a view's definition, and whether drift upstream explains it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from backstay.checks.drift.columns import renamed_labels
from backstay.checks.drift.meaning import Allowances, same_meaning, same_stamp
from backstay.domain.finding import Finding, Kind, Severity
from backstay.domain.schema import Relation, TableName

# Changes that PostgreSQL allows only once the views on top are dropped.
_DISPLACING = {
    Kind.TYPE_CHANGED,
    Kind.COLLATION_CHANGED,
    Kind.ENUM_CHANGED,
    Kind.COLUMN_DROPPED,
    Kind.COLUMN_REPLACED,
    Kind.COLUMN_REWRITTEN,
    Kind.TABLE_DROPPED,
    Kind.TABLE_REPLACED,
}
_SEEN_BY_VIEWS = _DISPLACING | {Kind.COLUMN_ADDED, Kind.COLUMN_RENAMED, Kind.TABLE_RENAMED}

DROPPED = "dropped"


@dataclass(frozen=True)
class Ripple:
    """A finding as it appears to the views that read a relation."""

    finding: str
    kind: Kind
    column: str | None = None
    renamed_to: str | None = None
    labels: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class ViewComparison:
    finding: Finding | None = None
    # The upstream findings that explain the change, and what the change is.
    causes: frozenset[str] = frozenset()
    change: str = ""
    ripples: tuple[Ripple, ...] = ()


def ripples_of(
    findings: Sequence[Finding], pinned: Relation, live: Relation | None
) -> list[Ripple]:
    ripples = []
    for finding in findings:
        if finding.kind not in _SEEN_BY_VIEWS:
            continue
        renamed_to = finding.after if finding.kind is Kind.COLUMN_RENAMED else None
        old = pinned.column(finding.column or "")
        new = live and live.column(finding.column or "")
        labels = tuple(renamed_labels(old, new).items()) if old and new else ()
        ripples.append(Ripple(finding.id, finding.kind, finding.column, renamed_to, labels))
    return ripples


def felt_by(ripples: Sequence[Ripple], *views: Relation | None) -> list[Ripple]:
    """The ripples whose column one of these definitions mentions."""
    texts = " ".join(view.view.text for view in views if view and view.view)

    def mentioned(column: str) -> bool:
        printed = re.escape(column.replace('"', '""'))
        return bool(re.search(rf"(?<![\w$]){printed}(?![\w$])", texts))

    return [ripple for ripple in ripples if ripple.column is None or mentioned(ripple.column)]


def compare_view(
    pinned: Relation,
    live: Relation | None,
    upstream: Sequence[Ripple],
    *,
    pinned_tables: dict[TableName, TableName],
    replaced: set[TableName],
) -> ViewComparison:
    assert pinned.view
    felt = felt_by(upstream, pinned, live)
    changed = Finding(Kind.VIEW_CHANGED, Severity.MEDIUM, pinned.name)
    if live is None:
        causes = frozenset(ripple.finding for ripple in felt if ripple.kind in _DISPLACING)
        finding = None if causes else replace(changed, severity=Severity.HIGH, after=DROPPED)
        ripples = tuple(Ripple(cause, Kind.TABLE_DROPPED) for cause in causes or [changed.id])
        return ViewComparison(finding, causes, DROPPED, ripples)
    if live.name != pinned.name:
        before, after = str(pinned.name), str(live.name)
        renamed = Finding(Kind.TABLE_RENAMED, Severity.HIGH, pinned.name, None, before, after)
        return ViewComparison(renamed, ripples=(Ripple(renamed.id, Kind.TABLE_RENAMED),))
    if live.view is None:
        return ViewComparison(replace(changed, before="view", after="table"))
    if left_behind := sorted((replaced & set(pinned.reads)) - set(live.reads)):
        note = f"it no longer reads {left_behind[0]}, which was swapped for a new table"
        after = ", ".join(map(str, live.reads))
        return ViewComparison(replace(changed, severity=Severity.HIGH, after=after, note=note))

    same_types = [c.type for c in pinned.columns] == [c.type for c in live.columns]
    unchanged = pinned.view.text == live.view.text or same_meaning(
        pinned.view, live.view, Allowances(), "{}"
    )
    if unchanged and same_types:
        return ViewComparison()
    allowances = _allowances(felt, pinned_tables, pinned.database == live.database)
    if unchanged or same_meaning(pinned.view, live.view, allowances, "{}"):
        causes = frozenset(ripple.finding for ripple in felt)
        change = "follows" if same_stamp(pinned.view, live.view, allowances) else "recreated"
        return ViewComparison(None, causes, change, _passed_on(pinned, live, causes))
    finding = replace(changed, before=_one_line(pinned.view.text), after=_one_line(live.view.text))
    return ViewComparison(finding, ripples=_passed_on(pinned, live, frozenset([finding.id])))


def _allowances(
    ripples: Sequence[Ripple], pinned_tables: dict[TableName, TableName], same_database: bool
) -> Allowances:
    def columns(*kinds: Kind) -> frozenset[str]:
        return frozenset(r.column for r in ripples if r.column and r.kind in kinds)

    return Allowances(
        trust_stamps=same_database,
        pinned_names={r.renamed_to: r.column for r in ripples if r.renamed_to and r.column},
        pinned_tables=pinned_tables,
        pinned_labels=dict(pair for ripple in ripples for pair in ripple.labels),
        retyped=columns(Kind.TYPE_CHANGED, Kind.COLUMN_REPLACED),
        one_sided=columns(Kind.COLUMN_DROPPED, Kind.COLUMN_ADDED),
    )


def _passed_on(pinned: Relation, live: Relation, causes: frozenset[str]) -> tuple[Ripple, ...]:
    """How this view's own columns changed, for the views that read it."""
    before = {column.name: column.type for column in pinned.columns}
    after = {column.name: column.type for column in live.columns}
    changes: list[tuple[Kind, str | None, str | None]] = [(Kind.TABLE_REPLACED, None, None)]
    changes += [
        (Kind.TYPE_CHANGED, n, None) for n in before if after.get(n, before[n]) != before[n]
    ]
    if len(before) == len(after):
        moved = zip(before, after, strict=True)
        changes += [(Kind.COLUMN_RENAMED, old, new) for old, new in moved if old not in after]
    else:
        changes += [(Kind.COLUMN_DROPPED, name, None) for name in before if name not in after]
        changes += [(Kind.COLUMN_ADDED, name, None) for name in after if name not in before]
    if pinned.oid == live.oid:
        changes.pop(0)  # It was never dropped, so it displaced nothing.
    return tuple(Ripple(cause, *change) for cause in sorted(causes) for change in changes)


def _one_line(definition: str) -> str:
    return " ".join(definition.split())
