"""What schema drift does to predictions, and how many of them a plan would restore.

Both compare with the scores that the table's fixed sample got before the drift.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from psycopg import sql

from backstay.checks.sql_names import identifier
from backstay.domain.case import Case
from backstay.domain.damage import Damage, worst_of
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.protection import Level, Model, ProtectedTable, ProtectionMap
from backstay.domain.schema import TableName
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader
from backstay.tools.postgres.repaired_rows import as_repaired
from backstay.tools.postgres.source import Source
from backstay.workflows.workspace import Workspace

if TYPE_CHECKING:
    from backstay.tools.rows.reader import Reader

# The relation to read, and the columns that it has.
Readable = tuple[sql.Composable, Callable[[str], object]]
Relation = Callable[["Reader", ProtectedTable], Readable]

# Rows that were updated since they were scored may change this share of predictions anyway.
_EXACT = 0.01


def with_damage(workspace: Workspace, source: DataSource, case: Case) -> Case:
    """Measured once for each state of the drift, and kept with the case."""
    is_measured = case.drift_damage and all(each.changed is not None for each in case.drift_damage)
    if not case.is_drift or is_measured:
        return case
    damage = tuple(_measured(workspace, source, case, _as_it_is))
    if damage == case.drift_damage:
        return case

    def change(now: Case) -> Case:
        if now.signature != case.signature:
            return now
        return replace(now, drift_damage=damage).republished()

    workspace.store.cases.update(case.id, change)
    return replace(case, drift_damage=damage)


def note_damage_left(workspace: Workspace, source: DataSource, case: Case) -> None:
    """Once its plan has run."""
    if any(each.changed for each in case.drift_damage):
        left = tuple(_measured(workspace, source, case, _as_it_is))
        workspace.store.cases.update(case.id, lambda now: replace(now, damage_left=left))


def with_predictions(
    workspace: Workspace, source: DataSource, cases: Sequence[Case], plan: Plan
) -> Plan:
    """The rehearsal goes on to score the real rows, as they would be after the repair."""
    protection = workspace.store.protection_map()
    if not (protection and plan.rehearsal and (plan.statements or plan.patch)) or plan.vetoes:
        return plan
    findings = [finding for case in cases for finding in case.findings]

    def repaired(reader: "Reader", table: ProtectedTable) -> Readable:
        if not isinstance(source, Source):
            return _as_patched(plan, table), bool
        way = _way(protection, [part.scope.table for part in (plan, *plan.parts)], table)
        return as_repaired(
            source, plan, findings, lambda t: reader.readable(t.name, t.schema), way
        ), bool

    if not cases[0].is_drift:
        from backstay.workflows.damage.changed_back import changed_back

        restores = changed_back(workspace, source, cases[0], lambda *given: repaired(*given)[0])
        return replace(plan, restores=restores, rehearsal=f"{plan.rehearsal} {restores}".strip())
    left: dict[str, Damage] = {}
    for case in cases:
        if any(model.name not in left for model in case.affected):
            left |= {each.model: each for each in _measured(workspace, source, case, repaired)}
    rehearsal = " ".join([plan.rehearsal, *(each.restoration for each in left.values())])
    plan = replace(plan, damage_left=tuple(left.values()), rehearsal=rehearsal)
    is_adapted = plan.adaptation or plan.patch
    if is_adapted and (worst := worst_of(plan.damage_left)) and (worst.changed or 0) > _EXACT:
        hazard = Hazard(HazardKind.PREDICTIONS_DIFFER, f"Even with the adaptation, {worst}")
        return replace(plan, hazards=(*plan.hazards, hazard))
    return plan


def _as_it_is(reader: "Reader", table: ProtectedTable) -> Readable:
    shape = reader.readable(table.name.name, table.name.schema)
    return identifier(shape.name), shape.field


def _as_patched(plan: Plan, table: ProtectedTable) -> sql.Composable:
    assert plan.patch
    ((patched, query),) = plan.patch.compiled
    if patched != table.name:
        raise QueryError(f"the model reads {table.name}, and the patch was tried only on {patched}")
    return sql.SQL(f"({query})")


def _way(
    protection: ProtectionMap, starts: Sequence[TableName], end: ProtectedTable
) -> list[ProtectedTable]:
    """The tables between them, each after those that it reads."""
    tables = protection.tables_in(end.source)
    reached = {
        *starts,
        *(t.name for each in starts for t in protection.downstream(end.source, each)),
    }
    way = {end.name: end.fed_by}
    while more := {up for ups in way.values() for up in ups if up in reached} - way.keys():
        way |= {name: tables[name].fed_by for name in more}
    if way.keys().isdisjoint(starts):
        raise QueryError(f"it is not known how {end.name} is made from {starts[0]}")
    return [tables[name] for name in TopologicalSorter(way).static_order() if name in way]


def _measured(
    workspace: Workspace, source: DataSource, case: Case, relation: Relation
) -> Iterator[Damage]:
    protection, store = workspace.store.protection_map(), workspace.store
    allowed = store.allowed_models.all() if protection and case.affected else {}
    # A model that nobody has allowed costs a scan nothing.
    waiting = {model.urn: model.name for model in case.affected if model.name in allowed}
    if any(finding.is_of_a_correction for finding in case.findings):
        reason = "the rows that it scored before are older than those that the correction is for"
        yield from (Damage(name, reason=reason) for name in waiting.values())
        return
    for table in protection.tables_in(case.source).values() if protection and waiting else ():
        assert protection
        reached = {case.table, *(t.name for t in protection.downstream(case.source, case.table))}
        models = {m: c for m, c in protection.features_in(table).items() if m.urn in waiting}
        if models and table.name in reached:
            for model in models:
                del waiting[model.urn]
            yield from _on_table(workspace, source, table, models, relation)
    reason = f"it is not known how its features are made from {case.table}"
    if source.level is Level.CATALOG:
        reason = f"Backstay has no connection to {case.table}"
    yield from (Damage(name, reason=reason) for name in waiting.values())


def _on_table(
    workspace: Workspace,
    source: DataSource,
    table: ProtectedTable,
    models: dict[Model, tuple[str, ...]],
    relation: Relation,
) -> list[Damage]:
    from backstay.checks.damage.fixed_sample import rescored
    from backstay.tools.rows.keyed_rows import read_keyed_rows
    from backstay.workflows.damage.scorers import scorers_for

    sample = workspace.store.goals.series(table.source, table.name).fixed_sample
    try:
        if not (sample and sample.keys):
            raise QueryError(f"no rows of {table.name} were scored before the change")
        with open_reader(source, workspace.settings.contracts.timeout_seconds) as reader:
            rows_from, has = relation(reader, table)
            features = list(filter(has, sample.checksums))
            rows = read_keyed_rows(reader, rows_from, sample.key, sample.keys, features)
    except (QueryError, UnavailableError) as error:
        return [Damage(model.name, reason=str(error)) for model in models]
    with scorers_for(workspace, models) as scorers:
        workspace.say(f"Scoring {len(sample.keys):,} rows of {table.name}")
        return [rescored(sample, rows, scorer) for scorer in scorers]
