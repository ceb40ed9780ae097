"""Drift in one table: its identity, its columns and constraints, and how it is stored and read."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from backstay.checks.drift.columns import compare_columns
from backstay.checks.drift.constraints import compare_constraints
from backstay.checks.drift.foreign import target_changes
from backstay.checks.drift.meaning import Allowances, same_meaning
from backstay.domain.finding import Finding, Kind, Severity
from backstay.domain.schema import ConstraintKind, Expression, Policy, Relation, TableName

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
        return [Finding(Kind.TABLE_REPLACED, Severity.HIGH, pinned.name, None, "table", "view")], (
            pinned
        )
    same_database = pinned.database == live.database
    same_table = same_database and pinned.oid == live.oid
    swap = _swap(pinned, live, swaps_expected) if same_database and not same_table else None

    columns = compare_columns(pinned, live, same_table=same_table)
    allowances = replace(columns.allowances, pinned_tables=pinned_tables)
    findings = [swap] if swap else []
    if live.name != pinned.name:
        before, after = str(pinned.name), str(live.name)
        findings.append(
            Finding(Kind.TABLE_RENAMED, Severity.HIGH, pinned.name, None, before, after)
        )
    constraints = list(
        compare_constraints(
            pinned,
            live,
            allowances,
            lost=_columns_with(columns.findings, Kind.COLUMN_DROPPED, Kind.COLUMN_REPLACED),
            added=_columns_with(columns.findings, Kind.COLUMN_ADDED),
        )
    )
    implied = _not_null_by_new_key(live, constraints, allowances)
    findings += [
        finding
        for finding in columns.findings
        if not (finding.kind is Kind.NULLABILITY_CHANGED and finding.column in implied)
    ]
    findings += [*constraints, *_storage_and_access(pinned, live, allowances)]
    findings += target_changes(pinned, live, allowances.pinned_names)

    if not findings:
        return [], with_known_dependents(live, pinned)
    if swap:
        return findings, pinned
    if all(finding.kind in _SPARE_DEPENDENTS for finding in findings):
        pinned = replace(pinned, dependents=with_known_dependents(live, pinned).dependents)
    return findings, _anchored(replace(pinned, columns=columns.anchored), live, same_table)


def with_known_dependents(live: Relation, pinned: Relation) -> Relation:
    """A lock may have kept the live ones from being read. The same goes for dbt's SQL."""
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


def _columns_with(findings: tuple[Finding, ...], *kinds: Kind) -> set[str]:
    return {finding.column for finding in findings if finding.column and finding.kind in kinds}


def _not_null_by_new_key(
    live: Relation, findings: list[Finding], allowances: Allowances
) -> set[str]:
    """A new primary key makes its columns NOT NULL by itself."""
    reported = {finding.after for finding in findings}
    return {
        allowances.pinned_names.get(column, column)
        for key in live.constraints
        if key.kind is ConstraintKind.PRIMARY_KEY and key.definition.text in reported
        for column in key.columns
    }


def _storage_and_access(
    pinned: Relation, live: Relation, allowances: Allowances
) -> Iterator[Finding]:
    if pinned.oid is None and pinned.database is None:
        return  # The table was missing when it was pinned, and DataHub records neither.
    statement = "CREATE TABLE t () PARTITION BY {}"
    if not same_meaning(pinned.partitioning, live.partitioning, allowances, statement):
        before, after = (t.partitioning.text if t.partitioning else "none" for t in (pinned, live))
        yield Finding(Kind.PARTITIONING_CHANGED, Severity.MEDIUM, pinned.name, None, before, after)
    policies_apply = live.row_security != "off"
    if pinned.row_security != live.row_security or (
        policies_apply and not _same_policies(pinned.policies, live.policies, allowances)
    ):
        before, after = _row_security(pinned), _row_security(live)
        yield Finding(Kind.ROW_SECURITY_CHANGED, Severity.HIGH, pinned.name, None, before, after)


def _same_policies(old: tuple[Policy, ...], new: tuple[Policy, ...], allowed: Allowances) -> bool:
    def same(before: Policy, after: Policy) -> bool:
        return before.applies_to == after.applies_to and same_meaning(
            before.condition, after.condition, allowed
        )

    return all(any(same(before, after) for after in new) for before in old) and all(
        any(same(before, after) for before in old) for after in new
    )


def _row_security(table: Relation) -> str:
    if table.row_security == "off":
        return "off"
    policies = "; ".join(f"{p.applies_to} using {p.condition.text}" for p in table.policies)
    return f"{table.row_security} ({policies or 'no policy lets rows be read'})"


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
