"""The playbooks that pick each row by a condition."""

from backstay.domain.kind import Kind
from backstay.domain.plan import Selection
from backstay.playbooks.rows.playbook import (
    BadRows,
    PickedRows,
    RowPlaybook,
    RowSituation,
    column,
    each_row,
    reason_for,
)


def _breaking(situation: RowSituation) -> list[PickedRows]:
    return [
        each_row(situation, rows, f"the rows found by {reason_for(rows.finding)}")
        for rows in situation.bad_rows
    ]


def _partitions(situation: RowSituation) -> list[PickedRows]:
    return [
        each_row(situation, rows, f"every row of the periods that miss {reason_for(rows.finding)}")
        for rows in situation.partitions
    ]


def _uncastable(situation: RowSituation) -> list[PickedRows]:
    picks = []
    retyped = [finding for finding in situation.findings if finding.kind is Kind.TYPE_CHANGED]
    for number, check in enumerate(situation.casts):
        refused = f"CAST(current_setting('{Selection.setting_of(number)}') AS text[])"
        value = f'CAST({column(check.column)} AS text) COLLATE "C"'
        rows = BadRows(
            next((each for each in retyped if each.column == check.column), retyped[0]),
            f"{value} IN (SELECT unnest({refused}))",
        )
        summary = f"the rows whose {check.column} cannot be cast to {check.target}"
        picks.append(each_row(situation, rows, summary))
    return picks


RULE_BREAKERS = RowPlaybook(
    "quarantine_rows", "set aside only the rows that are bad, and keep the rest", _breaking
)
PARTITION = RowPlaybook(
    "quarantine_partition",
    "set aside whole periods, good rows too, if the bad ones cannot be told apart",
    _partitions,
)
UNCASTABLE = RowPlaybook(
    "quarantine_uncastable",
    "set aside the rows that cannot be cast, so that the type can be restored next",
    _uncastable,
)
