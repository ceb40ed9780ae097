"""Cast a retyped column back, or give it its collation back."""

from collections.abc import Iterator

from psycopg import sql

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.sql_names import identifier
from backstay.checks.type_names import (
    cuts_precision,
    is_moment,
    is_text,
    is_type_name,
    is_zoned,
    length_limit,
    unlimited,
)
from backstay.domain.finding import Kind
from backstay.domain.plan import Hazard, HazardKind, RowRule
from backstay.domain.schema import Column
from backstay.domain.scope import Action
from backstay.playbooks.casts import base_type, cast_check, cast_sql
from backstay.playbooks.playbook import (
    Phase,
    Playbook,
    Remedy,
    Situation,
    Step,
    alter_column,
    column_type,
    defaults_of,
    render,
    set_default,
)
from backstay.playbooks.row_rules import awaited_by, row_key, rows_where, violations_of

_ACTIONS = (Action.RETYPE_COLUMN, Action.SET_DEFAULT, Action.ANALYZE, Action.SET_TIME_ZONE)
_NAMES_A_ZONE = r"\d:\d\d(:\d\d(\.\d+)?)?\s*([-+]\d|Z|UTC|GMT)|infinity"


def retyped(situation: Situation) -> list[tuple[Column, Column]]:
    """Each column that a cast can bring back, as pinned and as it is now."""
    return [
        (old, new)
        for _, old, new in situation.columns(Kind.TYPE_CHANGED, Kind.COLLATION_CHANGED)
        if (old.type, old.collation) != (new.type, new.collation)
        if old.type != UNKNOWN_TYPE and is_type_name(old.type)
    ]


def remedy(situation: Situation) -> Remedy:
    result = Remedy(reverses=True)
    for old, new in retyped(situation):
        kinds = (Kind.TYPE_CHANGED, Kind.COLLATION_CHANGED, Kind.DEFAULT_CHANGED)
        result.findings += [f for f in situation.to_reverse(*kinds) if f.column == old.name]
        result.summary.append(f"cast {old.name} back to {column_type(old).as_string()}")
        result.retypes.append(old.name)
        result.obstacles += _obstacles(old, new)
        result.warnings += _warnings(old, new)
        do, undo = (_retype(situation, old.name, *pair) for pair in ((new, old), (old, new)))
        result.steps.append(Step(Phase.COLUMNS, do, undo, _ACTIONS, defaults=defaults_of(old, new)))
        if old.type != new.type:
            result.casts.append(cast_check(new.name, new, old, situation.casts))
            result.undo_casts.append(cast_check(old.name, old, new, situation.casts))
            result.hazards += _hazards(situation, old, new)
            result.rules += _row_hazards(situation, old, new)
    for constraint in situation.pinned.constraints:
        if set(constraint.columns) & set(result.retypes):
            result.rules += violations_of(situation, constraint)
            result.obstacles += awaited_by(situation, constraint)
    if result.findings:
        result.warnings.append("Connection pools with prepared statements may need recycling.")
    return result


def _retype(situation: Situation, name: str, source: Column, target: Column) -> tuple[str, ...]:
    # `::varchar(3)` cuts a long value short, where the column alone would refuse it. So the cast
    # names a length only when such values were counted, and a person has to accept that.
    as_type = target.type if situation.truncates else unlimited(target.type)
    column = sql.Identifier(name)
    cast = cast_sql(column.as_string(), source.type, target.type, situation.casts, as_type=as_type)
    table = situation.table
    parts = {"table": identifier(table), "column": column, "type": column_type(target)}
    return (
        *([alter_column(table, name, "DROP DEFAULT")] if source.default else []),
        render(__name__, "retype", cast=sql.SQL(cast), **parts),
        *([set_default(table, name, target)] if target.default else []),
    )


def _obstacles(old: Column, new: Column) -> Iterator[str]:
    if new.generated:
        yield f"{old.name} is a generated column"
    if old.declared is not None and new.default:
        yield f"the old default of {old.name} is not known: the drift is older than the pin"


def _warnings(old: Column, new: Column) -> Iterator[str]:
    before, after = base_type(old), base_type(new)
    # Whether anything was lost cannot be told from what is left.
    if (is_text(before) or before == "json") and not is_text(after):
        yield (
            f"{old.name} comes back as {new.type} prints it. Whatever the drift took from its "
            "spelling, such as leading zeros, is gone."
        )
    if new.has_own_storage:
        yield f"The cast resets the STORAGE and COMPRESSION of {old.name}."


def _hazards(situation: Situation, old: Column, new: Column) -> Iterator[Hazard]:
    assert situation.live
    before, after = base_type(old), base_type(new)
    if is_moment(before) and is_moment(after) and is_zoned(before) != is_zoned(after):
        yield Hazard(HazardKind.TIME_ZONE_ASSUMED, _in_zone(situation, old))
    if situation.live.has_rows and cuts_precision(before, after):
        message = f"The change to {new.type} already cut precision from {old.name}."
        yield Hazard(HazardKind.DATA_NOT_RECOVERABLE, message)


def _row_hazards(situation: Situation, old: Column, new: Column) -> Iterator[RowRule]:
    live, column = situation.live, sql.Identifier(new.name)
    assert live
    before, after = base_type(old), base_type(new)
    if is_text(after) and is_zoned(before):
        zoneless = sql.SQL("CAST({} AS text) !~* {}").format(column, _NAMES_A_ZONE)
        message = _in_zone(situation, old)
        yield rows_where(live, row_key(live), HazardKind.TIME_ZONE_ASSUMED, message, zoneless)
    limit = length_limit(new.type)
    if limit and limit < (length_limit(old.type) or limit + 1):
        is_full = sql.SQL("length({}) = {}").format(column, limit)
        message = f"{old.name} fills its new limit, so the drift may have cut it short."
        yield rows_where(live, row_key(live), HazardKind.DATA_NOT_RECOVERABLE, message, is_full)


def _in_zone(situation: Situation, column: Column) -> str:
    return f"The cast reads {column.name} as {situation.time_zone} time, the source's time_zone."


PLAYBOOK = Playbook(
    "restore_type", "cast the column back to its old type, keeping the data", remedy
)
