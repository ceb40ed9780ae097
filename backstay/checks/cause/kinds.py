"""What kind of change a comparison has found. The words name no row value."""

from collections import Counter
from dataclasses import replace

import numpy as np

from backstay.checks.cause.comparison import NULLS, SPREAD, STRANGE, Comparison
from backstay.checks.damage.conversions import conversion_of
from backstay.checks.goals.sketches import Values, is_null, is_numeric, learned, sketch_of
from backstay.domain.damage import as_percent
from backstay.domain.origin import Inverse
from backstay.domain.series import Sketch

# A swap, or one value, explains a change if it leaves no more than this share of it.
_LEFT = 0.35
_SLACK, _MOST_SPOILED = 0.1, 0.02


def kind_of(found: Comparison) -> tuple[str, Inverse | None]:
    """In words, and what takes it back, if that is known."""
    before, after = found.values(after=False), found.values(after=True)
    if found.change.figure == NULLS:
        shares = (as_percent(float(is_null(side).mean())) for side in (after, before))
        return "{} of the values are null, and {} were before".format(*shares), None
    if other := _swapped_with(found):
        return f"it seems to be swapped with {other}", Inverse(swapped_with=other)
    if one_value := _one_value(found):
        return one_value, None
    normal: Sketch | None = None
    for number, period in enumerate(found.normal_periods(), start=1):
        normal = learned(normal, sketch_of(period), 1 / number)
    with np.errstate(over="ignore"):
        conversion = conversion_of(after, normal) if normal and normal.rows else None
    if conversion and conversion.inverse and _spoils_rows(conversion.inverse, before, after):
        return conversion.text.replace("the values", "most values", 1), None
    if conversion:
        return conversion.text, conversion.inverse
    if found.change.figure == STRANGE:
        return "it has values that it never had", None
    return "its values are distributed differently", None


def _spoils_rows(inverse: Inverse, before: Values, after: Values) -> bool:
    """Some rows never had the change, and taking it back would put them out of range."""
    if not is_numeric(before):
        return False
    low, high = np.nanmin(before), np.nanmax(before)
    below, above = (high - low, high - low) if inverse.offset else (abs(low), abs(high))
    restored = (after - inverse.offset) / inverse.factor
    is_out = (restored < low - _SLACK * below) | (restored > high + _SLACK * above)
    return bool(np.mean(is_out & (low <= after) & (after <= high)) > _MOST_SPOILED)


def _swapped_with(found: Comparison) -> str | None:
    window, own = found.window, found.window.columns[found.name]
    for name, other in window.columns.items():
        if name == found.name or is_numeric(other) != is_numeric(own):
            continue
        columns = {"own": np.where(window.is_after, other, own)}
        columns["other"] = np.where(window.is_after, own, other)
        swapped_back = replace(found, window=replace(window, columns=columns))
        left = (replace(swapped_back, name=each).distance(SPREAD) for each in columns)
        if all(each < _LEFT * found.distance(SPREAD) for each in left):
            return name
    return None


def _one_value(found: Comparison) -> str | None:
    before, after = found.values(after=False), found.values(after=True)
    known, present = before[~is_null(before)], after[~is_null(after)]
    if not (len(present) and len(known)):
        return None
    value, rows = Counter(present).most_common(1)[0]
    if found.change.figure == STRANGE and is_numeric(after):
        strange = present[(present < known.min()) | (present > known.max())]
        value, rows = Counter(strange if len(strange) else present).most_common(1)[0]
    gain = rows / len(after) - np.mean(before == value)
    if gain < (1 - _LEFT) * max(found.change.distance, found.distance(SPREAD) * (1 - _LEFT)):
        return None
    share = as_percent(rows / len(after))
    if value in known:
        return f"one value now makes up {share} of the values, as a new default would"
    if not is_numeric(after) and value.strip().lower() in {each.lower() for each in known}:
        return None
    return f"{share} of the values are one that it never had, such as a sentinel or a new default"
