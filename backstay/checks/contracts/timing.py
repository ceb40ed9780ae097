"""The service levels that can be checked: freshness, and landing by a time of day."""

import re
from datetime import time, timedelta

from backstay.checks.contracts.document import Value
from backstay.checks.contracts.options import Options
from backstay.checks.contracts.zones import zone_named
from backstay.checks.suppress import folded
from backstay.domain.contract import Freshness, LandedBy, Timing

# Not `m`, which is minutes to some and months to others.
_UNITS = {
    word: seconds
    for seconds, words in {
        1: "s sec second seconds",
        60: "min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w wk week weeks",
        31_557_600: "y yr year years",
    }.items()
    for word in words.split()
}
_AMOUNT = re.compile(r"(\d{1,6}(?:\.\d+)?)\s*([a-z]*)")
_TIME = re.compile(
    r"(\d\d?)(?:[:.](\d\d)(?::(\d\d))?)?\s*+(?:([ap])\.?m\b\.?)?\s*+(.*)", re.IGNORECASE
)


def timing_of(level: Value, options: Options) -> Timing | None:
    name = folded(level["property"].text)
    if name in ("latency", "ly", "freshness"):
        return _fresh(level)
    return _landed_by(level, options) if name in ("timeofavailability", "landedby") else None


def time_of_day(text: str) -> tuple[time, str] | None:
    """Returns the time, and the text that follows it."""
    found = _TIME.fullmatch(text)
    if not found or not (found[2] or found[4]):
        return None
    hour, minute, second = (int(part or 0) for part in found.groups()[:3])
    if hour > (12 if found[4] else 23) or max(minute, second) > 59:
        return None
    hour = hour % 12 + 12 * (found[4].lower() == "p") if found[4] else hour
    return time(hour, minute, second), found[5]


def _fresh(level: Value) -> Freshness:
    found = _AMOUNT.fullmatch(level["value"].text.lower())
    units = {_UNITS.get(u) for u in (found and found[2], level["unit"].text.lower()) if u}
    seconds = units.pop() if len(units) == 1 else None
    if not (found and seconds) or float(found[1]) * seconds > 100 * _UNITS["y"]:
        raise level.ambiguous("give a number, and a unit of s, min, h, d, w or y")
    return Freshness(timedelta(seconds=float(found[1]) * seconds))


def _landed_by(level: Value, options: Options) -> LandedBy:
    found, given = time_of_day(level["value"].text), options.given
    if found is None:
        raise level.ambiguous("give a time of day and its zone, such as 06:00 Europe/Oslo")
    zone = zone_named(found[1] or (given["timeZone"].text if "timeZone" in given else ""))
    if zone is None:
        raise level.ambiguous("name the time's zone in full, as in 06:00 Europe/Oslo")
    lag = given["lagDays"].days(least=0) if "lagDays" in given else 0
    return LandedBy(found[0], zone, "weekdaysOnly" in given and given["weekdaysOnly"].flag, lag)
