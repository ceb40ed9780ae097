"""A scenario about a cause. Its right answers follow from how it is built."""

import tomllib
from dataclasses import dataclass, field
from datetime import date
from importlib.resources import files
from typing import Literal

from pydantic import BaseModel, ConfigDict

from backstay.playbooks import hand_over
from backstay.playbooks.rows.leave_rows import DO_NOTHING, KEEP_CHANGE


class Change(BaseModel):
    """It is played twice, on other weeks. Only what people wrote says which time it was meant."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    group: str = "natural"
    # RECENT stands for the rows from the first changed load on.
    sql: str = ""
    # Where it starts. For a swap, either column is right.
    origin: tuple[str, ...] = ()
    segment: dict[str, str] = {}
    # Harmless DDL by another role, just before the change.
    ddl: str = ""
    written_in: Literal["commit", "migration", "comment"] = "commit"
    fault: str = ""
    meant: str = ""
    # The last day of each play's weeks.
    days: tuple[date, ...]


@dataclass(frozen=True)
class CauseScenario:
    id: str
    held_out: bool
    last_day: date
    # Which of the four loads of the day before that is the first changed one.
    load: int
    text: str
    decision: str
    change: Change = field(hash=False)


def cause_scenarios() -> list[CauseScenario]:
    document = tomllib.loads(files(__package__).joinpath("scenarios.toml").read_text())
    found: list[CauseScenario] = []
    for number, change in enumerate(map(Change.model_validate, document["change"])):
        plays = [(change.fault, hand_over.NAME), (change.meant, KEEP_CHANGE)]
        plays = plays if change.sql else [("", DO_NOTHING)]
        for day, (text, decision) in zip(change.days, plays, strict=True):
            name, load = f"c{len(found) + 1:02}", len(found) % 3
            found.append(CauseScenario(name, bool(number % 2), day, load, text, decision, change))
    return found
