"""The validator's rules for statements that drop a dependent object and create it again."""

from collections.abc import Iterator
from dataclasses import dataclass

from backstay.checks.sql_tree import Node, names, parse
from backstay.domain.schema import ObjectKind, TableName
from backstay.domain.scope import Scope, Violation

# An object's kind, and the parts of the name by which SQL addresses it.
Address = tuple[str, list[str]]

_KINDS = {
    "OBJECT_VIEW": "view",
    "OBJECT_MATVIEW": "view",
    "OBJECT_INDEX": "index",
    "OBJECT_POLICY": "policy",
    "OBJECT_TRIGGER": "trigger",
    "OBJECT_TABCONSTRAINT": "constraint",
}
_CREATES = (
    "view_stmt",
    "create_table_as_stmt",
    "index_stmt",
    "create_policy_stmt",
    "create_trig_stmt",
)
_VIEW_ALTERATIONS = ("AT_ChangeOwner", "AT_SetRelOptions", "AT_ColumnDefault")
_TRIGGER_STATES = ("AT_DisableTrig", "AT_EnableReplicaTrig", "AT_EnableAlwaysTrig")
_INDEX_ROLES = ("AT_ReplicaIdentity", "AT_ClusterOn")


@dataclass(frozen=True)
class AllowedObjects:
    """A scope's objects and definitions, parsed once for a whole script."""

    addresses: frozenset[tuple[str, ...]]
    definitions: frozenset[str]
    views: frozenset[tuple[str, ...]]

    @classmethod
    def by(cls, scope: Scope) -> "AllowedObjects":
        definitions = [parse(text) for text in scope.definitions]
        return cls(
            frozenset((what, *name) for what, name in _addresses(scope)),
            frozenset(map(repr, definitions)),
            frozenset(name for parsed in definitions for name in _views(parsed[0], *_CREATES)),
        )


def is_rebuild(statement: Node, allowed: AllowedObjects) -> bool:
    """Whether these rules judge the statement. They allow nothing in a scope with no objects."""
    ((kind, fields),) = statement.items()
    if kind != "alter_table_stmt":
        return kind in (
            *_CREATES,
            "drop_stmt",
            "grant_stmt",
            "comment_stmt",
            "refresh_mat_view_stmt",
        )
    (command, *others) = (item["alter_table_cmd"] for item in fields["cmds"])
    named = command.get("def", {}).get("constraint", {}).get("conname") or command.get("name")
    return not others and (
        _KINDS.get(fields["objtype"]) == "view"
        or command["subtype"] in ("AT_DropConstraint", *_TRIGGER_STATES, *_INDEX_ROLES)
        or (
            command["subtype"] == "AT_AddConstraint"
            and ("constraint", *name_of(fields["relation"]), named) in allowed.addresses
        )
    )


def check(statement: Node, allowed: AllowedObjects) -> Iterator[Violation]:
    ((kind, fields),) = statement.items()
    touched = _touched(kind, fields)
    if isinstance(touched, str):
        yield not_allowed(touched)
        return
    outside = [name for what, name in touched if (what, *name) not in allowed.addresses]
    for name in outside:
        yield Violation("out_of_scope", f"{'.'.join(name)} is not among what this fix rebuilds.")
    holds_expressions = kind in _CREATES or any(
        command["alter_table_cmd"]["subtype"] in ("AT_AddConstraint", "AT_ColumnDefault")
        for command in fields.get("cmds", ())
    )
    if holds_expressions and not outside and repr([statement]) not in allowed.definitions:
        subject = ".".join(touched[0][1])
        yield Violation(
            "definition", f"{subject} differs from the definition that the catalog gave."
        )


def views_left_dropped(statements: list[Node], allowed: AllowedObjects) -> Iterator[Violation]:
    """A view may stay dropped only by an undo, which then holds no definition of it."""
    dropped: set[tuple[str, ...]] = set()
    for statement in statements:
        dropped |= _views(statement, "drop_stmt")
        dropped -= _views(statement, *_CREATES)
    for name in sorted(dropped & allowed.views):
        yield Violation("view_not_rebuilt", f"{'.'.join(name)} is dropped and not created again.")


