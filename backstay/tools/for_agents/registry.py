"""The only way from an agent to a tool. It refuses and records a call outside the whitelist."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from backstay.domain.errors import BackstayError, QueryError
from backstay.domain.investigation import Outcome, ToolCall
from backstay.tools.system.documents import first_problem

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
class Parameter:
    name: str
    description: str
    type: Any = str
    is_optional: bool = False


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    run: Callable[..., Result]
    # None if only an agent's own code may call it.
    parameters: tuple[Parameter, ...] | None = ()
    max_lines: int = MAX_LINES

    @cached_property
    def arguments(self) -> type[BaseModel]:
        fields: Any = {
            each.name: (
                each.type,
                Field(None if each.is_optional else ..., description=each.description),
            )
            for each in self.parameters or ()
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        return create_model(self.name, __config__=config, **fields)

    @property
    def specification(self) -> dict[str, Any]:
        full = self.arguments.model_json_schema()
        properties = {
            name: {key: value for key, value in each.items() if key not in ("title", "default")}
            for name, each in full["properties"].items()
        }
        schema = {"type": "object", "properties": properties, "required": full.get("required", [])}
        return {"name": self.name, "description": self.description, "parameters": schema}


class Toolbox:
    """One agent's access to the registry."""

    def __init__(
        self, tools: Sequence[Tool], whitelist: Collection[str], record: Callable[[ToolCall], None]
    ) -> None:
        self._tools = {tool.name: tool for tool in tools if tool.name in whitelist}
        self._record = record

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    @property
    def offered_to_model(self) -> list[Tool]:
        return [tool for tool in self._tools.values() if tool.parameters is not None]

    def call(self, name: str, **arguments: Any) -> Result:
        result = self._run(self._tools[name], arguments) if name in self else self._refusal(name)
        texts = {key: value for key, value in arguments.items() if isinstance(value, str)}
        return self._recorded(name, texts, result, by_model=False)

    def call_for_model(self, name: str, arguments: Mapping[str, Any] | None) -> Result:
        """`arguments` is None where the model's were not JSON. An error says how to do better."""
        tool, given = self._tools.get(name), arguments or {}
        if tool is None or tool.parameters is None:
            result = self._refusal(name)
        else:
            try:
                # Many models write null for an argument that they mean to leave out.
                named = arguments and {k: v for k, v in arguments.items() if v is not None}
                checked = tool.arguments.model_validate(named).model_dump(exclude_unset=True)
                result = self._run(tool, checked)
            except ValidationError as error:
                problem = "they are not JSON" if arguments is None else first_problem(error)
                takes = ", ".join(each.name for each in tool.parameters) or "no arguments"
                line = f"{name} takes {takes}. These arguments were refused: {problem}."
                result = Result(None, [line], Outcome.ERROR)
        return self._recorded(name, {k: str(v) for k, v in given.items()}, result, by_model=True)

    def _run(self, tool: Tool, arguments: Mapping[str, Any]) -> Result:
        try:
            result = tool.run(**arguments)
        except (BackstayError, QueryError) as error:
            return Result(None, [f"{tool.name} failed: {error}"], Outcome.ERROR)
        lines, more = result.lines[: tool.max_lines], len(result.lines) - tool.max_lines
        return Result(
            result.value, [*lines, *[f"... and {more} more"] * (more > 0)], result.outcome
        )

    def _refusal(self, name: str) -> Result:
        known = ", ".join(tool.name for tool in self.offered_to_model)
        line = f"{name} is not among this agent's tools, which are: {known}."
        return Result(None, [line], Outcome.REFUSED)

    def _recorded(
        self, name: str, arguments: Mapping[str, str], result: Result, *, by_model: bool
    ) -> Result:
        lines = list(map(as_line, result.lines))
        texts = {as_line(key): as_line(value) for key, value in arguments.items()}
        self._record(ToolCall(as_line(name), texts, result.outcome, "\n".join(lines), by_model))
        return Result(result.value, lines, result.outcome)


def as_line(text: str, limit: int = MAX_LINE_LENGTH) -> str:
    """Untrusted text on one bounded line, where it cannot pose as another part of a prompt."""
    line = "".join(char if char.isprintable() else " " for char in text)
    return line if len(line) <= limit else f"{line[:limit]}..."
