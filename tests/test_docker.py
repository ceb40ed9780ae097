"""No engine runs here, so the files are checked and their commands and settings parsed."""

import json
import os
import shutil
import subprocess

import pytest
import typer

from backstay.app.cli import app
from backstay.settings import load_settings
from backstay.tools.postgres.source import configured_sources
from backstay.tools.system.programs import install_from_conda
from tests.support import ROOT

DOCKER = ROOT / "docker"


def test_the_compose_file_is_valid_and_backstay_takes_its_commands_and_settings(tmp_path):
    prefix = install_from_conda("docker-compose >=2.30", "docker-compose", print).parent
    compose = next(path for path in prefix.rglob("docker-compose") if path.is_file())
    given = {
        "POSTGRES_PASSWORD": "dummy",
        "BACKSTAY_MODEL__NAME": "openai:some",
        "HOME": str(tmp_path),
    }
    command = [
        compose,
        "--file",
        DOCKER / "compose.yaml",
        "--profile",
        "demo",
        "config",
        "--format",
        "json",
    ]
    config = json.loads(subprocess.check_output(command, env=given))

    services = config["services"]
    assert config["networks"]["datahub"]["name"] == "datahub_network"
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {
        "127.0.0.1"
    }
    assert services.keys() == {"backstay-postgres", "watch", "worker", "ui", "demo"}
    for name in services.keys() - {"backstay-postgres"}:
        service = services[name]
        with pytest.MonkeyPatch.context() as patch:
            for variable, value in service["environment"].items():
                patch.setenv(variable, value)
            settings = load_settings()
            verb, *arguments = (service.get("entrypoint") or [""])[1:] + (service["command"] or [])
            typer.main.get_command(app).commands[verb].make_context(verb, arguments)
        assert [source.database for source in configured_sources(settings)] == ["payments"]
        assert settings.store.url and bool(settings.model.name) == (name == "worker")


@pytest.mark.parametrize(("user", "complaints"), [("USER 10001", []), ("USER root", ["root"])])
def test_the_linter_passes_the_dockerfile_and_would_not_as_root(user, complaints, tmp_path):
    trivy = shutil.which("trivy") or install_from_conda("trivy >=0.70", "trivy", print) / "trivy"
    dockerfile = tmp_path / "Dockerfile"
    dockerfile.write_text((DOCKER / "Dockerfile").read_text().replace("USER 10001", user))
    offline = ["--skip-check-update", "--skip-version-check", "--disable-telemetry"]
    command = [trivy, "config", *offline, "--quiet", "--format", "json", dockerfile]
    report = json.loads(subprocess.check_output(command, env=os.environ | {"HOME": str(tmp_path)}))
    (result,) = report["Results"]
    titles = [item["Title"] for item in result.get("Misconfigurations", ())]
    assert len(titles) == len(complaints) and all(map(str.__contains__, titles, complaints)), titles
