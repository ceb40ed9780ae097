"""Cast a retyped column back, or give it its collation back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.type_names import is_moment, is_text, is_type_name, is_zoned, unlimited
from backstay.checks.wrappings import VALUE
from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind, RowRule
from backstay.domain.schema import Column
from backstay.domain.scope import Action
from backstay.playbooks.casts import base_type, cast_back, cast_forward, cast_sql
from backstay.playbooks.playbook import Phase, Playbook, Remedy, Situation, Step
from backstay.playbooks.restore_type.losses import loss_in
from backstay.playbooks.row_rules import awaited_by, rows_where, violations_of
from backstay.playbooks.statements import (
    alter_columns,
    column_type,
    default_like,
    defaults_of,
    literal,
    quoted,
)

REWRITE_WARNING = (
    "A REPEATABLE READ transaction that began before the repair will see an empty table."
)

_ACTIONS = (Action.RETYPE_COLUMN, Action.SET_DEFAULT, Action.ANALYZE, Action.SET_TIME_ZONE)
_NAMES_A_ZONE = r"\d:\d\d(:\d\d(\.\d+)?)?\s*([-+]\d|Z|UTC|GMT)|infinity"


def retyped(situation: Situation) -> list[tuple[Column, Column]]:
    """Each column that a cast can bring back, as pinned and as it is now."""
    types = {old.name: (old, new) for _, old, new in situation.columns(Kind.TYPE_CHANGED)}
    # A harmless new type is accepted, so only the collation goes back.
    collations = {
        old.name: (replace(old, type=new.type), new)
        for _, old, new in situation.columns(Kind.COLLATION_CHANGED)
    }
    return [
        (old, new)
        for old, new in (collations | types).values()
        if (old.type, old.collation) != (new.type, new.collation)
        if old.type != UNKNOWN_TYPE and is_type_name(old.type)
    ]


def remedy(situation: Situation) -> Remedy:
    result, columns = Remedy(reverses=True), retyped(situation)
    result.retypes = [old.name for old, _ in columns]
    kinds = (Kind.TYPE_CHANGED, Kind.COLLATION_CHANGED, Kind.DEFAULT_CHANGED)
    result.findings = [f for f in situation.to_reverse(*kinds) if f.column in result.retypes]
    if not columns:
        return result
    for old, new in columns:
        result.summary.append(f"cast {old.name} back to {column_type(old)}")
        result.obstacles += _obstacles(old, new)
        if old.type != new.type:
            wrapping = situation.wrappings.get(old.name)
            result.casts.append(cast_back(old, new, situation.casts, wrapping))
            result.undo_casts.append(cast_forward(old, new, situation.casts, wrapping))
            add_hazards(situation, old, new, result)
    do, undo = _retype(situation, columns, back=True), _retype(situation, columns, back=False)
    actions = (*_ACTIONS, *[Action.WRAP_VALUES] * bool(situation.wrappings))
    defaults = defaults_of(*(column for pair in columns for column in pair))
    result.steps.append(Step(Phase.COLUMNS, do, undo, actions, defaults=defaults))
    for constraint in situation.pinned.constraints:
        if set(constraint.columns) & set(result.retypes):
            result.rules += violations_of(situation, constraint)
            result.obstacles += awaited_by(situation, constraint)
    result.rules += _rows_against_invalid_indexes(situation, columns)
    result.warnings += _warnings(columns)
    return result


def _retype(
    situation: Situation, columns: Sequence[tuple[Column, Column]], *, back: bool
) -> tuple[str, ...]:
    drops, types, defaults = (dict[str, str]() for _ in range(3))
    for old, new in columns:
        source, target = (new, old) if back else (old, new)
        # `::varchar(3)` cuts a long value short, where the column alone would refuse it. So the
        # cast names a length only when such values were counted, and a person has to accept that.
        as_type = target.type if situation.truncates else unlimited(target.type)
        if wrapping := situation.wrappings.get(old.name):
            cast = f"{wrapping.unwrap if back else wrapping.wrap}::{as_type}"
        else:
            cast = cast_sql(VALUE, source.type, target.type, situation.casts, as_type=as_type)
        cast = cast.replace(VALUE, quoted(old.name))
        types[old.name] = f"TYPE {column_type(target)} USING {cast}"
        drops |= {old.name: "DROP DEFAULT"} if source.default else {}
        defaults |= {old.name: default_like(target)} if target.default else {}
    return tuple(alter_columns(situation.table, each) for each in (drops, types, defaults) if each)


def _rows_against_invalid_indexes(
    situation: Situation, columns: Sequence[tuple[Column, Column]]
) -> Iterator[RowRule]:
    """A unique index whose build failed is built again when the table is rewritten."""
    assert situation.live
    is_rewritten = any(old.type != new.type for old, new in columns)
    for index in situation.live.constraints if is_rewritten else ():
        is_known = all(map(situation.pinned.column, index.columns))
        if index.is_key and not index.valid and is_known:
            yield from violations_of(situation, replace(index, valid=True))


def _obstacles(old: Column, new: Column) -> Iterator[str]:
    if new.generated:
        yield f"{old.name} is a generated column"
    if old.declared is not None and new.default:
        yield (
            f"the old default of {old.name} is not known: the drift happened before the table was "
            "pinned"
        )


def _warnings(columns: Sequence[tuple[Column, Column]]) -> Iterator[str]:
    if types := dict.fromkeys(new.type for old, new in columns if old.type != new.type):
        yield f"A writer that has adapted to {' or '.join(types)} may then fail on every insert."
        yield REWRITE_WARNING
    yield "Connection pools with prepared statements may need recycling."


def add_hazards(situation: Situation, old: Column, new: Column, result: Remedy) -> None:
    live, column, before, after = situation.live, quoted(new.name), base_type(old), base_type(new)
    assert live
    in_zone = f"The cast reads {old.name} as {situation.time_zone} time, the source's time_zone."
    if is_moment(before) and is_moment(after) and is_zoned(before) != is_zoned(after):
        result.hazards.append(Hazard(HazardKind.TIME_ZONE_ASSUMED, in_zone))
    if is_zoned(before) and (is_text(after) or after.startswith("json")):
        zoneless = f"CAST({column} AS text) !~* {literal(_NAMES_A_ZONE)}"
        result.rules.append(rows_where(live, HazardKind.TIME_ZONE_ASSUMED, in_zone, zoneless))
    if loss := loss_in(old, new, situation.wrappings.get(old.name), situation.usings.get(old.name)):
        message = f"{old.name} {loss.why}. Compare it with a backup."
        rule = rows_where(live, HazardKind.DATA_NOT_RECOVERABLE, message, loss.of(column).where)
        result.rules.append(replace(rule, is_past=True))


PLAYBOOK = Playbook(
    "restore_type", "cast the column back to its old type, keeping the data", remedy
)
