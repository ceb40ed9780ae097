"""What Backstay can do to a user's tables."""

from collections.abc import Iterator
from dataclasses import dataclass

from backstay.domain.numbers import percent
from backstay.domain.plan import Hazard, Plan, Selection
from backstay.domain.quarantine import QuarantinePolicy


class PlanAction:
    """What a plan does. Other files ask these attributes, and not which kind of action it is."""

    # The plan is out of date once the baseline has moved, and the same drift must not return.
    rests_on_baseline = False
    # What must not have changed since the plan was made.
    subject = "What the case is about"
    can_be_undone = True
    waits_for_online_repair = True
    # Once it has run, the damage is worth measuring again.
    takes_effect_itself = True


class ChangeSchema(PlanAction):
    """DDL or a patch to dbt models, with any findings that go into the baseline."""

    rests_on_baseline = True
    subject = "The drift or its baseline"


class ChangeOnline(ChangeSchema):
    """A new column is filled step by step, and replaces the old one in a short transaction."""


class OfferPatch(PlanAction):
    """A patch is written for a person to apply. No table and no baseline is touched."""

    takes_effect_itself = False


class LearnAsNormal(PlanAction):
    """Changed values become the normal ones. No table is touched."""

    can_be_undone = False


@dataclass(frozen=True)
class SetAside(PlanAction):
    """Rows go into quarantine. They can always be put back, so the tier `contain` may do this."""

    selection: Selection
    # As they were counted for whoever approved it.
    accepted: tuple[Hazard, ...] = ()

    # This is how an online repair that bad rows have stopped can go on.
    waits_for_online_repair = False

    def out_of_bounds(self, policy: QuarantinePolicy) -> Iterator[str]:
        share, confidence = self.selection.share, self.selection.confidence
        if share > policy.max_share:
            cap = percent(policy.max_share, 1)
            yield f"it would move {percent(share, 1)} of the rows, and the cap is {cap}"
        if confidence < policy.min_confidence:
            floor = percent(policy.min_confidence, 1)
            yield f"the confidence is {percent(confidence, 1)}, and the floor is {floor}"


@dataclass(frozen=True)
class PutBack:
    """Rows return from quarantine, after any of these UPDATEs has run on a copy of them."""

    corrections: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dispose:
    """Rows are deleted from quarantine."""


RowMove = SetAside | PutBack | Dispose


def action_of(plan: Plan) -> PlanAction:
    if plan.is_only_a_patch:
        return OfferPatch()
    if plan.teaches:
        return LearnAsNormal()
    if plan.stages:
        return ChangeOnline()
    return SetAside(plan.selection) if plan.selection else ChangeSchema()
