"""A type repair in stages: a new column, a trigger, a backfill, and one short switch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from backstay.checks.sql_tree import parse
from backstay.checks.type_names import is_number, is_text
from backstay.checks.wrappings import BYTES
from backstay.domain.finding import stable_id
from backstay.domain.online import SPARE, SPARE_TRIGGER, Stages
from backstay.domain.plan import CastCheck, Hazard, HazardKind, Plan
from backstay.domain.schema import Column, ObjectKind, TableName
from backstay.domain.scope import Action, ScopedObject
from backstay.playbooks.online.facts import OnlineFacts
from backstay.playbooks.online.switch import Switch
from backstay.playbooks.playbook import Situation
from backstay.playbooks.restore_type import REWRITE_WARNING, retyped
from backstay.playbooks.statements import column_type, literal, quoted, render

NAME = "online"
PURPOSE = "do that in batches, so that the table's writers never wait for long"

_ACTIONS = (
    Action.SWITCH_COLUMNS,
    Action.ADD_COLUMN,
    Action.DROP_COLUMN,
    Action.RENAME_COLUMN,
    Action.SET_NULLABILITY,
)
_OF_THE_LOCKING_FORM = (HazardKind.LONG_LOCK, HazardKind.SIDE_EFFECTS, HazardKind.UNREHEARSED)
_WARNINGS = (
    "Until the switch the table has an extra column, which SELECT * shows, and which a COPY with "
    "no column list expects.",
    "A REPEATABLE READ transaction may fail to update a row that the backfill has just touched, "
    "and one that began before the backfill may read the column as null after the switch.",
    "Once the new column has replaced the old one, an undo rewrites the table under an exclusive "
    "lock.",
)
_UPSERTS = (
    "Until the switch, one of two sessions that insert the same key at once with ON CONFLICT may "
    "get an error for a duplicate key."
)


def online_form(situation: Situation, locking: Plan, facts: OnlineFacts) -> Plan | list[str]:
    """The same repair in stages, or why it cannot be done so."""
    table, pairs = situation.table, retyped(situation)
    spares = {old.name: f"{SPARE}{locking.id}_{n}" for n, (old, _) in enumerate(pairs, start=1)}
    switch = Switch(table, locking.id, _names_before_the_switch(situation) | spares)
    switch.obstacles += [*facts.obstacles, *_obstacles(situation, locking, pairs)]
    if switch.obstacles:
        return switch.obstacles
    trigger = ScopedObject(ObjectKind.TRIGGER, table, f"{SPARE_TRIGGER}{locking.id}")
    function = f"{quoted(TableName(table.schema, SPARE + locking.id))}()"
    removal = (
        f"DROP TRIGGER IF EXISTS {quoted(trigger.name)} ON {quoted(table)}",
        f"DROP FUNCTION IF EXISTS {function}",
    )
    unfilled = [
        f"(num_nulls({quoted(spares[old.name])}) > num_nulls({_present(situation, old, new)}))"
        for old, new in pairs
    ]
    switch.check(f"NOT ({' OR '.join(unfilled)})")
    statements: list[str] = []
    for text, tree in zip(locking.statements, parse(locking.script), strict=True):
        first = tree.get("alter_table_stmt", {}).get("cmds", [{}])[0].get("alter_table_cmd", {})
        if first.get("subtype") == "AT_AlterColumnType":
            statements += [*removal, *_exchange(switch, locking, pairs, facts)]
        elif "vacuum_stmt" not in tree:
            statements += switch.in_place_of(text, tree)
    if switch.obstacles:
        return list(dict.fromkeys(switch.obstacles))
    keeping_in_step = (
        _function(situation, locking, function, spares),
        # It runs as its owner, so nobody else may put it on a table.
        f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC",
        f"CREATE TRIGGER {quoted(trigger.name)} BEFORE INSERT OR UPDATE ON {quoted(table)} "
        f"FOR EACH ROW EXECUTE FUNCTION {function}",
    )
    expand = [
        f"{switch.alter} ADD COLUMN {quoted(spares[c.name])} {column_type(c)}" for c, _ in pairs
    ]
    expand += [*keeping_in_step, f"{switch.alter} ENABLE ALWAYS TRIGGER {quoted(trigger.name)}"]
    abandon = [
        f"{switch.alter} DROP CONSTRAINT IF EXISTS {quoted(n)}" for n, *_ in switch.constraints
    ]
    abandon += [
        f"DROP INDEX IF EXISTS {quoted(TableName(table.schema, n))}" for n, _ in switch.indexes
    ]
    abandon += [f"{switch.alter} DROP COLUMN IF EXISTS {quoted(name)}" for name in spares.values()]
    stages = Stages(
        tuple(spares),
        tuple(expand),
        # The trigger gives the value, so that there is one cast for old rows and for new ones.
        f"UPDATE ONLY {quoted(table)} SET {quoted(next(iter(spares.values())))} = NULL "
        f"WHERE ctid >= $1 AND ctid < $2 AND ({' OR '.join(unfilled)})",
        tuple(switch.indexes),
        tuple(switch.constraints),
        f"ANALYZE {quoted(table)}",
        (*removal, *abandon),
        tuple(new.name for _, new in pairs),
        facts.digest,
    )
    scope = replace(
        locking.scope,
        actions=(*locking.scope.actions, *_ACTIONS),
        objects=(*locking.scope.objects, trigger, *switch.objects),
        definitions=(
            *locking.scope.definitions,
            *keeping_in_step,
            *switch.definitions,
            *facts.trimmings,
        ),
    )
    hazards = [each for each in locking.hazards if each.kind not in _OF_THE_LOCKING_FORM]
    warnings = [*(each for each in locking.warnings if each != REWRITE_WARNING), *_WARNINGS]
    warnings += [_UPSERTS] * any(text.startswith("CREATE UNIQUE") for _, text in switch.indexes)
    return replace(
        locking,
        id=stable_id(locking.id, stages.statements, statements),
        playbooks=(*locking.playbooks, NAME),
        summary=f"{locking.summary.rstrip('.')}, online.",
        scope=scope,
        statements=(*statements, *switch.cleanup),
        stages=stages,
        hazards=(*hazards, *_new_order(situation, pairs)),
        warnings=tuple(warnings),
        rehearsal=None,
        damage_left=(),
    )


def _present(situation: Situation, old: Column, new: Column) -> str:
    """Null where the cast rightly gives null, as it does for JSON's own null."""
    wrapping = situation.wrappings.get(old.name)
    value = wrapping.unwrap if wrapping and wrapping is not BYTES else CastCheck.VALUE
    return value.replace(CastCheck.VALUE, quoted(new.name))


