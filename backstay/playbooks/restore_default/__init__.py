"""Give a column its default back. Rows that were written meanwhile keep their values."""

from backstay.domain.finding import Kind
from backstay.domain.plan import Action
from backstay.playbooks.playbook import (
    Phase,
    Playbook,
    Remedy,
    Situation,
    Step,
    defaults_of,
    set_default,
)
from backstay.playbooks.restore_type import retyped


def remedy(situation: Situation) -> Remedy:
    result = Remedy(warnings=["Rows written since the drift keep the default that they got."])
    # A cast has to take the default off and put it back anyway.
    cast = {old.name for old, _ in retyped(situation)}
    for finding, old, new in situation.columns(Kind.DEFAULT_CHANGED):
        if old.name not in cast:
            do, undo = (set_default(situation.table, old.name, like) for like in (old, new))
            result.findings.append(finding)
            result.summary.append(f"restore the default of {old.name}")
            result.steps.append(
                Step(
                    Phase.VALUES,
                    (do,),
                    (undo,),
                    (Action.SET_DEFAULT,),
                    defaults=defaults_of(old, new),
                )
            )
    return result


PLAYBOOK = Playbook("restore_default", "put the old default back", remedy)
