"""Go through a table's past, and judge each period only from those before it."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice

from backstay.checks.damage.counterfactual import Scorer
from backstay.checks.damage.severity import verdicts_on
from backstay.checks.goals.history import History
from backstay.checks.goals.sketches import RowSample, joined
from backstay.domain.goal import Goal
from backstay.domain.health import GoalHealth, Miss, Verdict
from backstay.domain.series import Point

# So many of the latest sound periods give the normal rows that stand in for lost values.
NORMAL_PERIODS = 7


def replay(
    history: History,
    periods: Iterable[tuple[Point, RowSample | None]],
    at_once: int = 1,
    scorers: Sequence[Scorer] = (),
) -> Iterator[tuple[Point, list[GoalHealth]]]:
    """Gives the first of each `at_once` periods, and the goals' health in those."""
    samples: dict[datetime, RowSample | None] = {}
    sound: deque[RowSample] = deque(maxlen=NORMAL_PERIODS)

    def judge(start: datetime, missed: Mapping[Goal, Sequence[Miss]]) -> dict[Goal, Verdict]:
        sensitivity = history.tuning.sensitivity
        return verdicts_on(
            missed,
            samples.get(start),
            history.sketches,
            sensitivity,
            scorers,
            lambda: joined(sound),
        )

    waiting = iter(periods)
    while block := list(islice(waiting, at_once)):
        samples = {point.start: sample for point, sample in block}
        for point, sample in block:
            history.add(point, sample)
        first, end = block[0][0], history.clock.shifted(block[-1][0].start, 1)
        healths = history.judged(history.assessor(first.start, end), judge, is_past=True)
        history.learn(end)
        sound += [each for start, each in samples.items() if each and history.is_sound(start)]
        yield first, healths
