"""What the next dbt run would make of a plan."""

from collections.abc import Iterator
from dataclasses import replace

from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind, Plan
from backstay.domain.protection import ProtectedTable
from backstay.playbooks.playbook import Situation

_RENAMES = Kind.COLUMN_RENAMED, Kind.TABLE_RENAMED


def dbt_hazards(situation: Situation) -> Iterator[Hazard]:
    if own := situation.protected and situation.protected.dbt:
        yield Hazard(
            HazardKind.MANAGED_BY_DBT,
            f"{situation.table} is built by {own}, so the next dbt run undoes this repair. "
            "Make the change in that file instead.",
        )
    is_rename = bool(situation.to_reverse(*_RENAMES))
    effects = [e for f in situation.to_reverse(*Kind) for e in f.effects]
    followers = {effect.table for effect in effects}
    adapted = {e.table for e in effects if e.absorbs} | situation.drifted_downstream
    for table in situation.downstream:
        if not (table.dbt and situation.table in table.fed_by):
            continue
        # A table shows nothing of the SQL that built it, so it may use any column.
        if is_rename and (table.name in followers or not table.is_view):
            risk = "If it already uses the new name, the next dbt run fails after this repair."
        elif table.name in adapted:
            risk = "It was edited after the drift, and may fail or go wrong after this repair."
        else:
            continue
        message = f"{situation.table} is read by {table.dbt}. {risk} Check that file first."
        yield Hazard(HazardKind.MANAGED_BY_DBT, message)


def rebuild_warnings(situation: Situation) -> list[str]:
    """A repair changes one table, and the views on it."""
    drifted = {e.table for f in situation.findings for e in f.effects if e.column}
    tables = ", ".join(str(table.name) for table in situation.downstream if table.name in drifted)
    warning = f"The drift has reached {tables}. The case stays open until you rebuild that too."
    return [warning] if tables else []


def with_dbt_hazard(plan: Plan, table: ProtectedTable | None) -> Plan:
    """For a quarantine."""
    if not (table and table.dbt):
        return plan
    message = (
        f"{table.name} is built by {table.dbt}, so the rows come back when dbt rebuilds it. "
        "Correct them upstream, or in that file."
    )
    return replace(plan, hazards=(*plan.hazards, Hazard(HazardKind.MANAGED_BY_DBT, message)))
