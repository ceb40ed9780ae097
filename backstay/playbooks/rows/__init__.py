"""The quarantine playbooks, and the plans that they make together."""

from backstay.domain.finding import stable_id
from backstay.domain.plan import Hazard, HazardKind, Plan, Selection, Target
from backstay.domain.scope import Scope
from backstay.playbooks.rows.by_key import CORRECTIONS, DUPLICATES
from backstay.playbooks.rows.by_row import PARTITION, RULE_BREAKERS, UNCASTABLE
from backstay.playbooks.rows.playbook import RowPlaybook, RowSituation

# In the order in which they pick, so that a bad row is never the duplicate that stays.
_ROW_BY_ROW = (UNCASTABLE, RULE_BREAKERS, CORRECTIONS, DUPLICATES)
ROW_PLAYBOOKS = {playbook.name: playbook for playbook in (*_ROW_BY_ROW, PARTITION)}
_NOT_PROVEN_BAD = Hazard(
    HazardKind.NOT_PROVEN_BAD,
    "These periods are unusual, which does not prove that their rows are bad: a holiday or a storm "
    "is unusual too. Look at the rows first.",
)


def quarantines_for(situation: RowSituation) -> list[Plan]:
    """The one that moves the fewest good rows comes first."""
    plans = (_compose(situation, playbooks) for playbooks in (_ROW_BY_ROW, (PARTITION,)))
    return list(filter(None, plans))


def _compose(situation: RowSituation, playbooks: tuple[RowPlaybook, ...]) -> Plan | None:
    by_playbook = {each.name: picks for each in playbooks if (picks := each.picks(situation))}
    picks = [pick for own in by_playbook.values() for pick in own]
    if not picks:
        return None
    table, is_left, parts = situation.shape.name, situation.within, {}
    for number, pick in enumerate(picks, start=1):
        parts[name := f"picked{number}"] = pick.query(is_left)
        is_taken = situation.shape.engine.is_row(name)
        is_left += f" AND NOT EXISTS (SELECT 1 FROM {name} WHERE {is_taken})"
    query = parts["picked1"]
    if picks[1:]:
        named = ",\n".join(f"{name} AS (\n{text}\n)" for name, text in parts.items())
        query = f"WITH {named}\n" + " UNION ALL ".join(f"SELECT * FROM {name}" for name in parts)
    findings = list(dict.fromkeys(finding for pick in picks for finding in pick.findings))
    is_learned = any(finding.kind.is_goal for finding in findings)
    selection = Selection(
        table,
        query,
        ", ".join(dict.fromkeys(finding.kind for finding in findings)),
        tuple(dict.fromkeys((pick.counted, pick.check) for pick in picks)),
        situation.casts,
        situation.protected,
        situation.periods,
        situation.confidence,
    )
    return Plan(
        stable_id(situation.occasion, query),
        tuple(by_playbook),
        f"Quarantine {', and '.join(pick.summary for pick in picks)}.",
        Scope(table),
        Target(table, ""),
        tuple(finding.id for finding in findings),
        steps=tuple(f"Left open: {f.headline}." for f in situation.findings if f not in findings),
        hazards=(_NOT_PROVEN_BAD,) * (PARTITION.name in by_playbook and is_learned),
        selection=selection,
    )
