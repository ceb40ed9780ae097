"""Several playbooks' remedies, for one table or for several, as one ordered plan with its undo."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError
from itertools import chain
from typing import TypeVar

from backstay.checks.drift.kinds import rule_of
from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.finding import Finding, stable_id
from backstay.domain.kind import Kind
from backstay.domain.plan import Hazard, HazardKind, Plan, Target
from backstay.domain.schema import TableName
from backstay.domain.scope import Action, Scope
from backstay.playbooks import hand_over
from backstay.playbooks.dbt_hazards import dbt_hazards, rebuild_warnings
from backstay.playbooks.dbt_patch import patch_of
from backstay.playbooks.dependents import rebuild, steps_around
from backstay.playbooks.playbook import Remedy, Situation, Step
from backstay.playbooks.row_rules import row_key
from backstay.playbooks.statements import literal, quoted

T = TypeVar("T")

_WRITERS = (
    "Writers may now depend on the new shape. Ask whoever made the change before you reverse it."
)
_MOST_SUMMARIES = 3


@dataclass(frozen=True)
class PlanDraft:
    """One table's remedies."""

    situation: Situation
    playbooks: tuple[str, ...]
    parts: tuple[Remedy, ...]

    @property
    def obstacles(self) -> tuple[str, ...]:
        return _all(part.obstacles for part in self.parts)


def repair_draft(situation: Situation, remedies: Mapping[str, Remedy]) -> PlanDraft | None:
    """None if they leave the worst drift open, since the plan would pass for a fix of it."""
    parts = list(remedies.values())
    answered = [finding for part in parts for finding in part.findings]
    if _worst([f for f in situation.findings if f not in answered]) > _worst(answered):
        return None
    is_swapped = any(finding.kind is Kind.TABLE_REPLACED for finding in situation.findings)
    if is_swapped and len(situation.findings) > 1:
        why = "the table was swapped for a new one, whose loader would undo a repair"
        parts = [Remedy(obstacles=[why])]
    elif any(f.kind in (Kind.COLUMN_RENAMED, Kind.TABLE_RENAMED) for f in situation.suppressed):
        why = "a rename on the table is suppressed; accept it, or remove the suppression"
        parts = [Remedy(obstacles=[why])]
    else:
        parts.append(rebuild(situation, parts))
    return PlanDraft(situation, tuple(remedies), tuple(parts))


def compose(drafts: Sequence[PlanDraft]) -> Plan | list[str]:
    """The plan, or what stands in the way of one. A table comes after those that it references."""
    if obstacles := _all(draft.obstacles for draft in drafts):
        return list(obstacles)
    parts = [part for draft in drafts for part in draft.parts]
    try:
        steps = [*_all(part.steps for part in parts), *steps_around(parts)]
    except CycleError:
        return ["views that read each other in a circle"]
    steps.sort(key=lambda step: step.phase)
    plan, *others = tables = [_part_of(draft, has_steps=bool(steps)) for draft in drafts]
    assert plan.undo
    statements = _script(drafts, [step.do for step in steps], is_undo=False)
    patch = patch_of([each.situation for each in drafts], [e for part in parts for e in part.edits])
    facts = plan.target.fingerprint, statements, plan.accepts
    more = [*(each.id for each in others), *([patch.diff] if patch else [])]
    own_id = stable_id(drafts[0].situation.occasion, *facts, *more)
    others = [replace(each, id=stable_id(own_id, each.id), part_of=own_id) for each in others]
    scope = _scope(drafts, steps, _all(step.undo_definitions for step in steps))
    if any(each.recreates for each in tables):
        scope = replace(scope, actions=(*scope.actions, Action.DROP_COLUMN))
    effects = ["reverse each statement, which brings the drift back"] * bool(statements)
    effects += ["move the baseline back"] * any(each.accepts or each.recreates for each in tables)
    effects += ["leave it to you to revert the patch"] * bool(patch)
    undo = replace(
        plan.undo,
        id=own_id,
        summary=_sentence(effects),
        scope=scope,
        target=replace(plan.undo.target, views=_views(s for s in steps[::-1] if s.definitions)),
        statements=_script(drafts, [step.undo for step in reversed(steps)], is_undo=True),
        parts=tuple(filter(None, (each.undo for each in others))),
        adaptation=plan.adaptation,
    )
    return replace(
        plan,
        id=own_id,
        playbooks=_all(each.playbooks for each in tables),
        summary=_summary(tables),
        scope=_scope(drafts, steps, _all(step.definitions for step in steps)),
        target=replace(plan.target, views=_views(s for s in steps if s.undo_definitions)),
        statements=statements,
        warnings=_all(each.warnings for each in tables),
        steps=_all(each.steps for each in tables),
        hazards=_hazards(tables),
        undo=undo,
        patch=patch,
        row_values=_all([drafts[0].situation.row_values, *_new_row_values(tables)]),
        parts=tuple(replace(each, warnings=(), steps=(), hazards=()) for each in others),
    )


