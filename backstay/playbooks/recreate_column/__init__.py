"""Add a dropped column back, empty. Its values are gone, and none are invented."""

from dataclasses import replace

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.type_names import is_type_name
from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.scope import Action
from backstay.playbooks.playbook import Phase, Playbook, Remedy, Situation, Step
from backstay.playbooks.row_rules import row_key, rows_where
from backstay.playbooks.statements import (
    alter_columns,
    column_type,
    default_like,
    defaults_of,
    quoted,
    render,
)


def remedy(situation: Situation) -> Remedy:
    result, lost = Remedy(), HazardKind.DATA_NOT_RECOVERABLE
    for finding in situation.to_reverse(Kind.COLUMN_DROPPED):
        column = situation.pinned.column(finding.column or "")
        assert column
        if column.type == UNKNOWN_TYPE or not is_type_name(column.type) or column.generated:
            continue
        if column.is_serial:
            column = replace(column, default=None)  # Its sequence was dropped with it.
        # NOT NULL would fail on the existing rows, and a default here would invent their history.
        names = {"table": quoted(situation.table), "column": quoted(column.name)}
        do = [render(__name__, "add_column", type=column_type(column), **names)]
        if column.default:
            do.append(alter_columns(situation.table, {column.name: default_like(column)}))
        undo = (render(__name__, "drop_column", **names),)
        actions = (Action.ADD_COLUMN, Action.SET_DEFAULT)
        result.steps.append(
            Step(Phase.COLUMNS, tuple(do), undo, actions, defaults=defaults_of(column))
        )
        result.findings.append(finding)
        result.recreates.append(column.name)
        result.summary.append(f"add {column.name} back, empty: its history is gone")
        result.hazards.append(Hazard(lost, f"The history of {column.name} is gone."))
        is_filled = f"num_nulls({quoted(column.name)}) = 0"
        message = f"Dropping {column.name} again loses the values that it has been given."
        result.undo_rules.append(
            rows_where(situation.pinned, lost, message, is_filled, row_key(None))
        )
    result.warnings.append(
        "Readers will get nulls instead of errors. Backfill the values from a backup; NOT NULL "
        "and constraints can be restored after that. Its comment, column grants and plain indexes "
        "are not known, and are not restored."
    )
    return result


PLAYBOOK = Playbook(
    "recreate_column", "add the dropped column back, empty; its history is gone", remedy
)
