"""Prove a plan before anyone approves it: on a shadow of the structure, and on the live rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import psycopg

from backstay.checks.drift import compare
from backstay.checks.fingerprint import fingerprint_of
from backstay.checks.locked_tables import relations_in
from backstay.checks.outputs import lost_outputs
from backstay.checks.side_effects import side_effects
from backstay.checks.sql_names import identifier
from backstay.checks.sql_safety import validate
from backstay.checks.sql_tree import parse
from backstay.domain.comparison import Pair
from backstay.domain.errors import RefusedError, UnavailableError
from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.online import SPARE
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.schema import ObjectKind, Relation, TableName
from backstay.domain.scope import ScopedObject, Violation
from backstay.playbooks.playbook import Situation
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.online import StageRunner, read_facts
from backstay.tools.postgres.plan_hazards import hazards_of
from backstay.tools.postgres.shadow import Shadow, shadow_of
from backstay.tools.postgres.source import Connection, Source, explain
from backstay.tools.schema import dbt_rehearsal
from backstay.tools.system.programs import Say

_RENAMES = ("rename_stmt", "alter_object_schema_stmt", "alter_enum_stmt")
# A lost connection, a full disk, a shutdown, a timeout or an I/O error says nothing of the plan.
_TROUBLE_WITH_THE_COPY = ("08", "53", "57", "58")


def counted(source: Source, situations: Sequence[Situation], plan: Plan) -> Plan:
    """With the hazards in its tables' rows, and around those tables."""
    ordered = _in_order(situations, plan)
    sides = [(each.live, None if each.correction else each.pinned) for each in ordered]
    return replace(plan, hazards=(*plan.hazards, *live_hazards(source, plan, sides)))


def rehearsed(source: Source, situations: Sequence[Situation], plan: Plan, say: Say) -> Plan:
    """With the outcome of its rehearsal, and any reasons to veto it."""
    undo, situations = plan.undo, _in_order(situations, plan)
    assert undo
    if violations := validate(plan.whole_script, plan.scope) + validate(undo.script, undo.scope):
        return replace(plan, violations=violations)
    relations, database = _relations(situations, plan), dbt_rehearsal.database_for(source, plan)
    try:
        with shadow_of(source.for_repairs, relations, say, database) as shadow:
            plan = _rehearse(source, shadow, situations, plan)
    except UnavailableError as error:
        why = f"It was not rehearsed: {str(error).rstrip('.')}. `backstay plan` tries again."
        hazard = Hazard(HazardKind.UNREHEARSED, why)
        return replace(plan, hazards=(*plan.hazards, hazard), rehearsal="Not rehearsed.")
    except RefusedError as failure:
        violation = Violation("rehearsal", f"The rehearsal failed: {str(failure).rstrip('.')}.")
        return replace(plan, violations=(violation,), rehearsal="Failed.")
    tried = "the plan, a rescan, and the undo"
    if plan.patch:
        tried = "dbt ran the patched models, and they give their old columns"
    elif plan.adaptation:
        tried = "the plan, the columns of its views, and the undo"
    elif plan.stages:
        tried = f"each stage and its undo, {tried}"
    return replace(plan, rehearsal=f"Passed on a throwaway copy: {tried}.")


def live_hazards(
    source: Source, plan: Plan, sides: Sequence[tuple[Relation | None, Relation | None]]
) -> list[Hazard]:
    try:
        with source.reading() as connection:
            return hazards_of(source, connection, plan, sides)
    except UnavailableError as error:
        table = plan.target.table
        raise UnavailableError(f"The rows of {table} could not be checked. {error}.") from error


def _in_order(situations: Sequence[Situation], plan: Plan) -> list[Situation]:
    by_table = {each.table: each for each in situations}
    return [by_table[each.scope.table] for each in (plan, *plan.parts)]


def _relations(situations: Sequence[Situation], plan: Plan) -> set[TableName]:
    """Includes the dependents, since one that the plan overlooks must fail the rehearsal."""
    names = {target.table for target in plan.targets}
    # The definitions that come back may read tables that nothing reads now.
    names.update(relations_in(parse(plan.whole_script)))
    for situation in situations:
        for side in filter(None, (situation.pinned, situation.live)):
            names |= {side.name, *(item.on for item in side.dependents or ())}
    for table in plan.patch.tables if plan.patch else ():
        names |= {table, *situations[0].readers.built_by_dbt.get(table, ())}
    return names


def _rehearse(source: Source, shadow: Shadow, situations: list[Situation], plan: Plan) -> Plan:
    """Adds the plan's side effects. Each step commits, so that pg_dump can see it."""
    undo, dump = plan.undo, partial(shadow.dump, in_any_order=bool(plan.stages))
    assert undo

    def is_as_now() -> bool:
        tables = [each.live for each in situations]
        names = (target.table for target in plan.targets)
        return all(map(_is_like, tables, map(partial(_copy_of, shadow), names, tables)))

    if not is_as_now():
        raise UnavailableError(next(iter(shadow.problems), "the copy differs from the table"))
    if plan.stages:
        StageRunner(shadow.source, plan).abandon()  # The copy may be of a table in mid-repair.
    before = renamed = dump()
    if renames := _renames(plan):
        _run(shadow, renames)
        renamed = dump()
        _run(shadow, _renames(undo), "in the undo, ")
    if plan.stages:
        _try_stages(shadow, plan, lambda: dump() == before)
    _run(shadow, plan.statements)
    for situation, part in zip(situations, (plan, *plan.parts), strict=True):
        if not plan.adaptation:
            _rescan(situation, part, _copy_of(shadow, situation.table, situation.live, plan))
    _require_outputs(shadow, situations, plan.scope.objects if plan.adaptation else ())
    repaired = dump()
    _run(shadow, undo.statements, "in the undo, ")
    if not is_as_now():
        raise RefusedError("the undo does not bring the table back to what it is now")
    plan = replace(plan, hazards=(*plan.hazards, *side_effects(before, renamed, repaired, dump())))
    if plan.patch:
        _run(shadow, plan.statements)
        patch = dbt_rehearsal.tried(
            source, shadow.source.settings.url.get_secret_value(), plan.patch
        )
        _require_outputs(
            shadow, situations, [ScopedObject(ObjectKind.VIEW, t) for t in patch.tables]
        )
        plan = replace(plan, patch=patch)
    return plan


