"""A table or view as it would read once a plan had run, as a query that changes nothing."""

from collections.abc import Callable, Sequence

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.checks.sql_tree import Node, SqlSyntaxError, parse, print_expression, rewrite
from backstay.domain.errors import QueryError
from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.plan import CastCheck, Plan
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.tools.postgres.inventory import read_view_definitions
from backstay.tools.postgres.source import Source


def as_repaired(
    source: Source,
    plan: Plan,
    findings: Sequence[Finding],
    shape_of: Callable[[TableName], Shape],
    way: Sequence[ProtectedTable],
) -> sql.Composed:
    """Of the last relation of `way`, which leads there from the plan's own tables."""
    own = {part.scope.table: part for part in (plan, *plan.parts)}
    compiled = dict(plan.patch.compiled if plan.patch else ())
    if built := [t.name for t in way if not (t.is_view or t.name in own or t.name in compiled)]:
        raise QueryError(f"{built[0]} has to be rebuilt after the repair")
    texts = read_view_definitions(source, [table.name for table in way if table.is_view]) | compiled
    queries = {name: parse(text)[0] for name, text in texts.items()} | _views_made_by(plan)
    names = [table.name for table in way]
    if plan.adaptation:  # The tables stay as they are, and a model that reads one gets a view.
        view = own[names[-1]].adaptation if names[-1] in own else None
        names = [name for name in names if name not in own]
        if view and not view.compatibility_view:
            raise QueryError(f"the model reads {view.table} itself")
        names += [view.compatibility_view] if view and view.compatibility_view else []
    aliases = {name: f"backstay_{number}" for number, name in enumerate(names)}
    aliases |= {own[name].target.table: aliases[name] for name in names if name in own}

    def redirected(node: Node) -> Node:
        table = node.get("range_var", {})
        alias = aliases.get(TableName(table.get("schemaname", ""), table.get("relname", "")))
        if alias is None:
            return node
        named = table.get("alias") or {"aliasname": table["relname"]}
        return {"range_var": {"relname": alias, "inh": True, "relpersistence": "p", "alias": named}}

    def body(name: TableName) -> sql.Composable:
        if name in own and name not in queries:
            return _with_columns_restored(own[name], findings, shape_of(own[name].target.table))
        if name not in queries:
            raise QueryError(f"the definition of {name} could not be read")
        link = {"sub_link_type": "EXPR_SUBLINK", "subselect": rewrite(queries[name], redirected)}
        return sql.SQL(print_expression({"sub_link": link}))

    try:
        parts = [
            sql.SQL("{} AS NOT MATERIALIZED {}").format(sql.Identifier(aliases[name]), body(name))
            for name in names
        ]
    except SqlSyntaxError as error:
        raise QueryError(f"a view on the way could not be followed: {error}") from None
    last = sql.Identifier(aliases[names[-1]])
    return sql.SQL("(WITH {} SELECT * FROM {})").format(sql.SQL(", ").join(parts), last)


def _views_made_by(plan: Plan) -> dict[TableName, Node]:
    views = {}
    for statement in parse(plan.script):
        if made := statement.get("view_stmt") or statement.get("create_table_as_stmt"):
            name = made.get("view") or made["into"]["rel"]
            views[TableName(name["schemaname"], name["relname"])] = made["query"]
    return views


def _with_columns_restored(plan: Plan, findings: Sequence[Finding], live: Shape) -> sql.Composed:
    """A renamed column is there under both names, since a view that stays uses the new one."""
    values: dict[str, sql.Composable] = {f.name: sql.Identifier(f.name) for f in live.fields}
    for check in plan.target.casts:
        values[check.column] = sql.SQL(
            check.cast.replace(CastCheck.VALUE, sql.Identifier(check.column).as_string())
        )
    renames = [
        f
        for f in findings
        if f.kind is Kind.COLUMN_RENAMED and f.id in set(plan.findings) - set(plan.accepts)
    ]
    values |= {
        f.column: values[f.after] for f in renames if f.column and f.after in values and f.after
    }
    values |= dict.fromkeys(plan.recreates, sql.SQL("NULL"))
    listed = (
        sql.SQL("{} AS {}").format(value, sql.Identifier(name)) for name, value in values.items()
    )
    return sql.SQL("(SELECT {} FROM {})").format(sql.SQL(", ").join(listed), identifier(live.name))
