"""The case's one record of evidence, and the check of what a model says against it."""

import re
from collections.abc import Iterable, Sequence

from backstay.domain.investigation import Evidence
from backstay.tools.for_agents.registry import as_line

_FIGURE = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?")


class Record:
    """Each agent has a letter of its own, so that two who work at once give out no id twice."""

    def __init__(self, known: Sequence[Evidence], letter: str) -> None:
        self.entries, self._letter, self._known = list(known), letter, len(known)

    @property
    def added(self) -> list[Evidence]:
        return self.entries[self._known :]

    def add(self, text: str, tool: str = "") -> Evidence:
        text = as_line(text)
        if same := next((each for each in self.entries if each.text == text), None):
            return same
        number = 1 + sum(each.id.startswith(self._letter) for each in self.entries)
        self.entries.append(Evidence(f"{self._letter}{number}", text, tool))
        return self.entries[-1]

    def cited(self, ids: Iterable[str]) -> list[Evidence]:
        """Those that exist."""
        by_id = {each.id: each for each in self.entries}
        cleaned = dict.fromkeys(each.strip(" []").upper() for each in ids)
        return [by_id[each] for each in cleaned if each in by_id]


def unsupported_figures(reasoning: str, evidence: str) -> tuple[str, ...]:
    known = _figures(evidence)
    return tuple(text for value, text in _figures(reasoning).items() if value not in known)


def _figures(text: str) -> dict[float, str]:
    return {float(figure.replace(",", "")): figure for figure in _FIGURE.findall(text)}
