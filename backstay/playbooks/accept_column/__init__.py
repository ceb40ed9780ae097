"""Take a new column into the baseline. The database is left alone."""

from backstay.domain.finding import Kind
from backstay.domain.plan import Plan, Scope
from backstay.playbooks.playbook import Playbook, Situation

NAME = "accept_column"


def plan(situation: Situation) -> Plan | None:
    added = situation.of_kind(Kind.COLUMN_ADDED)
    columns = [finding.column for finding in added if finding.column]
    if not columns:
        return None
    return Plan(
        playbooks=(NAME,),
        summary=f"Accept {', '.join(columns)} into the baseline and DataHub's schema.",
        scope=Scope(situation.table),
        findings=tuple(finding.id for finding in added),
        steps=(f"Run: {situation.accept_command(*columns)}",),
    )


PLAYBOOK = Playbook(NAME, "accept the harmless new column into the baseline", plan)
