"""Queries for the live rows that a restored definition would refuse.

They run before the repair, so they read the table through its pinned names and types.
"""

from collections.abc import Collection, Iterator

from backstay.checks.drift.constraints import parse_constraint, referenced_columns
from backstay.checks.sql_tree import Node, names, parse, print_expression
from backstay.domain.kind import Kind
from backstay.domain.plan import CastCheck, HazardKind, RowRule
from backstay.domain.schema import ColumnUse, Constraint, ConstraintKind, Relation
from backstay.playbooks.casts import cast_back
from backstay.playbooks.playbook import Situation
from backstay.playbooks.statements import literal, quoted


def row_key(table: Relation | None) -> str:
    """How a person finds a row: by its primary key, or else by its place in the file."""
    if table and table.view:
        return "CAST('a row of the view' AS text)"
    columns = (table and table.primary_key) or ["ctid"]
    parts = [f"{literal(name + '=')} || CAST({quoted(name)} AS text)" for name in columns]
    return f"left(concat_ws(', ', {', '.join(parts)}), 80)"


def rows_where(
    table: Relation, kind: HazardKind, message: str, condition: str, key: str | None = None
) -> RowRule:
    query = f"SELECT {key or row_key(table)} FROM {quoted(table.name)} WHERE {condition}"
    return RowRule(kind, message, query)


def awaited_by(situation: Situation, constraint: Constraint) -> Iterator[str]:
    """A foreign key cannot be restored while the column that it references has drifted too."""
    target = constraint.references
    if target and any(
        ColumnUse(target, name) in situation.retyped_elsewhere
        for name in referenced_columns(constraint)
    ):
        yield f"{constraint.name} references {target}, whose plan must be applied first"


def violations_of(situation: Situation, constraint: Constraint) -> Iterator[RowRule]:
    if not constraint.valid or not all(map(situation.now, constraint.columns)):
        return
    rows, text = _as_pinned(situation, constraint.columns), constraint.definition.text
    if text.startswith("CREATE "):
        index = parse(text)[0]["index_stmt"]
        elements = [item["index_elem"] for item in index["index_params"]]
        keys = [_expression(e["expr"]) if "expr" in e else quoted(e["name"]) for e in elements]
        query = _duplicates(rows, keys, index)
    elif constraint.is_key:
        node = parse_constraint(text)
        query = _duplicates(rows, list(map(quoted, names(node["keys"]))), node)
    elif constraint.kind is ConstraintKind.CHECK:
        condition = _expression(parse_constraint(text)["raw_expr"])
        query = f"SELECT backstay_key FROM {rows} WHERE {condition} IS FALSE"
    elif constraint.kind is ConstraintKind.FOREIGN_KEY:
        query = _orphans(situation, rows, constraint)
    else:
        return
    yield RowRule(HazardKind.VIOLATING_ROWS, f"They break {constraint.name}: {text}.", query)


def _as_pinned(situation: Situation, columns: Collection[str], alias: str = "r") -> str:
    assert situation.live
    retyped = {finding.column for finding in situation.to_reverse(Kind.TYPE_CHANGED)}
    values = [f"{row_key(situation.live)} AS backstay_key"]
    for name in columns:
        old, new = situation.pinned.column(name), situation.now(name)
        assert old and new
        value = quoted(new.name)
        if name in retyped:
            cast = cast_back(old, new, situation.casts, situation.wrappings.get(name)).cast
            value = cast.replace(CastCheck.VALUE, value)
        collation = f" COLLATE {old.collation}" if old.collation else ""
        values.append(f"{value}{collation} AS {quoted(name)}")
    return f"(SELECT {', '.join(values)} FROM {quoted(situation.live.name)}) AS {quoted(alias)}"


def _duplicates(rows: str, keys: list[str], node: Node) -> str:
    listed = ", ".join(keys)
    counted = _expression(node["where_clause"]) if "where_clause" in node else "true"
    if not node.get("nulls_not_distinct"):
        counted += f" AND num_nulls({listed}) = 0"
    return (
        f"SELECT backstay_key FROM (SELECT backstay_key, count(*) OVER (PARTITION BY {listed}) "
        f"AS copies FROM {rows} WHERE {counted}) AS counted WHERE copies > 1"
    )


def _orphans(situation: Situation, rows: str, key: Constraint) -> str:
    assert key.references
    node = parse_constraint(key.definition.text)
    referenced, target = names(node["pk_attrs"]), f"{quoted(key.references)} AS target"
    for each in (situation, *situation.peers):
        if key.references == each.table and all(map(each.now, referenced)):
            target = _as_pinned(each, referenced, "target")
    own = ", ".join(f'"r".{quoted(name)}' for name in names(node["fk_attrs"]))
    theirs = ", ".join(f'"target".{quoted(name)}' for name in referenced)
    return (
        f"SELECT backstay_key FROM {rows} WHERE num_nulls({own}) = 0 "
        f"AND NOT EXISTS (SELECT FROM {target} WHERE ({theirs}) = ({own}))"
    )


def _expression(node: Node) -> str:
    return f"({print_expression(node)})"
