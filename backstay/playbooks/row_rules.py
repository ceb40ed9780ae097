"""Queries for the live rows that a restored definition would refuse.

They run before the repair, so they read the table through its pinned names and types.
"""

from collections.abc import Collection, Iterator

from psycopg import sql

from backstay.checks.drift.constraints import parse_constraint, referenced_columns
from backstay.checks.sql_names import identifier
from backstay.checks.sql_tree import Node, names, parse, print_expression
from backstay.domain.finding import Kind
from backstay.domain.plan import CastCheck, HazardKind, RowRule
from backstay.domain.schema import Constraint, ConstraintKind, Relation, Use
from backstay.playbooks.casts import cast_back
from backstay.playbooks.playbook import Situation

_SELECT = "SELECT backstay_key FROM {rows} WHERE "


def row_key(table: Relation | None) -> str:
    """How a person finds a row: by its primary key, or else by its place in the file."""
    keys = [c for c in (table.constraints if table else ()) if c.kind is ConstraintKind.PRIMARY_KEY]
    parts = [
        sql.SQL("{} || CAST({} AS text)").format(f"{name}=", sql.Identifier(name))
        for name in (keys[0].columns if keys else ["ctid"])
    ]
    return sql.SQL("left(concat_ws(', ', {}), 80)").format(sql.SQL(", ").join(parts)).as_string()


def rows_where(
    table: Relation, key: str, kind: HazardKind, message: str, condition: sql.Composable
) -> RowRule:
    query = sql.SQL("SELECT {} FROM {} WHERE {}").format(
        sql.SQL(key), identifier(table.name), condition
    )
    return RowRule(kind, message, query.as_string())


def nulls_in(situation: Situation, column: str) -> RowRule:
    now = situation.now(column)
    assert situation.live and now
    # IS NULL would also count a composite value whose fields are all null.
    is_null = sql.SQL("num_nulls({}) = 1").format(sql.Identifier(now.name))
    message = f"{column} is null, so NOT NULL cannot return."
    return rows_where(
        situation.live, row_key(situation.live), HazardKind.VIOLATING_ROWS, message, is_null
    )


def awaited_by(situation: Situation, constraint: Constraint) -> Iterator[str]:
    """The obstacle that a foreign key's target is, while its type has drifted too."""
    target = constraint.references
    if target and any(
        Use(target, name) in situation.retyped_elsewhere for name in referenced_columns(constraint)
    ):
        yield f"{constraint.name} references {target}, whose plan must be applied first"


def violations_of(situation: Situation, constraint: Constraint) -> Iterator[RowRule]:
    if not constraint.valid or not all(map(situation.now, constraint.columns)):
        return
    rows, text = _as_pinned(situation, constraint.columns), constraint.definition.text
    if text.startswith("CREATE "):
        index = parse(text)[0]["index_stmt"]
        elements = [item["index_elem"] for item in index["index_params"]]
        keys = [
            _expression(e["expr"]) if "expr" in e else sql.Identifier(e["name"]) for e in elements
        ]
        query = _duplicates(rows, keys, index)
    elif constraint.is_key:
        node = parse_constraint(text)
        query = _duplicates(rows, list(map(sql.Identifier, names(node["keys"]))), node)
    elif constraint.kind is ConstraintKind.CHECK:
        condition = _expression(parse_constraint(text)["raw_expr"])
        query = sql.SQL(_SELECT + "{condition} IS FALSE").format(rows=rows, condition=condition)
    elif constraint.kind is ConstraintKind.FOREIGN_KEY:
        query = _orphans(situation, rows, constraint)
    else:
        return
    message = f"They break {constraint.name}: {text}."
    yield RowRule(HazardKind.VIOLATING_ROWS, message, query.as_string())


def _as_pinned(situation: Situation, columns: Collection[str], alias: str = "r") -> sql.Composed:
    assert situation.live
    retyped = {finding.column for finding in situation.to_reverse(Kind.TYPE_CHANGED)}
    values = [sql.SQL("{} AS backstay_key").format(sql.SQL(row_key(situation.live)))]
    for name in columns:
        old, new = situation.pinned.column(name), situation.now(name)
        assert old and new
        value = sql.Identifier(new.name).as_string()
        if name in retyped:
            cast = cast_back(old, new, situation.casts, situation.wrappings.get(name)).cast
            value = cast.replace(CastCheck.VALUE, value)
        collation = f" COLLATE {old.collation}" if old.collation else ""
        values.append(sql.SQL("{} AS {}").format(sql.SQL(value + collation), sql.Identifier(name)))
    return sql.SQL("(SELECT {} FROM {}) AS {}").format(
        sql.SQL(", ").join(values), identifier(situation.live.name), sql.Identifier(alias)
    )


def _duplicates(rows: sql.Composed, keys: list[sql.Composable], node: Node) -> sql.Composed:
    listed = sql.SQL(", ").join(keys)
    counted: sql.Composable = sql.SQL("true")
    if "where_clause" in node:
        counted = _expression(node["where_clause"])
    if not node.get("nulls_not_distinct"):
        counted += sql.SQL(" AND num_nulls({}) = 0").format(listed)
    return sql.SQL(
        "SELECT backstay_key FROM (SELECT backstay_key, count(*) OVER (PARTITION BY {}) AS copies "
        "FROM {} WHERE {}) AS counted WHERE copies > 1"
    ).format(listed, rows, counted)


def _orphans(situation: Situation, rows: sql.Composed, key: Constraint) -> sql.Composed:
    assert key.references
    node = parse_constraint(key.definition.text)
    own, theirs = names(node["fk_attrs"]), names(node["pk_attrs"])
    target = sql.SQL("{} AS target").format(identifier(key.references))
    if key.references == situation.table and all(map(situation.now, theirs)):
        target = _as_pinned(situation, theirs, "target")
    own_columns, their_columns = (
        sql.SQL(", ").join(sql.Identifier(alias, name) for name in columns)
        for alias, columns in (("r", own), ("target", theirs))
    )
    query = "num_nulls({own}) = 0 AND NOT EXISTS (SELECT FROM {target} WHERE ({theirs}) = ({own}))"
    return sql.SQL(_SELECT + query).format(
        rows=rows, own=own_columns, target=target, theirs=their_columns
    )


def _expression(node: Node) -> sql.Composable:
    return sql.SQL(f"({print_expression(node)})")
