"""Put a key, a unique index, a check or a foreign key back, in place of any weaker one."""

from backstay.checks.drift.constraints import successor_of
from backstay.domain.kind import Kind
from backstay.domain.schema import Constraint, ConstraintKind, Dependent, ObjectKind, Relation
from backstay.playbooks.dependents import clear, create
from backstay.playbooks.playbook import Phase, Playbook, Remedy, Situation
from backstay.playbooks.row_rules import awaited_by, violations_of
from backstay.playbooks.statements import quoted, render


def remedy(situation: Situation) -> Remedy:
    result, live = Remedy(reverses=True), situation.live
    for finding in situation.to_reverse(Kind.CONSTRAINT_DROPPED, Kind.CONSTRAINT_CHANGED):
        old = situation.pinned.constraint(finding.constraint)
        # The rows that break an exclusion constraint cannot be counted in reasonable time.
        if not (old and live) or old.kind is ConstraintKind.EXCLUSION:
            continue
        result.findings.append(finding)
        result.summary.append(f"restore {old.name}")
        if successor := successor_of(finding, live):
            result.steps.append(clear(_as_object(live, successor)))
        elif index := situation.plain_indexes.get(old.name):
            result.summary.append("drop the plain index that took its name")
            result.steps.append(clear(index))
        result.steps.append(create(_as_object(situation.pinned, old), Phase.CONSTRAINTS))
        result.rules += violations_of(situation, old)
        result.obstacles += awaited_by(situation, old)
        result.warnings += [
            f"The foreign key that was dropped with it on {effect.table} gets a plan of its own "
            "next."
            for effect in finding.effects
            if old.is_key and all(peer.table != effect.table for peer in situation.peers)
        ]
    return result


def _as_object(table: Relation, constraint: Constraint) -> Dependent:
    name, text = constraint.name, constraint.definition.text
    if text.startswith("CREATE "):
        # ON ONLY would leave a partitioned table's index invalid.
        kind, definition = ObjectKind.INDEX, text.replace(" ON ONLY ", " ON ", 1)
    else:
        parts = {"table": quoted(table.name), "name": quoted(name), "definition": text}
        kind, definition = ObjectKind.CONSTRAINT, render(__name__, "add_constraint", **parts)
    known = {(d.kind, d.name): d.trimmings for d in table.dependents or () if d.on == table.name}
    return Dependent(kind, table.name, name, definition, known.get((kind, name), ()))


PLAYBOOK = Playbook("restore_constraint", "put the old constraint back", remedy)
