"""Keep a fixed sample of a feature table's rows, and notice when they are rewritten."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from psycopg import sql

from backstay.checks.damage.counterfactual import Scorer
from backstay.checks.damage.fixed_sample import KeyedRows, fixed_sample_of, rescored, rewritten
from backstay.checks.damage.severity import HIGH_DAMAGE, severity_of
from backstay.checks.sql_names import identifier
from backstay.checks.type_names import is_number
from backstay.domain.damage import as_percent, most_changed
from backstay.domain.errors import NotScoredError
from backstay.domain.finding import Kind, Severity
from backstay.domain.goal import MAX_FEATURES, Goal, Sensitivity
from backstay.domain.health import GoalHealth, Miss, Signal, Verdict
from backstay.domain.series import FixedSample, Series
from backstay.domain.shape import Shape
from backstay.tools.rows.keyed_rows import draw_keyed_rows, key_of, read_keyed_rows
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.profile import count_rows
from backstay.tools.rows.reader import Reader
from backstay.workflows.goals.watched_tables import Watched

STABLE_HISTORY = Goal(Kind.STABLE_HISTORY, is_inferred=True)
NO_KEY = (
    "It has no key, so rewritten rows are not noticed, and schema drift gets no figure for its "
    "damage. A primary key or a unique column named like `id` would do."
)

_MOST_ROWS, _MOST_VALUES = 1000, 200_000
_DRAWN_AGAIN_AFTER = timedelta(days=7)
# Rows that are newer may still be completed.
_SETTLED_PERIODS = 2
# So many of the rows must be rewritten in one column. A table with no time is expected to change.
_LEAST_SHARE = {True: 0.01, False: 0.2}
_LEAST_ROWS = 3
_BEYOND_USUAL = 1.5


@dataclass(frozen=True)
class FixedRows:
    key: tuple[str, ...]
    numbers: tuple[str, ...]
    # Those of the stored sample, and those of a new one if that is due.
    known: KeyedRows
    drawn: KeyedRows | None


def read_fixed_rows(
    reader: Reader, shape: Shape, watched: Watched, sample: FixedSample | None, now: datetime
) -> FixedRows | None:
    """None if the table has no key."""
    fields = {n: own for n in watched.features[:MAX_FEATURES] if (own := shape.field(n))}
    names, table = list(fields), identifier(shape.name)
    numbers = tuple(name for name, own in fields.items() if is_number(own.type))
    known: KeyedRows = {}
    if sample and sample.keys and all(map(shape.field, sample.key)):
        known = read_keyed_rows(reader, table, sample.key, sample.keys, names)
        is_new = now - sample.drawn_at < _DRAWN_AGAIN_AFTER and sample.checksums.keys() >= set(
            names
        )
        if is_new and _is_mostly_there(sample, known):
            return FixedRows(sample.key, numbers, known, None)
    if not (names and (key := key_of(reader, shape, watched.handling.time_column))):
        return None
    clock = watched.clock
    within: sql.Composable = sql.SQL("true")
    current = clock.start_of(now)
    if timeline := Timeline.of(shape, watched.handling, clock):
        within = timeline.between(
            *(clock.shifted(current, -n) for n in (clock.history, _SETTLED_PERIODS))
        )
    rows = count_rows(reader, shape, within)
    share = min(_MOST_ROWS, _MOST_VALUES // len(names)) / max(rows, 1)
    return FixedRows(key, numbers, known, draw_keyed_rows(reader, shape, key, names, within, share))


def judged(
    rows: FixedRows,
    series: Series,
    scorers: Sequence[Scorer],
    has_time: bool,
    sensitivity: Sensitivity,
    now: datetime,
    *,
    has_case: bool,
) -> tuple[GoalHealth, Series]:
    """The sample stays as it is while the goal is missed, and otherwise follows the table."""
    sample, health = series.fixed_sample, GoalHealth(STABLE_HISTORY, 100)
    if not (sample and _is_mostly_there(sample, rows.known)):
        if sample and has_case:
            return GoalHealth.unchecked(
                STABLE_HISTORY, "most of the rows that were scored are gone"
            ), series
        sample = fixed_sample_of(rows.drawn or {}, rows.key, rows.numbers, scorers, now, now)
        note = "a new sample of its rows has been scored"
        if not sample.keys:
            health, note = (
                GoalHealth(STABLE_HISTORY, None, is_learning=True),
                "it has no settled rows yet",
            )
        return replace(health, note=note), replace(series, fixed_sample=sample)
    changes, least = rewritten(sample, rows.known), _LEAST_SHARE[has_time]
    shares = {name: float(own.mean()) for name, own in changes.items() if own.sum() >= _LEAST_ROWS}
    moved = {name: share for name, share in shares.items() if share > least}
    damage = tuple(
        rescored(sample, rows.known, s) for s in scorers if moved.keys() & set(s.features)
    )
    severity, worst = (
        severity_of(damage, sensitivity),
        most_changed(damage),
    )
    is_harmful = worst > _BEYOND_USUAL * series.usual_damage and worst >= (
        sensitivity.least_damage if has_time else HIGH_DAMAGE
    )
    # Where no model tells, or it does no harm, only an unusual share of rows is news.
    is_unusual = has_time and any(
        s > _BEYOND_USUAL * series.rewritten.get(n, 0) + least for n, s in moved.items()
    )
    unknown = [each for each in damage if each.changed is None and each.model in sample.scores]
    if unknown and not (is_harmful or is_unusual or has_case or _lacks_scores(sample, scorers)):
        return GoalHealth.unchecked(STABLE_HISTORY, unknown[0]), series
    if is_harmful or is_unusual or (has_case and unknown):
        misses = tuple(
            Miss(now, n, moved[n], series.rewritten.get(n, 0), 1)
            for n in sorted(moved, key=lambda n: -moved[n])
        )
        health = _missed(sample, misses, Verdict(severity, damage=damage))
        if severity is not Severity.LOW:
            return health, series
    if rows.drawn is not None:
        sample = fixed_sample_of(rows.drawn, rows.key, rows.numbers, scorers, now, now)
    elif any(own.any() for own in changes.values()) or _lacks_scores(sample, scorers):
        own = {key: rows.known[key] for key in sample.keys if key in rows.known}
        sample = fixed_sample_of(own, rows.key, rows.numbers, scorers, sample.drawn_at, now)
    # What is usual fades, so that one backfill does not hide every later one.
    fading = 0.5 if rows.drawn is not None else 1
    usual = {
        n: max(fading * series.rewritten.get(n, 0), shares.get(n, 0))
        for n in series.rewritten | shares
    }
    usual_damage = max(fading * series.usual_damage, worst)
    return health, replace(series, fixed_sample=sample, rewritten=usual, usual_damage=usual_damage)


def _is_mostly_there(sample: FixedSample, rows: KeyedRows) -> bool:
    return 2 * len(rows.keys() & sample.keys) > len(sample.keys)


def _missed(sample: FixedSample, misses: tuple[Miss, ...], verdict: Verdict) -> GoalHealth:
    columns = ", ".join(f"{miss.figure} in {as_percent(miss.value)}" for miss in misses[:5])
    text = f"rows that were there on {sample.scored_at:%Y-%m-%d} have been rewritten: {columns}"
    return GoalHealth(STABLE_HISTORY, 0, text, (Signal(text, 1),), misses=misses, verdict=verdict)


def _lacks_scores(sample: FixedSample, scorers: Sequence[Scorer]) -> bool:
    def version(scorer: Scorer) -> str | None:
        try:
            return scorer.version
        except NotScoredError:
            return sample.versions.get(scorer.name)

    return any(sample.versions.get(scorer.name) != version(scorer) for scorer in scorers)
