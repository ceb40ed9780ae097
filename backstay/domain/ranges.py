"""Sets of row numbers as ranges, which stay small for a million rows."""

from collections.abc import Iterable

# Each range has its first and its last number. They are in order, and none touches another.
Ranges = tuple[tuple[int, int], ...]


def ranges_of(numbers: Iterable[int]) -> Ranges:
    found: list[tuple[int, int]] = []
    for number in sorted(set(numbers)):
        first = found.pop()[0] if found and found[-1][1] == number - 1 else number
        found.append((first, number))
    return tuple(found)


def without(whole: Ranges, taken: Ranges) -> Ranges:
    left, ahead = [], list(reversed(taken))
    for first, last in whole:
        while ahead and ahead[-1][0] <= last:
            start, end = ahead[-1]
            if start > first:
                left.append((first, start - 1))
            first = max(first, end + 1)
            if end > last:
                break
            ahead.pop()
        if first <= last:
            left.append((first, last))
    return tuple(left)


def as_text(ranges: Ranges, most: int | None = None) -> str:
    """As `--rows` takes them: `1,4,7-9`. Past `most` ranges, the rest are only counted."""
    shown = ranges[:most]
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in shown)
    rest = sum(last - first + 1 for first, last in ranges[len(shown) :])
    return f"{text} and {rest:,} more" if rest else text
