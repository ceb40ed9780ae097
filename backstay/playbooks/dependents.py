"""Drop the objects that depend on a repaired column or view, and create them again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from backstay.checks.drift.meaning import KnownChanges, same_meaning
from backstay.checks.sql_tree import names, parse, walk
from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.schema import ColumnUse, Dependent, Expression, ObjectKind, TableName
from backstay.domain.scope import ScopedObject
from backstay.playbooks.playbook import Phase, Remedy, Situation, Step
from backstay.playbooks.statements import quoted

Key = tuple[str, TableName, str]


def rebuild(situation: Situation, parts: Sequence[Remedy]) -> Remedy:
    """Each object gets its definition from before the drift. A newer object keeps its own.

    One that the drift forced to be recreated holds casts that suit the wrong type: `max(a)` is
    stored as `max(a::text)`, and would keep the wrong results after the repair.
    """
    recreated = {name for part in parts for name in part.recreates}
    is_view = bool(situation.to_reverse(Kind.VIEW_CHANGED))
    if not (is_view or recreated or any(part.retypes for part in parts)):
        return Remedy()
    live = situation.live
    if live and live.dependents is None:
        return Remedy(obstacles=["its dependents are locked and could not be read"])
    before, now = _affected(situation, parts, is_view)
    remedy, wanted, known = Remedy(), [], known_changes(situation, recreated)
    for place, item in now.items():
        assert live
        earlier = before.get(place)
        is_subject = is_view and place == ("view", situation.table, "")
        if obstacle := obstacle_to(situation, item, earlier, None if is_subject else known):
            remedy.obstacles.append(f"{item}{obstacle}")
        if is_subject and earlier and _grants(item) - _grants(earlier):
            message = (
                f"Roles that were given {item.on} after the drift will see its old definition."
            )
            remedy.hazards.append(Hazard(HazardKind.ACCESS_WIDENS, message))
        if _waits_for_its_table(situation, item):
            remedy.warnings.append(
                f"The {item} stays dropped until that table's own plan restores it."
            )
            continue
        if earlier and (earlier.kind, earlier.on) == (item.kind, item.on):
            # Its owner, grants and comments stay as they are now: people may have changed them.
            trimmings = item.trimmings
            if is_subject and situation.pinned.view_options not in (None, live.view_options):
                trimmings = (
                    *options_of(earlier),
                    *(t for t in trimmings if t not in options_of(item)),
                )
            earlier = replace(earlier, trimmings=trimmings)
        wanted.append(earlier or item)
    views = {item.on for item in before.values() if item.kind.is_view}
    missing = [
        item
        for place, item in before.items()
        # A missing constraint is a finding of its own, whose rows are checked before it returns.
        if place not in now and item.kind not in (ObjectKind.CONSTRAINT, ObjectKind.OTHER)
        if item.on == situation.table or item.on in views
    ]
    for item in missing:
        message = f"The {item} was dropped, perhaps on purpose, and comes back."
        if item.kind is ObjectKind.POLICY:
            remedy.hazards.append(Hazard(HazardKind.ACCESS_WIDENS, message))
        elif item.kind is ObjectKind.TRIGGER:
            remedy.warnings.append(message)
    coming = wanted + missing
    exchange(situation, remedy, now.values(), coming)
    if count := len(coming) - is_view:
        remedy.summary.append(f"rebuild {count} dependent object{'s' * (count != 1)}")
    return remedy


def exchange(
    situation: Situation, remedy: Remedy, going: Iterable[Dependent], coming: Iterable[Dependent]
) -> None:
    """Has the remedy drop some dependents first, and create some at the end."""
    remedy.going, remedy.coming = (
        [without_default_grants(situation, item) for item in items] for items in (going, coming)
    )
    if any(item.kind is ObjectKind.MATERIALIZED_VIEW for item in remedy.coming):
        remedy.warnings.append(
            "A materialized view loses the rows it holds, and is refreshed under the lock."
        )


def steps_around(parts: Sequence[Remedy]) -> list[Step]:
    """Each dependent once, however many tables it hangs on. Raises CycleError."""
    own = {(item.on, item.name) for part in parts for step in part.steps for item in step.objects}

    def merged(groups: Iterable[list[Dependent]]) -> list[Dependent]:
        found: dict[Key, Dependent] = {}
        for item in (each for group in groups for each in group if (each.on, each.name) not in own):
            first = found.setdefault(key_of(item), item)
            found[key_of(item)] = replace(first, uses=tuple(dict.fromkeys(first.uses + item.uses)))
        return _in_order(list(found.values()))

    going, coming = merged(p.going for p in parts), merged(p.coming for p in parts)
    return [*map(clear, reversed(going)), *map(create, coming)]


def key_of(item: Dependent) -> Key:
    return "view" if item.kind.is_view else item.kind, item.on, item.name


def as_pinned(situation: Situation, key: Callable[[Dependent], Key]) -> dict[Key, Dependent]:
    """The dependents as they were before the drift. A view's own baseline has the last word."""
    present = (situation.live.dependents if situation.live else None) or ()
    pinned = {key(item): item for item in situation.pinned.dependents or ()}
    for place, item in ({key(item): item for item in present} | pinned).items():
        if item.kind.is_view and item.on in situation.pinned_views:
            pinned[place] = replace(situation.pinned_views[item.on], uses=item.uses)
    return pinned


