"""Score the same rows again. What was predicted for them before is the exact counterfactual."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from backstay.checks.damage.counterfactual import Scorer, compared, spread_of
from backstay.checks.goals.sketches import Values
from backstay.domain.damage import Damage
from backstay.domain.errors import NotScoredError
from backstay.domain.series import FixedSample

# By key, and then by column: each value as text.
KeyedRows = Mapping[tuple[str, ...], Mapping[str, str | None]]


def fixed_sample_of(
    rows: KeyedRows,
    key: Sequence[str],
    numbers: Sequence[str],
    scorers: Sequence[Scorer],
    drawn_at: datetime,
    now: datetime,
) -> FixedSample:
    sample = FixedSample(drawn_at, now, tuple(key), tuple(rows), tuple(numbers), {})
    columns = _remaining(sample, rows)[1]
    scores, versions = {}, {}
    for scorer in scorers:
        try:
            if set(scorer.features) <= columns.keys():
                scores[scorer.name] = tuple(scorer.predict(columns))
                versions[scorer.name] = scorer.version
        except NotScoredError:
            continue  # Wherever its damage is wanted, the reason is given.
    checksums = {name: _checksums(values).hex() for name, values in columns.items()}
    return replace(sample, checksums=checksums, scores=scores, versions=versions)


def rewritten(sample: FixedSample, rows: KeyedRows) -> dict[str, Values]:
    """By column: for each of the sample's rows that is still there, whether its value differs."""
    places, columns = _remaining(sample, rows)
    return {
        name: np.frombuffer(bytes.fromhex(sample.checksums[name]), np.uint8)[places]
        != np.frombuffer(_checksums(values), np.uint8)
        for name, values in columns.items()
        if name in sample.checksums
    }


def rescored(sample: FixedSample, rows: KeyedRows, scorer: Scorer) -> Damage:
    places, columns = _remaining(sample, rows)
    is_known = sample.checksums.keys() >= set(scorer.features)
    has_features = columns.keys() >= set(scorer.features)
    try:
        if sample.versions.get(scorer.name) != scorer.version or not is_known:
            if has_features:
                scorer.predict(columns)  # If it cannot be run at all, that is the better reason.
            raise NotScoredError("it had not scored these rows before they changed")
        if not places:
            raise NotScoredError("none of the rows that it scored before is still there")
        before = sample.scores[scorer.name]
        earlier = [before[place] for place in places if place < len(before)]
        if not has_features:  # It cannot be called at all.
            return compared(scorer.name, earlier, [None] * len(earlier))
        # A model that draws by chance must not seem damaged on rows that are as they were.
        changes = rewritten(sample, rows)
        is_changed = np.any([changes[name] for name in scorer.features], axis=0)
        scored = scorer.predict(columns) if is_changed.any() else earlier
    except NotScoredError as error:
        return Damage(scorer.name, reason=str(error))
    now = [new if it else old for old, new, it in zip(earlier, scored, is_changed, strict=False)]
    return compared(scorer.name, earlier, now, spread_of(before))


def _remaining(sample: FixedSample, rows: KeyedRows) -> tuple[list[int], dict[str, Values]]:
    """The places of the sample's rows that are still there, and their values by column."""

    def value(name: str, text: str | None) -> float | str | None:
        try:
            return float(text) if text and name in sample.numbers else text
        except ValueError:
            return text

    kept = {place: rows[key] for place, key in enumerate(sample.keys) if key in rows}
    return list(kept), {
        name: np.array([value(name, row[name]) for row in kept.values()], dtype=object)
        for name in next(iter(rows.values()), {})
    }


def _checksums(values: Values) -> bytes:
    # To twelve digits, since a view's sum may differ in its last ones from one run to the next.
    texts = (f"{each:.12g}" if isinstance(each, float) else repr(each) for each in values)
    return bytes(zlib.crc32(text.encode()) % 256 for text in texts)
