"""Leave the decision to the owner, with no SQL. It always applies."""

from backstay.domain.plan import Plan, Scope
from backstay.playbooks import restore_type
from backstay.playbooks.playbook import Playbook, Situation

NAME = "hand_over"


def plan(situation: Situation) -> Plan:
    owners = ", ".join(map(str, situation.owners)) or "the table's owner (DataHub names none)"
    steps = [f"Ask {owners} whether the change was meant."]
    if in_the_way := restore_type.obstacles(situation):
        steps.append(f"In the way of casting the column back: {'; '.join(in_the_way)}.")
    steps += [
        "If it was not meant, revert it. The next scan resolves the case.",
        f"If it was, adapt the models, then run: {situation.accept_command()}",
    ]
    return Plan(
        playbooks=(NAME,),
        summary="Hand the drift over to the owner, with no SQL.",
        scope=Scope(situation.table),
        findings=tuple(finding.id for finding in situation.findings),
        steps=tuple(steps),
    )


PLAYBOOK = Playbook(NAME, "repair nothing and ask the owner, if no other playbook is safe", plan)
