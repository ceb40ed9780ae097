"""Prove a plan before anyone approves it: on a shadow of the structure, and on the live rows."""

from dataclasses import replace

import psycopg

from backstay.checks.drift import Pair, compare
from backstay.checks.sql_safety import validate
from backstay.checks.sql_tree import parse, walk
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Finding, Kind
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
from backstay.tools.programs import Say


def prove(source: Source, situation: Situation, plan: Plan, say: Say) -> Plan:
    """The plan with its hazards, the outcome of its rehearsal, and any reasons to veto it."""
    if not plan.statements:
        return plan
    hazards = live_hazards(source, plan, situation.live, situation.pinned)
    if any(hazard.kind is HazardKind.VALUES_CHANGE for hazard in hazards):
        plan = plans_for(replace(situation, truncates=True))[0]
    plan = replace(plan, hazards=(*plan.hazards, *hazards))
    assert plan.undo
    if violations := validate(plan.script, plan.scope) + validate(
        plan.undo.script, plan.undo.scope
    ):
        return replace(plan, violations=violations)
    try:
        with shadow_of(source.for_repairs, _relations(situation, plan), say) as shadow:
            failure = _rehearse(shadow, situation, plan)
    except UnavailableError as error:
        why = f"No shadow could be built: {str(error).rstrip('.')}. `backstay plan` tries again."
        hazard = Hazard(HazardKind.UNREHEARSED, why)
        return replace(plan, hazards=(*plan.hazards, hazard), rehearsal="Not rehearsed.")
    if failure:
        violation = Violation("rehearsal", f"The rehearsal failed: {failure}.")
        return replace(plan, violations=(violation,), rehearsal="Failed.")
    return replace(plan, rehearsal="Passed on a shadow copy: the plan, a rescan, and the undo.")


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
    """The dependents too, since one that the plan overlooks must make the rehearsal fail."""
    names = {situation.table, plan.target.table}
    # The definitions that come back may read tables that nothing reads now.
    for statement in parse(plan.script):
        named = (node for node in walk(statement) if {"schemaname", "relname"} <= node.keys())
        names |= {TableName(node["schemaname"], node["relname"]) for node in named}
    for side in filter(None, (situation.pinned, situation.live)):
        names |= {item.on for item in side.dependents or ()}
    return names


def _rehearse(shadow: Shadow, situation: Situation, plan: Plan) -> str | None:
    """What went wrong, if anything did."""
    source, live, pinned = shadow.source, situation.live, situation.pinned
    assert plan.undo
    with source.connect(read_only=False) as connection, source.transaction(connection):
        if not _is_like(live, read_relation(connection, plan.target.table)):
            raise UnavailableError(next(iter(shadow.problems), "the copy differs from the table"))
        if failure := _run(source, connection, plan):
            return failure
        repaired = set(plan.findings) - set(plan.accepts)
        expected = [f for f in (*situation.findings, *situation.suppressed) if f.id not in repaired]
        for finding in _drift(pinned, read_relation(connection, pinned.name)):
            is_foreseen = any(
                (f.kind, f.column) == (finding.kind, finding.column) for f in expected
            )
            if not (is_foreseen or _is_of_recreated(finding, pinned, plan)):
                return f"a rescan still finds {finding.summary}"
        if failure := _run(source, connection, plan.undo):
            return f"in the undo, {failure}"
        if not _is_like(live, read_relation(connection, plan.target.table)):
            return "the undo does not bring the table back to what it is now"
    return None


def _run(source: Source, connection: Connection, plan: Plan) -> str | None:
    for number, statement in enumerate(plan.statements, start=1):
        # A shadow has no rows to fill a materialized view with.
        if not statement.startswith("REFRESH "):
            try:
                with connection.transaction():
                    connection.execute(statement.encode(), binary=True)
            except psycopg.Error as error:
                detail = f" ({error.diag.message_detail})" if error.diag.message_detail else ""
                reason = error.diag.message_primary or explain(error)
                return f"statement {number} was refused: {reason}{detail}"
    source.pin_settings(connection)
    return None


def _is_like(live: Relation | None, copy: Relation | None) -> bool:
    if live is None or copy is None:
        return live is copy

    def dependents(table: Relation) -> set[str]:
        return set(map(str, table.dependents or ()))

    return not _drift(live, copy) and dependents(live) == dependents(copy)


def _drift(pinned: Relation, copy: Relation | None) -> list[Finding]:
    found = compare({pinned.name: Pair(pinned, copy)}).findings
    # An unedited view has the types of its tables, whose drift has a plan of its own.
    return [f for f in found if f.diff or not (pinned.view and f.kind is Kind.TYPE_CHANGED)]


def _is_of_recreated(finding: Finding, pinned: Relation, plan: Plan) -> bool:
    """A recreated column comes back bare."""
    constraint = pinned.constraint(finding.constraint)
    return bool({finding.column, *(constraint.columns if constraint else ())} & set(plan.recreates))
