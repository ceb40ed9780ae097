"""Several playbooks' remedies as one ordered plan, with its undo."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from backstay.checks.drift.kinds import rule_of
from backstay.checks.fingerprint import fingerprint_of
from backstay.domain.finding import Finding, stable_id
from backstay.domain.kind import Kind
from backstay.domain.plan import HazardKind, Plan, Target
from backstay.domain.schema import TableName
from backstay.domain.scope import Action, Scope
from backstay.playbooks import hand_over
from backstay.playbooks.dbt_hazards import dbt_hazards, rebuild_warnings
from backstay.playbooks.dependents import rebuild
from backstay.playbooks.playbook import Remedy, Situation, Step
from backstay.playbooks.row_rules import row_key
from backstay.playbooks.statements import literal, quoted

T = TypeVar("T")

_WRITERS = (
    "Writers may now depend on the new shape. Ask whoever made the change before you reverse it."
)


def compose(situation: Situation, remedies: Mapping[str, Remedy]) -> tuple[Plan | None, list[str]]:
    """The plan, or what stands in the way of one."""
    parts = list(remedies.values())
    answered = _all(part.findings for part in parts)
    answered_ids = {finding.id for finding in answered}
    left = [finding for finding in situation.findings if finding.id not in answered_ids]
    # A plan that leaves the worst drift open would pass for a fix of it.
    if _worst(left) > _worst(answered):
        return None, []
    is_swapped = any(finding.kind is Kind.TABLE_REPLACED for finding in situation.findings)
    if is_swapped and len(situation.findings) > 1:
        return None, ["the table was swapped for a new one, whose loader would undo a repair"]
    if any(f.kind in (Kind.COLUMN_RENAMED, Kind.TABLE_RENAMED) for f in situation.suppressed):
        return None, ["a rename on the table is suppressed; accept it, or lift the suppression"]
    parts.append(rebuild(situation, parts))
    if obstacles := _all(part.obstacles for part in parts):
        return None, list(obstacles)

    steps = sorted((step for part in parts for step in part.steps), key=lambda step: step.phase)
    live_name = situation.live.name if situation.live else situation.table
    target = Target(
        live_name,
        fingerprint_of(situation.live),
        is_table=situation.pinned.view is None,
        views=_views([step for step in steps if step.undo_definitions]),
        row_key=row_key(situation.live),
        casts=_all(part.casts for part in parts),
        rules=_all(part.rules for part in parts),
    )
    statements = _script(situation, parts, situation.table, [step.do for step in steps])
    warnings = [_WRITERS] if any(part.reverses for part in parts) else []
    warnings += _all(part.warnings for part in parts)
    hazards = _all(part.hazards for part in parts)
    advice = [f"Left open: {f.summary}. {rule_of(f.kind).advice}" for f in left]
    if statements:
        warnings += rebuild_warnings(situation)
        hazards += tuple(dbt_hazards(situation))
        advice.insert(0, hand_over.other_choice(situation))
    accepts = tuple(finding.id for part in parts if part.accepts for finding in part.findings)
    plan = Plan(
        id=stable_id(situation.occasion, target.fingerprint, statements, accepts),
        playbooks=tuple(remedies),
        summary=_sentence(_all(part.summary for part in parts)),
        scope=_scope(situation, steps, _all(step.definitions for step in steps)),
        target=target,
        findings=tuple(finding.id for finding in answered),
        accepts=accepts,
        statements=statements,
        recreates=_all(part.recreates for part in parts),
        warnings=tuple(warnings),
        steps=tuple(advice),
        hazards=hazards,
    )
    return replace(plan, undo=_undo(situation, plan, parts, steps)), []


def _undo(situation: Situation, plan: Plan, parts: list[Remedy], steps: list[Step]) -> Plan:
    """The undo has no fingerprint yet, since that is known only once the plan has run."""
    statements = _script(situation, parts, plan.target.table, [s.undo for s in reversed(steps)])
    effects = ["reverse each statement, which brings the drift back"] * bool(statements)
    effects += ["move the baseline back"] * bool(plan.accepts or plan.recreates)
    scope = _scope(situation, steps, _all(step.undo_definitions for step in steps))
    if plan.recreates:
        scope = replace(scope, actions=(*scope.actions, Action.DROP_COLUMN))
    target = Target(
        situation.table,
        fingerprint="",
        is_table=plan.target.is_table,
        views=_views([step for step in reversed(steps) if step.definitions]),
        row_key=row_key(situation.pinned if not plan.recreates else None),
        casts=_all(part.undo_casts for part in parts),
        rules=_all(part.undo_rules for part in parts),
    )
    return Plan(plan.id, plan.playbooks, _sentence(effects), scope, target, statements=statements)


def _script(
    situation: Situation, parts: list[Remedy], final_name: TableName, groups: list[tuple[str, ...]]
) -> tuple[str, ...]:
    statements = list(chain(*groups))
    kinds = [hazard.kind for part in parts for hazard in part.hazards]
    kinds += [rule.kind for part in parts for rule in part.rules]
    if HazardKind.TIME_ZONE_ASSUMED in kinds:
        statements.insert(0, f"SET LOCAL timezone = {literal(situation.time_zone)}")
    if any(part.retypes for part in parts):
        # A change of type discards the column's statistics.
        statements.append(f"ANALYZE {quoted(final_name)}")
    return tuple(statements)


def _scope(situation: Situation, steps: list[Step], definitions: tuple[str, ...]) -> Scope:
    return Scope(
        situation.table,
        actions=_all(step.actions for step in steps),
        aliases=_all(step.aliases for step in steps),
        objects=_all(step.objects for step in steps),
        definitions=definitions,
        defaults=_all(step.defaults for step in steps),
        enums=_all(step.enums for step in steps),
        children=_all(step.children for step in steps),
    )


def _views(steps: list[Step]) -> tuple[TableName, ...]:
    return _all([item.on for item in step.objects if item.kind.is_view] for step in steps)


def _worst(findings: Sequence[Finding]) -> int:
    return max((finding.severity.rank for finding in findings), default=-1)


def _sentence(clauses: Sequence[str]) -> str:
    text = ", ".join(clauses[:-1]) + ", and " * (len(clauses) > 1) + "".join(clauses[-1:])
    return f"{text[:1].upper()}{text[1:]}."


def _all(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))
