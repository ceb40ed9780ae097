"""Runs the command line in this process, from settings written as a user would."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from backstay.app.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class SettingsFile:
    def __init__(self, path):
        self._path, self.sections = path, {}

    def configure(self, section, **values):
        self.sections.setdefault(section, {}).update(values)
        self._path.write_text(
            "".join(
                f"[{name}]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in keys.items())
                for name, keys in self.sections.items()
            )
        )


class Command(SettingsFile):
    def __init__(self, capsys, monkeypatch):
        super().__init__(Path("backstay.toml"))
        self._capsys, self._monkeypatch = capsys, monkeypatch
        self.before_each = lambda: None

    def __call__(self, *arguments):
        self.before_each()
        self._capsys.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["backstay", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code or 0, *self._capsys.readouterr())

    def json(self, *arguments, code=None):
        outcome = self(*arguments, "--json")
        assert outcome.code in ((0, 1) if code is None else (code,)), outcome.err + outcome.out
        return outcome.json

    def findings(self, *arguments):
        found = self.json("scan", *arguments)["findings"]
        return sorted((f["kind"], f["table"], f["column"]) for f in found)

    def respond(self):
        (case,) = self.json("respond")["cases"]
        return case
