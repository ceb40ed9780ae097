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
class Pause:
    """What a loop yields after each step: how long to pause, and any problem."""

    seconds: float
    problem: str | None = None
    # The problem keeps the loop from its work, and is not about one table or case.
    is_outage: bool = False
    # The part of the pause that nothing cuts short.
    at_least: float = 0


Steps = Generator[Pause, None, None]


@dataclass
class BackgroundLoop:
    name: str
    # Called again after a failure, so it may hold connections open.
    steps: Callable[[], Steps]
    # Cuts the pause short.
    wake: threading.Event = field(default_factory=threading.Event)
    # If set, the loop is unhealthy until its first step ends, and while a step takes longer.
    longest_step: float | None = None
    # What people are told while it fails or hangs. Loops that say the same have one outage.
    outage: str | None = None
    failures: int = 0
    step_seconds: float = 0
    _last: Pause | None = None
    _step_began: float | None = None
    _logged: str | None = None
    _logging: threading.Lock = field(default_factory=threading.Lock)

    @property
    def problem(self) -> str | None:
        if self._last is None and self.longest_step is not None:
            return self.failure or "Starting."
        return self._state().problem

    @property
    def failure(self) -> str | None:
        """The problem, if it is an outage."""
        state = self._state()
        return state.problem if state.is_outage else None

    @property
    def has_stepped(self) -> bool:
        return self._last is not None

    def run(self, stopping: threading.Event, longest_pause: float) -> None:
        pause = 0.5
        while not stopping.is_set():
            try:
                with closing(self.steps()) as steps:
                    while not stopping.is_set():
                        started = self._step_began = time.monotonic()
                        rest = next(steps)
                        self.step_seconds, pause = time.monotonic() - started, 0.5
                        self._end_step(rest)
                        stopping.wait(rest.at_least)
                        self._pause(rest.seconds, stopping)
                return
            except StoppedError:
                return
            except BackstayError as error:
                problem = str(error)
            except Exception as error:  # noqa: BLE001  (a fault in one step must not end the watch)
                problem = unexpected(error, loop=self.name)
            self.failures += 1
            pause = min(2 * pause, longest_pause)
            self._end_step(Pause(pause, problem, is_outage=True))
            self._pause(pause, stopping)

    def log_change(self) -> None:
        """Logs only when a problem begins or ends. If a step hangs, another thread calls this."""
        with self._logging:
            problem = self._state().problem
            if problem and problem != self._logged:
                log.warning(problem, extra={"duty": self.name})
            elif self._logged and not problem:
                log.info("Recovered", extra={"duty": self.name})
            self._logged = problem

    def _state(self) -> Pause:
        began, longest, last = self._step_began, self.longest_step, self._last or Pause(0)
        is_overdue = began and longest is not None and time.monotonic() - began > longest
        if is_overdue and not last.is_outage:
            problem = f"A step has taken more than {longest:.0f} s, so a server may have frozen."
            return Pause(0, problem, is_outage=True)
        return last

    def _pause(self, seconds: float, stopping: threading.Event) -> None:
        if not stopping.is_set() and self.wake.wait(seconds):
            self.wake.clear()

    def _end_step(self, rest: Pause) -> None:
        self._last, self._step_began = rest, None
        self.log_change()


def unexpected(error: Exception, **where: str) -> str:
    """Logs it and returns a message. Both omit the error's text, which may hold a secret."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s", type(error).__name__, extra={**where, "traceback": frames})
    return f"Unexpected {type(error).__name__}; the log has the traceback."
