"""A case in three plain sentences: what happened, what it costs, and what to do."""

from dataclasses import dataclass

from backstay.domain.case import Case
from backstay.domain.damage import as_percent
from backstay.domain.history import Status
from backstay.domain.repair import Stage
from backstay.workflows.reports.case_detail import CaseDetail

_MOST_NAMED = 3


@dataclass(frozen=True)
class Brief:
    happened: str
    cost: str
    to_do: str


def brief_of(found: CaseDetail, *, with_values: bool, has_agents: bool) -> Brief:
    sentences = _happened(found.case, with_values), _cost(found.case), _to_do(found, has_agents)
    return Brief(*(each.rstrip(".") + "." for each in sentences))


def _happened(case: Case, with_values: bool) -> str:
    origin = next(iter(case.origins), None)
    if origin and not case.is_drift:
        text = f"In {origin.place}, {origin.change.partition('. ')[0]}"
        if origin.segment:
            text += f", in the rows {origin.rows(with_values=with_values)}"
        text += f", since {origin.since:%Y-%m-%d %H:%M} UTC" if origin.since else ""
        places = [each.place for each in case.origins[1:]]
        return text + (f"; there is also a change in {_listed(places, 'others')}" if places else "")
    worst, others = case.worst, len(case.findings) - 1
    what = worst.summary.removeprefix(f"{worst.place}: ").partition("; ")[0]
    if worst.note and not case.is_drift:
        what = worst.note.partition("; ")[0]
    more = f", and {others:,} more finding{'s' * (others > 1)}" if others else ""
    return f"In {worst.place}, a check of {case.found_by} found this: {what}{more}"


def _cost(case: Case) -> str:
    measured = [(each.model, each.changed) for each in case.damage if each.changed is not None]
    if measured and not any(share for _, share in measured):
        names = _listed([name for name, _ in measured], "other models")
        return f"No prediction of {names} changed in the rows that were scored, but later ones may"
    if measured:
        shares = [f"{as_percent(share)} of the predictions of {name}" for name, share in measured]
        text = (
            f"It {'has ' * case.status.is_open}changed {_listed(shares, 'those of other models')}"
        )
        left = [each.changed for each in case.damage_left if each.changed is not None]
        return text + (
            f", and {as_percent(max(left))} still differ after the repair" if left else ""
        )
    if not case.affected:
        return "No production model is known to depend on what has changed"
    names = _listed([model.name for model in case.affected], "other models")
    return f"It can affect {names}, but the number of changed predictions has not been measured"


def _to_do(found: CaseDetail, has_agents: bool) -> str:
    case, repair, plan = found.case, found.repair, found.plan
    if not case.status.is_open:
        last, rest = case.last_move, ", but the drift is still there" * case.is_in_effect
        return f"The case was {case.status} by {last.actor}{rest or ', and nothing is left to do'}"
    if case.left_to_do or case.is_waiting:
        return case.next_step
    if repair and repair.in_flight:
        return "Wait, since the plan is running now"
    if repair and repair.stage is Stage.APPROVED and not found.obstacle:
        return "The fix is approved, so apply it now or leave that to `backstay watch`"
    if repair and plan and repair.is_open and not (plan.is_manual or found.obstacle):
        if found.rejection:
            other = "choose another strategy" if found.choices[1:] else "deal with it by hand"
            return f"The proposed fix was rejected, so {other}, or overrule the rejection"
        effect = f"{plan.summary[0].lower()}{plan.summary[1:]}"
        if found.is_picked:
            return f"This is not the proposed fix, so approve it only if you want to {effect}"
        verb = "Check and approve" if plan.hazards or repair.is_alternative else "Approve"
        fix = "the fix for one of these changes" if case.origins[1:] else "the fix"
        return f"{verb} {fix}, which is to {effect}"
    if repair and repair.stage is Stage.UNDONE:
        return "The fix was undone, so make a new plan, or choose below what else to do"
    if case.status is Status.APPLIED:
        return "The fix has been applied, so check the data, and resolve the case if it is right"
    if case.status is Status.INVESTIGATING and found.run.is_wanted:
        wait = ", or wait for the agents to propose one" * has_agents
        if found.applied or (repair and repair.stage is Stage.APPLIED):
            return f"A fix has been applied and other findings remain, so make a new plan{wait}"
        return f"Make a plan with the button below{wait}"
    if case.status is Status.INVESTIGATING or case.is_minor:
        choices = "accept the change or dismiss" if case.traits.accepting else "dismiss"
        return (
            f"The severity is too low for the agents to investigate, so {choices} the case when "
            "you like"
        )
    return case.next_step


def _listed(items: list[str], rest: str) -> str:
    shown = items[:_MOST_NAMED] + [rest] * (len(items) > _MOST_NAMED)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
