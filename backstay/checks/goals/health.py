"""From a table's figures to the health of each goal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import compress
from statistics import median

from backstay.checks.goals import AGE, BAD_SHARE, OUTSIDE, PEAK, ROWS, SEGMENT, TOP, UNSEEN
from backstay.checks.goals.evidence import GoalEvidence, GoalPeriods, evidence_for
from backstay.checks.goals.wording import BAD_ROWS, band_of, described
from backstay.domain.goal import Clock, Goal, Tuning
from backstay.domain.health import MISSED_AT, GoalHealth, Hint, Signal
from backstay.domain.kind import Kind
from backstay.domain.numbers import percent
from backstay.domain.series import PeriodMark, Point, Sketch

# A broken feed moves these, and a busy day or a holiday seldom does. They are bad only when high.
_OF_BAD_VALUES = (BAD_SHARE, OUTSIDE, UNSEEN)

# Where one of these is missed, the period's rows are not the usual ones for any goal.
_OF_ALL_ROWS = ("stable volume", "freshness", "uniqueness", "consistency")
# In a large table a new value turns up now and then, so a smaller share of them is ignored.
_LEAST_UNSEEN = 0.02
_LEAST_PEAK = 0.04
# Rows come in groups that share their values, so a mix of values gets a band this much wider.
_CLUSTERED = 1.35
_SMALL_PERIOD, _RARE_EVENTS = 100, 4
_MOST_WEIGHT = 10
_MOST_FROM_HINTS = 0.6
_MAX_SIGNALS = 3
# A period that is still filling is like a whole one once it has this share of the usual rows.
_NEARLY_FULL = 0.8


@dataclass(frozen=True)
class Assessor:
    clock: Clock
    # Oldest first.
    points: Sequence[Point]
    # The periods from here on are judged, with any that are still suspect.
    judged_from: datetime
    # The start of the period that is still filling, if there is one.
    unfinished: datetime | None = None
    # The periods from here on are under an open case, and nothing is learned from them.
    covered_from: datetime | None = None
    hints: Sequence[Hint] = ()
    sketches: Mapping[str, Sketch] = field(default_factory=dict)
    tuning: Tuning = field(default_factory=Tuning)
    # Rows may still come for the periods from here on, so none counts as lacking there.
    awaited_from: datetime | None = None
    # Each point is of the whole table, and not of one period's rows.
    is_whole_table: bool = False

    def judged_for(self, goal: Goal) -> list[Point]:
        def is_judged(point: Point) -> bool:
            mark = point.marks.get(goal.name)
            is_open = mark in (None, PeriodMark.MINOR) or goal.counts_bad_rows
            return mark is PeriodMark.SUSPECT or (is_open and point.start >= self.judged_from)

        return list(filter(is_judged, self._open))

    def health_of(self, goal: Goal, worst: datetime | None = None) -> GoalHealth:
        """`worst` is the period to describe, if not the one that is furthest from its band."""
        return self.healths_of([goal], worst)[0]

    def healths_of(self, goals: Sequence[Goal], worst: datetime | None = None) -> list[GoalHealth]:
        questions = list(map(self._question, goals))
        # Nobody chose to wait for an inferred goal, so gross faults count from its second period.
        found = self._evidence([e for e in questions if e.goal.is_inferred or not e.is_young])
        return [self._health(each, found[each.goal], worst) for each in questions]

    def bands(self, goals: Sequence[Goal]) -> dict[tuple[Goal, datetime], tuple[float, float]]:
        """For points that hold one figure of each goal. A goal that is learning has none."""
        questions = [each for each in map(self._question, goals) if not each.is_young]
        found = self._evidence(questions).items()
        return {(goal, e.point.start): (e.low, e.high) for goal, own in found for e in own}

    def _evidence(self, questions: Sequence[GoalPeriods]) -> dict[Goal, list[GoalEvidence]]:
        width = self.tuning.sensitivity.width
        return evidence_for(questions, self._past, self._open, self.clock, self.sketches, width)

    def _question(self, goal: Goal) -> GoalPeriods:
        judged = self.judged_for(goal)
        if goal.kind is Kind.FRESHNESS:  # A stall that is over is no longer stale data.
            judged = [point for point in judged if not self._is_awaited(point)][-1:]
        starts = {point.start for point in judged}
        is_sound = [not point.marks or is_sound_for(point, goal) for point in self._past]
        known = sum(goal.name in point.figures for point in compress(self._past, is_sound))
        is_judged = [point.start in starts for point in self._open]
        return GoalPeriods(goal, is_sound, is_judged, known, known < self.clock.least_history)

    def _health(
        self, question: GoalPeriods, evidence: list[GoalEvidence], worst: datetime | None
    ) -> GoalHealth:
        goal, found = question.goal, defaultdict(list)
        for each in evidence:
            reading = replace(each.reading, strength=self._against(each, question.is_young))
            found[reading.start].append(replace(each, reading=reading))
        health = self._summed_up(goal, found, worst)
        if question.is_young and not health.is_missed:
            known = f"{question.known} of the {self.clock.least_history}"
            note = f"too little history: {known} {self.clock.period}s that it needs"
            return GoalHealth(goal, None, note, is_learning=True)
        judged = list(compress(self._open, question.is_judged))
        if not found and any(point.figures.get(goal.name) for point in judged):
            return GoalHealth(goal, None, "not checked: the earlier periods have too few values")
        return health if found or not judged else replace(health, note="it has no new values")

    def _summed_up(
        self, goal: Goal, found: dict[datetime, list[GoalEvidence]], worst: datetime | None
    ) -> GoalHealth:
        hints = [hint.signal for hint in self.hints if hint.bears_on(goal)]
        hinted = min(sum(signal.weight for signal in hints), _MOST_FROM_HINTS)
        # A goal's figures move together, so only the strongest counts.
        scores = {s: _score(hinted + max(_weight(e) for e in own)) for s, own in found.items()}
        missed = sorted(start for start, score in scores.items() if score <= MISSED_AT)
        worst = worst or min(scores, key=lambda start: (scores[start], start), default=None)
        signals = [*self._signals(goal, found[worst] if worst else []), *hints]
        notes = [signal.text for signal in signals]
        period = f"{self.clock.name_of(worst)}: " if worst else ""
        notes[1:] = [note.removeprefix(period) for note in notes[1:]]
        if missed[1:]:
            notes.append(f"it has been missed for {len(missed):,} {self.clock.period}s")
        misses = [
            e.reading for s in missed for e in found[s] if _score(_weight(e) + hinted) <= MISSED_AT
        ]
        is_excess = goal.kind is not Kind.FRESHNESS and all(
            miss.value > miss.expected or miss.figure != ROWS for miss in misses
        )
        latest = max(found, key=lambda start: (start != self.unfinished, start), default=None)
        shown = found[latest] if latest else ()
        edges = {e.reading.figure: (e.low, e.reading.expected, e.high) for e in shown}
        normal = self.sketches.get(goal.columns[0]) if goal.columns else None
        if normal and min(normal.lows, default=-1) >= 0:
            edges = {name: (max(low, 0), usual, high) for name, (low, usual, high) in edges.items()}
        band, is_too_wide = band_of(goal, self.clock, edges)
        newest = self._signals(goal, found[missed[-1]] if missed and missed[-1] != worst else [])
        return GoalHealth(
            goal,
            scores[worst] if worst else _score(hinted),
            "; ".join(notes),
            tuple(signals),
            tuple(missed),
            bool(missed) and is_excess,
            misses=tuple(misses),
            band=band,
            is_too_wide=is_too_wide,
            latest=next((signal.text for signal in newest), ""),
        )

    def _signals(self, goal: Goal, found: list[GoalEvidence]) -> Iterator[Signal]:
        segments = [e.reading for e in found if e.reading.figure.startswith(SEGMENT)]
        ranks = [each.figure for each in sorted(segments, key=lambda each: -each.expected)]
        for each in sorted(found, key=lambda each: -each.reading.strength)[:_MAX_SIGNALS]:
            if _weight(each):
                name = each.reading.figure
                rank = ranks.index(name) + 1 if name in ranks else 0
                text = described(goal, self.clock, each.reading, each.point.rows, rank)
                yield Signal(text, _weight(each), name.removeprefix(SEGMENT) if rank else None)

    def _is_awaited(self, point: Point) -> bool:
        first = self.awaited_from or self.unfinished
        return first is not None and point.start >= first

    def _is_holiday(self, point: Point) -> bool:
        holidays = self.tuning.holidays
        return bool(holidays) and point.start.astimezone(self.clock.zone).date() in holidays

    @cached_property
    def _open(self) -> list[Point]:
        return [p for p in self.points if p.start >= self.judged_from or p.is_suspect]

    @cached_property
    def _past(self) -> list[Point]:
        def is_past(point: Point) -> bool:
            is_new = (
                point.start >= self.judged_from and PeriodMark.ACCEPTED not in point.marks.values()
            )
            is_covered = self.covered_from is not None and point.start >= self.covered_from
            return not (is_new or is_covered or point.start == self.unfinished)

        return [point for point in self.points if is_past(point) and not self._is_holiday(point)]

    @cached_property
    def _usual_rows(self) -> float:
        return median(point.rows for point in self._past[-28:]) if self._past else 0

    def _against(self, evidence: GoalEvidence, is_young: bool) -> float:
        """Only some directions are bad, and part of a period is not like a whole one."""
        point, figure, strength = evidence.point, evidence.reading.figure, evidence.reading.strength
        if figure == UNSEEN and evidence.reading.value < _LEAST_UNSEEN:
            return 0
        if figure == PEAK:  # It says something only of a column that usually has one peak.
            is_new = evidence.reading.expected < _LEAST_PEAK / 2 <= evidence.reading.value / 2
            return max(strength, 0) * (is_new and not is_young)
        is_small = point.rows <= _SMALL_PERIOD
        if figure == OUTSIDE and is_small and evidence.high * point.rows < _RARE_EVENTS:
            # Chance is allowed a few rare events, but it gives no two values that cannot occur.
            return max(strength, evidence.reading.value * point.rows / 1.9)
        if figure in _OF_BAD_VALUES:
            return max(strength, 0)
        # Until each weekday is known, a weekend would pass for a fault.
        if self._is_holiday(point) or (is_young and not self.is_whole_table and figure != TOP):
            return 0
        if figure in (ROWS, AGE):
            is_one_way = figure == AGE or self._is_awaited(point)
            return max(strength, 0) if is_one_way else abs(strength)
        if point.start == self.unfinished and point.rows < _NEARLY_FULL * self._usual_rows:
            return 0
        if figure == TOP or (figure.startswith(SEGMENT) and evidence.reading.value):
            strength /= _CLUSTERED
        return max(strength, 0) if figure == TOP else abs(strength)


def is_sound_for(point: Point, goal: Goal) -> bool:
    """One column's trouble leaves the other columns to be learned from."""
    column = f" of {goal.columns[0]}" if goal.columns else goal.name
    return not any(
        mark is not PeriodMark.ACCEPTED and (name.endswith(column) or name.startswith(_OF_ALL_ROWS))
        for name, mark in point.marks.items()
    )


def strict_health(goal: Goal, bad: int, rows: int, excused: int) -> GoalHealth:
    """The health of a goal that allows no bad row."""
    if bad <= excused:
        return GoalHealth(goal, 100, "" if rows else "it has no rows", bad_rows=bad)
    text = f"{bad:,} of {rows:,} rows ({percent(bad, rows)}) {BAD_ROWS[goal.kind]}"
    text += ", and the goal allows none"
    return GoalHealth(goal, 0, text, (Signal(text, _MOST_WEIGHT),), has_excess=True, bad_rows=bad)


def _weight(evidence: GoalEvidence) -> float:
    return min(max(2 * evidence.reading.strength - 1, 0) ** 2, _MOST_WEIGHT)


def _score(weight: float) -> int:
    return round(100 * 2**-weight)
