"""One agent's turn: gather evidence through the registry, ask the model, and report."""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from importlib.resources import files
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

from backstay.agents.state import Context, State
from backstay.domain.errors import UnavailableError
from backstay.domain.investigation import (
    AgentName,
    AgentReport,
    Event,
    EventKind,
    ModelCall,
    Outcome,
    ToolCall,
)
from backstay.tools.for_agents.registry import MAX_LINES, Result, Toolbox, as_line
from backstay.tools.llm.chat import Answer, MalformedAnswerError

_FIGURE = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?")


def _said_something(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return as_line(text.strip())


Sentence = Annotated[str, AfterValidator(_said_something)]


class Reply(BaseModel):
    # Strict structured output needs closed objects.
    model_config = ConfigDict(extra="forbid")


class Turn:
    def __init__(
        self, name: AgentName, whitelist: Collection[str], state: State, context: Context
    ) -> None:
        self._name, self._context = name, context
        self._folder = "drift" if state.is_drift else "rows"
        self._system = read_prompt(f"{self._folder}/system")
        self._toolbox = Toolbox(context.tools, whitelist, self._record_tool_call)
        self._tool_calls: list[ToolCall] = []
        self._model_calls: list[ModelCall] = []
        # Every prompt opens the same way, so a server can reuse its work on that part.
        self._evidence = [as_line(finding.summary) for finding in state.findings[:MAX_LINES]]
        self._emit(EventKind.STARTED, "")

    def use(self, tool: str, **arguments: Any) -> Result:
        """Call a tool, and keep what it says as evidence."""
        result = self._toolbox.call(tool, **arguments)
        self.note(*result.lines)
        return result

    def need(self, tool: str, **arguments: Any) -> Any:
        """The value of a tool without which the agent cannot go on."""
        result = self.look_up(tool, **arguments)
        self.note(*result.lines)
        return result.value

    def look_up(self, tool: str, **arguments: Any) -> Result:
        """As `need`, but what it says is left for the agent to place."""
        result = self._toolbox.call(tool, **arguments)
        if result.outcome is not Outcome.OK:
            raise UnavailableError(" ".join(result.lines))
        return result

    def note(self, *lines: str) -> None:
        self._evidence = list(dict.fromkeys([*self._evidence, *map(as_line, lines)]))

    def ask(self, shape: type[Answer], task: str | None = None) -> Answer:
        task = task or read_prompt(f"{self._folder}/{self._name}")
        model, attempts = self._context.model(), self._context.settings.max_attempts
        self._emit(EventKind.THINKING, model.name)
        self._let_model_gather(task)
        correction = ""
        for _ in range(attempts):
            try:
                prompt = self._prompt(task) + correction
                return model.answer(self._system, prompt, shape, self._record_model_call)
            except MalformedAnswerError as error:
                problem = as_line(str(error))
                keys = ", ".join(shape.model_fields)
                correction = f"\nYour last reply was unusable ({problem}). Give only: {keys}."
        raise UnavailableError(
            f"The model {model.name} gave {self._name} no usable answer in {attempts} "
            f"attempts ({problem}). Try again, or set a more capable model."
        )

    def report(self, reasoning: str, conclusion: str | None = None) -> list[AgentReport]:
        report = AgentReport(
            self._name,
            self._context.model().name,
            reasoning,
            tuple(self._tool_calls),
            tuple(self._model_calls),
            unsupported_figures(reasoning, " ".join(self._evidence)),
        )
        self._emit(EventKind.REASONING, report.marked_reasoning)
        if conclusion:
            self._emit(EventKind.CONCLUSION, conclusion)
        return [report]

    def _let_model_gather(self, task: str) -> None:
        model, left = self._context.model(), self._context.settings.max_tool_calls
        tools = [tool.specification for tool in self._toolbox.offered_to_model]
        while left and tools and model.calls_tools:
            prompt = f"{self._prompt(task)}\n{read_prompt('gather')}"
            calls = model.choose_tools(self._system, prompt, tools, self._record_model_call)
            if not calls:
                return
            for name, arguments in calls[:left]:
                lines = self._toolbox.call_for_model(name, arguments).lines
                self.note(*(f"{name} gave: {line}" for line in lines))
                left -= 1

    def _prompt(self, task: str) -> str:
        evidence = "".join(f"- {line}\n" for line in self._evidence)
        return f"Evidence:\n{evidence}\n{task}"

    def _record_tool_call(self, call: ToolCall) -> None:
        self._tool_calls.append(call)
        arguments = ", ".join(f"{key}={value}" for key, value in call.arguments.items())
        outcome = "" if call.outcome is Outcome.OK else f" [{call.outcome}]"
        self._emit(EventKind.TOOL_CALL, f"{call.tool}({arguments}){outcome}\n{call.result}")

    def _record_model_call(self, call: ModelCall) -> None:
        self._model_calls.append(call)
        self._emit(EventKind.MODEL_CALL, str(call), call)

    def _emit(self, kind: EventKind, text: str, call: ModelCall | None = None) -> None:
        self._context.emit(Event(datetime.now(UTC), self._name, kind, text, call))


def read_prompt(prompt: str) -> str:
    return files(__package__).joinpath("prompts", f"{prompt}.txt").read_text().strip()


def unsupported_figures(reasoning: str, evidence: str) -> tuple[str, ...]:
    known = _figures(evidence)
    return tuple(text for value, text in _figures(reasoning).items() if value not in known)


def _figures(text: str) -> dict[float, str]:
    return {float(figure.replace(",", "")): figure for figure in _FIGURE.findall(text)}
