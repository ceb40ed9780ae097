"""The drift check in a sandbox, after each statement, to learn which one causes each finding."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from backstay.checks.drift import compare
from backstay.checks.sql_tree import Node, walk
from backstay.checks.statements import Statement, quoted
from backstay.domain.comparison import Pair
from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.migration import Place
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import Relation, TableName
from backstay.tools.postgres.catalog import (
    CatalogEntry,
    RelationFilter,
    read_entries,
    read_relations,
)
from backstay.tools.postgres.rewrites import Rewrites
from backstay.tools.postgres.sandbox import Sandbox
from backstay.tools.schema.inspection import locate_moved
from backstay.tools.store.baselines import Marker

_TABLES = """
SELECT n.nspname, c.relname, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND c.oid >= 16384
"""
_NAME = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
# In the text, so that those inside a DO block count too.
_FILLS = re.compile(
    rf"(?:\b(?:INSERT|MERGE)\s+INTO|^COPY)\s+({_NAME}(?:\.{_NAME})?)", re.IGNORECASE
)
_VALIDATIONS = ("AT_SetNotNull", "AT_ValidateConstraint")
_TOUCHES = re.compile(rf"\b(?:FROM|UPDATE|TRUNCATE)\s+({_NAME}(?:\.{_NAME})?)", re.IGNORECASE)


@dataclass(frozen=True)
class ExpectedDrift:
    findings: Mapping[Finding, Place] = field(default_factory=dict)
    pairs: Mapping[TableName, Pair] = field(default_factory=dict)


class Forecast:
    def __init__(
        self,
        sandbox: Sandbox,
        watched: Collection[TableName],
        protected: Mapping[TableName, ProtectedTable],
        expects_swaps: Callable[[TableName], bool],
    ) -> None:
        """If `watched` is empty, every table and view is watched."""
        self._sandbox, self._protected, self._expects_swaps = sandbox, protected, expects_swaps
        with sandbox.reading() as connection:
            entries = read_entries(connection, RelationFilter(watched))
            entries = [each for each in entries if each.name not in sandbox.failed_tables]
            described = read_relations(connection, entries)
            tables = connection.execute(_TABLES).fetchall()
        structure = sandbox.structure
        self._filled = {oid for *name, oid in tables if structure.may_have_rows(TableName(*name))}
        self._before = {each.name: self._with_rows(described[each.oid]) for each in entries}
        self._markers = {
            each.name: Marker(0, False, each.database, each.oid, each.fingerprint, None, False)
            for each in entries
        }
        self._described: dict[CatalogEntry, Relation] = {}
        self._causes: dict[str, Place] = {}
        self._rewrites = Rewrites(sandbox.connection)
        self.notes: list[str] = []
        # The tables of which the copy has a sample of the rows.
        self.sampled: Collection[TableName] = ()
        # As of the last commit.
        self.expected = ExpectedDrift()

    @property
    def checked(self) -> Collection[TableName]:
        return self._before.keys()

    @property
    def before(self) -> Mapping[TableName, Relation]:
        return self._before

    def note_rows(self, statement: Statement) -> None:
        """A table that the migration fills would have rows in the source, but has none here."""
        names = list(dict.fromkeys(_FILLS.findall(statement.text)))
        into = statement.fields.get("into") or statement.fields.get("into_clause")
        if into and not into.get("skip_data"):
            names.append(quoted(into["rel"]))
        if names:
            query = "SELECT pg_catalog.to_regclass(name)::oid FROM unnest(%s::text[]) AS name"
            self._filled |= {oid for (oid,) in self._sandbox.connection.execute(query, [names])}
        if statement.kind == "unknown":
            self.notes.append(
                f"{statement.place} is too long or too deeply nested to analyse. Its effect "
                "on the structure is checked, but its effect on rows is not."
            )
        if unseen := {name.name for name in self._before.keys() - {*self.sampled}} & _needing_rows(
            statement
        ):
            self.notes.append(
                f"{statement.place} changes or tests the rows of {min(unseen)}. The copy has none, "
                "so its effect on the rows is not judged."
            )

    def observe(self, statement: Statement) -> None:
        pairs = self._pairs(statement)
        findings = self._rewrites.judged(
            statement, compare(pairs, self._expects_swaps).findings, pairs
        )
        self._causes = {
            key: self._causes.get(key, statement.place) for key in map(_identity, findings)
        }
        if not self._sandbox.is_in_transaction:
            self.expected = ExpectedDrift({f: self._causes[_identity(f)] for f in findings}, pairs)

    def observe_run(self, places: Mapping[TableName, Place], otherwise: Place) -> None:
        """After dbt has run. `places` has the file of each table that it builds."""
        # dbt builds its tables anew. They are empty only because the copy is.
        pairs = {
            name: replace(pair, live=replace(pair.live, has_rows=True))
            if pair.live and name in places
            else pair
            for name, pair in self._pairs(None).items()
        }
        rewritten = [f for f in self.expected.findings if f.kind is Kind.COLUMN_REWRITTEN]
        findings = {f.id: f for f in (*compare(pairs, self._expects_swaps).findings, *rewritten)}
        causes = {
            finding: self._causes.get(_identity(finding)) or places.get(finding.table, otherwise)
            for finding in findings.values()
            if not (finding.kind is Kind.TABLE_REPLACED and finding.table in places)
        }
        self.expected = ExpectedDrift(causes, pairs)

    def _pairs(self, statement: Statement | None) -> dict[TableName, Pair]:
        if not self._markers:
            return {}
        wanted = RelationFilter(self._markers, [m.oid for m in self._markers.values() if m.oid])
        with self._sandbox.reading() as connection:
            moved = locate_moved(self._markers, self._markers, read_entries(connection, wanted))
            # Within one transaction, a second change to a column leaves the fingerprint as it is.
            subjects = _subjects(statement) if statement else None
            stale = [
                each
                for each in filter(None, moved.values())
                if each not in self._described or subjects is None or each.name.name in subjects
            ]
            fresh = read_relations(connection, stale)
        self._described |= {each: fresh[each.oid] for each in stale}
        return {
            name: Pair(
                self._before[name],
                self._with_rows(self._described[entry]) if entry else None,
                self._protected.get(name),
            )
            for name, entry in moved.items()
        }

    def _with_rows(self, relation: Relation) -> Relation:
        parts = {relation.oid, *(int(file.partition(":")[0]) for file in relation.files)}
        return replace(relation, has_rows=relation.has_rows or bool(parts & self._filled))


def _needing_rows(statement: Statement) -> set[str]:
    kind, fields = statement.kind, statement.fields
    if kind == "do_stmt":
        return {name.rpartition(".")[2].strip('"') for name in _TOUCHES.findall(statement.text)}
    is_test = kind in ("alter_table_stmt", "index_stmt") and any(map(_tests_rows, walk(fields)))
    if is_test or kind in ("update_stmt", "delete_stmt", "merge_stmt") or fields.get("skip_data"):
        targets = fields["relation"]
    elif fields.get("into", {}).get("skip_data"):
        targets = fields["into"]
    else:
        targets = fields["relations"] if kind == "truncate_stmt" else []
    return {node["relname"] for node in walk(targets) if "relname" in node}


def _tests_rows(node: Node) -> bool:
    """A new constraint, unless it is NOT VALID, or a unique index."""
    if node.get("subtype") == "AT_AddConstraint":
        return not node["def"]["constraint"].get("skip_validation")
    return bool(node.get("unique")) or node.get("subtype") in _VALIDATIONS


def _subjects(statement: Statement) -> set[str] | None:
    """The tables that a statement names. None if it may reach any."""
    if statement.kind not in ("alter_table_stmt", "create_stmt", "index_stmt"):
        return None
    return {node["relname"] for node in walk(statement.fields) if "relname" in node}


def _identity(finding: Finding) -> str:
    """A swap is the same swap once the new table has been filled."""
    return finding.id if finding.kind is Kind.TABLE_REPLACED else finding.signature
