"""How the cases of each check differ, so that no other file has to ask which check it was."""

from dataclasses import dataclass

from backstay.domain.kind import Check

_COUNTS_ROWS = "Counts the rows that a quarantine would move, without the agents."
_RULES_STAY = "The case needs no action. The contract's rules still apply."


@dataclass(frozen=True)
class CheckTraits:
    """In the texts, `{about}` is the contract or the batch, and `{title}` is the case's title."""

    name: str
    # The command that runs the check again.
    command: str
    incident_title: str
    # What a person should do when the agents have no fix.
    next_step: str
    # What each choice means on such a case. One that is None is not offered.
    dismissing: str
    planning: str | None = None
    resolving: str | None = None
    accepting: str | None = None
    publishing: str | None = None
    # What a person should know after closing such a case by hand.
    after_closing: str | None = None
    # What the check finds, as in "widespread drift".
    problem: str = "faults"
    heading: str = "What was found"
    # None stands for DataHub's own type DATA_SCHEMA.
    incident_type: str | None = "Data contract"
    # The check tells the people that its contract or pipeline names, unless agents take the case.
    notifies_itself: bool = True


TRAITS = {
    Check.SCHEMA: CheckTraits(
        name="the schema",
        command="`backstay scan`",
        incident_title="Schema drift in {title}",
        next_step="Repair the table, or accept the change with `backstay accept`.",
        dismissing="The case needs no action. The baseline does not change.",
        planning="Rehearses the recommended repair now, without the agents.",
        resolving="The case was dealt with. The baseline does not change.",
        accepting="Updates the baseline. The table stays as it is.",
        publishing="Raises the incident in DataHub, although no fix is approved.",
        after_closing="While the drift lasts, scans still report it. To make it the new baseline, "
        "run `backstay accept`.",
        problem="drift",
        heading="What changed",
        incident_type=None,
        notifies_itself=False,
    ),
    Check.CONTRACT: CheckTraits(
        name="the contract {about}",
        command="`backstay watchdog`",
        incident_title="Contract violated in {title}",
        next_step="Correct the rows or {about}. The case closes once the watchdog finds no rule "
        "broken.",
        dismissing=_RULES_STAY,
        planning=_COUNTS_ROWS,
    ),
    Check.GOAL: CheckTraits(
        name="the goals",
        command="`backstay sense`",
        incident_title="{title}",
        next_step="Correct the rows, and the case closes once its goals are met. If this is "
        "normal, dismiss it, and Backstay learns that.",
        dismissing="This is normal, and Backstay learns that.",
        planning=_COUNTS_ROWS,
        resolving="The case was dealt with. Backstay does not learn these values as normal.",
    ),
    Check.GATE: CheckTraits(
        name="the gates",
        command="`backstay gate`",
        incident_title="Batch {about} is held for {title}",
        next_step="Correct or review the batch {about}. The case closes once it is released.",
        dismissing=_RULES_STAY,
    ),
}
