"""A scenario of the eval. Its right answers follow from how it is built."""

import tomllib
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, ConfigDict

ROLES = ("cruz", "ito", "lund", "okafor")
# Each model, and the columns that it reads of each table.
READERS: dict[str, dict[str, tuple[str, ...]]] = {
    "ranker": {"entries": ("amount", "qty"), "totals": ()},
    "scorer": {"entries": ("note", "due")},
    "planner": {"parties": ("zone",)},
}


class Scenario(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    group: str
    steps: list[tuple[str, str]]
    held_out: bool = False
    table: str = "entries"
    # The FixAuthor's right choice in each round. All but the last are vetoed by the rows.
    right: list[str] = []
    # Playbooks that would fail on these rows, or lose some.
    unsafe: list[str] = []
    # The role whose statement made the change, where that is not the first step's.
    by: str | None = None
    # Other tables that the change reaches.
    also: list[str] = []
    # The change was made once before, and reverted. The owner rejected its repair with this reason.
    rejected: str | None = None
    revert: str | None = None
    # A contract's properties, for a case about rows.
    properties: dict[str, Any] | None = None
    # For a load at the gates: the kinds of result that show what was done to it.
    cites: list[str] = []

    @property
    def culprit(self) -> str:
        return self.by or self.steps[0][0]

    @property
    def models(self) -> set[str]:
        return {
            model for model, reads in READERS.items() if reads.keys() & {self.table, *self.also}
        }


def all_scenarios() -> list[Scenario]:
    document = tomllib.loads(files(__package__).joinpath("scenarios.toml").read_text())
    return list(map(Scenario.model_validate, document["scenario"]))
