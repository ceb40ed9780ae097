"""Drift in a view's definition, and whether drift upstream explains it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from backstay.checks.drift.adapted import is_adapted
from backstay.checks.drift.input_changes import (
    DROPS_VIEWS,
    InputChange,
    input_changes_of,
    passed_on,
)
from backstay.checks.drift.meaning import KnownChanges, same_meaning, same_stamp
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
    input_changes: Sequence[InputChange] = ()


def mentioned_in(
    input_changes: Sequence[InputChange], *views: Relation | None
) -> list[InputChange]:
    """The upstream changes to a whole table, or to a column that one of these views mentions."""
    texts = " ".join(view.view.text for view in views if view and view.view)

    def is_mentioned(column: str) -> bool:
        printed = re.escape(column.replace('"', '""'))
        return bool(re.search(rf"(?<![\w$]){printed}(?![\w$])", texts))

    return [
        input_change
        for input_change in input_changes
        if input_change.column is None or is_mentioned(input_change.column)
    ]


def compare_view(
    pinned: Relation,
    live: Relation | None,
    upstream: Sequence[InputChange],
    *,
    pinned_tables: dict[TableName, TableName],
    replaced: set[TableName],
) -> Outcome:
    assert pinned.view
    name, mentioned = pinned.name, mentioned_in(upstream, pinned, live)
    changed = Finding(Kind.VIEW_CHANGED, Severity.HIGH, name)
    if live is None:
        causes = sorted(
            {input_change.finding for input_change in mentioned if input_change.kind in DROPS_VIEWS}
        )
        return Outcome(
            [] if causes else [replace(changed, after=DROPPED)],
            [(cause, Effect(name, VIEW_DROPPED)) for cause in causes],
            [InputChange(cause, name, Kind.TABLE_DROPPED) for cause in causes or [changed.id]],
        )
    if live.name != name:
        renamed = table_renamed(pinned, live)
        return Outcome([renamed], input_changes=input_changes_of([renamed], pinned, live))
    assert live.view
    if left_behind := sorted((replaced & set(pinned.reads)) - set(live.reads)):
        note = f"it no longer reads {left_behind[0]}, which was swapped for a new table"
        return Outcome([replace(changed, after=", ".join(map(str, live.reads)), note=note)])

    same_types = [c.type for c in pinned.columns] == [c.type for c in live.columns]
    unchanged = pinned.view.text == live.view.text or same_meaning(
        pinned.view, live.view, KnownChanges(), "{}"
    )
    # The same words can mean something else once they apply to another type.
    if (
        unchanged
        and same_types
        and not any(input_change.restorable_as for input_change in mentioned)
    ):
        return Outcome()
    if not unchanged and is_adapted(pinned, live, mentioned):
        causes = sorted({input_change.finding for input_change in mentioned})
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
    causes = sorted({input_change.finding for input_change in mentioned})
    input_changes = [
        input_change
        for input_change in passed_on(pinned, live, frozenset(causes))
        if input_change.column is None or input_change.column not in own
    ]
    taken = {input_change.finding for input_change in mentioned if input_change.is_name_taken}
    input_changes = [
        replace(input_change, is_name_taken=input_change.finding in taken)
        for input_change in input_changes
    ]
    input_changes += input_changes_of(findings, pinned, live)
    if findings and pinned.oid != live.oid:
        worst = max(findings, key=lambda finding: finding.severity.rank)
        input_changes.append(InputChange(worst.id, name, Kind.TABLE_REPLACED))
    absorbed = _absorbed(pinned, live, mentioned, findings)
    effects = [(cause, Effect(name, change, absorbs=cause in absorbed)) for cause in causes]
    return Outcome(findings, effects, input_changes)


def _absorbed(
    pinned: Relation, live: Relation, mentioned: Sequence[InputChange], edits: Sequence[Finding]
) -> set[str]:
    """The findings upstream that stop here, since the view gives what it gave before."""
    if any(edit.severity is not Severity.LOW for edit in edits):
        return set()
    now = {column.name: column.type for column in live.columns}
    renames = {r.column: r.renamed_to for r in mentioned if r.renamed_to}

    def stops(input_change: InputChange) -> bool:
        if input_change.kind is Kind.COLUMN_RENAMED:
            return not input_change.is_name_taken and all(
                each.name in now for each in pinned.columns
            )
        if input_change.kind is not Kind.TYPE_CHANGED:
            return False
        old_type = input_change.restorable_as
        if not (old_type and is_type_name(old_type)):
            return False
        # Any use without a cast, such as max() or a comparison, now works on the new type.
        before = _casts(pinned, input_change.table, input_change.column)
        after = _casts(
            live, input_change.table, renames.get(input_change.column) or input_change.column
        )
        cast_back = type_key(parse_expression(f"NULL::{old_type}"))
        return after is not None and after <= ((before or set()) | {cast_back}) - {None}

    in_columns = [input_change for input_change in mentioned if input_change.column]
    return {r.finding for r in in_columns} - {r.finding for r in in_columns if not stops(r)}


def _casts(view: Relation, table: TableName, column: str | None) -> set[str | None] | None:
    lineage = lineage_of(view, KnownChanges(), is_live=False)
    if lineage is None:
        return None
    return {r.cast for r in lineage.reads if (r.use.table, r.use.column) == (table, column)}


def _known_changes(
    input_changes: Sequence[InputChange],
    pinned_tables: dict[TableName, TableName],
    same_database: bool,
) -> KnownChanges:
    def columns(*kinds: Kind) -> frozenset[str]:
        return frozenset(r.column for r in input_changes if r.column and r.kind in kinds)

    return KnownChanges(
        trust_stamps=same_database,
        pinned_names={r.renamed_to: r.column for r in input_changes if r.renamed_to and r.column},
        pinned_tables=pinned_tables,
        pinned_labels=dict(pair for input_change in input_changes for pair in input_change.labels),
        retyped=columns(Kind.TYPE_CHANGED, Kind.COLUMN_REPLACED),
        one_sided=columns(Kind.COLUMN_DROPPED, Kind.COLUMN_ADDED),
    )
