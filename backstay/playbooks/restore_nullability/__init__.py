"""Make a column NOT NULL again."""

from backstay.domain.kind import Kind
from backstay.domain.plan import HazardKind
from backstay.domain.scope import Action
from backstay.playbooks.playbook import Phase, Playbook, Remedy, Situation, Step
from backstay.playbooks.row_rules import rows_where
from backstay.playbooks.statements import alter_columns, quoted


def remedy(situation: Situation) -> Remedy:
    result = Remedy(reverses=True)
    for finding, column, now in situation.columns(Kind.NULLABILITY_CHANGED):
        assert situation.live
        do = alter_columns(situation.table, {column.name: "SET NOT NULL"})
        undo = alter_columns(situation.table, {column.name: "DROP NOT NULL"})
        result.findings.append(finding)
        result.summary.append(f"make {column.name} NOT NULL again")
        result.steps.append(Step(Phase.VALUES, (do,), (undo,), (Action.SET_NULLABILITY,)))
        # IS NULL would also count a composite value whose fields are all null.
        is_null = f"num_nulls({quoted(now.name)}) = 1"
        message = f"{column.name} is null, so NOT NULL cannot be restored."
        result.rules.append(rows_where(situation.live, HazardKind.VIOLATING_ROWS, message, is_null))
    return result


PLAYBOOK = Playbook("restore_nullability", "forbid nulls again", remedy)
