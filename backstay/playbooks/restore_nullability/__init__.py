"""Make a column NOT NULL again."""

from backstay.domain.finding import Kind
from backstay.domain.scope import Action
from backstay.playbooks.playbook import Phase, Playbook, Remedy, Situation, Step, alter_columns
from backstay.playbooks.row_rules import nulls_in


def remedy(situation: Situation) -> Remedy:
    result = Remedy(reverses=True)
    for finding, column, _ in situation.columns(Kind.NULLABILITY_CHANGED):
        do, undo = (
            alter_columns(situation.table, {column.name: f"{verb} NOT NULL"})
            for verb in ("SET", "DROP")
        )
        result.findings.append(finding)
        result.summary.append(f"make {column.name} NOT NULL again")
        result.steps.append(Step(Phase.VALUES, (do,), (undo,), (Action.SET_NULLABILITY,)))
        result.rules.append(nulls_in(situation, column.name))
    return result


PLAYBOOK = Playbook("restore_nullability", "forbid nulls again", remedy)