def _part_of(draft: PlanDraft, *, has_steps: bool) -> Plan:
    """All of a plan that concerns one table. Its undo has no fingerprint until the plan has run."""
    situation, parts = draft.situation, draft.parts
    answered = [finding for part in parts for finding in part.findings]
    adaptation = next(filter(None, (part.adaptation for part in parts)), None)
    recreates = _all(part.recreates for part in parts)
    target = Target(
        situation.live.name if situation.live else situation.table,
        fingerprint_of(situation.live),
        is_table=situation.pinned.view is None and not adaptation,
        row_key=row_key(situation.live),
        casts=_all(part.casts for part in parts),
        rules=_all(part.rules for part in parts),
    )
    undo_target = Target(
        target.table if adaptation else situation.table,
        fingerprint="",
        is_table=target.is_table,
        row_key=row_key(None if recreates else situation.pinned),
        casts=_all(part.undo_casts for part in parts),
        rules=_all(part.undo_rules for part in parts),
    )
    warnings = [_WRITERS] if any(part.reverses for part in parts) else []
    warnings += _all(part.warnings for part in parts)
    hazards = _all(part.hazards for part in parts)
    left = (finding for finding in situation.findings if finding not in answered)
    advice = [f"Left open: {f.summary}. {rule_of(f.kind).advice}" for f in left]
    if has_steps or adaptation:
        warnings += rebuild_warnings(situation)
    if has_steps and not adaptation:
        hazards += tuple(dbt_hazards(situation))
        advice[:0] = [] if situation.peers else [hand_over.other_choice(situation)]
    accepts = tuple(finding.id for part in parts if part.accepts for finding in part.findings)
    own_id, scope = stable_id(situation.occasion, target.fingerprint), Scope(situation.table)
    return Plan(
        id=own_id,
        playbooks=draft.playbooks,
        summary=_sentence(_all(part.summary for part in parts)),
        scope=scope,
        target=target,
        findings=tuple(dict.fromkeys(finding.id for finding in answered)),
        accepts=accepts,
        recreates=recreates,
        warnings=tuple(warnings),
        steps=(*_all(part.advice for part in parts), *advice),
        hazards=hazards,
        undo=Plan(own_id, draft.playbooks, "", scope, undo_target),
        adaptation=adaptation,
    )


def _new_row_values(tables: Sequence[Plan]) -> list[tuple[str, ...]]:
    corrections = (each.adaptation.correction for each in tables if each.adaptation)
    return [correction.row_values for correction in corrections if correction]


def _hazards(tables: Sequence[Plan]) -> tuple[Hazard, ...]:
    return tuple(
        replace(hazard, message=f"{each.scope.table}: {hazard.message}") if tables[1:] else hazard
        for each in tables
        for hazard in each.hazards
    )


def _summary(tables: Sequence[Plan]) -> str:
    if not tables[1:]:
        return tables[0].summary
    named = [f"{each.scope.table}: {each.summary}" for each in tables[:_MOST_SUMMARIES]]
    more = [f"And {len(tables) - len(named):,} more."] * (len(tables) > len(named))
    return " ".join([f"{len(tables):,} tables, in one transaction.", *named, *more])


def _script(
    drafts: Sequence[PlanDraft], groups: list[tuple[str, ...]], *, is_undo: bool
) -> tuple[str, ...]:
    statements = list(chain(*groups))
    retyping = [draft for draft in drafts if any(part.retypes for part in draft.parts)]
    parts = [part for draft in retyping for part in draft.parts]
    kinds = [each.kind for part in parts for each in part.hazards]
    kinds += [each.kind for part in parts for each in part.rules]
    if HazardKind.TIME_ZONE_ASSUMED in kinds:
        statements.insert(0, f"SET LOCAL timezone = {literal(drafts[0].situation.time_zone)}")
    for situation in (draft.situation for draft in retyping):
        # A change of type discards the column's statistics.
        name = situation.live.name if is_undo and situation.live else situation.table
        statements.append(f"ANALYZE {quoted(name)}")
    return tuple(statements)


def _scope(drafts: Sequence[PlanDraft], steps: list[Step], definitions: tuple[str, ...]) -> Scope:
    first, *others = (draft.situation.table for draft in drafts)
    return Scope(
        first,
        actions=_all(step.actions for step in steps),
        aliases=_all([others, *(step.aliases for step in steps)]),
        objects=_all(step.objects for step in steps),
        definitions=definitions,
        defaults=_all(step.defaults for step in steps),
        enums=_all(step.enums for step in steps),
        children=_all(step.children for step in steps),
    )


def _views(steps: Iterable[Step]) -> tuple[TableName, ...]:
    return _all([item.on for item in step.objects if item.kind.is_view] for step in steps)


def _worst(findings: Sequence[Finding]) -> int:
    return max((finding.severity.rank for finding in findings), default=-1)


def _sentence(clauses: Sequence[str]) -> str:
    text = ", ".join(clauses[:-1]) + ", and " * (len(clauses) > 1) + "".join(clauses[-1:])
    return f"{text[:1].upper()}{text[1:]}."


def _all(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))
