"""How to make a change without breaking those who read the table."""

from backstay.checks.drift.kinds import rule_of
from backstay.domain.finding import VIEW_DROPPED, Finding, Severity


def safer_way(finding: Finding) -> str | None:
    """None for a change that is harmless as it is."""
    if finding.severity is Severity.LOW:
        return None
    advice = rule_of(finding.kind).safer
    advice = advice.format(table=finding.table, column=finding.column, after=finding.after)
    lost = [str(effect.table) for effect in finding.effects if effect.change == VIEW_DROPPED]
    return advice + (f" Keep {', '.join(lost)}, which this drops." if lost else "")
