"""Every command that a skill names is run, in the skill's order."""

import json
import re
import shlex
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml

from tests.conftest import RETYPE
from tests.support import ROOT

SKILLS = ROOT / "datahub_skills"
WRITING = ("respond", "approve", "apply", "accept", "link")


def commands_of(skill):
    text = (SKILLS / skill / "SKILL.md").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    commands = [line for block in blocks for line in block.splitlines()]
    assert len(re.findall(r"\bbackstay [a-z]", text.split("---\n", 2)[2])) == len(commands)
    return commands


def follow(cli, skill, values):
    """Gives the outcomes, each under its command's first word. A value may need earlier ones."""
    outcomes = {}

    def value(placeholder):
        found = values[placeholder[1]]
        return found(outcomes) if callable(found) else found

    for line in commands_of(skill):
        command, _, target = line.partition(" > ")
        program, *arguments = (re.sub("<(.+)>", value, word) for word in shlex.split(command))
        outcome = cli(*arguments)
        assert program == "backstay" and outcome.code in (0, 1), f"{line}: {outcome.err}"
        if target:
            Path(re.sub("'<(.+)>'", value, target)).write_text(outcome.out)
        outcomes.setdefault(arguments[0], []).append(outcome)
    return outcomes


@pytest.mark.parametrize("skill", sorted(path.parent.name for path in SKILLS.glob("*/SKILL.md")))
def test_a_skill_has_its_front_matter_and_allows_no_command_that_writes(skill):
    front = yaml.safe_load((SKILLS / skill / "SKILL.md").read_text().split("---\n")[1])
    assert front["name"] == skill and "Triggers on" in front["description"]
    assert f"test_{skill.removeprefix('datahub-').replace('-', '_')}" in globals()
    allowed = re.findall(r"Bash\((.+?)\)", front["allowed-tools"])
    for command in commands_of(skill):
        is_allowed = any(fnmatch(command, pattern) for pattern in allowed)
        assert is_allowed != (command.split()[1] in WRITING), command


def test_investigate_drift(shop, model, cli):
    shop.retype()
    values = {
        "CASE": lambda done: done["cases"][0].json["cases"][0]["id"],
        "PLAN": lambda done: done["plan"][0].json["plans"][0]["id"],
        "SCHEMA.TABLE": "public.orders",
        "WHY": "It was agreed.",
    }
    done = follow(cli, "datahub-investigate-drift", values)
    assert done["respond"][0].json["cases"][0]["status"] == "reviewed"
    assert "double precision" in done["export"][0].out
    assert (done["approve"][0].code, done["accept"][0].code, cli.findings()) == (0, 0, [])


def test_assess_migration(shop, database, cli):
    Path("change.sql").write_text(RETYPE)
    Path("schema.sql").write_text(database.dump())
    values = {"MIGRATION": "change.sql", "DUMP": "schema.sql", "MAP": "map.json"}
    live, offline, comment = follow(cli, "datahub-assess-migration", values)["check-migration"]
    assert live.json["verdict"] == offline.json["verdict"] == "blocked"
    assert "fraud" in comment.out


def test_protect_model(shop, hub, model, cli):
    alone = hub.model("alone")
    values = {"MODEL": alone, "SCHEMA.TABLE": "public.orders"}
    done = follow(cli, "datahub-protect-model", values)
    assert alone in json.dumps(done["discover"][0].json["uncovered"])
    assert (done["scan"][0].json["status"], done["scan"][0].json["uncovered"]) == ("clean", [])
