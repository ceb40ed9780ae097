"""Prove a plan before anyone approves it: on a shadow of the structure, and on the live rows."""

from collections.abc import Sequence
from dataclasses import replace

import psycopg

from backstay.checks.drift import Pair, compare
from backstay.checks.held_tables import relations_in
from backstay.checks.side_effects import side_effects
from backstay.checks.sql_names import identifier
from backstay.checks.sql_safety import validate
from backstay.checks.sql_tree import parse
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.schema import Relation, TableName
from backstay.domain.scope import Violation
from backstay.playbooks import plans_for
from backstay.playbooks.playbook import Situation
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.hazards import count_hazards
from backstay.tools.postgres.shadow import Shadow, shadow_of
from backstay.tools.postgres.source import Connection, Source, explain
from backstay.tools.postgres.surroundings import surrounding_hazards
from backstay.tools.system.programs import Say

_RENAMES = ("rename_stmt", "alter_object_schema_stmt", "alter_enum_stmt")
# A lost connection, a full disk, a shutdown, a timeout or an I/O error says nothing of the plan.
_TROUBLE_WITH_THE_COPY = ("08", "53", "57", "58")


class _FailedError(Exception):
    """The plan did not do on the copy what it promises."""


def prove(source: Source, situation: Situation, plan: Plan, say: Say) -> Plan:
    """The plan with its hazards, the outcome of its rehearsal, and any reasons to veto it."""
    if not plan.statements:
        return plan
    hazards = live_hazards(source, plan, situation.live, situation.pinned)
    if any(hazard.kind is HazardKind.VALUES_CHANGE for hazard in hazards):
        plan = plans_for(replace(situation, truncates=True))[0]
    plan = replace(plan, hazards=(*plan.hazards, *hazards))
    undo = plan.undo
    assert undo
    if violations := validate(plan.script, plan.scope) + validate(undo.script, undo.scope):
        return replace(plan, violations=violations)
    try:
        with shadow_of(source.for_repairs, _relations(situation, plan), say) as shadow:
            effects = _rehearse(shadow, situation, plan)
    except UnavailableError as error:
        why = f"It was not rehearsed: {str(error).rstrip('.')}. `backstay plan` tries again."
        hazard = Hazard(HazardKind.UNREHEARSED, why)
        return replace(plan, hazards=(*plan.hazards, hazard), rehearsal="Not rehearsed.")
    except _FailedError as failure:
        violation = Violation("rehearsal", f"The rehearsal failed: {failure}.")
        return replace(plan, violations=(violation,), rehearsal="Failed.")
    outcome = "Passed on a shadow copy: the plan, a rescan, and the undo."
    return replace(plan, hazards=(*plan.hazards, *effects), rehearsal=outcome)


def live_hazards(
    source: Source, plan: Plan, live: Relation | None, pinned: Relation | None
) -> list[Hazard]:
    if live is None:
        return []
    try:
        with source.reading() as connection:
            around = list(surrounding_hazards(source, connection, plan, live, pinned))
            return count_hazards(connection, plan.target) + around
    except UnavailableError as error:
        raise UnavailableError(f"The rows of {live.name} could not be checked. {error}.") from error


def _relations(situation: Situation, plan: Plan) -> set[TableName]:
    """Includes the dependents, since one that the plan overlooks must fail the rehearsal."""
    names = {situation.table, plan.target.table}
    # The definitions that come back may read tables that nothing reads now.
    names.update(relations_in(parse(plan.script)))
    for side in filter(None, (situation.pinned, situation.live)):
        names |= {item.on for item in side.dependents or ()}
    return names


def _rehearse(shadow: Shadow, situation: Situation, plan: Plan) -> list[Hazard]:
    """The plan's side effects. Each step commits, so that pg_dump can see it."""
    live, undo = situation.live, plan.undo
    assert undo
    if not _is_like(live, _copy_of(shadow, plan.target.table, live)):
        raise UnavailableError(next(iter(shadow.problems), "the copy differs from the table"))
    before = renamed = shadow.dump()
    if renames := _renames(plan):
        _run(shadow, renames)
        renamed = shadow.dump()
        _run(shadow, _renames(undo), "in the undo, ")
    _run(shadow, plan.statements)
    _rescan(situation, plan, _copy_of(shadow, situation.table, live, plan))
    repaired = shadow.dump()
    _run(shadow, undo.statements, "in the undo, ")
    if not _is_like(live, _copy_of(shadow, plan.target.table, live)):
        raise _FailedError("the undo does not bring the table back to what it is now")
    return list(side_effects(before, renamed, repaired, shadow.dump()))


def _rescan(situation: Situation, plan: Plan, copy: Relation | None) -> None:
    repaired = set(plan.findings) - set(plan.accepts)
    known = (*situation.findings, *situation.suppressed)
    expected = {(f.kind, f.column) for f in known if f.id not in repaired}
    for finding in _drift(situation.pinned, copy):
        is_foreseen = (finding.kind, finding.column) in expected
        if not (is_foreseen or _is_of_recreated(finding, situation.pinned, plan)):
            raise _FailedError(f"a rescan still finds {finding.summary}")


def _copy_of(
    shadow: Shadow, name: TableName, live: Relation | None, plan: Plan | None = None
) -> Relation | None:
    """An invalid index is valid on a copy with no rows, which is no work of the plan's."""
    with shadow.source.reading() as connection:
        copy = read_relation(connection, name)
    if not (live and copy):
        return copy
    invalid = {c.name for c in live.constraints if c.is_key and not c.valid}
    invalid -= {item.name for item in plan.scope.objects} if plan else set()
    constraints = (replace(c, valid=False) if c.name in invalid else c for c in copy.constraints)
    return replace(copy, constraints=tuple(constraints))


def _renames(plan: Plan) -> list[str]:
    parsed = zip(plan.statements, parse(plan.script), strict=True)
    return [text for text, tree in parsed if next(iter(tree)) in _RENAMES]


def _run(shadow: Shadow, statements: Sequence[str], place: str = "") -> None:
    source = shadow.source
    with source.connect(read_only=False) as connection, source.transaction(connection):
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
                raise _FailedError(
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
