"""Split a locking repair into work that can be done beforehand, and one short switch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from backstay.checks.sql_tree import Node, names, parse, print_statement, rewrite
from backstay.domain.online import SPARE
from backstay.domain.schema import ObjectKind, TableName
from backstay.domain.scope import ScopedObject
from backstay.playbooks.online.facts import ColumnIndex
from backstay.playbooks.statements import quoted

_KEYS = {"CONSTR_PRIMARY": "PRIMARY KEY", "CONSTR_UNIQUE": "UNIQUE"}
_OF_A_PLAIN_KEY = {"contype", "conname", "keys", "is_enforced"}


@dataclass
class Switch:
    table: TableName
    plan_id: str
    # By pinned name: the column that holds its pinned values before the switch.
    columns: Mapping[str, str]
    indexes: list[tuple[str, str]] = field(default_factory=list)
    constraints: list[tuple[str, str, str]] = field(default_factory=list)
    # The switch's last statements, which remove the checks that only proved something.
    cleanup: list[str] = field(default_factory=list)
    objects: list[ScopedObject] = field(default_factory=list)
    definitions: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    @property
    def alter(self) -> str:
        return f"ALTER TABLE {quoted(self.table)}"

    def in_place_of(self, text: str, statement: Node) -> list[str]:
        """Statements of the switch that do the same as this one, and read no rows."""
        ((kind, fields),) = statement.items()
        relation = fields.get("relation", {})
        is_own = (relation.get("schemaname"), relation.get("relname")) == (
            self.table.schema,
            self.table.name,
        )
        commands = [each["alter_table_cmd"] for each in fields.get("cmds", ())]
        subtype = commands[0]["subtype"] if commands else None
        if kind == "refresh_mat_view_stmt":
            self.obstacles.append(f"{relation['relname']} would be refreshed under the lock")
        elif not is_own and (kind == "index_stmt" or subtype == "AT_AddConstraint"):
            self.obstacles.append(f"{relation['relname']} has a key or an index that depends on it")
        elif kind == "index_stmt":
            return [self._renamed_index(self._index(statement, self.columns), fields["idxname"])]
        elif subtype == "AT_AddConstraint":
            return self._constraint(text, statement, commands[0]["def"]["constraint"])
        elif subtype == "AT_SetNotNull":
            self.prove_not_null(commands[0]["name"])
        return [text]

    def carried_over(self, index: ColumnIndex, spares: Mapping[str, str]) -> list[str]:
        """`spares` has the new column of each live one."""
        spare = self._index(parse(index.definition)[0], spares)
        self.objects.append(ScopedObject(ObjectKind.INDEX, self.table, index.name))
        if index.key:
            return [self._key(index.name, index.key, spare), *index.trimmings]
        return [self._renamed_index(spare, index.name), *index.trimmings]

    def prove_not_null(self, name: str) -> None:
        """With a valid check, SET NOT NULL reads no rows."""
        spare = self.check(f"{quoted(self.columns[name])} IS NOT NULL")
        self.cleanup.append(f"{self.alter} DROP CONSTRAINT {quoted(spare)}")

    def check(self, condition: str) -> str:
        spare = self._spare(ObjectKind.CONSTRAINT)
        self._validated(spare, f"{self.alter} ADD CONSTRAINT {quoted(spare)} CHECK ({condition})")
        return spare

    def _constraint(self, text: str, statement: Node, constraint: Node) -> list[str]:
        name, kind = constraint["conname"], constraint["contype"]
        if constraint.get("skip_validation"):
            return [text]
        if kind in _KEYS and constraint.keys() <= _OF_A_PLAIN_KEY:
            keys = names(constraint["keys"])
            for key in keys if kind == "CONSTR_PRIMARY" else ():
                self.prove_not_null(key)
            listed = ", ".join(map(quoted, keys))
            (index,) = parse(f"CREATE UNIQUE INDEX ON {quoted(self.table)} ({listed})")
            return [self._key(name, _KEYS[kind], self._index(index, self.columns))]
        target = constraint.get("pktable", {})
        is_to_itself = target.get("relname") == self.table.name
        if kind not in ("CONSTR_CHECK", "CONSTR_FOREIGN") or is_to_itself:
            self.obstacles.append(f"the constraint {name} cannot be built beforehand")
            return [text]
        spare = self._spare(ObjectKind.CONSTRAINT)

        def renamed(node: Node) -> Node:
            return node | {"conname": spare} if "conname" in node else node

        early = rewrite(rewrite(statement, partial(_with_columns, self.columns)), renamed)
        self._validated(spare, print_statement(early))
        return [f"{self.alter} RENAME CONSTRAINT {quoted(spare)} TO {quoted(name)}"]

    def _validated(self, spare: str, add: str) -> None:
        validate = f"{self.alter} VALIDATE CONSTRAINT {quoted(spare)}"
        self.constraints.append((spare, f"{add} NOT VALID", validate))
        self.definitions.append(f"{add} NOT VALID")

    def _index(self, statement: Node, columns: Mapping[str, str]) -> str:
        spare, early = (
            self._spare(ObjectKind.INDEX),
            rewrite(statement, partial(_with_columns, columns)),
        )
        early["index_stmt"] |= {"idxname": spare, "concurrent": True}
        self.indexes.append((spare, print_statement(early)))
        self.definitions.append(self.indexes[-1][1])
        return spare

    def _renamed_index(self, spare: str, name: str) -> str:
        return f"ALTER INDEX {quoted(TableName(self.table.schema, spare))} RENAME TO {quoted(name)}"

    def _key(self, name: str, key: str, index: str) -> str:
        add = f"{self.alter} ADD CONSTRAINT {quoted(name)} {key} USING INDEX {quoted(index)}"
        self.objects.append(ScopedObject(ObjectKind.CONSTRAINT, self.table, name))
        self.definitions.append(add)
        return add

    def _spare(self, kind: ObjectKind) -> str:
        name = f"{SPARE}{self.plan_id}_{kind}_{len(self.indexes) + len(self.constraints) + 1}"
        self.objects.append(ScopedObject(kind, self.table, name))
        return name


def _with_columns(columns: Mapping[str, str], node: Node) -> Node:
    def renamed(parts: list[Node]) -> list[Node]:
        return [{"string": {"sval": columns.get(name, name)}} for name in names(parts)]

    if "column_ref" in node:
        return {"column_ref": {"fields": renamed(node["column_ref"]["fields"][-1:])}}
    if name := node.get("index_elem", {}).get("name"):
        return {"index_elem": node["index_elem"] | {"name": columns.get(name, name)}}
    return node | {
        key: renamed(node[key]) for key in ("fk_attrs", "fk_del_set_cols") if key in node
    }
