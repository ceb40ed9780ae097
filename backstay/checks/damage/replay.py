"""Go through a table's past, and judge each period only from those before it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice

from backstay.checks.damage.counterfactual import Scorer
from backstay.checks.damage.severity import verdicts_on
from backstay.checks.goals.history import History, Judge
from backstay.checks.goals.sketches import RowSample, joined
from backstay.domain.health import GoalHealth
from backstay.domain.series import Point

# This many of the latest normal periods give the rows that stand in for lost values.
NORMAL_PERIODS = 7


def judge_for(
    history: History,
    samples: Mapping[datetime, RowSample | None],
    scorers: Sequence[Scorer],
    normal_rows: Callable[[], RowSample | None],
) -> Judge:
    normals, sensitivity = history.sketches, history.tuning.sensitivity
    return lambda start, missed: verdicts_on(
        missed, samples.get(start), normals, sensitivity, scorers, normal_rows
    )


def replay(
    history: History,
    periods: Iterable[tuple[Point, RowSample | None]],
    at_once: int = 1,
    scorers: Sequence[Scorer] = (),
) -> Iterator[tuple[Point, list[GoalHealth]]]:
    """Gives the first of each `at_once` periods, and the goals' health in those."""
    sound: deque[RowSample] = deque(maxlen=NORMAL_PERIODS)
    waiting = iter(periods)
    while block := list(islice(waiting, at_once)):
        samples = {point.start: sample for point, sample in block}
        for point, sample in block:
            history.add(point, sample)
        first, end = block[0][0], history.clock.shifted(block[-1][0].start, 1)
        judge = judge_for(history, samples, scorers, lambda: joined(sound))
        healths = history.judged(history.assessor(first.start, end), judge, is_past=True)
        history.learn(end)
        sound.extend(each for start, each in samples.items() if each and history.is_sound(start))
        yield first, healths