def _try_stages(shadow: Shadow, plan: Plan, is_untouched: Callable[[], bool]) -> None:
    table = _copy_of(shadow, plan.target.table, None)
    assert table and table.oid and plan.stages
    with shadow.transaction() as connection:
        columns = dict(zip(plan.stages.live_columns, plan.stages.columns, strict=True))
        stages = replace(plan.stages, facts=read_facts(connection, table.oid, columns).digest)
    target = replace(plan.target, fingerprint=fingerprint_of(table))
    on_copy = replace(plan, target=target, stages=stages)
    runner = StageRunner(shadow.source, on_copy)
    runner.run()
    runner.abandon()
    if not is_untouched():
        raise RefusedError("the undo of the stages leaves something behind")
    runner.run()


def _require_outputs(
    shadow: Shadow, situations: Sequence[Situation], objects: Iterable[ScopedObject]
) -> None:
    pinned = {name: it for each in situations for name, it in each.pinned_readers.items()}
    for name in dict.fromkeys(each.on for each in objects if each.on in pinned):
        for loss in lost_outputs(pinned[name], _copy_of(shadow, name, None)):
            raise RefusedError(f"afterwards {name} {loss}")


def _rescan(situation: Situation, plan: Plan, copy: Relation | None) -> None:
    repaired = set(plan.findings) - set(plan.accepts)
    known = (*situation.findings, *situation.suppressed)
    expected = {(f.kind, f.column) for f in known if f.id not in repaired}
    for finding in _drift(situation.pinned, copy):
        is_foreseen = (finding.kind, finding.column) in expected
        if not (is_foreseen or _is_of_recreated(finding, situation.pinned, plan)):
            raise RefusedError(f"a rescan still finds {finding.summary}")


def _copy_of(
    shadow: Shadow, name: TableName, live: Relation | None, plan: Plan | None = None
) -> Relation | None:
    """An invalid index is valid on a copy with no rows, which is no work of the plan's."""
    with shadow.transaction() as connection:
        copy = read_relation(connection, name)
    if not (live and copy):
        return copy
    invalid = {c.name for c in live.constraints if c.is_key and not c.valid}
    invalid -= {item.name for item in plan.scope.objects} if plan else set()
    constraints = (replace(c, valid=False) if c.name in invalid else c for c in copy.constraints)
    return replace(copy, constraints=tuple(constraints))


def _renames(plan: Plan) -> list[str]:
    parsed = zip(plan.statements, parse(plan.script), strict=True)
    return [text for text, tree in parsed if next(iter(tree)) in _RENAMES and SPARE not in text]


def _run(shadow: Shadow, statements: Sequence[str], place: str = "") -> None:
    with shadow.transaction() as connection:
        for number, statement in enumerate(statements, start=1):
            # A shadow has no rows to fill a materialized view with.
            if statement.startswith("REFRESH "):
                continue
            try:
                _execute(connection, statement)
            except psycopg.Error as error:
                if (error.sqlstate or "08").startswith(_TROUBLE_WITH_THE_COPY):
                    raise
                detail = f" ({error.diag.message_detail})" if error.diag.message_detail else ""
                reason = error.diag.message_primary or explain(error)
                raise RefusedError(
                    f"{place}statement {number} was refused: {reason}{detail}"
                ) from error


def _execute(connection: Connection, statement: str) -> None:
    """The copy's role belongs to all others, so it might grant in the name of any of them."""
    is_grant = statement.startswith(("GRANT ", "REVOKE "))
    if is_grant:
        (view,) = relations_in(parse(statement))
        connection.execute(
            "SELECT set_config('role', pg_get_userbyid(relowner), true) "
            "FROM pg_class WHERE oid = %s::regclass",
            [identifier(view).as_string()],
        )
    connection.execute(statement.encode(), binary=True)
    if is_grant:
        connection.execute("RESET ROLE")


def _is_like(live: Relation | None, copy: Relation | None) -> bool:
    if live is None or copy is None:
        return live is copy
    wanted, found = (set(map(str, side.dependents or ())) for side in (live, copy))
    return not _drift(live, copy) and wanted == found


def _drift(pinned: Relation, copy: Relation | None) -> list[Finding]:
    found = compare({pinned.name: Pair(pinned, copy)}).findings
    # An unedited view has the types of its tables, whose drift has a plan of its own.
    return [f for f in found if f.diff or not (pinned.view and f.kind is Kind.TYPE_CHANGED)]


def _is_of_recreated(finding: Finding, pinned: Relation, plan: Plan) -> bool:
    """A recreated column comes back without its NOT NULL and its constraints."""
    constraint = pinned.constraint(finding.constraint)
    return bool({finding.column, *(constraint.columns if constraint else ())} & set(plan.recreates))
