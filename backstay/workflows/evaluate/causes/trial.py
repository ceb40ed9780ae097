"""A scenario's own database, repository and store, up to the moment after its first check."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from importlib.resources import files
from pathlib import Path

import pandas as pd
import psycopg
from psycopg import sql

from backstay.domain.errors import InputError
from backstay.settings import ContractSettings, Settings, SourceSettings
from backstay.tools.postgres.server import Server
from backstay.tools.system.temporary import temporary_folder
from backstay.workflows.evaluate.causes.flights import NUMBERS, WORDS, flights
from backstay.workflows.evaluate.causes.scenario import CauseScenario
from backstay.workflows.goals.check_goals import sense
from backstay.workflows.lineage.protect import ProtectRequest, proposed, save
from backstay.workflows.setup import audit_trail
from backstay.workflows.workspace import Workspace

SOURCE = "main"

_DAYS = 36
# When each load arrives, and the last scheduled hour that it holds.
_LOADS = {10: 9, 14: 13, 18: 17, 23: 23}
_ROUTINE = {
    50: "Raise the loader's memory limit",
    21: "Document how to replay a load of departures",
    1: "Bump the linter, and fix what it found",
}


def load_time(day: datetime, load: int) -> datetime:
    return day + timedelta(hours=list(_LOADS)[load])


def first_changed_load(scenario: CauseScenario) -> datetime:
    today = datetime.combine(datetime.now(UTC).date(), time(), UTC)
    return load_time(today - timedelta(days=2), scenario.load)


@contextmanager
def checked_estate(
    scenario: CauseScenario, server: Server, endpoint: str, user: Settings
) -> Iterator[Workspace]:
    """Of the user's settings, only the agents' limits are used."""
    with psycopg.connect(server.url(), autocommit=True) as admin, temporary_folder("eval") as home:
        admin.execute(sql.SQL("CREATE DATABASE {}").format(name := sql.Identifier(scenario.id)))
        source = {"url": server.url(scenario.id), "repository": home / "pipeline"}
        settings = Settings.model_construct(
            home=home,
            agents=user.agents,
            sources={SOURCE: SourceSettings.model_validate(source)},
            contracts=ContractSettings(folder=home / "contracts"),
        )
        (home / "contracts").mkdir()
        workspace = Workspace(settings, lambda _: None)
        with psycopg.connect(server.url(scenario.id), autocommit=True) as connection:
            load_weeks(connection, scenario.last_day)
            _play(connection, scenario, workspace)
        features = (*NUMBERS, *WORDS)
        request = ProtectRequest(
            "late_arrival", "eval", "marts.features", SOURCE, "loaded_at", features
        )
        save(workspace, *proposed(workspace, replace(request, endpoint=endpoint)))
        sense(workspace)
        yield workspace
        admin.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(name))


def load_weeks(connection: psycopg.Connection, last_day: date, days: int = _DAYS) -> None:
    """The flights up to that day, moved so that they end yesterday."""
    last, rows = pd.Timestamp(last_day), flights()
    rows = rows[rows.day.between(last - pd.Timedelta(days=days - 1), last)]
    yesterday = pd.Timestamp(datetime.now(UTC).date()) - pd.Timedelta(days=1)
    hours = pd.cut(rows.hour, [-1, *_LOADS.values()], labels=list(_LOADS)).astype(int)
    loaded = rows.day + (yesterday - last) + pd.to_timedelta(hours, "h")
    columns = [f"{name} float8" for name in NUMBERS] + [f"{name} text" for name in WORDS]
    create = f"CREATE TABLE flights (loaded_at timestamptz, {', '.join(columns)}, id serial)"
    connection.execute(f"SET TimeZone = 'UTC'; {create}".encode())
    copy = f"COPY flights (loaded_at, {', '.join(NUMBERS + WORDS)}) FROM STDIN (FORMAT csv)"
    with connection.cursor().copy(copy.encode()) as stream:
        stream.write(rows[NUMBERS + WORDS].set_index(loaded).to_csv(header=False))
    connection.execute(files(__package__).joinpath("estate.sql").read_bytes())


def _play(connection: psycopg.Connection, scenario: CauseScenario, workspace: Workspace) -> None:
    change, since = scenario.change, first_changed_load(scenario)
    commits = {since - timedelta(hours=hours): text for hours, text in _ROUTINE.items()}
    written_at = since - timedelta(hours=3)
    if change.sql:
        connection.execute(change.sql.replace("RECENT", f"loaded_at >= '{since}'").encode())
    if scenario.text and change.written_in == "commit":
        commits[written_at] = scenario.text
    elif change.written_in == "migration":
        entry = "INSERT INTO flyway_schema_history VALUES (DEFAULT, '41', %s, 'deploy', %s)"
        connection.execute(entry, [scenario.text, written_at])
    elif change.written_in == "comment":
        column = sql.Identifier(*change.origin[0].split("."))
        connection.execute(sql.SQL("COMMENT ON COLUMN {} IS {}").format(column, scenario.text))
    if change.ddl:
        audit_trail.install(workspace, SOURCE, [])
        connection.execute(change.ddl.encode())
        backdate = "UPDATE backstay_audit.ddl_log SET at = %s, role = 'okafor'"
        connection.execute(backdate, [since - timedelta(minutes=4)])
    connection.execute("ANALYZE")
    _commit(workspace.settings.home / "pipeline", commits)


def _commit(folder: Path, messages: dict[datetime, str]) -> None:
    # Nothing of the user's own git settings, such as hooks or signing, is to run.
    own = {"PATH": os.environ.get("PATH", ""), "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-C", str(folder), "-c", "user.name=lund", "-c", "user.email=lund@example.com"]
    try:
        subprocess.run(["git", "init", "--quiet", folder], env=own, check=True, capture_output=True)
    except FileNotFoundError:
        raise InputError(
            "The scenarios about causes need git. Install it, or name others."
        ) from None
    for at, message in sorted(messages.items()):
        command = [*git, "commit", "--quiet", "--allow-empty", "--message", message]
        subprocess.run(command, env=own | {"GIT_COMMITTER_DATE": at.isoformat()}, check=True)
