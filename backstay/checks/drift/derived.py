"""Drift in a table that is built from other tables, and whether drift upstream explains it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from backstay.checks.drift.input_changes import InputChange
from backstay.checks.drift.view_edits import shape_changes
from backstay.checks.drift.views import Outcome
from backstay.checks.transactions import is_later
from backstay.domain.finding import Effect, Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import ColumnUse, Relation, TableName

_RETYPES = {Kind.TYPE_CHANGED, Kind.COLUMN_REPLACED}
# For each kind of drift in a derived table: the kinds upstream that can cause it.
_CAUSES = {
    Kind.TYPE_CHANGED: _RETYPES,
    Kind.COLUMN_REPLACED: _RETYPES,
    Kind.COLLATION_CHANGED: {Kind.COLLATION_CHANGED},
    Kind.ENUM_CHANGED: {Kind.ENUM_CHANGED},
    Kind.COLUMN_DROPPED: {Kind.COLUMN_DROPPED, Kind.COLUMN_RENAMED},
    Kind.COLUMN_ADDED: {Kind.COLUMN_ADDED, Kind.COLUMN_RENAMED},
}


def is_routine_swap(
    findings: Sequence[Finding], pinned: Relation, table: ProtectedTable | None
) -> bool:
    """A feature table with no known lineage, which CREATE TABLE AS has made again in its shape."""
    is_feature_table = table is not None and any(route.is_direct for route in table.routes)
    is_bare = not pinned.constraints and not any(column.default for column in pinned.columns)
    changes = [(finding.kind, finding.severity) for finding in findings]
    return is_feature_table and is_bare and changes == [(Kind.TABLE_REPLACED, Severity.LOW)]


def selection_changes(
    pinned: Relation, live: Relation, found: Sequence[Finding]
) -> Iterator[Finding]:
    """An incremental table keeps its columns when its model's SQL changes, and hides the change."""
    if pinned.selected is None or live.selected is None:
        return
    before = replace(pinned, columns=pinned.selected.columns)
    reported = {finding.column for finding in found}
    for finding in shape_changes(before, replace(live, columns=live.selected.columns)):
        held = live.column(finding.column or "")
        is_hidden = held and held.type != finding.after and finding.column not in reported
        if is_hidden and finding.severity is not Severity.LOW:
            note = "this is in the SQL of its dbt model, while the table keeps the old column"
            yield replace(finding, note=note, is_in_sql=True)


def has_caught_up(finding: Finding, pinned: Relation) -> bool:
    """An incremental table has taken on a change of its SQL that was accepted before."""
    is_of_shape = finding.kind in (Kind.COLUMN_DROPPED, Kind.TYPE_CHANGED)
    if not (is_of_shape and pinned.selected and pinned.selected.is_accepted):
        return False
    accepted = {column.name: column.type for column in pinned.selected.columns}
    return accepted.get(finding.column or "") == finding.after


def explained(
    outcome: Outcome,
    pinned: Relation,
    live: Relation,
    table: ProtectedTable | None,
    upstream: Sequence[InputChange],
    severities: Mapping[str, Severity],
    sources: Mapping[TableName, Relation | None],
) -> Outcome:
    """Moves the findings that drift upstream explains into that drift's effects."""
    origins = dict(table.computed_from if table else ())
    findings, effects, causes_of = [], [], {}
    for finding in outcome.findings:
        causes = sorted(
            {
                input_change.finding
                for input_change in upstream
                if _explains(input_change, finding, origins.get(finding.column or ""))
                # Or a serious change would hide behind a harmless one.
                if severities[input_change.finding].rank >= finding.severity.rank
            }
        )
        effect = Effect(pinned.name, finding.kind.replace("_", " "), finding.column)
        effects += [(cause, effect) for cause in causes]
        findings += [] if causes else [finding]
        causes_of[finding.id] = causes or [finding.id]
    input_changes = [
        replace(input_change, finding=cause, restorable_as=None)
        for input_change in outcome.input_changes
        for cause in causes_of[input_change.finding]
    ]
    if not outcome.findings:
        effects += [
            (input_change.finding, Effect(pinned.name, "rebuilt", absorbs=True))
            for input_change in upstream
            if not input_change.is_name_taken
            if _is_built_since(live, sources.get(input_change.table), input_change.renamed_to)
        ]
    return Outcome(findings, effects, input_changes)


def _explains(
    input_change: InputChange, finding: Finding, origins: Sequence[ColumnUse] | None
) -> bool:
    """Without column lineage, only a column of the same name is taken to be the same."""
    if input_change.kind not in _CAUSES.get(finding.kind, ()):
        return False
    if finding.kind is Kind.COLUMN_ADDED:
        return finding.column == (input_change.renamed_to or input_change.column)
    if origins is None:
        return finding.column == input_change.column
    names = {name.lower() for name in (input_change.column, input_change.renamed_to) if name}
    return any(
        use.table == input_change.table and (use.column or "").lower() in names for use in origins
    )


def _is_built_since(table: Relation, source: Relation | None, renamed_to: str | None) -> bool:
    """A table that was created after a rename, with its old columns, has absorbed it."""
    renamed = source and renamed_to and source.column(renamed_to)
    if not (renamed and renamed.written_by and table.columns):
        return False
    return all(is_later(each.written_by or "0", renamed.written_by) for each in table.columns)
