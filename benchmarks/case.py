"""One case from the scan to the incident, with a scripted model and no rows."""

import statistics
import time
from itertools import cycle

from backstay.domain.history import Status
from backstay.settings import Settings
from backstay.tools.postgres.server import Server
from backstay.workflows.drift.scan import scan
from backstay.workflows.response.respond import respond
from backstay.workflows.workspace import Workspace
from benchmarks.timing import row
from benchmarks.warehouse import COLUMNS, warehouse
from tests.support.gms import TOKEN, FakeGms
from tests.support.hub import Hub
from tests.support.scripted_model import API_KEY, ScriptedModel

_CASES = 12
# Taking turns: a plan with no SQL, and one that is rehearsed on a shadow.
_DRIFTS = {"a new column": "add extra text", "a new type, with its rehearsal": "alter c2 type text"}


def overhead(server: Server) -> None:
    """`respond` on one new drift; the target is 1 s. Nothing is subtracted."""
    with warehouse(server, _CASES) as database, FakeGms() as gms, ScriptedModel() as model:
        hub = Hub({"url": gms.url, "token": TOKEN}, database.name, gms)
        for number in range(_CASES):
            hub.model(f"m{number}", [hub.table(f"public.t{number}", COLUMNS)])
        database.run(
            "".join(
                f"alter table t{n} drop constraint t{n}_pkey, alter c0 drop not null;"
                for n in range(_CASES)
            )
        )
        workspace = Workspace(
            Settings(
                datahub=hub.settings,
                discovery={"tags": [hub.production_tag]},
                sources={"main": {"url": database.url()}},
                model={"name": "scripted", "base_url": f"{model.url}/v1", "api_key": API_KEY},
            ),
            say=lambda message: None,
        )
        assert scan(workspace).status == "clean"
        seconds = []
        for number, drift in zip(range(_CASES), cycle(_DRIFTS.values())):
            database.run(f"alter table t{number} {drift}")
            started = time.perf_counter()
            case = respond(workspace).cases[-1]
            seconds.append(time.perf_counter() - started)
            assert case.status is Status.REVIEWED and case.incident.state == "ACTIVE"
    for turn, name in enumerate(_DRIFTS):
        row(name, f"{statistics.median(seconds[turn + 2 :: 2]):.2f} s")
    row("the first, which imports LangGraph and the client", f"{seconds[0]:.2f} s")
