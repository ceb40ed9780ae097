"""Give a table's old shape to its first readers: views, dbt models, and the ML models."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from backstay.checks.drift.columns import renamed_labels
from backstay.checks.sql_tree import SqlSyntaxError
from backstay.domain.adaptation import TABLE
from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.schema import ColumnUse, Dependent, ObjectKind, TableName
from backstay.domain.scope import ScopedObject
from backstay.playbooks import dbt_patch
from backstay.playbooks.adapt.old_shape import OldShape, reading, relies_on_label_order
from backstay.playbooks.dependents import (
    Key,
    as_pinned,
    closure,
    exchange,
    key_of,
    known_changes,
    obstacle_to,
    options_of,
    without_default_grants,
)
from backstay.playbooks.playbook import DbtFile, Phase, Remedy, Situation, Step
from backstay.playbooks.statements import quoted

# Each table's old shape, and its dependents as they were.
Shapes = Sequence[tuple[OldShape, Mapping[Key, Dependent]]]

_LONGEST_NAME, _SUFFIX = 63, "_compat"
_INVOKER_SINCE = 15
_WRITES = ("INSERT", "UPDATE", "DELETE")


def adapt_readers(situation: Situation, shape: OldShape, shapes: Shapes, result: Remedy) -> None:
    """`shapes` has this table's, and those of any others in the same plan."""
    assert situation.live and result.adaptation
    if situation.live.dependents is None:
        result.obstacles.append("its dependents are locked and could not be read")
        return
    views = [
        view
        for view in as_pinned(situation, key_of).values()
        if view.kind.is_view and view.on != situation.table and shape.is_seen_by(view)
        if is_on_the_way(situation, view.on) and view.on not in situation.readers.built_by_dbt
    ]
    try:
        _redefine(situation, views, shapes, result)
        result.obstacles += [
            f"{reader}, which relies on the order of the labels of {', '.join(shape.enums)}"
            for reader in relies_on_label_order(shape, _queries(situation, views))
        ]
    except SqlSyntaxError as error:
        result.obstacles.append(f"a view whose SQL cannot be rewritten: {error}")
    files = files_to_patch(situation, result)
    for file in files:
        _patch(file, shape, result)
    places = [*(str(view.on) for view in views), *(file.path for file in files)]
    direct = _direct_readers(situation, shape)
    name = _compatibility_name(shape.table)
    is_new = (direct or not places) and all(view.on != name for view in views)
    if is_new:
        view = _compatibility_view(situation, shape, name, result)
        result.coming.append(without_default_grants(situation, view))
        places.append(f"the new view {name}")
    if direct or is_new:
        readers = ", ".join(direct) or "whatever reads the table"
        result.advice.append(f"Point {readers} at {name} instead of {shape.table}.")
    result.summary = [f"have {', '.join(places)} read {', '.join(result.summary)}"]
    result.adaptation = replace(
        result.adaptation,
        originals=tuple(views),
        compatibility_view=name if is_new else None,
        to_repoint=tuple(each for each in direct if each in situation.readers.models),
        patched=tuple(dict.fromkeys(table for file in files for table in file.builds)),
    )


def is_on_the_way(situation: Situation, name: TableName) -> bool:
    """Where the models are known, other people's views are left as they are."""
    return not situation.protected or any(each.name == name for each in situation.downstream)


def files_to_patch(situation: Situation, result: Remedy) -> list[DbtFile]:
    readers = situation.readers
    if readers.dbt_problem:
        result.obstacles.append(readers.dbt_problem)
    return [f for f in readers.dbt_files if any(is_on_the_way(situation, t) for t in f.builds)]


def replaced_in_place(now: Dependent, definition: str) -> Step:
    """For a view whose columns stay. The statement resets its options, and keeps all else."""

    def statements(text: str) -> tuple[str, ...]:
        return text.replace("CREATE VIEW", "CREATE OR REPLACE VIEW", 1), *options_of(now)

    do, undo = statements(definition), statements(now.definition)
    objects = (ScopedObject(now.kind, now.on),)
    return Step(
        Phase.REBUILD, do, undo, objects=objects, definitions=do[:1], undo_definitions=undo[:1]
    )


def hanging_on(items: Collection[Dependent], views: Collection[TableName]) -> dict[Key, Dependent]:
    """Those views, and all that would go with them."""
    found = closure(items, lambda item: item.kind.is_view and item.on in views)
    return {key_of(item): item for item in found}


def _queries(situation: Situation, views: list[Dependent]) -> dict[str, str]:
    """Of all that would get the old shape, by name."""
    above = hanging_on(as_pinned(situation, key_of).values(), {view.on for view in views}).values()
    queries = {str(item.on): item.definition for item in above if item.kind.is_view}
    readers, reached = situation.readers, [situation.table]
    for table in reached:
        reached += [
            n for n, reads in readers.built_by_dbt.items() if table in reads and n not in reached
        ]
    built = (name for name in reached[1:] if is_on_the_way(situation, name))
    return queries | {str(name): readers.dbt_sql[name] for name in built if name in readers.dbt_sql}


