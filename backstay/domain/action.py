"""What Backstay can do to a user's tables."""

from collections.abc import Iterator
from dataclasses import dataclass

from backstay.domain.numbers import percent
from backstay.domain.plan import Hazard, Plan, Selection
from backstay.domain.quarantine import QuarantinePolicy


@dataclass(frozen=True)
class ChangeSchema:
    """DDL or a patch to dbt models, with any findings that go into the baseline."""

    # The plan is out of date once the baseline has moved, and the same drift must not return.
    rests_on_baseline = True
    subject = "The drift or its baseline"


@dataclass(frozen=True)
class ChangeOnline(ChangeSchema):
    """A new column is filled in batches, and takes the old one's place in a short transaction."""


@dataclass(frozen=True)
class OfferPatch:
    """A patch is written for a person to apply. No table and no baseline is touched."""

    rests_on_baseline = False
    subject = "What the case is about"


@dataclass(frozen=True)
class LearnAsNormal:
    """Changed values become the normal ones. No table is touched."""

    rests_on_baseline = False
    subject = "What the case is about"


@dataclass(frozen=True)
class SetAside:
    """Rows go into quarantine. They can always be put back, so the tier `contain` may do this."""

    selection: Selection
    # As they were counted for whoever approved it.
    accepted: tuple[Hazard, ...] = ()

    rests_on_baseline = False
    subject = "What the case is about"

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


def action_of(plan: Plan) -> ChangeSchema | SetAside | LearnAsNormal | OfferPatch:
    if plan.is_only_a_patch:
        return OfferPatch()
    if plan.teaches:
        return LearnAsNormal()
    if plan.stages:
        return ChangeOnline()
    return SetAside(plan.selection) if plan.selection else ChangeSchema()
