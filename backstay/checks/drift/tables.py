"""Drift in one table: its identity, its columns and constraints, and how it is stored and read."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from backstay.checks.drift.columns import compare_columns
from backstay.checks.drift.constraints import compare_constraints
from backstay.checks.drift.kinds import rules_in_order
from backstay.checks.drift.meaning import KnownChanges
from backstay.checks.drift.rule import TableRule
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import ConstraintKind, Expression, Relation, TableName

# Drift of these kinds does not change how a view or an index on the table is written.
_SPARE_DEPENDENTS = {
    Kind.COLUMN_ADDED,
    Kind.CONSTRAINT_ADDED,
    Kind.DEFAULT_CHANGED,
    Kind.NULLABILITY_CHANGED,
}


def compare_table(
    pinned: Relation,
    live: Relation | None,
    *,
    pinned_tables: Mapping[TableName, TableName],
    swaps_expected: bool,
) -> tuple[list[Finding], Relation]:
    """The findings, and the pinned table with fresh physical markers."""
    if live is None:
        return [Finding(Kind.TABLE_DROPPED, Severity.HIGH, pinned.name)], pinned
    if live.view:
        replaced = Finding(Kind.TABLE_REPLACED, Severity.HIGH, pinned.name, None, "table", "view")
        return [replaced], pinned
    same_database = pinned.database == live.database
    same_table = same_database and pinned.oid == live.oid
    swap = _swap(pinned, live, swaps_expected) if same_database and not same_table else None

    in_columns, known, columns = compare_columns(pinned, live, same_table=same_table)
    known = replace(known, pinned_tables=pinned_tables)
    lost = {f.column for f in in_columns if f.kind in (Kind.COLUMN_DROPPED, Kind.COLUMN_REPLACED)}
    added = {f.column for f in in_columns if f.kind is Kind.COLUMN_ADDED}
    in_constraints = list(compare_constraints(pinned, live, known, lost=lost, added=added))
    implied = _not_null_by_new_key(live, in_constraints, known)
    findings = [swap] if swap else []
    if live.name != pinned.name:
        findings.append(table_renamed(pinned, live))
    findings += [
        f for f in in_columns if not (f.kind is Kind.NULLABILITY_CHANGED and f.column in implied)
    ]
    findings += [*in_constraints, *_by_table_rules(pinned, live, known)]

    if not findings:
        return [], with_known_dependents(live, pinned)
    if swap:
        return findings, pinned
    if all(finding.kind in _SPARE_DEPENDENTS for finding in findings):
        pinned = replace(pinned, dependents=with_known_dependents(live, pinned).dependents)
    return findings, _anchored(replace(pinned, columns=columns), live, same_table)


def with_known_dependents(live: Relation, pinned: Relation) -> Relation:
    """Keeps the pinned dependents and dbt columns where the live ones could not be read."""
    if live.selected is None and not live.view:
        live = replace(live, selected=pinned.selected)
    return replace(live, dependents=pinned.dependents) if live.dependents is None else live


def _swap(pinned: Relation, live: Relation, expected: bool) -> Finding | None:
    if pinned.has_rows and not live.has_rows:
        note = "a new, empty table took its name; the old one had rows"
        return Finding(Kind.TABLE_REPLACED, Severity.HIGH, pinned.name, after="empty", note=note)
    if expected:
        return None
    return Finding(Kind.TABLE_REPLACED, Severity.LOW, pinned.name, note="a new table took its name")


def table_renamed(pinned: Relation, live: Relation) -> Finding:
    before, after = str(pinned.name), str(live.name)
    return Finding(Kind.TABLE_RENAMED, Severity.HIGH, pinned.name, None, before, after)


def _not_null_by_new_key(live: Relation, findings: list[Finding], known: KnownChanges) -> set[str]:
    """A new primary key makes its columns NOT NULL by itself."""
    reported = {finding.after for finding in findings}
    return {
        known.pinned_names.get(column, column)
        for key in live.constraints
        if key.kind is ConstraintKind.PRIMARY_KEY and key.definition.text in reported
        for column in key.columns
    }


def _by_table_rules(pinned: Relation, live: Relation, known: KnownChanges) -> Iterator[Finding]:
    if pinned.oid is None and pinned.database is None:
        return  # The table was missing when it was pinned, and DataHub records only its columns.
    for kind, rule in rules_in_order():
        compare = rule.compare if isinstance(rule, TableRule) else None
        if compare and (change := compare(pinned, live, known)):
            severity, before, after = change
            yield Finding(kind, severity, pinned.name, None, before, after)


def _anchored(pinned: Relation, live: Relation, same_table: bool) -> Relation:
    if live.foreign and not pinned.foreign:
        if pinned.files:
            return pinned  # Its files are what says that it was a local table.
        pinned = _with_target_of(live, pinned)
    pinned = replace(pinned, files=live.files, has_rows=live.has_rows)
    if same_table:
        return pinned
    if pinned.foreign:
        is_same_server = live.foreign and live.foreign.server == pinned.foreign.server
        oid = live.foreign.server_oid if live.foreign and is_same_server else 0
        pinned = replace(pinned, foreign=replace(pinned.foreign, server_oid=oid))
    if pinned.database is None:
        pinned = replace(
            pinned,
            partitioning=live.partitioning,
            row_security=live.row_security,
            policies=live.policies,
        )
    # Stamps hold column numbers and oids, which now mean something else.
    return replace(
        pinned,
        database=live.database,
        oid=live.oid,
        seen_at=None,
        partitioning=pinned.partitioning and Expression(pinned.partitioning.text),
        constraints=tuple(
            replace(item, definition=Expression(item.definition.text))
            for item in pinned.constraints
        ),
        policies=tuple(
            replace(item, condition=Expression(item.condition.text)) for item in pinned.policies
        ),
    )


def _with_target_of(live: Relation, pinned: Relation) -> Relation:
    """A baseline that lacks the foreign target takes the present one."""
    options = {column.number: column.foreign_options for column in live.columns}
    columns = (replace(c, foreign_options=options.get(c.number, ())) for c in pinned.columns)
    return replace(pinned, foreign=live.foreign, columns=tuple(columns))
