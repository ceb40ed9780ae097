"""Create a changed or dropped view again from its pinned definition.

Its statements come from `dependents.rebuild`, which treats the view as its own first dependent.
"""

from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind
from backstay.playbooks.playbook import Playbook, Remedy, Situation


def remedy(situation: Situation) -> Remedy:
    result = Remedy(situation.to_reverse(Kind.VIEW_CHANGED))
    result.summary.append(f"restore the definition of {situation.table}")
    if situation.live and situation.live.view is None:
        result.obstacles.append("a table has taken the view's name, and Backstay drops no table")
    pinned, live = situation.pinned.view_options, situation.live and situation.live.view_options
    if pinned is not None and (added := sorted(set(live or ()) - set(pinned))):
        message = f"{situation.table} loses {' and '.join(added)}, which it was given since."
        result.hazards.append(Hazard(HazardKind.ACCESS_WIDENS, message))
    if situation.suppressed:
        result.obstacles.append("a part of the edit is suppressed, and would be undone too")
    if situation.pinned.dependents is None:
        result.obstacles.append("the view's owner and grants were never read")
    return result


PLAYBOOK = Playbook("restore_view", "put the view's old definition back", remedy)
