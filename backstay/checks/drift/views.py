"""Drift in a view's definition, and whether drift upstream explains it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from backstay.checks.drift.adapted import is_adapted
from backstay.checks.drift.meaning import KnownChanges, same_meaning, same_stamp
from backstay.checks.drift.ripples import DROPS_VIEWS, Ripple, passed_on, ripples_of
from backstay.checks.drift.tables import table_renamed
from backstay.checks.drift.view_edits import lineage_of, shape_changes, view_edits
from backstay.checks.query_lineage import type_key
from backstay.checks.sql_tree import parse_expression
from backstay.checks.type_names import is_type_name
from backstay.domain.finding import DROPPED, VIEW_DROPPED, VIEW_FOLLOWS, Effect, Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Relation, TableName


@dataclass
class Outcome:
    """What the comparison of one relation found, and what its readers will see of that."""

    findings: Sequence[Finding] = ()
    # Each with the id of the finding upstream that explains it.
    effects: Sequence[tuple[str, Effect]] = ()
    ripples: Sequence[Ripple] = ()


def mentioned_in(ripples: Sequence[Ripple], *views: Relation | None) -> list[Ripple]:
    """The upstream changes to a whole table, or to a column that one of these views mentions."""
    texts = " ".join(view.view.text for view in views if view and view.view)

    def is_mentioned(column: str) -> bool:
        printed = re.escape(column.replace('"', '""'))
        return bool(re.search(rf"(?<![\w$]){printed}(?![\w$])", texts))

    return [ripple for ripple in ripples if ripple.column is None or is_mentioned(ripple.column)]


def compare_view(
    pinned: Relation,
    live: Relation | None,
    upstream: Sequence[Ripple],
    *,
    pinned_tables: dict[TableName, TableName],
    replaced: set[TableName],
) -> Outcome:
    assert pinned.view
    name, mentioned = pinned.name, mentioned_in(upstream, pinned, live)
    changed = Finding(Kind.VIEW_CHANGED, Severity.HIGH, name)
    if live is None:
        causes = sorted({ripple.finding for ripple in mentioned if ripple.kind in DROPS_VIEWS})
        return Outcome(
            [] if causes else [replace(changed, after=DROPPED)],
            [(cause, Effect(name, VIEW_DROPPED)) for cause in causes],
            [Ripple(cause, name, Kind.TABLE_DROPPED) for cause in causes or [changed.id]],
        )
    if live.name != name:
        renamed = table_renamed(pinned, live)
        return Outcome([renamed], ripples=ripples_of([renamed], pinned, live))
    assert live.view
    if left_behind := sorted((replaced & set(pinned.reads)) - set(live.reads)):
        note = f"it no longer reads {left_behind[0]}, which was swapped for a new table"
        return Outcome([replace(changed, after=", ".join(map(str, live.reads)), note=note)])

    same_types = [c.type for c in pinned.columns] == [c.type for c in live.columns]
    unchanged = pinned.view.text == live.view.text or same_meaning(
        pinned.view, live.view, KnownChanges(), "{}"
    )
    # The same words can mean something else once they apply to another type.
    if unchanged and same_types and not any(ripple.restorable_as for ripple in mentioned):
        return Outcome()
    if not unchanged and is_adapted(pinned, live, mentioned):
        causes = sorted({ripple.finding for ripple in mentioned})
        effects = [(cause, Effect(name, "view adapted", absorbs=True)) for cause in causes]
        return Outcome([], effects, passed_on(pinned, live, frozenset(causes)))
    known = _known_changes(mentioned, pinned_tables, pinned.database == live.database)
    if unchanged or same_meaning(pinned.view, live.view, known, "{}"):
        # With nothing to explain them, new types have come from a table that is not watched.
        findings = [] if mentioned else shape_changes(pinned, live)
    else:
        findings = view_edits(pinned, live, known)
    change = VIEW_FOLLOWS if same_stamp(pinned.view, live.view, known) else "view recreated"
    own = {finding.column for finding in findings if finding.kind is not Kind.VIEW_CHANGED}
    causes = sorted({ripple.finding for ripple in mentioned})
    ripples = [
        ripple
        for ripple in passed_on(pinned, live, frozenset(causes))
        if ripple.column is None or ripple.column not in own
    ]
    taken = {ripple.finding for ripple in mentioned if ripple.is_name_taken}
    ripples = [replace(ripple, is_name_taken=ripple.finding in taken) for ripple in ripples]
    ripples += ripples_of(findings, pinned, live)
    if findings and pinned.oid != live.oid:
        worst = max(findings, key=lambda finding: finding.severity.rank)
        ripples.append(Ripple(worst.id, name, Kind.TABLE_REPLACED))
    absorbed = _absorbed(pinned, live, mentioned, findings)
    effects = [(cause, Effect(name, change, absorbs=cause in absorbed)) for cause in causes]
    return Outcome(findings, effects, ripples)


def _absorbed(
    pinned: Relation, live: Relation, mentioned: Sequence[Ripple], edits: Sequence[Finding]
) -> set[str]:
    """The findings upstream that stop here, since the view gives what it gave before."""
    if any(edit.severity is not Severity.LOW for edit in edits):
        return set()
    now = {column.name: column.type for column in live.columns}
    renames = {r.column: r.renamed_to for r in mentioned if r.renamed_to}

    def stops(ripple: Ripple) -> bool:
        if ripple.kind is Kind.COLUMN_RENAMED:
            return not ripple.is_name_taken and all(each.name in now for each in pinned.columns)
        if ripple.kind is not Kind.TYPE_CHANGED:
            return False
        old_type = ripple.restorable_as
        if not (old_type and is_type_name(old_type)):
            return False
        # Any use without a cast, such as max() or a comparison, now works on the new type.
        before = _casts(pinned, ripple.table, ripple.column)
        after = _casts(live, ripple.table, renames.get(ripple.column) or ripple.column)
        cast_back = type_key(parse_expression(f"NULL::{old_type}"))
        return after is not None and after <= ((before or set()) | {cast_back}) - {None}

    in_columns = [ripple for ripple in mentioned if ripple.column]
    return {r.finding for r in in_columns} - {r.finding for r in in_columns if not stops(r)}


def _casts(view: Relation, table: TableName, column: str | None) -> set[str | None] | None:
    lineage = lineage_of(view, KnownChanges(), is_live=False)
    if lineage is None:
        return None
    return {r.cast for r in lineage.reads if (r.use.table, r.use.column) == (table, column)}


def _known_changes(
    ripples: Sequence[Ripple], pinned_tables: dict[TableName, TableName], same_database: bool
) -> KnownChanges:
    def columns(*kinds: Kind) -> frozenset[str]:
        return frozenset(r.column for r in ripples if r.column and r.kind in kinds)

    return KnownChanges(
        trust_stamps=same_database,
        pinned_names={r.renamed_to: r.column for r in ripples if r.renamed_to and r.column},
        pinned_tables=pinned_tables,
        pinned_labels=dict(pair for ripple in ripples for pair in ripple.labels),
        retyped=columns(Kind.TYPE_CHANGED, Kind.COLUMN_REPLACED),
        one_sided=columns(Kind.COLUMN_DROPPED, Kind.COLUMN_ADDED),
    )
