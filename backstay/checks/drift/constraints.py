"""Drift in keys, unique indexes, checks and foreign keys, by meaning rather than by name."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from backstay.checks.drift.meaning import KnownChanges, meaning, same_stamp
from backstay.checks.sql_tree import Node, SqlSyntaxError, names, parse
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Constraint, ConstraintKind, Relation

Columns = set[str | None]


def compare_constraints(
    pinned: Relation, live: Relation, known: KnownChanges, *, lost: Columns, added: Columns
) -> Iterator[Finding]:
    """Constraints that went with a `lost` column, or came with an `added` one, belong to it."""
    # Two constraints may say the same; losing one of them loses nothing.
    gone = [
        old
        for old in pinned.constraints
        if not any(_same(old, c, known) for c in live.constraints if c.valid or not old.valid)
        if not lost & set(old.columns)
    ]
    new = [
        constraint
        for constraint in live.constraints
        if not any(_same(old, constraint, known) for old in pinned.constraints)
        if not added & set(constraint.columns)
        if not lost & {known.pinned_names.get(name, name) for name in constraint.columns}
    ]
    for old in gone:
        severity = Severity.HIGH if old.is_key else Severity.MEDIUM
        weakened = [c for c in live.constraints if _same(old, c, known)]
        successor = next(iter(weakened), None) or _successor(old, new, known)
        if successor in new:
            new.remove(successor)
        yield Finding(
            Kind.CONSTRAINT_CHANGED if successor else Kind.CONSTRAINT_DROPPED,
            severity,
            pinned.name,
            before=_describe(old),
            after=_describe(successor) if successor else None,
            constraint=old.name,
        )
    for constraint in new:
        finding = Finding(Kind.CONSTRAINT_ADDED, Severity.LOW, pinned.name)
        yield replace(finding, after=_describe(constraint), constraint=constraint.name)


def successor_of(finding: Finding, live: Relation) -> Constraint | None:
    """The live constraint that a `constraint_changed` or `constraint_added` finding describes."""
    return next((item for item in live.constraints if _describe(item) == finding.after), None)


def referenced_columns(foreign_key: Constraint) -> set[str]:
    return set(names(parse_constraint(foreign_key.definition.text)["pk_attrs"]))


def parse_constraint(definition: str) -> Node:
    return _constraint_in(parse(f"ALTER TABLE t ADD {definition}"))


def _successor(
    old: Constraint, candidates: list[Constraint], known: KnownChanges
) -> Constraint | None:
    """The new constraint that took the old one's place: its name, or its job."""

    def has_same_job(new: Constraint) -> bool:
        columns = {known.pinned_names.get(column, column) for column in new.columns}
        if old.kind is new.kind is ConstraintKind.PRIMARY_KEY:
            return True
        same_kind = old.kind is new.kind or (old.is_key and new.is_key)
        return same_kind and columns == set(old.columns)

    by_name = (new for new in candidates if new.name == old.name)
    return next(by_name, None) or next(filter(has_same_job, candidates), None)


def _same(old: Constraint, new: Constraint, known: KnownChanges) -> bool:
    if old.kind is not new.kind:
        return False
    if same_stamp(old.definition, new.definition, known):
        return True
    if set(old.columns) != {known.pinned_names.get(name, name) for name in new.columns}:
        return False
    try:
        return bool(_meaning(old, known, False) == _meaning(new, known, True))
    except SqlSyntaxError:
        return old.definition.text == new.definition.text


def _meaning(constraint: Constraint, known: KnownChanges, is_live: bool) -> Any:
    text = constraint.definition.text
    if text.startswith("CREATE "):
        index = meaning(text, known, is_live=is_live)[0]["index_stmt"]
        elements = [element["index_elem"] for element in index["index_params"]]
        keys = [str(element.get("name") or element["expr"]) for element in elements]
        return _uniqueness(keys, index)
    node = _constraint_in(meaning(f"ALTER TABLE t ADD {text}", known, is_live=is_live))

    def columns(part: str) -> list[str]:
        pinned_names = known.pinned_names if is_live else {}
        return [pinned_names.get(name, name) for name in names(node.pop(part, []))]

    if constraint.is_key:
        return _uniqueness(columns("keys"), node)
    # A foreign key is a set of column pairs, in any order.
    pairs = sorted(zip(columns("fk_attrs"), names(node.pop("pk_attrs", [])), strict=True))
    validity = ("skip_validation", "initially_valid", "is_enforced")
    return pairs, {key: value for key, value in node.items() if key not in validity}


def _constraint_in(statements: list[Node]) -> Node:
    (statement,) = statements
    node: Node = statement["alter_table_stmt"]["cmds"][0]["alter_table_cmd"]["def"]["constraint"]
    return node


def _uniqueness(keys: list[str], node: Node) -> Any:
    """Column order, included columns and storage options do not change what is unique."""
    parts = ("where_clause", "nulls_not_distinct", "deferrable", "initdeferred", "without_overlaps")
    return sorted(keys), [node.get(part) for part in parts]


def _describe(constraint: Constraint) -> str:
    text = constraint.definition.text
    is_marked = constraint.valid or text.endswith(("NOT VALID", "NOT ENFORCED"))
    return text if is_marked else f"{text} (invalid)"
