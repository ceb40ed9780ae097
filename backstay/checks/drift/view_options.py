"""Drift in the options of a view that decide which rows a reader gets."""

from collections.abc import Sequence
from dataclasses import replace

from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Relation

_INVOKER = "security_invoker"
# For each option: what follows when it goes, and when it comes.
_CONSEQUENCES = {
    _INVOKER: (
        "the view reads its tables with its owner's rights and row security",
        "the view reads its tables with each reader's rights and row security",
    ),
    "security_barrier": (
        "a reader's functions can see the rows that the view filters out",
        "the view's filter runs before a reader's own",
    ),
}


def with_option_changes(
    findings: Sequence[Finding], pinned: Relation, live: Relation
) -> Sequence[Finding]:
    """A view has one `view_changed` without a column, which an edit of its rows shares."""
    old, new = pinned.view_options, live.view_options
    if old is None or new is None or old == new:
        return findings
    changed = sorted(set(old) ^ set(new))
    before, after = (
        ", ".join(f"{name}={str(name in side).lower()}" for name in changed) for side in (old, new)
    )
    note = "; ".join(_CONSEQUENCES[name][name in new] for name in changed)
    diff = f"-WITH ({before})\n+WITH ({after})"
    severity = Severity.HIGH if _INVOKER in changed else Severity.MEDIUM
    own = Finding(Kind.VIEW_CHANGED, severity, pinned.name, None, before, after, note=note)
    own = replace(own, diff=diff)
    for edit in (finding for finding in findings if finding.id == own.id):
        own = replace(
            own,
            severity=max(severity, edit.severity, key=lambda each: each.rank),
            before=_joined("; ", before, edit.before),
            after=_joined("; ", after, edit.after),
            note=_joined("; ", note, edit.note),
            diff=_joined("\n", diff, edit.diff),
        )
    return [*(finding for finding in findings if finding.id != own.id), own]


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
