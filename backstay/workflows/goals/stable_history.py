"""Keep a fixed sample of a feature table's rows, and notice when they are rewritten."""

from collections import defaultdict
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
from backstay.domain.goal import MAX_FEATURES, Goal, Sensitivity
from backstay.domain.health import GoalHealth, GoalVerdict, MissedFigure, Signal
from backstay.domain.kind import Kind
from backstay.domain.series import FixedSample, Series
from backstay.domain.shape import Shape
from backstay.tools.rows.keyed_rows import draw_keyed_rows, key_of, read_keyed_rows
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.profile import count_rows
from backstay.tools.rows.reader import Reader
from backstay.workflows.goals.watched_tables import WatchedTable

STABLE_HISTORY = Goal(Kind.STABLE_HISTORY, is_inferred=True)
NO_KEY = (
    "It has no key, so rewritten rows are not noticed, and schema drift gets no figure for its "
    "damage. A primary key or a unique column named like `id` would be enough."
)

_NEW_SAMPLE = GoalHealth(STABLE_HISTORY, 100, "a new sample of its rows has been scored")
_NO_SAMPLE = GoalHealth(STABLE_HISTORY, None, "no row is old enough to sample", is_learning=True)

_MOST_ROWS, _MOST_VALUES = 1000, 200_000
_DRAWN_AGAIN_AFTER = timedelta(days=7)
# Rows that are newer may still be completed.
_SETTLED_PERIODS = 2
# The share of rows that must be rewritten in one column. A table with no time changes more often.
_LEAST_SHARE = {True: 0.01, False: 0.2}
_LEAST_ROWS = 3
_BEYOND_USUAL = 1.5


@dataclass(frozen=True)
class FixedRows:
    key: tuple[str, ...]
    numbers: tuple[str, ...]
    has_time: bool
    now: datetime
    # The rows of the stored sample, and those of a new sample if one is due.
    known: KeyedRows
    drawn: KeyedRows | None = None

    def judged(
        self, series: Series, scorers: Sequence[Scorer], sensitivity: Sensitivity, has_case: bool
    ) -> tuple[GoalHealth, Series]:
        """The sample stays as it is while the goal is missed, and otherwise follows the table."""
        sample, health, now = series.fixed_sample, GoalHealth(STABLE_HISTORY, 100), self.now
        if not (sample and _is_mostly_there(sample, self.known)):
            if sample and has_case:
                why = "most of the rows that were scored are gone"
                return GoalHealth.unchecked(STABLE_HISTORY, why), series
            sample = fixed_sample_of(self.drawn or {}, self.key, self.numbers, scorers, now, now)
            health = _NEW_SAMPLE if sample.keys else _NO_SAMPLE
            return health, replace(series, fixed_sample=sample)
        changes, least = rewritten(sample, self.known), _LEAST_SHARE[self.has_time]
        shares = {n: float(own.mean()) for n, own in changes.items() if own.sum() >= _LEAST_ROWS}
        moved = {name: share for name, share in shares.items() if share > least}
        affected = (each for each in scorers if moved.keys() & each.features)
        damage = tuple(rescored(sample, self.known, each) for each in affected)
        worst, usual = most_changed(damage), defaultdict(int, series.rewritten)
        least_damage = sensitivity.least_damage if self.has_time else HIGH_DAMAGE
        is_harmful = worst > _BEYOND_USUAL * series.usual_damage and worst >= least_damage
        # With no harm, or no model to measure it, only an unusual share of rows misses the goal.
        is_unusual = any(share > _BEYOND_USUAL * usual[n] + least for n, share in moved.items())
        unknown = [each for each in damage if each.changed is None and each.model in sample.scores]
        if is_harmful or (is_unusual and self.has_time) or (has_case and unknown):
            ranked = sorted(moved, key=lambda name: -moved[name])
            misses = tuple(MissedFigure(now, name, moved[name], usual[name], 1) for name in ranked)
            verdict = GoalVerdict(severity_of(damage, sensitivity), damage=damage)
            health = _missed(sample, misses, verdict)
            if not verdict.is_minor:
                return health, series
        elif unknown and not _lacks_scores(sample, scorers):
            return GoalHealth.unchecked(STABLE_HISTORY, unknown[0]), series
        if self.drawn is not None:
            sample = fixed_sample_of(self.drawn, self.key, self.numbers, scorers, now, now)
        elif any(own.any() for own in changes.values()) or _lacks_scores(sample, scorers):
            kept = {key: self.known[key] for key in sample.keys if key in self.known}
            sample = fixed_sample_of(kept, self.key, self.numbers, scorers, sample.drawn_at, now)
        # What is usual fades, so that one backfill does not hide every later one.
        fading = 0.5 if self.drawn is not None else 1
        faded = {n: max(fading * usual[n], shares.get(n, 0)) for n in series.rewritten | shares}
        worst = max(fading * series.usual_damage, worst)
        return health, replace(series, fixed_sample=sample, rewritten=faded, usual_damage=worst)


def read_fixed_rows(
    reader: Reader, shape: Shape, watched: WatchedTable, sample: FixedSample | None, now: datetime
) -> FixedRows | None:
    """None if the table has no key."""
    fields = {n: own for n in watched.features[:MAX_FEATURES] if (own := shape.field(n))}
    names, table = list(fields), identifier(shape.name)
    numbers = tuple(name for name, own in fields.items() if is_number(own.type))
    time_column, clock = watched.handling.time_column, watched.clock
    known: KeyedRows = {}
    if sample and sample.keys and all(map(shape.field, sample.key)):
        known = read_keyed_rows(reader, table, sample.key, sample.keys, names)
        is_new = now - sample.drawn_at < _DRAWN_AGAIN_AFTER
        if is_new and sample.checksums.keys() >= set(names) and _is_mostly_there(sample, known):
            return FixedRows(sample.key, numbers, bool(time_column), now, known)
    if not (names and (key := key_of(reader, shape, time_column))):
        return None
    within: sql.Composable = sql.SQL("true")
    if timeline := Timeline.of(shape, watched.handling, clock):
        ends = (clock.shifted(clock.start_of(now), -n) for n in (clock.history, _SETTLED_PERIODS))
        within = timeline.between(*ends)
    share = min(_MOST_ROWS, _MOST_VALUES // len(names)) / max(count_rows(reader, shape, within), 1)
    drawn = draw_keyed_rows(reader, shape, key, names, within, share)
    return FixedRows(key, numbers, bool(time_column), now, known, drawn)


def _is_mostly_there(sample: FixedSample, rows: KeyedRows) -> bool:
    return 2 * len(rows.keys() & sample.keys) > len(sample.keys)


def _missed(
    sample: FixedSample, misses: tuple[MissedFigure, ...], verdict: GoalVerdict
) -> GoalHealth:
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
