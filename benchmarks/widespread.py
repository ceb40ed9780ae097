"""One migration that retypes 300 tables, while `watch` runs."""

import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from backstay.tools.postgres.server import Server
from benchmarks.service import configure
from benchmarks.timing import BACKSTAY, Process, row
from benchmarks.warehouse import COLUMNS, warehouse
from tests.support import crowd, eventually, workspace
from tests.support.background import Background
from tests.support.channels import Webhook
from tests.support.database import Database
from tests.support.gms import TOKEN, FakeGms
from tests.support.hub import Hub, owned_by
from tests.support.scripted_model import API_KEY, ScriptedModel

_TABLES = 300
_OWNERS = ("ana", "ben", "cy")
# Long enough for a further message to arrive, if one were on its way.
_AFTERWARDS_SECONDS = 15


def three_hundred_tables(server: Server) -> None:
    """The target is one message for each owner within a minute, and few language model calls."""
    for number, (kind, seconds) in enumerate(product(("SQLite", "PostgreSQL"), (0, 20))):
        with ExitStack() as running:
            database = running.enter_context(warehouse(server, _TABLES))
            state = running.enter_context(warehouse(server, 0)) if kind == "PostgreSQL" else None
            gms, model, webhook = map(
                running.enter_context, (FakeGms(), ScriptedModel(), Webhook())
            )
            hub = Hub({"url": gms.url, "token": TOKEN}, database.name, gms)
            _add_models(hub)
            configure(database.url(), state, _settings(hub, model, webhook), f"home-{number}")
            Process([BACKSTAY, "discover"])()
            Process([BACKSTAY, "audit", "install"])()
            store = workspace().store
            running.enter_context(Background(["watch", "--port", 0], Path("watch.log"), False))
            eventually(store.activity.scans)

            _migrate(database, seconds)
            ended = time.perf_counter()
            eventually(lambda received=webhook.received: len(received) >= len(_OWNERS))
            notified = time.perf_counter() - ended
            eventually(lambda store=store: _all_have_incidents(store), seconds=600)
            published = time.perf_counter() - ended
            time.sleep(_AFTERWARDS_SECONDS)
            row(
                f"{kind}, " + (f"spread over {seconds} s" if seconds else "one transaction"),
                f"{len(webhook.received)} messages for {len(_OWNERS)} owners in {notified:.0f} s",
                f"{_TABLES} incidents in {published:.0f} s",
                f"{len(model.requests)} language model calls",
            )


def _add_models(hub: Hub) -> None:
    """Each owner's model reads a third of the tables."""
    columns = {name: kind.upper() for name, kind in COLUMNS.items()}
    tables = [hub.table(f"public.t{number}", columns) for number in range(_TABLES)]
    for first, name in enumerate(_OWNERS):
        owners = owned_by(hub.urn("corpuser", name))
        hub.model(name, tables[first :: len(_OWNERS)], ownership=owners)


def _settings(hub: Hub, model: ScriptedModel, webhook: Webhook) -> str:
    routes = (f'"{hub.urn("corpuser", name)}" = "{webhook.channel(name)}"' for name in _OWNERS)
    return f"""
[datahub]
url = "{hub.settings["url"]}"
token = "{TOKEN}"
[discovery]
tags = ["{hub.production_tag}"]
[model]
name = "scripted"
base_url = "{model.url}/v1"
api_key = "{API_KEY}"
[notifications]
fallback = "{webhook.channel("fallback")}"
[notifications.routes]
""" + "\n".join(routes)


def _migrate(database: Database, seconds: float) -> None:
    statements = [f"alter table t{number} alter c2 type text;" for number in range(_TABLES)]
    started = time.monotonic()
    for number, script in enumerate(statements if seconds else ["".join(statements)]):
        time.sleep(max(0, started + seconds * number / _TABLES - time.monotonic()))
        database.send(script)


def _all_have_incidents(store) -> bool:
    cases = store.cases.current(crowd.SOURCE).values()
    return sum(bool(case.incident and not case.incident.pending) for case in cases) == _TABLES
