"""A long-running `backstay` command in a process of its own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

from backstay.workflows.service.watch import running_loops, watch_loops
from tests.support import eventually, workspace


def signal_through_thread(process, number):
    """The kernel may hand a signal to any thread. Linux prefers the one whose id it is sent to."""
    service = psutil.Process(process.pid)
    eventually(lambda: service.status() == psutil.STATUS_SLEEPING)
    if sys.platform != "linux":
        return process.send_signal(number)
    # Listed oldest first: the main thread, and then one that lasts as long.
    _, second, *_ = Path(f"/proc/{process.pid}/task").iterdir()
    return os.kill(int(second.name), number)


class Background:
    def __init__(self, arguments, log, echoes=True):
        self._log, self._echoes = log, echoes
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "backstay", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.process.kill()
            self.process.wait()
            if self._echoes:
                print(self.output)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def records(self):
        """Fails if a line is not JSON."""
        return [json.loads(line) for line in self.output.split("\n")[:-1]]

    def wait_for(self, text):
        eventually(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output
        return self

    def get(self, path):
        self.wait_for('"Started"')
        (url,) = (record["endpoint"] for record in self.records if record["message"] == "Started")
        return requests.get(url + path, timeout=30)

    def problems(self):
        loops = self.get("/health").json()["duties"]
        return {name: problem for name, problem in loops.items() if problem != "ok"}

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), None)


@contextmanager
def watching(**options):
    """The service's loops on threads of this process, by name."""
    here = workspace()
    loops = watch_loops(here, **options)
    with running_loops(here, loops):
        yield {loop.name: loop for loop in loops}
