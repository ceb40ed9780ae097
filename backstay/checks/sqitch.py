"""Sqitch's plan, which alone says which scripts run and in what order."""

import re
from collections import Counter
from dataclasses import dataclass, replace

_PROJECT = re.compile(r"^[ \t]*%[ \t]*project[ \t]*=[ \t]*(\S+)", re.MULTILINE)
_ENTRY = re.compile(r"\s*(?:[-+]\s*)?(@?[^\s\[#%]+)")


@dataclass(frozen=True)
class SqitchChange:
    project: str
    name: str
    # A reworked change is in the plan more than once. This counts from 1.
    turn: int = 1
    # The tags that directly follow it.
    tags: tuple[str, ...] = ()
    # Without `.sql`. The script of a change that was reworked later has one of the tags between.
    scripts: tuple[str, ...] = ()

    def is_called(self, text: str) -> bool:
        return text in self.tags or (self.turn == 1 and text == self.name)


def read_plan(text: str) -> list[SqitchChange]:
    project = found[1] if (found := _PROJECT.search(text)) else ""
    changes, turns = list[SqitchChange](), Counter[str]()
    for name in (entry[1] for line in text.splitlines() if (entry := _ENTRY.match(line))):
        if not name.startswith("@"):
            turns[name] += 1
            changes.append(SqitchChange(project, name, turns[name], scripts=(name,)))
        elif changes:
            changes[-1] = replace(changes[-1], tags=(*changes[-1].tags, name))
    latest: dict[str, int] = {}
    for position, change in enumerate(changes):
        if (earlier := latest.get(change.name)) is not None:
            tags = [tag for each in changes[earlier:position] for tag in each.tags]
            scripts = tuple(change.name + tag for tag in reversed(tags))
            changes[earlier] = replace(changes[earlier], scripts=scripts)
        latest[change.name] = position
    return changes