def _redefine(situation: Situation, views: list[Dependent], shapes: Shapes, result: Remedy) -> None:
    assert situation.live

    def adapted(item: Dependent) -> Dependent:
        if not item.kind.is_view:
            return item
        known = ((shape, pinned.get(key_of(item))) for shape, pinned in shapes)
        return replace(item, definition=reading(known, item.definition))

    present, pinned = situation.live.dependents or (), as_pinned(situation, key_of)
    before = hanging_on(pinned.values(), {view.on for view in views})
    now = hanging_on(present, {item.on for item in before.values()})
    if any(word in each for view in views for each in view.trimmings for word in _WRITES):
        result.warnings.append("Rows can no longer be inserted or updated through these views.")
    if situation.correction and all(view.kind is ObjectKind.VIEW for view in views):
        result.steps += [replaced_in_place(now[key_of(v)], adapted(v).definition) for v in views]
        return
    tables = situation, *situation.peers
    findings = [finding for each in tables for finding in each.findings]
    one_sided = (f.column or "" for f in findings if f.kind is Kind.COLUMN_ADDED)
    renames = {f.after or "": f.column or "" for f in findings if f.kind is Kind.COLUMN_RENAMED}
    labels = {
        label: was
        for each in tables
        for _, old, new in each.columns(Kind.ENUM_CHANGED)
        for label, was in renamed_labels(old, new).items()
    }
    known = replace(known_changes(situation, one_sided), pinned_names=renames, pinned_labels=labels)
    coming = [item for place, item in before.items() if place not in now]
    for place, item in now.items():
        if obstacle := obstacle_to(situation, item, pinned.get(place), known):
            result.obstacles.append(f"{item}{obstacle}")
        coming.append(replace(pinned.get(place, item), trimmings=item.trimmings))
    rebuilt = [adapted(item) for item in coming if item.kind is not ObjectKind.OTHER]
    exchange(situation, result, now.values(), rebuilt)


def _patch(file: DbtFile, shape: OldShape, result: Remedy) -> None:
    query = shape.query(TABLE).replace(f"FROM {quoted(shape.table)} ", f"FROM {TABLE} ")
    if shape.table != shape.live_name:
        result.obstacles.append(f"dbt's source, which needs `identifier: {shape.live_name.name}`")
    elif obstacle := dbt_patch.obstacle_in(file, query):
        result.obstacles.append(obstacle)
    edit = partial(dbt_patch.with_query, file, query, quoted(shape.table.name), shape.mark)
    result.edits.append((file, edit))


def _direct_readers(situation: Situation, shape: OldShape) -> list[str]:
    """The models that read the table itself, and the tables that something else than dbt fills."""
    changed, is_renamed = {name.lower() for name in shape.changed}, shape.table != shape.live_name
    models = [
        name
        for name, needs in situation.readers.models.items()
        if needs is None or is_renamed or changed & {each.lower() for each in needs}
    ]
    jobs = [
        f"the job that builds {table.name}"
        for table in situation.downstream
        if situation.table in table.fed_by and not (table.is_view or table.dbt)
    ]
    return models + jobs


def _compatibility_name(table: TableName) -> TableName:
    start = table.name.encode()[: _LONGEST_NAME - len(_SUFFIX)].decode(errors="ignore")
    return TableName(table.schema, start + _SUFFIX)


def _compatibility_view(
    situation: Situation, shape: OldShape, name: TableName, result: Remedy
) -> Dependent:
    """Whoever may read the table may read it, and nobody else."""
    assert situation.live
    readers, view = situation.readers, quoted(name)
    trimmings = [f"ALTER VIEW {view} OWNER TO {quoted(readers.owner)}"] if readers.owner else []
    if situation.live.row_security != "off" and readers.server_version >= _INVOKER_SINCE:
        trimmings.append(f"ALTER VIEW {view} SET (security_invoker = 'true')")
    elif situation.live.row_security != "off":
        message = f"{name} shows all rows, whatever the row-level security of {shape.table} says."
        result.hazards.append(Hazard(HazardKind.ACCESS_WIDENS, message))
    trimmings += [f"GRANT SELECT ON {view} TO {quoted(role)}" for role in readers.grantees]
    definition = f"CREATE VIEW {view} AS {shape.query(quoted(shape.live_name))}"
    uses = (ColumnUse(shape.table),)
    return Dependent(ObjectKind.VIEW, name, "", definition, tuple(trimmings), uses, readers.owner)