def known_changes(situation: Situation, one_sided: Iterable[str]) -> KnownChanges:
    """What the drift of the plan's tables does to the text of their dependents."""
    tables = situation, *situation.peers
    return KnownChanges(
        pinned_names={new: old for each in tables for old, new in each.renames.items()},
        pinned_tables={each.live.name: each.table for each in tables if each.live},
        retyped=frozenset(
            finding.column or ""
            for each in situation.peers
            for finding in each.to_reverse(Kind.TYPE_CHANGED)
        ),
        one_sided=frozenset(one_sided),
        ignore_casts=True,
    )


def _affected(
    situation: Situation, parts: Sequence[Remedy], is_view: bool
) -> tuple[dict[Key, Dependent], dict[Key, Dependent]]:
    """The dependents that the repair concerns, as they were before the drift and as they are."""
    table, live = situation.table, situation.live
    live_name = live.name if live else table
    present = (live.dependents if live else None) or ()
    retyped = {name for part in parts for name in part.retypes}
    columns = retyped | {name for part in parts for name in part.recreates}
    # What a playbook drops or restores by itself is no dependent.
    own = {(item.on, item.name) for part in parts for step in part.steps for item in step.objects}

    def key(item: Dependent) -> Key:
        return key_of(replace(item, on=table) if item.on == live_name else item)

    def hanging_on(
        candidates: Iterable[Dependent], is_root: Callable[[Dependent], bool]
    ) -> dict[Key, Dependent]:
        return {key(d): d for d in closure(candidates, is_root) if (d.on, d.name) not in own}

    pinned = as_pinned(situation, key)
    before = hanging_on(pinned.values(), lambda d: is_view or uses_any(d, table, columns))
    live_columns = {situation.renames.get(name, name) for name in retyped}
    now = hanging_on(
        present, lambda d: is_view or key(d) in before or uses_any(d, live_name, live_columns)
    )
    return before | {place: pinned[place] for place in now if place in pinned}, now


def clear(item: Dependent) -> Step:
    undo = (item.definition, *item.trimmings)
    return Step(Phase.CLEAR, _drop(item), undo, objects=_scoped(item), undo_definitions=undo[:1])


def create(item: Dependent, phase: Phase = Phase.REBUILD) -> Step:
    do = (item.definition, *item.trimmings)
    return Step(phase, do, _drop(item), objects=_scoped(item), definitions=do[:1])


