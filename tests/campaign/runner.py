"""Plays runs: one process that meets the fault, and then one that recovers."""

import multiprocessing
import random
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait

import psycopg

from backstay.tools.postgres.server import (
    Server,
    create_cluster,
    find_programs,
    server_folder,
    serving,
)
from backstay.tools.system.programs import free_port
from tests.campaign import responder
from tests.campaign.world import world
from tests.support.servers import tune

# Each fault within the process, and the kind of step at which it strikes.
_AT_A_STEP = {
    "kill -9": "any",
    "full disk": "any",
    "cut connection": "source",
    "restarted database": "source",
    "DDL in mid-repair": "repair",
    "cut store connection": "store",
    "restarted store": "store",
}
_ANSWERS = {
    "429": (429, {"error": {"message": "slow down"}}),
    "500": (500, {"error": {"message": "broken"}}),
    "garbage": (200, b"<html>\xff"),
    "hang": (None, None),
}
_SERVERS = [f"{server} {answer}" for server in ("model", "DataHub") for answer in _ANSWERS]
FAULTS = [*_AT_A_STEP, *_SERVERS, "two responders"]
_ON_ICEBERG = ("kill -9", "full disk", "two responders", "cut store connection")
FAULTS += [f"{fault}, on Iceberg" for fault in _ON_ICEBERG]
_ONLINE = ("kill -9", "cut connection", "restarted database", "DDL in mid-repair", "two responders")
FAULTS += [f"{fault}, online" for fault in _ONLINE]
_HANG_SECONDS = 2.5

_processes = multiprocessing.get_context("forkserver")
# Each responder would otherwise import these as it comes to need them.
_LATER = ["backstay.tools.datahub.gms", "backstay.tools.store.postgres", "graphql", "postgast"]
_LATER += ["langchain_openai", "openai.resources.chat", "pyiceberg.catalog.sql"]
_processes.set_forkserver_preload([responder.__name__, *_LATER])


@dataclass(frozen=True)
class Outcome:
    seed: int
    fault: str
    step: object
    problems: list

    def __str__(self):
        return (
            f"{self.seed}: {self.fault} at {self.step}: {'; '.join(self.problems) or 'recovered'}"
        )


@contextmanager
def campaign():
    server = Server(find_programs(print), free_port(), "campaign")
    with server_folder() as folder, ExitStack() as running:
        create_cluster(server, folder)

        def restart():
            running.close()
            running.enter_context(serving(server, folder))

        restart()
        tune(server)
        with psycopg.connect(server.url(), autocommit=True) as connection:
            for role in ("monitor", "etl", responder.STORE_ROLE):
                connection.execute(f"create role {role} login password '{server.password}'")
        yield Campaign(server, restart)


class Campaign:
    def __init__(self, server, restart):
        self._server, self._restart, self._lengths = server, restart, {}
        self._strikes = []

    def run(self, seed):
        """The seed decides the fault, and its step among those of a run that has none."""
        chance, named = random.Random(seed), FAULTS[seed % len(FAULTS)]
        fault, _, variant = named.partition(", ")
        is_shared = _has_shared_store(fault, seed // len(FAULTS))
        setting = variant == "on Iceberg", is_shared, variant == "online"
        lengths, step = self._length(*setting), None
        self._strikes.clear()
        with world(self._server, f"run_{seed}", *setting) as made:
            if kind := _AT_A_STEP.get(fault):
                kind = "repair" if variant == "online" else kind
                step = kind, chance.randint(1, lengths[kind])
            elif fault in _SERVERS:
                name, answer = fault.split()
                first = chance.randint(1, lengths[name])
                # Long enough, at times, to outlast a client's own retries.
                step = range(first, first + chance.randint(1, 4))
                _spoil(made.model if name == "model" else made.gms, step, answer, self._strikes)
            _, crashes = self._respond(made, 1 + (fault == "two responders"), fault, step)
            crashes += self._respond(made)[1]
            missed = ["the fault never struck"] * bool(step and not self._strikes)
            named += ", PostgreSQL store" * is_shared
            return Outcome(seed, named, step, [*missed, *crashes, *made.faults()])

    def _length(self, *setting):
        if setting not in self._lengths:
            with world(self._server, "calm", *setting) as made:
                before = len(made.gms.requests)
                counts, crashes = self._respond(made)
                asked = {
                    "model": len(made.model.requests),
                    "DataHub": len(made.gms.requests) - before,
                }
                assert crashes + made.faults() == []
            self._lengths[setting] = counts | asked
        return self._lengths[setting]

    def _respond(self, made, copies=1, fault=None, step=None):
        counts, crashes, lines, meanwhile = {}, [], {}, []
        for _ in range(copies):
            ours, theirs = _processes.Pipe()
            lines[ours] = _processes.Process(
                target=responder.run, args=(made.folder, theirs, fault, step)
            )
            lines[ours].start()
            theirs.close()
        while lines:
            for line in wait(lines):
                try:
                    asked, *details = line.recv()
                except EOFError:
                    lines.pop(line).join()
                    line.close()
                    continue
                if asked == "struck":
                    self._strikes.append(fault)
                    continue
                if asked == "done":
                    counts = details[0]
                    crashes += filter(None, details[1:])
                    continue
                if asked in ("restarted database", "restarted store"):
                    self._restart()
                else:  # It may have to wait for the repair's lock.
                    ddl = "alter table raw.t add extra text"
                    meanwhile.append(threading.Thread(target=made.database.run, args=[ddl]))
                    meanwhile[-1].start()
                    meanwhile[-1].join(0.5)
                line.send(None)
        for thread in meanwhile:
            thread.join()
        return counts, crashes


def _has_shared_store(fault, lap):
    """The stores take turns, unless the fault can strike only one of them."""
    return _AT_A_STEP.get(fault) == "store" or (fault != "full disk" and lap % 2 == 1)


def _spoil(server, numbers, answer, strikes):
    handle, seen = server.handle, []

    def spoiled(*request):
        seen.append(request)
        if len(seen) not in numbers:
            return handle(*request)
        strikes.append(answer)
        if answer != "429":  # The work is done, and only the answer is lost.
            handle(*request)
        time.sleep(_HANG_SECONDS * (answer == "hang"))
        return _ANSWERS[answer]

    server.handle = spoiled
