"""Why the rows on one side of a join find no partner."""

import numpy as np

from backstay.checks.cause.comparison import NULLS, STRANGE, Comparison
from backstay.checks.goals.sketches import is_null, is_numeric

# In a window with a join: null for a row that has no partner.
MATCHED = "\0matched"

_MOST = 0.5


def unmatched_shares(unmatched: Comparison) -> tuple[float, float]:
    """Before, and now."""
    before, after = (is_null(unmatched.values(after=side)) for side in (False, True))
    return before.sum() / max(len(before), 1), after.sum() / max(len(after), 1)


def key_change(unmatched: Comparison, name: str) -> tuple[float, str]:
    """The share of the keys with no partner that are unlike the earlier ones, and in what way."""
    window, keys = unmatched.window, unmatched.window.columns[name]
    is_lost = is_null(window.columns[MATCHED])
    lost, known = keys[window.is_after & is_lost], keys[~window.is_after & ~is_null(keys)]
    if not (len(lost) and len(known)):
        return 0, ""
    if is_numeric(keys):  # A serial number goes on rising, but at about its earlier pace.
        reach = np.ptp(known) * max(1, 3 * window.is_after.sum() / len(known))
        share = np.mean(is_null(lost) | (lost > known.max() + reach) | (lost < known.min() - reach))
    else:
        own = Comparison(window, name, ~window.is_after | is_lost)
        share = own.distance(STRANGE) + own.distance(NULLS)
    how = (
        "it has null values"
        if is_null(lost).mean() > _MOST
        else ("its values have a different format")
    )
    return (float(share), how) if share > _MOST else (0, "")
