"""The static validator: a script is safe only if every part of it is on the scope's allow-list."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from backstay.checks import sql_rebuilds as rebuilds
from backstay.checks import sql_switch
from backstay.checks.sql_rebuilds import name_of, not_allowed, object_kind, parts
from backstay.checks.sql_tree import (
    Node,
    SqlSyntaxError,
    column_name,
    names,
    parse,
    parse_expression,
    walk,
)
from backstay.checks.wrappings import unwraps, wraps
from backstay.domain.schema import TableName
from backstay.domain.scope import Action, Scope, Violation

Violations = Iterator[Violation]

_PLAYBOOKS_ONLY = (
    Action.SET_TIME_ZONE,
    Action.RENAME_TABLE,
    Action.DROP_COLUMN,
    Action.WRAP_VALUES,
    Action.SWITCH_COLUMNS,
)
_TIMEOUTS = ("lock_timeout", "statement_timeout")
_POSITIVE_DURATION = re.compile(r"[1-9]\d*\s*(ms|s|min|h)?")
_SERIAL_TYPES = {"smallserial", "serial", "bigserial", "serial2", "serial4", "serial8"}
_HARMLESS_FUNCTIONS = {"now", "gen_random_uuid"}
_CONSTRAINTS = {"CONSTR_PRIMARY", "CONSTR_UNIQUE", "CONSTR_CHECK"}
_OPERANDS = {
    "a_array_expr": "elements",
    "bool_expr": "args",
    "boolean_test": "arg",
    "list": "items",
    "null_test": "arg",
    "type_cast": "arg",
}


def table_scope(table: TableName) -> Scope:
    """The narrowest scope: changes to one table that remove and invent nothing."""
    return Scope(table, tuple(action for action in Action if action not in _PLAYBOOKS_ONLY))


def validate(script: str, scope: Scope) -> tuple[Violation, ...]:
    try:
        statements = parse(script)
        allowed = rebuilds.AllowedObjects.by(scope)
        violations = [
            Violation(violation.rule, f"Statement {number}: {violation.message}")
            for number, statement in _inside_one_transaction(statements)
            for violation in _statement(statement, scope, allowed)
        ]
    except SqlSyntaxError as error:
        return (Violation("unparsable", f"PostgreSQL's parser refuses the script: {error}."),)
    if Action.SWITCH_COLUMNS in scope.actions:
        violations += sql_switch.columns_left_dropped(statements)
    return (*violations, *rebuilds.views_left_dropped(statements, allowed))


def _inside_one_transaction(statements: list[Node]) -> list[tuple[int, Node]]:
    """Numbered, and without a BEGIN and a COMMIT that enclose all the rest."""
    numbered = list(enumerate(statements, start=1))
    is_enclosed = [*statements[:1], *statements[-1:]] == parse("BEGIN; COMMIT")
    return numbered[1:-1] if is_enclosed else numbered


def _statement(statement: Node, scope: Scope, allowed: rebuilds.AllowedObjects) -> Violations:
    ((kind, fields),) = statement.items()
    if Action.SWITCH_COLUMNS in scope.actions and sql_switch.is_allowed(statement, scope, allowed):
        pass
    elif rebuilds.is_rebuild(statement, allowed):
        yield from rebuilds.check(statement, allowed)
    elif check := _STATEMENTS.get(kind):
        yield from check(fields, scope)
    else:
        yield not_allowed(kind.removesuffix("_stmt").replace("_", " ").upper())
    if any(node.get("behavior") == "DROP_CASCADE" for node in walk(fields)):
        yield Violation("cascade", "CASCADE removes objects that the script does not name.")


def _set(fields: Node, scope: Scope) -> Violations:
    if fields.get("name") == "timezone" and Action.SET_TIME_ZONE in scope.actions:
        return
    yield from _needs(Action.SET_TIMEOUT, scope)
    constant = fields.get("args", [{}])[0].get("a_const", {})
    value = constant.get("sval", {}).get("sval") or constant.get("ival", {}).get("ival", 0)
    if fields.get("name") not in _TIMEOUTS:
        yield Violation("setting", f"only {' and '.join(_TIMEOUTS)} may be set.")
    elif not _POSITIVE_DURATION.fullmatch(str(value)):
        yield Violation("setting", "a timeout must be a positive duration, such as '500ms'.")


def _alter_table(fields: Node, scope: Scope) -> Violations:
    commands = [command["alter_table_cmd"] for command in fields["cmds"]]
    if fields["objtype"] != "OBJECT_TABLE":
        yield not_allowed(f"ALTER {object_kind(fields['objtype'])}")
        return
    sets_defaults = all(command["subtype"] == "AT_ColumnDefault" for command in commands)
    if not (sets_defaults and name_of(fields["relation"]) in map(parts, scope.children)):
        yield from _on_table(fields["relation"], scope)
    for command in commands:
        if command["subtype"] not in _ALTERATIONS:
            words = re.findall("[A-Z][a-z]+", command["subtype"])
            yield not_allowed(f"ALTER TABLE ... {' '.join(words).upper()}")
            continue
        action, check = _ALTERATIONS[command["subtype"]]
        yield from _needs(action, scope)
        if check:
            yield from check(command, scope)


def _retype(command: Node, scope: Scope) -> Violations:
    definition = command["def"]["column_def"]
    if not (value := definition.get("raw_default")):
        return
    # A detour through a third type can change values: '12,50' becomes 1250 by way of money.
    harmless = (names(definition["type_name"]["names"])[-1], "text")
    while "type_cast" in value and names(value["type_cast"]["type_name"]["names"])[-1] in harmless:
        value = value["type_cast"]["arg"]
    name = command["name"]
    if Action.WRAP_VALUES in scope.actions and (wraps(value, name) or unwraps(value, name)):
        return
    if column_name(value) != name or len(value["column_ref"]["fields"]) > 1:
        yield Violation(
            "using", "USING may only cast the column itself to its new type, directly or via text."
        )


def _add_column(command: Node, scope: Scope) -> Violations:
    definition = command["def"]["column_def"]
    clauses = {item["constraint"]["contype"] for item in definition.get("constraints", [])}
    is_serial = names(definition["type_name"]["names"])[-1] in _SERIAL_TYPES
    if is_serial or clauses & {"CONSTR_DEFAULT", "CONSTR_IDENTITY", "CONSTR_GENERATED"}:
        yield Violation(
            "invented_values",
            "this would give existing rows a value that they never had. "
            "Add the column bare, then set its default.",
        )
    elif clauses - {"CONSTR_NULL", "CONSTR_NOTNULL"}:
        yield not_allowed("a constraint inside ADD COLUMN")


def _set_default(command: Node, scope: Scope) -> Violations:
    value = command.get("def")
    if value and repr(value) not in _parsed_defaults(scope.defaults):
        yield from _plain_expression(value)


@lru_cache(maxsize=4)
def _parsed_defaults(defaults: tuple[str, ...]) -> frozenset[str]:
    return frozenset(repr(parse_expression(text)) for text in defaults)


def _add_constraint(command: Node, scope: Scope) -> Violations:
    constraint = command["def"]["constraint"]
    if constraint["contype"] not in _CONSTRAINTS:
        yield not_allowed("a constraint other than PRIMARY KEY, UNIQUE or CHECK")
    elif "raw_expr" in constraint:
        yield from _plain_expression(constraint["raw_expr"])


def _plain_expression(node: Node) -> Violations:
    ((kind, fields),) = node.items()
    if kind in ("a_const", "column_ref", "sqlvalue_function"):
        return
    if kind == "func_call":
        *schema, function = names(fields["funcname"])
        if function not in _HARMLESS_FUNCTIONS or "args" in fields or set(schema) - {"pg_catalog"}:
            yield Violation("function_call", f"a call to {function}() could do anything.")
        return
    if kind == "a_expr" and len(fields["name"]) == 1:
        operands = [fields[side] for side in ("lexpr", "rexpr") if side in fields]
    elif kind in _OPERANDS:
        found = fields.get(_OPERANDS[kind], [])
        operands = found if isinstance(found, list) else [found]
    else:
        yield Violation("expression", "only constants, columns, casts and operators may appear.")
        return
    for operand in operands:
        yield from _plain_expression(operand)


def _rename(fields: Node, scope: Scope) -> Violations:
    if fields["rename_type"] == "OBJECT_TABLE":
        *schema, _ = name_of(fields["relation"])
        yield from _move(fields["relation"], [*schema, fields["newname"]], scope)
    elif fields["rename_type"] == "OBJECT_COLUMN":
        yield from _needs(Action.RENAME_COLUMN, scope)
        yield from _on_table(fields["relation"], scope)
    else:
        yield not_allowed(f"RENAME of a {object_kind(fields['rename_type'])}")


def _set_schema(fields: Node, scope: Scope) -> Violations:
    if fields["object_type"] != "OBJECT_TABLE":
        yield not_allowed(f"SET SCHEMA of a {object_kind(fields['object_type'])}")
        return
    relation = fields["relation"]
    yield from _move(relation, [fields["newschema"], relation["relname"]], scope)


def _move(relation: Node, to: list[str], scope: Scope) -> Violations:
    yield from _needs(Action.RENAME_TABLE, scope)
    yield from _on_table(relation, scope)
    if to not in map(parts, (scope.table, *scope.aliases)):
        yield Violation("out_of_scope", f"{'.'.join(to)} is not a name of {scope.table}.")


def _alter_enum(fields: Node, scope: Scope) -> Violations:
    allowed = [parse_expression(f"NULL::{name}")["type_cast"]["type_name"] for name in scope.enums]
    if "old_val" not in fields or fields["type_name"] not in [item["names"] for item in allowed]:
        yield not_allowed("ALTER TYPE, other than to rename a label of the table's own enum,")


def _analyze(fields: Node, scope: Scope) -> Violations:
    if fields.keys() != {"rels"}:
        yield not_allowed("VACUUM, or ANALYZE with options or of the whole database,")
        return
    yield from _needs(Action.ANALYZE, scope)
    for target in fields["rels"]:
        yield from _on_table(target["vacuum_relation"]["relation"], scope)


def _on_table(relation: Node, scope: Scope) -> Violations:
    name = name_of(relation)
    if len(name) == 1:
        yield Violation(
            "unqualified_name", f"{name[0]} depends on search_path. Write {scope.table} in full."
        )
    elif name not in map(parts, (scope.table, *scope.aliases)):
        yield Violation("out_of_scope", f"{'.'.join(name)} is not {scope.table}.")


def _needs(action: Action, scope: Scope) -> Violations:
    if action not in scope.actions:
        yield Violation("statement_kind", f"this fix may not {action}.")


Check = Callable[[Node, Scope], Violations]

_STATEMENTS: dict[str, Check] = {
    "variable_set_stmt": _set,
    "alter_table_stmt": _alter_table,
    "rename_stmt": _rename,
    "vacuum_stmt": _analyze,
    "alter_object_schema_stmt": _set_schema,
    "alter_enum_stmt": _alter_enum,
}

_ALTERATIONS: dict[str, tuple[Action, Check | None]] = {
    "AT_AlterColumnType": (Action.RETYPE_COLUMN, _retype),
    "AT_AddColumn": (Action.ADD_COLUMN, _add_column),
    "AT_DropColumn": (Action.DROP_COLUMN, None),
    "AT_ColumnDefault": (Action.SET_DEFAULT, _set_default),
    "AT_SetNotNull": (Action.SET_NULLABILITY, None),
    "AT_DropNotNull": (Action.SET_NULLABILITY, None),
    "AT_AddConstraint": (Action.ADD_CONSTRAINT, _add_constraint),
}
