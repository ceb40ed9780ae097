"""Drift in the columns of one table."""

from dataclasses import replace

from backstay.checks.declared import agrees
from backstay.checks.drift.kinds import rules_in_order
from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import Change, ColumnRule
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, Expression, Relation, TableName

_SUSPECTED = "suspected: the table was rewritten by a transaction that also altered this column"


def compare_columns(
    pinned: Relation, live: Relation, *, same_table: bool
) -> tuple[list[Finding], KnownChanges, tuple[Column, ...]]:
    """The findings, the changes to look past, and the pinned columns with fresh physical markers.

    `same_table` says that column numbers still identify columns. Otherwise names do.
    """
    matches = _match(pinned, live, same_table)
    pairs = [(old, matches[old.name]) for old in pinned.columns if old.name in matches]
    matched = {new.name for new in matches.values()}
    added = [new for new in live.columns if new.name not in matched]
    # A new column may have taken the name that a renamed one gave up. It is not that column.
    newcomers = {new.name: f"new {new.name}" for new in added if pinned.column(new.name)}
    known = KnownChanges(
        trust_stamps=same_table,
        pinned_names={new.name: old.name for old, new in pairs if new.name != old.name} | newcomers,
        pinned_labels={k: v for old, new in pairs for k, v in renamed_labels(old, new).items()},
        retyped=frozenset(old.name for old, new in pairs if old.type != new.type),
    )
    findings: list[Finding] = []
    anchored = []
    for old in pinned.columns:
        new = matches.get(old.name)
        if new is None:
            findings.append(
                Finding(Kind.COLUMN_DROPPED, Severity.HIGH, pinned.name, old.name, old.type)
            )
            # No column has the number 0, so one that takes this name later is a replacement.
            anchored.append(old if same_table else replace(old, number=old.number and 0))
            continue
        old = _confirmed(old, new)
        if same_table and old.number not in (None, new.number):
            old = replace(old, replaced=True)
        changes = _changes(pinned.name, old, new, known)
        if same_table and not changes and _looks_rewritten(old, new, pinned, live):
            old = replace(old, rewritten_by=new.written_by)
        if old.rewritten_by and not old.replaced:
            rewritten = Finding(Kind.COLUMN_REWRITTEN, Severity.MEDIUM, pinned.name, old.name)
            changes.append(replace(rewritten, note=_SUSPECTED))
        findings += changes
        anchored.append(_anchored(old, new, same_table, drifted=bool(changes)))
    findings += [
        Finding(Kind.COLUMN_ADDED, Severity.LOW, pinned.name, new.name, after=new.type)
        for new in added
    ]
    return findings, known, tuple(anchored)


def renamed_labels(old: Column, new: Column) -> dict[str, str]:
    """New label to old, where labels changed in place."""
    if not old.labels or not new.labels or len(old.labels) != len(new.labels):
        return {}
    changed = zip(new.labels, old.labels, strict=True)
    return {now: before for now, before in changed if now not in old.labels}


def _match(pinned: Relation, live: Relation, same_table: bool) -> dict[str, Column]:
    matches = {}
    if same_table:
        by_number = {column.number: column for column in live.columns}
        matches = {c.name: by_number[c.number] for c in pinned.columns if c.number in by_number}
    taken = {column.name for column in matches.values()}
    free = {column.name: column for column in live.columns if column.name not in taken}
    return {c.name: free[c.name] for c in pinned.columns if c.name in free} | matches


def _confirmed(old: Column, new: Column) -> Column:
    """Once the live column agrees with DataHub's record, it supplies what that record lacks."""
    if old.declared is None or not agrees(old.declared, new):
        return old
    return replace(new, name=old.name, nullable=old.nullable, number=old.number)


def _changes(table: TableName, old: Column, new: Column, known: KnownChanges) -> list[Finding]:
    if old.replaced:
        before = None if old.type == new.type else old.type
        replaced = Finding(Kind.COLUMN_REPLACED, Severity.HIGH, table, old.name, before, new.type)
        return [replace(replaced, note="dropped and added again under the same name")]
    changes: dict[Kind, Change] = {}
    if old.name != new.name:
        changes[Kind.COLUMN_RENAMED] = Severity.HIGH, old.name, new.name
    known = replace(known, ignore_casts=old.type != new.type)
    for kind, rule in rules_in_order():
        if isinstance(rule, ColumnRule) and rule.compare:
            is_recorded = rule.is_in_datahub or old.declared is None
            is_explained = not changes.keys().isdisjoint(rule.explained_by)
            if is_recorded and not is_explained and (change := rule.compare(old, new, known)):
                changes[kind] = change
    return [
        Finding(kind, severity, table, old.name, before, after)
        for kind, (severity, before, after) in changes.items()
    ]


def _looks_rewritten(old: Column, new: Column, pinned: Relation, live: Relation) -> bool:
    """`ALTER ... TYPE same USING ...` leaves a new file, and a column row with nothing new in it.

    VACUUM FULL and TRUNCATE also make a new file, and a grant also touches the column, so both
    must be the work of one transaction.
    """
    files_before = dict(file.split(":") for file in pinned.files)
    files_now = dict(file.split(":") for file in live.files)
    return (
        old.written_by not in (None, new.written_by)
        and old.settings == new.settings
        # A change of type resets the storage options.
        and not new.has_own_storage
        # Any rewrite touches a column with a missing value. Only its own also renews its default.
        and (not old.has_missing_value or new.default_written_by == new.written_by)
        and new.written_by in live.file_writers
        and any(files_now.get(oid, file) != file for oid, file in files_before.items())
    )


def _anchored(old: Column, new: Column, same_table: bool, *, drifted: bool) -> Column:
    # While a drift is visible the writer is forgotten, so that its revert is no rewrite.
    old = replace(
        old,
        number=new.number,
        written_by=None if drifted else new.written_by,
        has_missing_value=new.has_missing_value,
        settings=new.settings,
    )
    if same_table:
        return old
    return replace(
        old,
        type_oid=new.type_oid if (old.type, old.labels) == (new.type, new.labels) else None,
        default=old.default and Expression(old.default.text),
        generated=old.generated and Expression(old.generated.text),
    )
