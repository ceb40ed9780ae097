"""The only way from an agent to a tool. It refuses and records a call outside the whitelist."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from backstay.domain.errors import BackstayError
from backstay.domain.investigation import Outcome, ToolCall

MAX_LINES = 30
MAX_LINE_LENGTH = 600


@dataclass(frozen=True)
class Result:
    """What a tool found: `value` for code, and `lines` for a model or a person."""

    value: Any
    lines: Sequence[str]
    outcome: Outcome = Outcome.OK


def found(value: Any, lines: Sequence[str], *otherwise: str) -> Result:
    return Result(value, lines) if lines else Result(value, otherwise, Outcome.NO_DATA)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    run: Callable[..., Result]
    # The text arguments that a model must give. None: only an agent's own code may call it.
    parameters: tuple[str, ...] | None = ()
    optional: tuple[str, ...] = ()
    max_lines: int = MAX_LINES

    @property
    def specification(self) -> dict[str, Any]:
        names = list(self.parameters or ())
        properties = {name: {"type": "string"} for name in (*names, *self.optional)}
        schema = {"type": "object", "properties": properties, "required": names}
        return {"name": self.name, "description": self.description, "parameters": schema}


class Toolbox:
    """One agent's access to the registry."""

    def __init__(
        self, tools: Sequence[Tool], whitelist: Collection[str], record: Callable[[ToolCall], None]
    ) -> None:
        self._tools = {tool.name: tool for tool in tools if tool.name in whitelist}
        self._record = record

    @property
    def offered_to_model(self) -> list[Tool]:
        return [tool for tool in self._tools.values() if tool.parameters is not None]

    def call(self, name: str, **arguments: Any) -> Result:
        return self._call(name, arguments, by_model=False)

    def call_for_model(self, name: str, arguments: Mapping[str, Any]) -> Result:
        texts = {key: str(value) for key, value in arguments.items()}
        return self._call(name, texts, by_model=True)

    def _call(self, name: str, arguments: dict[str, Any], *, by_model: bool) -> Result:
        tool = self._tools.get(name)
        if tool is None or (by_model and tool.parameters is None):
            result = Result(None, [f"{name} is not among this agent's tools."], Outcome.REFUSED)
        elif by_model and arguments.keys() - set(tool.optional) != set(tool.parameters or ()):
            expected = ", ".join((*(tool.parameters or ()), *tool.optional)) or "no arguments"
            result = Result(None, [f"{name} takes {expected}."], Outcome.ERROR)
        else:
            try:
                result = tool.run(**arguments)
            except BackstayError as error:
                result = Result(None, [f"{name} failed: {error}"], Outcome.ERROR)
        lines = _bounded(result.lines, tool.max_lines if tool else MAX_LINES)
        result = Result(result.value, lines, result.outcome)
        texts = {as_line(k): as_line(v) for k, v in arguments.items() if isinstance(v, str)}
        self._record(ToolCall(as_line(name), texts, result.outcome, "\n".join(lines), by_model))
        return result


def as_line(text: str) -> str:
    """Untrusted text on one bounded line, where it cannot pose as another part of a prompt."""
    line = "".join(char if char.isprintable() else " " for char in text)
    return line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}..."


def _bounded(lines: Sequence[str], most: int) -> list[str]:
    rest = [f"... and {len(lines) - most} more"] if len(lines) > most else []
    return [*map(as_line, lines[:most]), *rest]
