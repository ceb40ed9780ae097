"""Give a column its default back. Rows that were written meanwhile keep their values."""

import re
from collections.abc import Iterator

from backstay.checks.type_names import is_integer
from backstay.domain.kind import Kind
from backstay.domain.plan import HazardKind, RowRule
from backstay.domain.schema import Column
from backstay.domain.scope import Action
from backstay.playbooks.playbook import Phase, Playbook, Remedy, Situation, Step
from backstay.playbooks.restore_type import retyped
from backstay.playbooks.row_rules import rows_where
from backstay.playbooks.statements import alter_columns, default_like, defaults_of, quoted


def remedy(situation: Situation) -> Remedy:
    result = Remedy(warnings=["Rows written since the drift keep the default that they got."])
    # A cast has to take the default off and put it back anyway.
    cast = {old.name for old, _ in retyped(situation)}
    for finding, old, new in situation.columns(Kind.DEFAULT_CHANGED):
        if old.name not in cast:
            result.findings.append(finding)
            result.summary.append(f"restore the default of {old.name}")
            result.steps.append(_step(situation, old, new))
            result.rules += _rows_ahead_of_sequence(situation, old, new)
    return result


def _step(situation: Situation, old: Column, new: Column) -> Step:
    """A child that does not share the drifted default has one of its own, and keeps it."""
    children = situation.child_defaults.get(new.name, {})
    drifted = new.default.text if new.default else None
    sharing = tuple(child for child, default in children.items() if default == drifted)
    only = len(sharing) < len(children)
    named = sharing if only else ()
    do, undo = (
        tuple(
            alter_columns(table, {old.name: default_like(like)}, only=only)
            for table in (situation.table, *named)
        )
        for like in (old, new)
    )
    defaults = defaults_of(old, new)
    return Step(Phase.VALUES, do, undo, (Action.SET_DEFAULT,), defaults=defaults, children=named)


def _rows_ahead_of_sequence(situation: Situation, old: Column, new: Column) -> Iterator[RowRule]:
    """Writers supplied their own numbers meanwhile, and the sequence would hand them out again."""
    sequence = re.fullmatch(
        r"nextval(\('(?:[^']|'')+'::regclass\))", old.default.text if old.default else ""
    )
    if sequence and situation.live and is_integer(new.type):
        is_ahead = f"{quoted(new.name)} > coalesce((SELECT pg_sequence_last_value{sequence[1]}), 0)"
        message = f"{old.name} is ahead of its sequence. Advance it with setval(), and plan again."
        yield rows_where(situation.live, HazardKind.SEQUENCE_BEHIND, message, is_ahead)


PLAYBOOK = Playbook("restore_default", "put the old default back", remedy)