def _names_before_the_switch(situation: Situation) -> dict[str, str]:
    return {old.name: situation.renames.get(old.name, old.name) for old in situation.pinned.columns}


def _obstacles(
    situation: Situation, locking: Plan, pairs: list[tuple[Column, Column]]
) -> Iterator[str]:
    if locking.target.table != situation.table or locking.recreates:
        yield "the repair also renames the table, or adds a column"
    for old, new in pairs:
        if old.domain:
            yield f"adding a column of the domain {old.type} would rewrite the table"
        if new.identity or new.is_serial:
            yield f"{new.name} has a sequence of its own"


def _exchange(
    switch: Switch, locking: Plan, pairs: list[tuple[Column, Column]], facts: OnlineFacts
) -> Iterator[str]:
    """By now the table has its pinned names."""
    for old, new in pairs:
        name = quoted(old.name)
        yield f"{switch.alter} DROP COLUMN {name}"
        yield f"{switch.alter} RENAME COLUMN {quoted(switch.columns[old.name])} TO {name}"
        if not new.nullable:
            switch.prove_not_null(old.name)
            yield f"{switch.alter} ALTER COLUMN {name} SET NOT NULL"
    yield from facts.trimmings
    spares = {new.name: switch.columns[old.name] for old, new in pairs}
    rebuilt = {item.name for item in locking.scope.objects if item.on == switch.table}
    for index in facts.indexes:
        if index.name not in rebuilt:
            yield from switch.carried_over(index, spares)


def _function(situation: Situation, locking: Plan, name: str, spares: Mapping[str, str]) -> str:
    """A write never fails in it. A value that does not cast gives null, which stops the switch."""
    checks, blocks = {check.column: check for check in locking.target.casts}, []
    may_alter = any(hazard.kind is HazardKind.VALUES_CHANGE for hazard in locking.hazards)
    settings = {"search_path": "pg_catalog, pg_temp", "extra_float_digits": "1"}
    for old, new in retyped(situation):
        value = CastCheck.VALUE
        if check := checks.get(new.name):
            is_same = f"({check.surely_same}) IS TRUE OR ({check.changes}) IS NOT TRUE"
            value = check.cast if may_alter else f"CASE WHEN {is_same} THEN {check.cast} END"
        value = value.replace(CastCheck.VALUE, f"NEW.{quoted(new.name)}")
        blocks.append(render(__name__, "keep_in_step", spare=quoted(spares[old.name]), value=value))
        # Each setting costs every write a little, and numbers do not depend on these.
        if not all(is_number(each.type) or is_text(each.type) for each in (old, new)):
            has_zone = any(text.startswith("SET LOCAL timezone") for text in locking.statements)
            settings["TimeZone"] = literal(situation.time_zone if has_zone else "UTC")
            settings |= {
                "DateStyle": "'ISO, YMD'",
                "IntervalStyle": "postgres",
                "bytea_output": "hex",
            }
    body = "BEGIN\n    {}\n    RETURN NEW;\nEND".format("\n    ".join(blocks))
    pinned = " ".join(f"SET {setting} = {value}" for setting, value in settings.items())
    # A writer may lack the right to use the old type's schema.
    kind = "RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER"
    return f"CREATE FUNCTION {name} {kind} {pinned} AS {literal(body)}"


def _new_order(situation: Situation, pairs: list[tuple[Column, Column]]) -> Iterator[Hazard]:
    assert situation.live
    moved = [new.name for _, new in pairs]
    if [column.name for column in situation.live.columns[-len(moved) :]] != moved:
        yield Hazard(
            HazardKind.COLUMN_ORDER,
            f"Afterwards the table's columns end with {', '.join(old.name for old, _ in pairs)}. "
            "An INSERT or COPY with no column list, and whatever reads SELECT * by position, "
            "would mix the columns up.",
        )
