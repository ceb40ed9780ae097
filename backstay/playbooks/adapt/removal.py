"""Take an adaptation away, once the producer has taken back the change that it makes up for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from backstay.checks.drift.meaning import KnownChanges, same_meaning
from backstay.domain.adaptation import Adaptation, DebtState
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.repair import Repair
from backstay.domain.schema import Dependent, Expression, ObjectKind, TableName
from backstay.playbooks import dbt_patch
from backstay.playbooks.adapt.first_readers import files_to_patch, hanging_on, replaced_in_place
from backstay.playbooks.dependents import as_pinned, exchange, key_of
from backstay.playbooks.playbook import Remedy, Situation
from backstay.playbooks.statements import quoted


def outdated_in(situation: Situation) -> Repair | None:
    """The latest adaptation that is no longer needed as it is."""
    if all(finding.kind is not Kind.ADAPTATION_OUTDATED for finding in situation.findings):
        return None
    for repair in reversed(situation.readers.adaptations):
        assert repair.debt and repair.plan.adaptation
        is_taken_back = repair.plan.adaptation.is_taken_back(repair.pinned, situation.live)
        if is_taken_back or repair.debt.state is DebtState.OUTDATED:
            return repair
    return None


def removal(situation: Situation, repair: Repair) -> Remedy:
    """Later adaptations in the same readers go with it, if they are not needed either."""
    live, stack = situation.live, [repair, *_on_top_of(situation, repair)]
    adaptations = [each.plan.adaptation for each in stack if each.plan.adaptation]
    assert live
    summary = [f"remove the adaptation of plan {each.whole_id}" for each in stack]
    result = Remedy(list(situation.findings), summary, accepts=True)
    result.obstacles += _obstacles(situation, stack)
    if name := adaptations[0].compatibility_view:
        result.advice.append(f"{name} stays, since models read it. Drop it once none does.")
    originals = {n: v for each in stack[::-1] for n, v in originals_of(situation, each).items()}
    left_as = {name: text for each in stack if each.debt for name, text in each.debt.views}
    _restore(situation, originals, left_as, bool(adaptations[0].correction), result)
    patched = tuple(dict.fromkeys(table for each in adaptations for table in each.patched))
    marks = tuple(each.mark for each in adaptations)
    result.edits += [
        (file, partial(dbt_patch.without_query, file, mark))
        for file in (files_to_patch(situation, result) if patched else ())
        for mark in marks[::-1]
        if dbt_patch.begin_of(mark) in file.text
    ]
    plans = tuple(each.id for each in stack)
    result.adaptation = Adaptation(
        "", live.name, patched=patched, replaces=plans, replaced_marks=marks
    )
    return result


def _on_top_of(situation: Situation, repair: Repair) -> list[Repair]:
    def readers(each: Repair) -> set[TableName]:
        assert each.debt and each.plan.adaptation
        return {*dict(each.debt.views), *each.plan.adaptation.patched}

    adaptations = situation.readers.adaptations
    later = adaptations[adaptations.index(repair) + 1 :]
    return [each for each in later if readers(each) & readers(repair)]


def _obstacles(situation: Situation, stack: list[Repair]) -> Iterator[str]:
    repair, *later_ones = stack
    assert repair.plan.adaptation and situation.live
    if situation.live.dependents is None:
        yield "its dependents are locked and could not be read"
    whole = replace(repair.plan.adaptation, columns=tuple(c.name for c in repair.pinned.columns))
    for later in later_ones:
        is_correction = later.plan.adaptation and later.plan.adaptation.correction
        if is_correction or not whole.is_taken_back(repair.pinned, situation.live):
            yield f"the later adaptation of plan {later.whole_id}, which is still needed"
    before = repair.pinned
    for finding in situation.findings:
        is_gone = finding.kind in (Kind.COLUMN_DROPPED, Kind.COLUMN_REPLACED, Kind.TABLE_REPLACED)
        is_as_before = all(
            (now := situation.live.column(old.name)) and now.type == old.type
            for old in before.columns
            if old.name == finding.column
        )
        if finding.severity is not Severity.LOW and (is_gone or not is_as_before):
            yield f"{finding.headline}, which is not part of reverting the change"


def originals_of(situation: Situation, repair: Repair) -> dict[TableName, Dependent]:
    """Its views without the adaptation. A compatibility view then passes the table through."""
    adaptation, live = repair.plan.adaptation, situation.live
    assert adaptation and live
    originals, name = (
        {view.on: view for view in adaptation.originals},
        adaptation.compatibility_view,
    )
    if name and (view := as_pinned(situation, key_of).get(("view", name, ""))):
        columns = ", ".join(quoted(c.name) for c in repair.pinned.columns if live.column(c.name))
        definition = f"CREATE VIEW {quoted(name)} AS SELECT {columns} FROM {quoted(live.name)}"
        originals[name] = replace(view, definition=definition)
    return originals


def _restore(
    situation: Situation,
    originals: dict[TableName, Dependent],
    left_as: dict[TableName, str],
    is_correction: bool,
    result: Remedy,
) -> None:
    assert situation.live
    pinned = as_pinned(situation, key_of)
    before = hanging_on(pinned.values(), originals)
    now = hanging_on(situation.live.dependents or (), {item.on for item in before.values()})
    result.obstacles += [
        f"{item}, which has been edited since it was adapted"
        for place, item in pinned.items()
        if place in before and item.kind.is_view and item.on in originals
        if not _is_as_left(item, left_as.get(item.on))
    ]
    views = [item for item in now.values() if item.kind.is_view and item.on in originals]
    is_plain = len(views) == len(originals) and all(v.kind is ObjectKind.VIEW for v in views)
    if is_correction and is_plain:
        result.steps += [replaced_in_place(v, originals[v.on].definition) for v in views]
        return
    result.obstacles += [
        f"{item}, which Backstay cannot rebuild"
        for item in now.values()
        if item.kind is ObjectKind.OTHER
    ]
    coming = [
        replace(item, definition=originals[item.on].definition)
        if item.kind.is_view and item.on in originals
        else replace(item, definition=pinned.get(place, item).definition)
        for place, item in (before | now).items()
        if item.kind is not ObjectKind.OTHER
    ]
    exchange(situation, result, now.values(), coming)


def _is_as_left(view: Dependent, definition: str | None) -> bool:
    texts = Expression(view.definition), Expression(definition or view.definition)
    return same_meaning(*texts, KnownChanges(), "{}")
