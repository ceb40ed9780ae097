"""Whether the service's memory and connections stay flat under steady DDL."""

import itertools
import os
import time
from pathlib import Path

import psutil

from backstay.domain.history import Status
from backstay.tools.postgres.server import Server
from benchmarks.timing import BACKSTAY, Process, row
from benchmarks.warehouse import warehouse
from tests.support import workspace
from tests.support.background import Background
from tests.support.command import SettingsFile
from tests.support.scripted_model import API_KEY, ScriptedModel

_TABLES = 10_000
_PAUSE_SECONDS = 5
# So many changes later, each is taken back, so that cases close as well as open.
_STANDING = 12
_SAMPLES = 10
_CONNECTIONS = "select count(*) from pg_stat_activity where application_name = 'backstay'"


def half_an_hour(server: Server) -> None:
    """`watch` over 10,000 tables, with a change every five seconds. SOAK_MINUTES shortens it."""
    seconds = 60 * float(os.environ.get("SOAK_MINUTES", 30))
    with warehouse(server, _TABLES) as database, ScriptedModel() as model:
        settings = SettingsFile(Path("backstay.toml"))
        settings.configure("sources.main", url=database.url())
        settings.configure("model", name="scripted", base_url=f"{model.url}/v1", api_key=API_KEY)
        settings.configure("watch", model_calls_per_hour=100_000)
        Process([BACKSTAY, "pin", "--source", "main"])()
        Process([BACKSTAY, "audit", "install"])()
        with Background(["watch", "--port", 0], Path("watch.log"), echoes=False) as service:
            service.wait_for("Started")
            process, started = psutil.Process(service.process.pid), time.monotonic()
            store, numbers = workspace().store, itertools.count()
            for sample in range(1, _SAMPLES + 1):
                connections = []
                while time.monotonic() < started + sample * seconds / _SAMPLES:
                    database.send(f"alter table t{(number := next(numbers))} rename c2 to moved")
                    if number >= _STANDING:
                        database.send(f"alter table t{number - _STANDING} rename moved to c2")
                    time.sleep(_PAUSE_SECONDS)
                    connections.append(int(database.value(_CONNECTIONS)))
                    model.requests.clear()
                row(
                    f"after {(time.monotonic() - started) / 60:.0f} min",
                    f"{process.memory_info().rss / 1e6:,.0f} MB",
                    f"at most {max(connections, default=0)} connections",
                    f"{process.num_fds()} files, {process.num_threads()} threads",
                    f"{store.listings.ranked([Status.RESOLVED]).total:,} cases resolved",
                )
