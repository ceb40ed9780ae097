"""Medians of runs that take turns, so that a busy moment slows every contender alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

BACKSTAY = str(Path(sys.executable).with_name("backstay"))


@dataclass
class Process:
    """A command that must end with the given exit code."""

    command: list[str]
    code: int = 0
    environment: Mapping[str, str] | None = None
    megabytes: float = 0
    output: str = ""

    def __call__(self) -> None:
        with subprocess.Popen(
            self.command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, **(self.environment or {})},
        ) as process:
            self.output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != self.code:
            sys.exit(f"{self.command[0]} exited {process.returncode}: {self.output[-2000:]}")
        self.megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def medians(*contenders: Callable[[], object], runs: int) -> list[float]:
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(runs):
        for contender, taken in zip(contenders, seconds, strict=True):
            started = time.perf_counter()
            contender()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in seconds]


def row(label: str, *figures: str) -> None:
    print(f"  {label:<52}{'   '.join(figures)}", flush=True)
