"""Leave the decision to the owner, with no SQL. It always applies."""

from collections import defaultdict
from collections.abc import Sequence

from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.finding import Finding, Kind, stable_id
from backstay.domain.plan import Plan, Target
from backstay.domain.scope import Scope
from backstay.playbooks.playbook import Situation

NAME = "hand_over"
PURPOSE = "fix nothing, and leave the problem as it is"

_BACKFILL = "Backfill the column from a backup, then accept it."
ADVICE = defaultdict(
    lambda: "Revert it by hand, and the next scan resolves the case.",
    {
        Kind.TYPE_CHANGED: "Correct the rows or remove what is in the way, then plan again.",
        Kind.ENUM_CHANGED: "PostgreSQL cannot remove a label: cast the column to a new enum type.",
        Kind.DOMAIN_CHANGED: "Restore it with ALTER DOMAIN, which checks every table that uses it.",
        Kind.COLUMN_DROPPED: "Add the column again, and backfill it from a backup.",
        Kind.COLUMN_REPLACED: f"Its old values are gone. {_BACKFILL}",
        Kind.COLUMN_REWRITTEN: f"Compare its values with a backup. If they differ: {_BACKFILL}",
        Kind.IDENTITY_CHANGED: "Add the identity again, and restart it above the highest value.",
        Kind.GENERATION_CHANGED: "Drop the column, and add it with its old expression.",
        Kind.TABLE_DROPPED: "Restore the table from a backup.",
        Kind.TABLE_REPLACED: "Check the new table's rows, and reload them if they are missing.",
        Kind.PARTITIONING_CHANGED: "Create the table with its old key, and copy the rows over.",
        Kind.FOREIGN_TARGET_CHANGED: "Point it back with ALTER FOREIGN TABLE or ALTER SERVER.",
        Kind.ROW_SECURITY_CHANGED: (
            "Have the policies checked, and which rows the models' role can read."
        ),
    },
)


def plan(situation: Situation, obstacles: Sequence[str]) -> Plan:
    steps = [f"Ask {_owners(situation)} whether the change was meant."]
    if obstacles:
        steps.append(f"In the way of a repair: {'; '.join(obstacles)}.")
    steps += [
        f"If it was not, for {_subject(f)}: {_advice(situation, f)}" for f in situation.findings
    ]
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


def other_choice(situation: Situation) -> str:
    return (
        "Or keep the change: have the models' owners adapt them, and run: "
        + situation.accept_command()
    )


def _subject(finding: Finding) -> str:
    return f"{finding.headline} ({finding.constraint})" if finding.constraint else finding.headline


def _advice(situation: Situation, finding: Finding) -> str:
    dbt = situation.protected and situation.protected.dbt
    if dbt:
        return f"Revert the change to {dbt}, and run dbt."
    return ADVICE[Kind.VIEW_CHANGED if situation.pinned.view else finding.kind]


def _owners(situation: Situation) -> str:
    return ", ".join(map(str, situation.owners)) or "the table's owner (none is on record)"
