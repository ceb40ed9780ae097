"""Drift in the columns of one table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from backstay.checks.declared import agrees
from backstay.checks.drift.meaning import Allowances, same_meaning
from backstay.checks.type_names import is_safe_widening, is_text
from backstay.domain.finding import Finding, Kind, Severity
from backstay.domain.schema import Column, Domain, Expression, Relation

SUSPECTED = "suspected: the table was rewritten by a transaction that also altered this column"


@dataclass(frozen=True)
class ColumnComparison:
    findings: tuple[Finding, ...]
    allowances: Allowances
    # The pinned columns with fresh physical markers.
    anchored: tuple[Column, ...]


def compare_columns(pinned: Relation, live: Relation, *, same_table: bool) -> ColumnComparison:
    """`same_table` says that column numbers still identify columns. Otherwise names do."""
    matches = _match(pinned, live, same_table)
    pairs = [(old, matches[old.name]) for old in pinned.columns if old.name in matches]
    matched = {new.name for new in matches.values()}
    added = [new for new in live.columns if new.name not in matched]
    # A new column may have taken the name that a renamed one gave up. It is not that column.
    newcomers = {new.name: f"new {new.name}" for new in added if pinned.column(new.name)}
    allowances = Allowances(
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
        changes = list(_changes(old, new, allowances))
        if same_table and not changes and _looks_rewritten(old, new, pinned, live):
            old = replace(old, rewritten_by=new.written_by)
        if old.rewritten_by and not old.replaced:
            changes.append((Kind.COLUMN_REWRITTEN, Severity.MEDIUM, None, None))
        findings += [
            Finding(kind, severity, pinned.name, old.name, before, after, note=_NOTES.get(kind))
            for kind, severity, before, after in changes
        ]
        anchored.append(_anchored(old, new, same_table, drifted=bool(changes)))
    findings += [
        Finding(Kind.COLUMN_ADDED, Severity.LOW, pinned.name, new.name, after=new.type)
        for new in added
    ]
    return ColumnComparison(tuple(findings), allowances, tuple(anchored))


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


Change = tuple[Kind, Severity, str | None, str | None]

_NOTES = {
    Kind.COLUMN_REWRITTEN: SUSPECTED,
    Kind.COLUMN_REPLACED: "dropped and added again under the same name",
}


def _changes(old: Column, new: Column, allowances: Allowances) -> Iterator[Change]:
    if old.replaced:
        yield (
            Kind.COLUMN_REPLACED,
            Severity.HIGH,
            None if old.type == new.type else old.type,
            new.type,
        )
        return
    if old.name != new.name:
        yield Kind.COLUMN_RENAMED, Severity.HIGH, old.name, new.name
    if old.nullable != new.nullable:
        severity = Severity.MEDIUM if new.nullable else Severity.LOW
        yield Kind.NULLABILITY_CHANGED, severity, _nullability(old), _nullability(new)
    retyped = _is_retyped(old, new, allowances)
    if retyped:
        severity = Severity.LOW if is_safe_widening(old.type, new.type) else Severity.HIGH
        yield Kind.TYPE_CHANGED, severity, _type(old), _type(new)
    if old.declared is not None:
        return  # DataHub records nothing else.
    # ALTER ... TYPE resets the collation unless it names one, which is easily missed.
    if old.collation != new.collation and (not retyped or (_holds_text(old) and _holds_text(new))):
        before, after = old.collation or "default", new.collation or "default"
        yield Kind.COLLATION_CHANGED, Severity.MEDIUM, before, after
    if not retyped:
        yield from _changes_within_type(old, new)
    yield from _changes_in_values(old, new, replace(allowances, ignore_casts=old.type != new.type))


def _is_retyped(old: Column, new: Column, allowances: Allowances) -> bool:
    is_own_type = old.labels is not None or old.domain is not None or old.fields is not None
    only_renamed = allowances.trust_stamps and is_own_type and old.type_oid == new.type_oid
    same_family = (old.labels is None, old.domain is None) == (
        new.labels is None,
        new.domain is None,
    )
    return (old.type != new.type and not only_renamed) or (
        old.declared is None and (old.fields != new.fields or not same_family)
    )


def _changes_within_type(old: Column, new: Column) -> Iterator[Change]:
    """A new type brings its own labels and checks, so these count only without one."""
    if old.labels != new.labels:
        were, are = old.labels or (), new.labels or ()
        severity = Severity.MEDIUM if set(were) <= set(are) else Severity.HIGH
        yield Kind.ENUM_CHANGED, severity, ", ".join(were), ", ".join(are)
    elif old.domain and new.domain and not _same_domain(old.domain, new.domain):
        yield Kind.DOMAIN_CHANGED, Severity.MEDIUM, _domain(old.domain), _domain(new.domain)


def _changes_in_values(old: Column, new: Column, allowances: Allowances) -> Iterator[Change]:
    if not same_meaning(old.generated, new.generated, allowances):
        yield Kind.GENERATION_CHANGED, Severity.HIGH, _text(old.generated), _text(new.generated)
    elif old.identity != new.identity:
        # Moving between serial and identity drops or adds a default too: one cause.
        severity = Severity.LOW if new.identity or _is_serial(new) else Severity.MEDIUM
        yield Kind.IDENTITY_CHANGED, severity, old.identity or "none", new.identity or "none"
    elif not allowances.trust_stamps and _is_serial(old) and _is_serial(new):
        return  # A table built anew has a sequence of its own, under whatever name was free.
    elif not same_meaning(old.default, new.default, allowances):
        yield Kind.DEFAULT_CHANGED, Severity.MEDIUM, _text(old.default), _text(new.default)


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


def _same_domain(old: Domain, new: Domain) -> bool:
    def covers(checks: tuple[str, ...], others: tuple[str, ...]) -> bool:
        return all(
            any(
                same_meaning(Expression(a), Expression(b), Allowances(), "ALTER DOMAIN d ADD {}")
                for b in others
            )
            for a in checks
        )

    return old == new or (
        replace(old, checks=()) == replace(new, checks=())
        and covers(old.checks, new.checks)
        and covers(new.checks, old.checks)
    )


def _holds_text(column: Column) -> bool:
    return column.collation is not None or is_text(column.base_type.removesuffix("[]"))


def _is_serial(column: Column) -> bool:
    return column.default is not None and column.default.text.startswith("nextval(")


def _nullability(column: Column) -> str:
    return "nullable" if column.nullable else "not null"


def _type(column: Column) -> str:
    return f"{column.type} ({', '.join(column.fields)})" if column.fields else column.type


def _text(expression: Expression | None) -> str:
    return expression.text if expression else "none"


def _domain(domain: Domain) -> str:
    clauses = [domain.base_type, *domain.checks]
    clauses += ["NOT NULL"] if domain.not_null else []
    clauses += [f"DEFAULT {domain.default}"] if domain.default else []
    return " ".join(clauses)
