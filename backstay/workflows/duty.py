"""A part of the service, which runs on a thread of its own and outlives any failure."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field

from backstay.domain.errors import BackstayError, StoppedError

log = logging.getLogger("backstay")


@dataclass(frozen=True)
class Rest:
    """What a duty yields after each step: how long to pause, and anything that is amiss."""

    seconds: float
    problem: str | None = None


Steps = Generator[Rest, None, None]


@dataclass
class Duty:
    name: str
    # Called again after a failure, so it may hold connections open.
    steps: Callable[[], Steps]
    # Cuts the pause short.
    wake: threading.Event = field(default_factory=threading.Event)
    # With this, it is not well until its first step has ended, nor while one takes longer.
    longest_step: float | None = None
    failures: int = 0
    step_seconds: float = 0
    _problem: str | None = None
    _step_began: float | None = None

    @property
    def problem(self) -> str | None:
        if self.longest_step is None:
            return self._problem
        if (began := self._step_began) and time.monotonic() - began > self.longest_step:
            return f"A step has taken more than {self.longest_step:.0f} s."
        return self._problem or (None if self.step_seconds else "Starting.")

    def run(self, stopping: threading.Event, longest_pause: float) -> None:
        pause = 0.5
        while not stopping.is_set():
            try:
                with closing(self.steps()) as steps:
                    while not stopping.is_set():
                        started = self._step_began = time.monotonic()
                        rest = next(steps)
                        self.step_seconds, pause = time.monotonic() - started, 0.5
                        self._report(rest.problem)
                        self._pause(rest.seconds, stopping)
                return
            except StoppedError:
                return
            except BackstayError as error:
                self._report(str(error))
            except Exception as error:  # noqa: BLE001  (a fault in one step must not end the watch)
                self._report(unexpected(error, duty=self.name))
            self.failures += 1
            pause = min(2 * pause, longest_pause)
            self._pause(pause, stopping)

    def _pause(self, seconds: float, stopping: threading.Event) -> None:
        if not stopping.is_set() and self.wake.wait(seconds):
            self.wake.clear()

    def _report(self, problem: str | None) -> None:
        """Logs only changes, so that an outage is two lines."""
        if problem and problem != self._problem:
            log.warning(problem, extra={"duty": self.name})
        elif self._problem and not problem:
            log.info("Recovered", extra={"duty": self.name})
        self._problem, self._step_began = problem, None


def unexpected(error: Exception, **where: str) -> str:
    """Logs it, and gives a sentence. Neither has its text, which may hold a secret."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s", type(error).__name__, extra={**where, "traceback": frames})
    return f"Unexpected {type(error).__name__}; the log has the traceback."
