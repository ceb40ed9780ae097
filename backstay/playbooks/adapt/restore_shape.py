"""The old names, types and labels of a drifted table, as expressions on the table as it is."""

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.drift.columns import renamed_labels
from backstay.checks.type_names import is_type_name
from backstay.domain.adaptation import TABLE, Adaptation
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.plan import HazardKind, RowRule
from backstay.domain.schema import Column
from backstay.playbooks.adapt.old_shape import OldShape
from backstay.playbooks.adapt.safe_casts import safe_cast
from backstay.playbooks.playbook import Remedy, Situation
from backstay.playbooks.restore_type import add_hazards
from backstay.playbooks.row_rules import row_key
from backstay.playbooks.statements import literal, quoted

_OF_NAMES = (Kind.COLUMN_RENAMED, Kind.TABLE_RENAMED)
_OF_VALUES = (Kind.TYPE_CHANGED, Kind.COLLATION_CHANGED, Kind.ENUM_CHANGED)
# These change what may be written, and not what is read.
OF_WRITES = (
    Kind.DEFAULT_CHANGED,
    Kind.IDENTITY_CHANGED,
    Kind.NULLABILITY_CHANGED,
    Kind.CONSTRAINT_ADDED,
    Kind.CONSTRAINT_CHANGED,
    Kind.CONSTRAINT_DROPPED,
)


def restored_shape(situation: Situation) -> tuple[OldShape | None, Remedy]:
    """With no shape, the remedy says why."""
    findings, live, result = situation.findings, situation.live, Remedy(accepts=True)
    harmful = [finding for finding in findings if finding.severity is not Severity.LOW]
    result.obstacles += [
        f"{finding.headline}, which no view can compensate for"
        for finding in harmful
        if finding.is_in_sql or finding.kind not in (*_OF_NAMES, *_OF_VALUES, *OF_WRITES)
    ]
    if situation.suppressed:
        result.obstacles.append(
            "a part of the drift is suppressed; accept it, or remove the suppression"
        )
    if result.obstacles or live is None:
        return None, result
    renames = {f.column: f.after or "" for f in findings if f.kind is Kind.COLUMN_RENAMED}
    retyped = {finding.column for finding in harmful if finding.kind in _OF_VALUES}
    lost = {finding.column for finding in findings if finding.kind is Kind.COLUMN_DROPPED}
    values, enums, nulls = {}, {}, []
    for old in situation.pinned.columns:
        if old.name in lost or not (new := live.column(renames.get(old.name, old.name))):
            continue
        values[old.name] = quoted(new.name)
        if old.name != new.name:
            result.summary.append(f"{new.name} as {old.name}")
        if old.name in retyped:
            values[old.name] = _value(situation, old, new, result)
            if old.type != new.type:
                nulls.append(f"(num_nulls({quoted(new.name)}) = 0 AND {values[old.name]} IS NULL)")
            elif old.labels != new.labels:
                enums[old.name] = old.type
    changed = frozenset(name for name, value in values.items() if value != quoted(name))
    if live.name != situation.table:
        result.summary.append(f"{live.name} as {situation.table}")
    elif not (changed or result.obstacles):
        result.obstacles.append("the drift changes no name, type or label that a reader sees")
    shape = OldShape(
        situation.table, live.name, values, changed, enums, situation.pinned.primary_key
    )
    is_null = " OR ".join(nulls) or None
    if is_null:
        message = "The old type cannot hold these values, so they read as null."
        query = f"SELECT {row_key(live)} FROM {quoted(live.name)} WHERE {is_null}"
        result.rules.append(RowRule(HazardKind.READS_AS_NULL, message, query))
        result.warnings.append(
            "A later value that the old type cannot hold reads as null. Scans count those."
        )
    result.findings = list(findings)
    result.warnings += [
        f"This goes into the baseline too: {finding.summary}."
        for finding in harmful
        if finding.kind in OF_WRITES
    ]
    result.adaptation = Adaptation(
        shape.mark, live.name, tuple(sorted(changed)), shape.query(TABLE), reads_as_null=is_null
    )
    return shape, result


def _value(situation: Situation, old: Column, new: Column, result: Remedy) -> str:
    value: str | None = quoted(new.name)
    assert value
    if old.type == UNKNOWN_TYPE or not is_type_name(old.type):
        result.obstacles.append(f"the old type of {old.name} is not known")
    elif old.type != new.type:
        wrapping, version = situation.wrappings.get(old.name), situation.readers.server_version
        value = safe_cast(value, old, new, wrapping, situation.time_zone, version)
        result.summary.append(f"{old.name} as {old.type}")
        add_hazards(situation, old, new, result)
        if value is None:
            why = (
                f"no cast from {new.type} to {old.type} is guaranteed to work for every value on "
                "this server"
            )
            result.obstacles.append(why)
    elif old.labels != new.labels:
        labels = renamed_labels(old, new)
        if not labels or old.type.endswith("[]"):
            result.obstacles.append(f"{old.name} has labels that do not correspond to an old label")
        cases = " ".join(f"WHEN {literal(a)} THEN {literal(b)}" for a, b in labels.items())
        value = f"CASE {value}::text {cases} ELSE {value}::text END"
        result.summary += [f"the label {now} as {was}" for now, was in labels.items()]
        result.warnings.append(f"{old.type} no longer has the old labels, so {old.name} is text.")
    if old.collation != new.collation and (old.collation or old.type == new.type):
        collation = old.collation or '"default"'
        value = f"({value}) COLLATE {collation}"
        result.summary.append(f"{old.name} in its old collation")
    return value or "NULL"
