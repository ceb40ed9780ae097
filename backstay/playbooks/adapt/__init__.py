"""Leave the producer's table alone, and give its readers the old shape and meaning."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from backstay.domain.adaptation import Correction
from backstay.domain.repair import Repair
from backstay.playbooks.adapt.correct_values import corrected_shape
from backstay.playbooks.adapt.first_readers import adapt_readers
from backstay.playbooks.adapt.old_shape import OldShape
from backstay.playbooks.adapt.removal import originals_of, outdated_in, removal
from backstay.playbooks.adapt.restore_shape import restored_shape
from backstay.playbooks.compose import PlanDraft
from backstay.playbooks.dbt_patch import without_query
from backstay.playbooks.dependents import as_pinned, key_of
from backstay.playbooks.playbook import Remedy, Situation

ADAPT_SHAPE, CORRECT_VALUES = "adapt_shape", "correct_values"
REMOVE, RENEW = "remove_adaptation", "renew_correction"
PURPOSES = {
    ADAPT_SHAPE: "the change is to stay: leave the table, and give the models its old shape",
    CORRECT_VALUES: "leave the table, and invert the change for the models, in just those rows",
    REMOVE: "the producer has taken the change back: remove the adaptation",
    RENEW: "some of the corrected rows are right again: correct only the others",
}


def drafts(situations: Sequence[Situation]) -> list[PlanDraft]:
    found = [_shape_of(situation) for situation in situations]
    shapes = [
        (shape, as_pinned(situation, key_of))
        for situation, (shape, _) in zip(situations, found, strict=True)
        if shape
    ]
    made = []
    for situation, (shape, remedy) in zip(situations, found, strict=True):
        if shape and not remedy.obstacles:
            adapt_readers(situation, shape, shapes, remedy)
        # The plan does nothing to the rows, so it does not count them again when it runs.
        remedy.rules = [replace(rule, is_past=True) for rule in remedy.rules]
        name = CORRECT_VALUES if situation.correction else ADAPT_SHAPE
        made.append(PlanDraft(situation, (name,), (remedy,)))
    return made


def ending(situation: Situation) -> PlanDraft | None:
    """What is to become of an outdated adaptation, if the table has one."""
    if not (repair := outdated_in(situation)):
        return None
    remedy = removal(situation, repair)
    if situation.renewed and not remedy.obstacles:
        return _renewal(situation, repair, situation.renewed)
    return PlanDraft(situation, (REMOVE,), (remedy,))


def _renewal(situation: Situation, repair: Repair, correction: Correction) -> PlanDraft:
    """Some rows are still wrong, so the correction is made again for just those."""
    earlier = repair.plan.adaptation
    assert earlier
    views = {**situation.pinned_views, **originals_of(situation, repair)}
    (draft,) = drafts([replace(situation, correction=correction, pinned_views=views)])
    (remedy,) = draft.parts
    remedy.edits[:0] = [(f, partial(without_query, f, earlier.mark)) for f, _ in remedy.edits]
    remedy.summary += ["stop where the values are right again"] * bool(correction.until)
    if remedy.adaptation:
        remedy.adaptation = replace(
            remedy.adaptation, replaces=(repair.id,), replaced_marks=(earlier.mark,)
        )
    return PlanDraft(situation, (RENEW,), (remedy,))


def _shape_of(situation: Situation) -> tuple[OldShape | None, Remedy]:
    if situation.correction:
        return corrected_shape(situation, situation.correction)
    return restored_shape(situation)
