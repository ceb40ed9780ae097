"""Leave the decision to the owner, with no SQL. It always applies."""

from collections.abc import Sequence

from backstay.checks.drift.kinds import rule_of
from backstay.checks.drift.rule import Rule
from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.case import Case
from backstay.domain.finding import stable_id
from backstay.domain.kind import Kind
from backstay.domain.plan import Plan, Target
from backstay.domain.scope import Scope
from backstay.domain.strategy import Strategy
from backstay.playbooks.playbook import Situation

NAME = "hand_over"
PURPOSE = "fix nothing, and leave the problem as it is"


def plan(situation: Situation, obstacles: Sequence[str]) -> Plan:
    owners = ", ".join(map(str, situation.owners)) or "the table's owner (none is on record)"
    steps = [f"Ask {owners} whether the change was meant."]
    if obstacles:
        steps.append(f"In the way of a repair: {'; '.join(obstacles)}.")
    dbt = situation.protected and situation.protected.dbt
    for finding in situation.findings:
        subject = finding.headline + (f" ({finding.constraint})" if finding.constraint else "")
        rule = rule_of(Kind.VIEW_CHANGED if situation.pinned.view else finding.kind)
        advice = rule.advice if situation.is_on_postgres else Rule.advice
        advice = f"Revert the change to {dbt}, and run dbt." if dbt else advice
        steps.append(f"If it was not, for {subject}: {advice}")
    steps.append(f"If it was, adapt the models, then run: {situation.accept_command()}")
    target = Target(situation.table, fingerprint_of(situation.live))
    return Plan(
        id=stable_id(situation.occasion, target.fingerprint, NAME),
        playbooks=(NAME,),
        summary="Hand the drift over to the owner, with no SQL.",
        scope=Scope(situation.table),
        target=target,
        findings=tuple(finding.id for finding in situation.findings),
        steps=tuple(steps),
    )


def unfit(strategy: Strategy, case: Case, obstacles: Sequence[str]) -> Plan:
    """For a strategy that was asked for by name, and does not fit."""
    return Plan(
        id=stable_id(case.id, case.signature, strategy, obstacles),
        playbooks=(NAME,),
        summary=f"The strategy {strategy} does not fit this case.",
        scope=Scope(case.table),
        target=Target(case.table, ""),
        findings=tuple(finding.id for finding in case.findings),
        steps=(f"In the way: {'; '.join(obstacles)}.", "`backstay plan` shows those that fit."),
        given_strategy=strategy,
    )


def other_choice(situation: Situation) -> str:
    return (
        "Or keep the change: have the models' owners adapt them, and run: "
        + situation.accept_command()
    )
