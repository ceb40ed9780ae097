"""Add a dropped column back, empty. Its values are gone, and none are invented."""

from dataclasses import replace

from psycopg import sql

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.type_names import is_type_name
from backstay.domain.finding import Kind
from backstay.domain.plan import Action, Hazard, HazardKind, Plan, Scope
from backstay.playbooks.playbook import (
    RUN_IT,
    SET_LOCK_TIMEOUT,
    Playbook,
    Situation,
    column_type,
    quoted,
    render,
    set_default,
)

NAME = "recreate_column"


def plan(situation: Situation) -> Plan | None:
    live = situation.live
    dropped = {
        finding.id: column
        for finding in situation.of_kind(Kind.COLUMN_DROPPED)
        if (column := situation.pinned.column(finding.column or ""))
        if live and live.name == situation.table and live.column(column.name) is None
        if column.type != UNKNOWN_TYPE and is_type_name(column.type) and not column.generated
    }
    if not dropped:
        return None
    statements, defaults = [SET_LOCK_TIMEOUT], []
    for column in dropped.values():
        # NOT NULL would fail on the existing rows, and a default here would invent their history.
        names = {"table": quoted(situation.table), "column": sql.Identifier(column.name)}
        statements.append(render(__name__, "add_column", type=column_type(column), **names))
        if column.default and column.default.text.startswith("nextval("):
            column = replace(column, default=None)  # Its sequence was dropped with it.
        statements += set_default(situation.table, column)
        defaults += [column.default.text] if column.default else []
    columns = [column.name for column in dropped.values()]
    listed = ", ".join(columns)
    return Plan(
        playbooks=(NAME,),
        summary=f"Add {listed} back, empty: the history is gone.",
        scope=Scope(
            situation.table,
            (Action.SET_TIMEOUT, Action.ADD_COLUMN, Action.SET_DEFAULT),
            defaults=tuple(defaults),
        ),
        findings=tuple(dropped),
        statements=tuple(statements),
        steps=(
            RUN_IT,
            "Backfill the values from a backup, and restore NOT NULL, constraints and views. "
            f"Then run: {situation.accept_command(*columns)}",
        ),
        hazards=(
            Hazard(
                HazardKind.DATA_NOT_RECOVERABLE,
                f"The history of {listed} is gone. Readers will get nulls instead of errors.",
            ),
        ),
    )


PLAYBOOK = Playbook(NAME, "add the dropped column back, empty; its history is gone", plan)
