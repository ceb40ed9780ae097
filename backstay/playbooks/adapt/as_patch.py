"""A table's old shape or values as a query, for a platform on which Backstay changes nothing.

The SQL is PostgreSQL's, with TRY_CAST. It is translated for the platform before anyone sees it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC
from zoneinfo import ZoneInfo

from backstay.checks.drift.by_name import possible_renames
from backstay.checks.foreign_types import category_of
from backstay.checks.type_names import is_integer, is_moment, is_number, is_text, is_zoned
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.origin import NULL, Origin
from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.schema import Column, Relation
from backstay.playbooks.adapt.correct_values import effect_of
from backstay.playbooks.adapt.old_shape import OldShape
from backstay.playbooks.adapt.restore_shape import OF_WRITES
from backstay.playbooks.statements import literal, quoted

_RESTORABLE = (Kind.COLUMN_RENAMED, Kind.TABLE_RENAMED, Kind.TYPE_CHANGED, *OF_WRITES)
_SPELLINGS = {"upper": "upper(trim({}))", "lower": "lower(trim({}))", "btrim": "trim({})"}
_INFERRED = "The inverse, the rows and their start are inferred from the data. Check all three."


@dataclass
class Restoration:
    shape: OldShape
    # Each completes "read ...".
    summary: list[str] = field(default_factory=list)
    # Each with the condition on `t` that is true of its rows. One with none holds regardless.
    hazards: list[tuple[Hazard, str | None]] = field(default_factory=list)
    row_values: tuple[str, ...] = ()


def old_shape(
    findings: Sequence[Finding], pinned: Relation, live: Relation | None, zone: str
) -> Restoration | list[str]:
    """Or what stands in the way. With no ids to go by, a possible rename is taken for one."""
    harmful = [finding for finding in findings if finding.severity is not Severity.LOW]
    guessed = possible_renames([f for f in findings if f.note and "possibly" in f.note])
    obstacles = [
        f"{finding.headline}, which no view can compensate for"
        for finding in harmful
        if (finding.kind not in _RESTORABLE and finding.column not in guessed)
        or (finding.column and not _is_top_level(finding.column, pinned))
    ]
    if obstacles or live is None:
        return obstacles or ["the table no longer exists"]
    renames = {f.column: f.after or "" for f in findings if f.kind is Kind.COLUMN_RENAMED}
    retyped = {f.column for f in harmful if f.kind is Kind.TYPE_CHANGED} | guessed.keys()
    values: dict[str, str] = {}
    found = Restoration(OldShape(pinned.name, live.name, values, frozenset()))
    for old in (each for each in pinned.columns if _is_top_level(each.name, pinned)):
        if not (new := live.column(renames.get(old.name) or guessed.get(old.name, old.name))):
            continue
        values[old.name] = quoted(new.name)
        found.summary += [f"{new.name} as {old.name}"] * (old.name != new.name)
        if old.name in retyped and old.type != new.type:
            if not (cast := _cast_back(old, new, zone, found)):
                return [f"no view can cast {new.name} from {new.type} to {old.type}"]
            values[old.name] = cast
            found.summary.append(f"{old.name} as {old.type}")
    found.summary += [f"{live.name} as {pinned.name}"] * (live.name != pinned.name)
    for old_name, new_name in guessed.items():
        message = f"It is only a guess that {old_name} was renamed to {new_name}. Check that."
        found.hazards.append((Hazard(HazardKind.INFERRED_CORRECTION, message), None))
    return found if found.summary else ["the drift changes no name or type that a reader sees"]


def old_values(origin: Origin, live: Relation, zone: str) -> Restoration | list[str]:
    """The origin must have an inverse."""
    assert origin.inverse
    column, time = live.column(origin.column or ""), live.column(origin.time_column or "")
    if not (column and time and origin.since):
        return [f"{live.name} no longer has the columns that the change was found in"]
    if not (restored := _inverted(origin, column, live)):
        return [f"the inverse does not fit {column.name} on this platform"]
    since = origin.since.astimezone(UTC if is_zoned(time.type) else ZoneInfo(zone))
    kind = "timestamptz" if is_zoned(time.type) else "timestamp"
    segment = origin.segment or {}
    conditions = [f"{quoted(time.name)} >= CAST({literal(since.isoformat())} AS {kind})"]
    conditions += [
        f"{quoted(name)} {'IS NULL' if value == NULL else f'= {literal(value)}'}"
        for name, value in segment.items()
    ]
    rows = " AND ".join(conditions)
    values = {c.name: quoted(c.name) for c in live.columns if _is_top_level(c.name, live)}
    values |= {n: f"CASE WHEN {rows} THEN {v} ELSE {quoted(n)} END" for n, v in restored.items()}
    return Restoration(
        OldShape(live.name, live.name, values, frozenset(restored)),
        [effect_of(column.name, origin.inverse, origin.since.astimezone(UTC))],
        [(Hazard(HazardKind.INFERRED_CORRECTION, _INFERRED), rows)],
        tuple(literal(value) for value in segment.values() if value != NULL),
    )


def _cast_back(old: Column, new: Column, zone: str, found: Restoration) -> str | None:
    value, kinds = quoted(new.name), category_of(new.type) + category_of(old.type)
    if is_text(old.type) and kinds[0] in "NBDSE":
        if kinds[0] in "NBD":
            message = (
                f"These values of {new.name} are spelled as the engine prints them, such as 1.0E7 "
                "or 7 for what was 007. Check that against the old text."
            )
            found.hazards.append(
                (Hazard(HazardKind.VALUES_CHANGE, message), f"{value} IS NOT NULL")
            )
        return f"CAST({value} AS text)"
    if is_moment(old.type) and is_moment(new.type) and is_zoned(old.type) != is_zoned(new.type):
        message = f"The times of {old.name} that have no zone are taken to be in {zone}."
        found.hazards.append((Hazard(HazardKind.TIME_ZONE_ASSUMED, message), None))
        value = value if is_zoned(new.type) else f"CAST({value} AS timestamp)"
        value = f"({value} AT TIME ZONE {literal(zone)})"
        return f"CAST({value} AS date)" if old.type == "date" else value
    if kinds not in ("SN", "NN", "BN", "SB", "NB") and not (
        kinds in ("SD", "DD") and is_moment(old.type)
    ):
        return None
    cast = f"TRY_CAST({value} AS {_portable(old.type)})"
    message = f"{old.type} cannot hold these values of {new.name}, so they read as null."
    lost = f"{value} IS NOT NULL AND {cast} IS NULL"
    found.hazards.append((Hazard(HazardKind.READS_AS_NULL, message), lost))
    if is_number(old.type) and kinds != "BN":
        exact = value if is_number(new.type) else f"TRY_CAST({value} AS double precision)"
        message = f"As {old.type}, these values of {new.name} are rounded."
        noise = "1e-6" if "real" in (old.type, new.type) else "1e-15"
        is_rounded = f"abs({cast} - {exact}) > {noise} * abs({exact})"
        found.hazards.append((Hazard(HazardKind.VALUES_CHANGE, message), is_rounded))
    return cast


def _inverted(origin: Origin, column: Column, live: Relation) -> dict[str, str]:
    inverse, value = origin.inverse, quoted(column.name)
    assert inverse
    if inverse.swapped_with:
        other = live.column(inverse.swapped_with)
        is_fit = other and other.type == column.type
        return {column.name: quoted(other.name), other.name: value} if other and is_fit else {}
    if inverse.spelling:
        form = _SPELLINGS.get(inverse.spelling) if is_text(column.type) else None
        return {column.name: form.format(value)} if form else {}
    if not is_number(column.type):
        return {}
    number = f"CAST({value} AS double precision)"
    number = f"({number} - ({inverse.offset:.15g}))" if inverse.offset else number
    number = f"{number} / ({inverse.factor:.15g})" if inverse.factor != 1 else number
    if (decimals := 0 if is_integer(column.type) else inverse.decimals) is not None:
        number = f"round(CAST({number} AS numeric(38, 12)), {decimals:d})"
    return {column.name: f"TRY_CAST({number} AS {_portable(column.type)})"}


def _portable(kind: str) -> str:
    """A type that every engine has, and that holds all the values of this one."""
    if kind == "bigint unsigned":
        return "numeric(20,0)"
    is_special = is_integer(kind) and kind not in ("smallint", "integer")
    return "bigint" if is_special else kind


def _is_top_level(name: str, table: Relation) -> bool:
    parent = table.column(name.partition(".")[0])
    return "." not in name or not parent or category_of(parent.type) not in "AC"
