"""Whether a view or a table gives the columns that it gave before."""

from collections.abc import Iterator

from backstay.checks.type_names import is_safe_widening
from backstay.domain.schema import Column, Relation


def lost_outputs(pinned: Relation, now: Relation | None) -> Iterator[str]:
    """Each completes a sentence that starts with its name."""
    if now is None:
        yield "is missing"
        return
    for old in pinned.columns:
        if not (new := now.column(old.name)):
            yield f"lacks the column {old.name}"
        elif not _stands_for(old, new):
            yield f"gives {old.name} as {new.type}, and not as {old.type}"


def _stands_for(old: Column, new: Column) -> bool:
    """An enum that has lost its old labels can give them only as text."""
    is_label = "text" in (old.type, new.type) and bool(old.labels or new.labels)
    return old.type == new.type or is_label or is_safe_widening(old.type, new.type)
