"""The answers to a case about rows that change nothing in the database."""

from dataclasses import replace

from backstay.domain.case import Case
from backstay.domain.finding import stable_id
from backstay.domain.plan import Plan, Target
from backstay.domain.scope import Scope
from backstay.domain.strategy import Strategy
from backstay.playbooks import hand_over
from backstay.playbooks.accept_change import retraining
from backstay.playbooks.rows.playbook import RowSituation

KEEP_CHANGE, DO_NOTHING = "keep_change", "do_nothing"
PURPOSES = {
    hand_over.NAME: "it is a fault: leave the rows, and ask whoever writes them to correct it",
    KEEP_CHANGE: "the change was meant and is to stay: learn it as normal, and retrain the models",
    DO_NOTHING: "the data is right, and shows a real event: change nothing",
}


def plans_leaving_rows(situation: RowSituation, case: Case) -> list[Plan]:
    """Only a person closes the case, so even a wrong choice among these hides nothing."""

    def plan(name: str, summary: str, *steps: str) -> Plan:
        table, findings = situation.shape.name, tuple(each.id for each in situation.findings)
        own = stable_id(situation.occasion, name), (name,), summary
        return Plan(*own, Scope(table), Target(table, ""), findings, steps=steps)

    steps = [f"Correct what writes {origin.place}." for origin in case.origins[:1]]
    steps.append(case.next_step)
    if situation.repeated and not (situation.keep or situation.superseded_by):
        steps.append("To have duplicates quarantined, say which one stays: `keep` in the contract.")
    to_owner = plan(hand_over.NAME, "Hand it over to the owner, and move no rows.", *steps)
    if all(finding.is_natural is None for finding in case.findings):
        return [to_owner]  # A broken rule is never a matter of opinion.
    dismiss = f"run `backstay cases dismiss {case.id}`, and Backstay learns that this is normal."
    retrain = retraining(model.name for model in case.affected)
    keep = plan(KEEP_CHANGE, "Keep the change, and learn that it is normal.", retrain)
    nothing = plan(DO_NOTHING, "Do nothing, since the data is right.", f"If you agree, {dismiss}")
    return [
        to_owner,
        replace(keep, accepts=keep.findings, teaches=True),
        replace(nothing, given_strategy=Strategy.ACCEPT),
    ]