def _views(statement: Node, *kinds: str) -> set[tuple[str, ...]]:
    ((kind, fields),) = statement.items()
    touched = _touched(kind, fields) if kind in kinds else []
    return set() if isinstance(touched, str) else {tuple(n) for k, n in touched if k == "view"}


def _touched(kind: str, fields: Node) -> list[Address] | str:
    """The objects that a statement acts on, or what kind of statement it is if none may."""
    match kind:
        case "drop_stmt" if fields["remove_type"] in _KINDS:
            what = _KINDS[fields["remove_type"]]
            return [(what, names(item["list"]["items"])) for item in fields["objects"]]
        case "drop_stmt":
            return f"DROP {object_kind(fields['remove_type'])}"
        case "view_stmt":
            return [("view", name_of(fields["view"]))]
        case "create_table_as_stmt" if fields["objtype"] == "OBJECT_MATVIEW":
            return [("view", name_of(fields["into"]["rel"]))]
        case "refresh_mat_view_stmt":
            return [("view", name_of(fields["relation"]))]
        case "index_stmt":
            return [
                ("index", [*name_of(fields["relation"])[:-1], fields.get("idxname", "an index")])
            ]
        case "create_policy_stmt":
            return [("policy", [*name_of(fields["table"]), fields["policy_name"]])]
        case "create_trig_stmt":
            return [("trigger", [*name_of(fields["relation"]), fields["trigname"]])]
        case "grant_stmt" if (fields["targtype"], fields["objtype"]) == (
            "ACL_TARGET_OBJECT",
            "OBJECT_TABLE",
        ):
            return [("view", name_of(item["range_var"])) for item in fields["objects"]]
        case "comment_stmt" if fields["objtype"] == "OBJECT_COLUMN":
            return [("view", names(fields["object"]["list"]["items"])[:-1])]
        case "comment_stmt" if fields["objtype"] in _KINDS:
            return [(_KINDS[fields["objtype"]], names(fields["object"]["list"]["items"]))]
        case "alter_table_stmt":
            return _altered(fields)
    return f"this {kind.removesuffix('_stmt').replace('_', ' ').upper()}"


def _altered(fields: Node) -> list[Address] | str:
    relation, command = name_of(fields["relation"]), fields["cmds"][0]["alter_table_cmd"]
    if command["subtype"] in _INDEX_ROLES:
        index = command.get("def", {}).get("replica_identity_stmt", command).get("name")
        return [("index of", [*relation, index])] if index else "this REPLICA IDENTITY"
    if fields["objtype"] == "OBJECT_TABLE":
        what = "trigger" if command["subtype"] in _TRIGGER_STATES else "constraint"
        return [(what, [*relation, command.get("name") or command["def"]["constraint"]["conname"]])]
    is_view = _KINDS.get(fields["objtype"]) == "view"
    if is_view and command["subtype"] in _VIEW_ALTERATIONS:
        return [("view", relation)]
    return f"this ALTER {object_kind(fields['objtype'])}"


def _addresses(scope: Scope) -> list[Address]:
    addresses = []
    for item in scope.objects:
        if item.kind.is_view:
            addresses.append(("view", parts(item.on)))
        elif item.kind is ObjectKind.INDEX:
            addresses.append(("index", [item.on.schema, item.name]))
        else:
            addresses.append((item.kind, [*parts(item.on), item.name]))
        if item.kind in (ObjectKind.INDEX, ObjectKind.CONSTRAINT):
            addresses.append(("index of", [*parts(item.on), item.name]))
    return addresses


def not_allowed(what: str) -> Violation:
    return Violation("statement_kind", f"{what} is not on the allow-list.")


def object_kind(symbol: str) -> str:
    return symbol.removeprefix("OBJECT_").replace("_", " ")


def name_of(relation: Node) -> list[str]:
    return [relation[part] for part in ("catalogname", "schemaname", "relname") if part in relation]


def parts(table: TableName) -> list[str]:
    return [table.schema, table.name]
