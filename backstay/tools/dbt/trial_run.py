"""Run a copy of a dbt project on a throwaway database. The project's own profile is never used."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from backstay.domain.errors import UnavailableError
from backstay.domain.schema import TableName
from backstay.tools.dbt.manifest import DbtNode, read_manifest
from backstay.tools.system.temporary import temporary_folder

PROJECT_FILE = "dbt_project.yml"

_PROFILE = "backstay"
_TIMEOUT_SECONDS = 600
_NOT_COPIED = ("target", "logs", "node_modules", "venv", "profiles.yml", ".*")
# These could point dbt at another database, or at another run's files.
_NOT_PASSED = (
    "PG",
    "BACKSTAY_",
    "DBT_PROFILE",
    "DBT_TARGET",
    "DBT_STATE",
    "DBT_DEFER",
    "DBT_PROJECT",
)
_QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}


@dataclass(frozen=True)
class TrialRun:
    # As the run compiled them. Empty if dbt could not read the project.
    nodes: Mapping[TableName, DbtNode]
    # The names of the models that were built.
    built: tuple[str, ...] = ()
    # Each is a model's name, if it is about one, and dbt's message.
    errors: tuple[tuple[str | None, str], ...] = ()


def project_of(manifest: Path) -> Path | None:
    return next((each for each in manifest.parents if (each / PROJECT_FILE).is_file()), None)


def database_of(nodes: Mapping[TableName, DbtNode]) -> str | None:
    return next((node.database for node in nodes.values() if node.model), None)


def trial_run(
    project: Path, last_manifest: Path, url: str, selection: Sequence[str], edits: Mapping[str, str]
) -> TrialRun:
    """`last_manifest` shows how the target is set up, and `state:` selectors compare with it."""
    if not (program := shutil.which("dbt")):
        raise UnavailableError("dbt is not on the PATH; install it, with dbt-postgres")
    with temporary_folder("dbt") as scratch:
        copy, state = scratch / "project", scratch / "state"
        try:
            shutil.copytree(project, copy, ignore=_ignored(project), ignore_dangling_symlinks=True)
            state.mkdir()
            shutil.copy(last_manifest, state / "manifest.json")
            for path, text in edits.items():
                (copy / path).write_bytes(text.encode())
            (scratch / "profiles.yml").write_text(_profiles(last_manifest, url))
            command = [program, "run", "--full-refresh", "--select", *selection, "--no-use-colors"]
            command += [f"--profiles-dir={scratch}", f"--profile={_PROFILE}", f"--state={state}"]
            command += [f"--target-path={scratch / 'target'}", f"--log-path={scratch / 'logs'}"]
            kept = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_PASSED)}
            done = subprocess.run(
                command,
                cwd=copy,
                env=kept | _QUIET,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UnavailableError(f"dbt could not be run on a copy: {error}") from None
        return _outcome(scratch / "target", done)


def _ignored(project: Path) -> Callable[[str, list[str]], Iterable[str]]:
    at_the_top = shutil.ignore_patterns(*_NOT_COPIED)
    return lambda folder, names: at_the_top(folder, names) if Path(folder) == project else ()


def _profiles(manifest: Path, url: str) -> str:
    schemas = (node.target_schema for node in read_manifest(manifest).values())
    given = conninfo_to_dict(url)
    output = {**given, "port": int(given["port"] or 0), "type": "postgres", "threads": 4}
    output["schema"] = next(filter(None, schemas), "public")
    target = _last_target(manifest)
    return json.dumps({_PROFILE: {"target": target, "outputs": {target: output}}})


def _last_target(manifest: Path) -> str:
    """Projects often choose their schemas by the target's name."""
    try:
        return str(
            json.loads(manifest.with_name("run_results.json").read_bytes())["args"]["target"]
        )
    except (OSError, ValueError, KeyError):
        return "prod"


def _outcome(target: Path, done: "subprocess.CompletedProcess[str]") -> TrialRun:
    if not (results := target / "run_results.json").is_file():
        said = (done.stdout + done.stderr).rpartition("Encountered an error")[2]
        return TrialRun({}, errors=((None, " ".join(said.lstrip(":").split())[-500:]),))
    ran = json.loads(results.read_bytes())["results"]
    return TrialRun(
        read_manifest(target / "manifest.json"),
        tuple(each["unique_id"].split(".")[2] for each in ran if each["status"] == "success"),
        tuple(
            (each["unique_id"].split(".")[2], _first_lines(each["message"] or ""))
            for each in ran
            if each["status"] == "error"
        ),
    )


def _first_lines(message: str) -> str:
    return ": ".join(line.strip() for line in message.splitlines()[:2])