def obstacle_to(
    situation: Situation, item: Dependent, earlier: Dependent | None, known: KnownChanges | None
) -> str | None:
    """Why a dependent cannot be rebuilt, as the rest of a sentence that starts with its name.

    With no `known` changes, its definition may differ from the earlier one in any way.
    """
    assert situation.live
    if item.kind is ObjectKind.OTHER:
        return ", which Backstay cannot rebuild"
    if earlier is None and situation.pinned.dependents is None:
        return (
            ", whose definition from before the drift is not known: the drift happened before the "
            "table was pinned"
        )
    if earlier is None and (situation.renames or situation.live.name != situation.table):
        return ", which was written for the new names"
    if earlier is None or known is None:
        return None
    used = {use.column for use in (*earlier.uses, *item.uses) if use.column}
    known = replace(known, retyped=known.retyped | used)
    if same_meaning(Expression(earlier.definition), Expression(item.definition), known, "{}"):
        return None
    return ", which was also changed in another way that a rebuild would undo"


def _waits_for_its_table(situation: Situation, item: Dependent) -> bool:
    """A foreign key cannot join two types, so where both sides drifted, the second plan adds it."""
    if item.kind is not ObjectKind.CONSTRAINT:
        return False
    own = (
        name for node in walk(parse(item.definition)) for name in names(node.get("fk_attrs", []))
    )
    return any(ColumnUse(item.on, name) in situation.retyped_elsewhere for name in own)


def options_of(view: Dependent) -> tuple[str, ...]:
    return tuple(
        statement
        for statement in view.trimmings
        if any(node.get("subtype") == "AT_SetRelOptions" for node in walk(parse(statement)))
    )


def _grants(view: Dependent) -> set[str]:
    return {statement for statement in view.trimmings if statement.startswith("GRANT ")}


def without_default_grants(situation: Situation, item: Dependent) -> Dependent:
    """Default privileges would give the new view grants that the old one lacks."""
    roles = [quoted(role) for role in situation.default_grantees if role != item.owner]
    if not (item.kind.is_view and roles):
        return item
    revoke = f"REVOKE ALL ON {quoted(item.on)} FROM {', '.join(roles)}"
    # After the new owner is set, since until then the creator may be among those roles.
    owned = sum(statement.startswith("ALTER ") for statement in item.trimmings)
    return replace(item, trimmings=(*item.trimmings[:owned], revoke, *item.trimmings[owned:]))


def uses_any(item: Dependent, table: TableName, columns: set[str]) -> bool:
    return any(
        use.table == table and use.column in (None, *columns) for use in item.uses if columns
    )


def closure(
    candidates: Iterable[Dependent], is_root: Callable[[Dependent], bool]
) -> list[Dependent]:
    """The roots, and all that would go with the views among them."""
    readers: dict[TableName, list[Dependent]] = defaultdict(list)
    found = []
    for item in candidates:
        found += [item] * is_root(item)
        for table in dict.fromkeys(use.table for use in item.uses):
            readers[table].append(item)
    seen = set(found)
    for item in found:
        on_top = [d for d in readers[item.on] if d not in seen] if item.kind.is_view else []
        found += on_top
        seen.update(on_top)
    return found


def _in_order(items: list[Dependent]) -> list[Dependent]:
    """Sorts each object after the views that it needs."""
    views = {item.on: item for item in items if item.kind.is_view}
    needs = {
        item: [view for use in item.uses if (view := views.get(use.table)) and view != item]
        for item in items
    }
    return list(TopologicalSorter(needs).static_order())


def _drop(item: Dependent) -> tuple[str, ...]:
    on, name = quoted(item.on), quoted(item.name)
    statement = {
        ObjectKind.VIEW: f"DROP VIEW {on}",
        ObjectKind.MATERIALIZED_VIEW: f"DROP MATERIALIZED VIEW {on}",
        ObjectKind.INDEX: f"DROP INDEX {quoted(item.on.schema)}.{name}",
        ObjectKind.CONSTRAINT: f"ALTER TABLE {on} DROP CONSTRAINT {name}",
        ObjectKind.POLICY: f"DROP POLICY {name} ON {on}",
        ObjectKind.TRIGGER: f"DROP TRIGGER {name} ON {on}",
    }.get(item.kind)
    return (statement,) if statement else ()  # A default goes with its view.


def _scoped(item: Dependent) -> tuple[ScopedObject, ...]:
    return (ScopedObject(item.kind, item.on, item.name),)
