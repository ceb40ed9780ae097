"""The adaptation that would keep the models whole, so that it can ship with the migration."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import psycopg

from backstay.checks.migration_files import Migration
from backstay.checks.outputs import lost_outputs
from backstay.checks.retypes import Using, retypes
from backstay.checks.sql_safety import validate
from backstay.checks.type_names import is_text
from backstay.checks.wrappings import wrapping_between
from backstay.domain.comparison import Pair
from backstay.domain.errors import RefusedError, UnavailableError
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.migration import Failure, ShippedAdaptation
from backstay.domain.plan import HazardKind, Plan
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import Dependent, Relation, TableName
from backstay.domain.strategy import Strategy
from backstay.playbooks import plan_by
from backstay.playbooks.dependents import Key, key_of
from backstay.playbooks.playbook import Situation
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.sandbox import ROLE, Sandbox
from backstay.tools.postgres.source import Source, explain
from backstay.tools.schema import dbt_rehearsal
from backstay.tools.schema.readers import readers_of
from backstay.workflows.publishing.case_markdown import formatted_statements

# The dependents of this many tables are read before the migration runs.
_MOST_TABLES = 200
_OF_ACCESS = ("GRANT ", "REVOKE ")


@dataclass
class Adapter:
    """It is made before the migration runs, and asked afterwards."""

    sandbox: Sandbox
    source: Source
    name: str
    protection: ProtectionMap | None
    migrations: Sequence[Migration]
    # By table: why it has no adaptation.
    obstacles: dict[TableName, str] = field(default_factory=dict)
    _summaries: dict[TableName, str] = field(default_factory=dict)
    _before: dict[TableName, Relation] = field(default_factory=dict)

    def remember(self, relations: Mapping[TableName, Relation]) -> None:
        """The dependents of those that the migration may change."""
        text = " ".join(each.script for each in self.migrations).lower()
        named = [
            name
            for name, relation in relations.items()
            if name.name.lower() in text or ("rename value" in text and _has_enum(relation))
        ]
        with self.sandbox.reading() as connection:
            found = {name: read_relation(connection, name) for name in named[:_MOST_TABLES]}
        self._before = {name: relation for name, relation in found.items() if relation}

    def adaptation(
        self,
        findings: Sequence[Finding],
        pairs: Mapping[TableName, Pair],
        earlier: Mapping[TableName, Relation],
    ) -> ShippedAdaptation | None:
        """One for all the tables that can have one. It stays on the copy."""
        situations = []
        for table in dict.fromkeys(f.table for f in findings if f.severity is not Severity.LOW):
            own = tuple(finding for finding in findings if finding.table == table)
            if isinstance(found := self._adaptable(table, own, pairs.get(table)), str):
                self.obstacles[table] = found
            else:
                situations.append(found)
        if not situations:
            return None
        tables, plan = [each.table for each in situations], plan_by(Strategy.ADAPT, situations)
        try:
            if not isinstance(plan, Plan):
                raise RefusedError("; ".join(plan))
            proof = self._tried(plan, earlier)
        except RefusedError as error:
            self.obstacles |= dict.fromkeys(tables, str(error).rstrip("."))
            return None
        in_doubt = (
            r.message
            for t in plan.targets
            for r in t.rules
            if r.kind is not HazardKind.READS_AS_NULL
        )
        return ShippedAdaptation(
            {table: self._summaries[table] for table in tables},
            formatted_statements(plan.statements),
            plan.patch.diff if plan.patch else None,
            (proof, *in_doubt, *(h.message for h in plan.hazards), *plan.warnings, *plan.steps),
        )

    def _adaptable(
        self, table: TableName, findings: tuple[Finding, ...], pair: Pair | None
    ) -> Situation | str:
        usings = self._usings(table)
        if not (pair and pair.live and table in self._before):
            return "no view can compensate for it"
        if any(usings.get(finding.column or "") is Using.COMPUTES for finding in findings):
            return "its USING clause computes new values, which no cast inverts"
        situation = self._situation(findings, self._before[table], pair.live.name)
        wrappings = {
            old.name: wrapping
            for _, old, new in situation.columns(Kind.TYPE_CHANGED)
            if (wrapping := wrapping_between(old, new))
            if usings.get(old.name) is Using.WRAPS or not is_text(old.base_type)
        }
        situation = replace(situation, usings=usings, wrappings=wrappings)
        plan = plan_by(Strategy.ADAPT, [situation])
        if not isinstance(plan, Plan):
            return "; ".join(plan)
        self._summaries[table] = plan.summary
        return situation

    def _situation(
        self, findings: tuple[Finding, ...], before: Relation, name: TableName
    ) -> Situation:
        """The copy has no owners or grants of the source's, so those come from the source."""
        protection, real = self.protection, self.sandbox.structure.source
        with self.sandbox.reading() as connection:
            live = read_relation(connection, name)
        situation = Situation(
            findings,
            before,
            live,
            protected=protection.table(self.name, before.name) if protection else None,
            downstream=tuple(protection.downstream(self.name, before.name) if protection else ()),
            time_zone=self.source.settings.time_zone,
        )
        with (real or self.sandbox).reading() as connection:
            actual = read_relation(connection, before.name) if real else before
            readers = readers_of(
                replace(situation, live=actual), self.source, connection, protection
            )
        known = {key_of(item): item for item in (actual and actual.dependents) or ()}
        assert live
        return replace(
            situation,
            pinned=_with_access(before, known),
            live=_with_access(live, known),
            readers=replace(readers, owner=None) if readers.owner == ROLE else readers,
        )

    def _usings(self, table: TableName) -> dict[str, Using]:
        found: dict[str, Using] = {}
        for migration in self.migrations:
            for each in () if isinstance(migration.statements, Failure) else migration.statements:
                if (
                    each.kind == "alter_table_stmt"
                    and each.fields["relation"]["relname"] == table.name
                ):
                    own = retypes(each.kind, each.fields)
                    found |= {
                        n: Using.COMPUTES if n in found else using for n, using in own.items()
                    }
        return found

    def _tried(self, plan: Plan, earlier: Mapping[TableName, Relation]) -> str:
        """Raises RefusedError unless the views give their old columns afterwards."""
        if violations := validate(plan.script, plan.scope):
            raise RefusedError(violations[0].message)
        connection, views = self.sandbox.connection, [each.on for each in plan.scope.objects]
        try:
            with connection.transaction():
                for statement in plan.statements:
                    if not (statement.startswith(_OF_ACCESS) or " OWNER TO " in statement):
                        connection.execute(statement.encode(), binary=True)
                self._require_outputs(views, earlier)
        except psycopg.Error as error:
            raise RefusedError(f"on the copy it fails: {explain(error)}") from None
        if plan.patch:
            try:
                dbt_rehearsal.tried(self.source, self.sandbox.url, plan.patch)
            except UnavailableError as error:
                return f"The patch was not tried, because {str(error).rstrip('.')}."
            self._require_outputs(plan.patch.tables, earlier)
        return "It ran on the copy after the migration, and its readers got their old columns."

    def _require_outputs(
        self, names: Collection[TableName], earlier: Mapping[TableName, Relation]
    ) -> None:
        with self.sandbox.reading() as connection:
            for name in (each for each in names if each in earlier):
                for loss in lost_outputs(earlier[name], read_relation(connection, name)):
                    raise RefusedError(f"even with one, {name} {loss}")


def _has_enum(relation: Relation) -> bool:
    return any(column.labels for column in relation.columns)


def _with_access(relation: Relation, known: Mapping[Key, Dependent]) -> Relation:
    def restored(item: Dependent) -> Dependent:
        real = known.get(key_of(item), item)
        own = (each for each in item.trimmings if each.startswith(_OF_ACCESS))
        trimmings = (each for each in (*real.trimmings, *own) if ROLE not in each)
        return replace(item, trimmings=tuple(dict.fromkeys(trimmings)))

    return replace(relation, dependents=tuple(map(restored, relation.dependents or ())))
