"""Give a table, a column or an enum label its name back. No row is touched."""

from collections.abc import Iterator, Mapping
from functools import partial

from backstay.domain.finding import stable_id
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, Relation, TableName
from backstay.domain.scope import Action
from backstay.playbooks.casts import base_type
from backstay.playbooks.playbook import Phase, Playbook, Remedy, Situation, Step
from backstay.playbooks.statements import literal, quoted, render


def remedy(situation: Situation) -> Remedy:
    result = Remedy(reverses=True)
    if situation.live:
        _table(situation, situation.live.name, result)
        _columns(situation, situation.live, result)
        _labels(situation, result)
    return result


def _table(situation: Situation, live: TableName, result: Remedy) -> None:
    if not (findings := situation.to_reverse(Kind.TABLE_RENAMED)):
        return
    result.findings += findings
    result.summary.append(f"rename {live} back to {situation.table}")
    moved = TableName(situation.table.schema, live.name)

    def statement(start: TableName, end: TableName) -> tuple[str]:
        if start.schema != end.schema:
            return (render(__name__, "move_table", table=quoted(start), name=quoted(end.schema)),)
        return (render(__name__, "rename_table", table=quoted(start), name=quoted(end.name)),)

    for start, end in ((live, moved), (moved, situation.table)):
        if start != end:
            do, undo = statement(start, end), statement(end, start)
            result.steps.append(
                Step(Phase.RENAME, do, undo, (Action.RENAME_TABLE,), aliases=(start,))
            )


def _columns(situation: Situation, live: Relation, result: Remedy) -> None:
    wanted = {now: pinned for pinned, now in situation.renames.items()}
    result.findings += situation.to_reverse(Kind.COLUMN_RENAMED)
    result.summary += [f"rename {now} back to {pinned}" for now, pinned in wanted.items()]
    result.obstacles += [
        f"a new column has taken the name {pinned}"
        for pinned in wanted.values()
        if live.column(pinned) and pinned not in wanted
    ]
    rename = partial(render, __name__, "rename_column", table=quoted(situation.table))
    for old, new in (map(quoted, pair) for pair in _one_at_a_time(wanted)):
        do, undo = rename(old=old, new=new), rename(old=new, new=old)
        result.steps.append(Step(Phase.RENAME, (do,), (undo,), (Action.RENAME_COLUMN,)))


def _labels(situation: Situation, result: Remedy) -> None:
    enums: dict[str, dict[str, str]] = {}
    for finding, pinned, live in situation.columns(Kind.ENUM_CHANGED):
        if wanted := _renamed_labels(pinned, live):
            result.findings.append(finding)
            enums[base_type(live)] = wanted
    for enum, wanted in enums.items():
        result.summary += [f"rename the label {now} back to {was}" for now, was in wanted.items()]
        result.warnings.append(f"This changes {enum} for every table that uses it.")
        rename = partial(render, __name__, "rename_label", type=enum)
        for old, new in (map(literal, pair) for pair in _one_at_a_time(wanted)):
            do, undo = rename(old=old, new=new), rename(old=new, new=old)
            result.steps.append(Step(Phase.RENAME, (do,), (undo,), enums=(enum,)))


def _renamed_labels(old: Column, new: Column) -> dict[str, str]:
    """Within one enum type, a label can be added or renamed, but never removed or moved."""
    were, are = old.labels or (), new.labels or ()
    if old.type_oid != new.type_oid or len(were) != len(are):
        return {}
    return {now: was for now, was in zip(are, were, strict=True) if now != was}


def _one_at_a_time(wanted: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """An order in which no name is taken twice. Names that traded places go by a spare one."""
    waiting = dict(wanted)
    while waiting:
        name = next((name for name, to in waiting.items() if to not in waiting), None)
        if name is not None:
            yield name, waiting.pop(name)
            continue
        name = next(iter(waiting))
        spare = f"backstay_{stable_id(name)}"
        waiting[spare] = waiting.pop(name)
        yield name, spare


PLAYBOOK = Playbook("rename_back", "rename it back, keeping the data", remedy)
