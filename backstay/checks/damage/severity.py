"""How much each missed goal of one period matters."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from backstay.checks.damage.counterfactual import Scorer, damage_of
from backstay.checks.damage.diagnosis import diagnose
from backstay.checks.goals import ROWS
from backstay.checks.goals.sketches import RowSample
from backstay.domain.damage import Damage, most_changed
from backstay.domain.finding import Severity
from backstay.domain.goal import Goal, Sensitivity
from backstay.domain.health import GoalVerdict, MissedFigure
from backstay.domain.kind import Kind
from backstay.domain.series import Sketch

_OF_VALUES = (Kind.COMPLETENESS, Kind.STABLE_DISTRIBUTION)
HIGH_DAMAGE, _CRITICAL_DAMAGE = 0.1, 0.3
# Fewer or more rows than usual are a busy or a quiet period, up to these shares of the usual.
_PLAUSIBLE_VOLUME = (0.6, 1.7)


def severity_of(damages: Sequence[Damage], sensitivity: Sensitivity) -> Severity:
    """Damage that could not be measured does not count as harmless."""
    worst = most_changed(damages)
    if worst >= HIGH_DAMAGE:
        return Severity.CRITICAL if worst >= _CRITICAL_DAMAGE else Severity.HIGH
    is_known = damages and all(each.changed is not None for each in damages)
    return Severity.LOW if is_known and worst < sensitivity.least_damage else Severity.MEDIUM


def verdicts_on(
    missed: Mapping[Goal, Sequence[MissedFigure]],
    sample: RowSample | None,
    normals: Mapping[str, Sketch],
    sensitivity: Sensitivity,
    scorers: Sequence[Scorer] = (),
    normal_rows: Callable[[], RowSample | None] = lambda: None,
) -> dict[Goal, GoalVerdict]:
    by_column: dict[str, list[MissedFigure]] = defaultdict(list)
    for goal, misses in missed.items():
        if goal.kind in _OF_VALUES:
            by_column[goal.columns[0]] += misses
    with np.errstate(over="ignore"):  # A broken feed may hold the largest numbers that there are.
        diagnoses = diagnose(sample, by_column, normals) if sample else {}
    # Faults are measured apart from real events, so that a storm does not add to a bug's figure.
    damages: dict[str, list[Damage]] = defaultdict(list)
    for is_natural in (False, True):
        group = {name: each for name, each in diagnoses.items() if each.is_natural == is_natural}
        for scorer in scorers:
            if sample and (read := group.keys() & set(scorer.features)):
                damage = damage_of(scorer, sample, group, normal_rows(), normals)
                for name in read:
                    damages[name].append(damage)
    verdicts = {}
    for goal, misses in missed.items():
        name = goal.columns[0] if goal.kind in _OF_VALUES else ""
        if diagnosis := diagnoses.get(name):
            own = tuple(damages[name])
            matters = [each for each in own if _has_part(each, name, sensitivity)]
            is_minor = diagnosis.is_natural or (own and not matters)
            severity = Severity.LOW if is_minor else severity_of(matters, sensitivity)
            verdicts[goal] = GoalVerdict(severity, diagnosis.is_natural, diagnosis.change, own)
        elif all(map(_is_plausible_volume, misses)):
            verdicts[goal] = GoalVerdict(Severity.LOW, True, "a quiet or a busy period")
        else:
            verdicts[goal] = GoalVerdict(Severity.MEDIUM)
    return verdicts


def _has_part(damage: Damage, column: str, sensitivity: Sensitivity) -> bool:
    """A harmless change is not blamed for a harmful one beside it."""
    parts = damage.parts
    return not parts or parts[column] >= min(max(parts.values()), sensitivity.least_damage / 2)


def _is_plausible_volume(miss: MissedFigure) -> bool:
    least, most = _PLAUSIBLE_VOLUME
    is_near = least * miss.expected <= miss.value <= most * miss.expected
    return miss.figure == ROWS and (is_near or miss.is_creep)
