"""Score the rows as they are and as they would have been, and count the predictions that differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from backstay.checks.damage.explanations import Diagnosis
from backstay.checks.damage.stand_ins import drawn_from, like_rows
from backstay.checks.goals.sketches import RowSample, Values, is_null, is_numeric
from backstay.domain.damage import Damage
from backstay.domain.errors import NotScoredError
from backstay.domain.series import Sketch

# A decision is text, a regressor's output is a number, and None is an error.
Prediction = float | str | None

# A regressor's prediction has changed if it moves by this share of the usual spread.
NOTICEABLE = 0.1

_MAX_ROWS = 2000
# Stand-ins are drawn by chance, so a small period is scored several times over.
_LEAST_DRAWS = 500
_MAX_PARTS = 10
_Z = 1.96


class Scorer(Protocol):
    name: str
    # The table's columns, in the order of the model's inputs.
    features: Sequence[str]

    @property
    def version(self) -> str:
        """Raises NotScoredError."""

    def predict(self, columns: Mapping[str, Values]) -> list[Prediction]:
        """If it fails on many rows, only the first are scored. Raises NotScoredError."""


def damage_of(
    scorer: Scorer,
    sample: RowSample,
    diagnoses: Mapping[str, Diagnosis],
    normal_rows: RowSample | None,
    normals: Mapping[str, Sketch],
) -> Damage:
    own = {name: each for name, each in diagnoses.items() if name in scorer.features}
    rows = min(len(sample), _MAX_ROWS)
    is_drawn = any(each.has_lost for each in own.values())
    places = np.tile(np.arange(rows), -(-_LEAST_DRAWS // rows) if is_drawn else 1)
    try:
        if missing := [name for name in scorer.features if name not in sample.columns]:
            raise NotScoredError(f"the table has no column {missing[0]}, which the model needs")
        now = {name: sample.columns[name][places] for name in scorer.features}
        normal = now | _restored(sample, places, own, normal_rows, normals)
        usual = scorer.predict(normal)
        spread = _spread(scorer, normal_rows, usual)
        damage = compared(scorer.name, usual, scorer.predict(now), spread, rows)
        parts = dict.fromkeys(own, damage.changed or 0)
        for name in list(own)[:_MAX_PARTS] if len(own) > 1 and damage.changed else ():
            alone = scorer.predict(normal | {name: now[name]})
            parts[name] = compared(scorer.name, usual, alone, spread, rows).changed or 0
    except NotScoredError as error:
        return Damage(scorer.name, reason=str(error))
    return replace(damage, parts=parts)


def compared(
    model: str,
    usual: Sequence[Prediction],
    now: Sequence[Prediction],
    spread: float | None = None,
    rows: int | None = None,
) -> Damage:
    """`rows` is the number of different rows, where some were scored more than once."""
    pairs = [(a, b) for a, b in zip(usual, now, strict=False) if a is not None]
    if not pairs:
        return Damage(model, reason="it raises an error on normal rows too")
    moves = [abs(a - b) for a, b in pairs if isinstance(a, float) and isinstance(b, float)]
    spread = spread or spread_of([a for a, _ in pairs])
    errors = sum(b is None for _, b in pairs)
    changed = errors + sum(isinstance(b, str) and a != b for a, b in pairs)
    changed += sum(move > NOTICEABLE * spread for move in moves)
    share, count = changed / len(pairs), min(rows or len(pairs), len(pairs))
    # Wilson's interval.
    middle = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5 / (1 + _Z**2 / count)
    low, high = (min(max(round(middle + side * reach, 9), 0), 1) for side in (-1, 1))
    shift = float(np.mean(moves)) / spread if moves else None
    return Damage(model, share, "", low, high, count, errors / len(pairs), shift)


def spread_of(predictions: Sequence[Prediction]) -> float:
    numbers = [each for each in predictions if isinstance(each, float)]
    return float(np.std(numbers) or abs(np.mean(numbers)) or 1) if numbers else 1


def _spread(scorer: Scorer, normal_rows: RowSample | None, usual: list[Prediction]) -> float | None:
    """One period's predictions may lie closer together than they usually do."""
    if not (normal_rows and any(isinstance(each, float) for each in usual)):
        return None
    return spread_of(scorer.predict({n: normal_rows.columns[n][:500] for n in scorer.features}))


def _restored(
    sample: RowSample,
    places: Values,
    diagnoses: Mapping[str, Diagnosis],
    normal_rows: RowSample | None,
    normals: Mapping[str, Sketch],
) -> dict[str, Values]:
    chance = np.random.default_rng(0)
    whole = sample.columns | {name: each.restored for name, each in diagnoses.items()}
    trusted = {n: v for n, v in whole.items() if not (n in diagnoses and diagnoses[n].has_lost)}
    restored = {}
    for name, each in diagnoses.items():
        restored[name] = values = each.restored[places]
        if each.lost is None or not (lost := each.lost[places]).any():
            continue
        if donors := _donors(name, each.restored, each.lost, trusted, normal_rows):
            rows = {n: v[places][lost] for n, v in (trusted | {name: each.restored}).items()}
            values[lost] = like_rows(name, rows, donors, chance)
        else:
            values[lost] = drawn_from(name, normals.get(name), values[lost], chance)
    return restored


def _donors(
    name: str, values: Values, lost: Values, trusted: dict[str, Values], normal: RowSample | None
) -> dict[str, Values] | None:
    """The period's own rows share its conditions, so they come first if enough are intact."""
    # A default that has taken over is no stand-in. It is left in as many rows as usually have it.
    bad = values[lost & ~is_null(values)]
    own = {**trusted, name: values} if is_numeric(values) else {}
    for rows, least in (own, max(10, len(values) / 4)), (normal.columns if normal else {}, 1):
        if name in rows and is_numeric(rows[name]) == is_numeric(values):
            is_whole = ~is_null(rows[name]) & ~np.isin(rows[name], list(set(bad)))
            if is_whole.sum() >= least:
                return {column: each[is_whole] for column, each in rows.items()}
    return None
