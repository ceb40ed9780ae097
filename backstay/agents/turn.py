"""One agent's turn: add to the evidence through the registry, ask the model, and report."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from backstay.agents.evidence import Record, unsupported_figures
from backstay.agents.state import Context, State, Update, update
from backstay.domain.errors import UnavailableError
from backstay.domain.investigation import (
    AgentName,
    AgentReport,
    Event,
    EventKind,
    Evidence,
    ModelCall,
    Outcome,
    ToolCall,
)
from backstay.tools.for_agents.registry import MAX_LINES, Result, Toolbox, as_line
from backstay.tools.llm.chat import Answer, MalformedAnswerError
from backstay.tools.llm.tool_loop import ToolLoop

_MAX_REPLY_LENGTH = 3000
_LETTERS = dict(zip(AgentName, "DCIFR", strict=True))
_SPENT = "The budget for tool calls is spent, so this call was not run. Answer with what you have."


def _said_something(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return as_line(text.strip(), _MAX_REPLY_LENGTH)


Sentence = Annotated[str, AfterValidator(_said_something)]


class Reply(BaseModel):
    # Strict structured output needs closed objects.
    model_config = ConfigDict(extra="forbid")


class Turn:
    def __init__(
        self, name: AgentName, whitelist: Collection[str], state: State, context: Context
    ) -> None:
        self._name, self._state, self._context = name, state, context
        self._toolbox = Toolbox(context.tools, whitelist, self._record_tool_call)
        self.record = Record(state.evidence, _LETTERS[name])
        self.tool_calls: list[ToolCall] = []
        self.cited: list[Evidence] = []
        self._model_calls: list[ModelCall] = []
        self._unknown_citations: tuple[str, ...] = ()
        self._remarks: list[str] = []
        self._has_gathered = False
        self._emit(EventKind.STARTED, "")
        self.note(*(finding.summary for finding in state.findings[:MAX_LINES]))

    @property
    def is_compact(self) -> bool:
        return self._context.model().is_small

    def use(self, tool: str, **arguments: Any) -> Result:
        """Call a tool, and keep what it says as evidence."""
        result = self._toolbox.call(tool, **arguments)
        self.note(*result.lines, tool=tool)
        return result

    def need(self, tool: str, **arguments: Any) -> Any:
        """The value of a tool without which the agent cannot go on."""
        result = self.look_up(tool, **arguments)
        self.note(*result.lines, tool=tool)
        return result.value

    def look_up(self, tool: str, **arguments: Any) -> Result:
        """As `need`, but what it says is left for the agent to place."""
        result = self._toolbox.call(tool, **arguments)
        if result.outcome is not Outcome.OK:
            raise UnavailableError(" ".join(result.lines))
        return result

    def note(self, *lines: str, tool: str = "") -> None:
        for line in lines:
            self.record.add(line, tool)

    def remark(self, *lines: str) -> None:
        """For the prompt alone. What a model or a person has said is no evidence."""
        self._remarks += map(as_line, lines)

    def task(self, name: str) -> str:
        """A small model gets a compact prompt, of which drift and rows may each have their own."""
        folder = "compact" if self.is_compact else "full"
        own = f"{folder}/{'drift' if self._state.is_drift else 'rows'}/{name}"
        return read_prompt(own if _prompt_file(own).is_file() else f"{folder}/{name}")

    def gather(self, task: str) -> None:
        """Let the model call tools, until it has enough or its budget is spent."""
        model, left = self._context.model(), self._context.settings.max_tool_calls
        self._emit(EventKind.THINKING, model.name)
        self._has_gathered = True
        tools = [tool.specification for tool in self._toolbox.offered_to_model]
        if not (left and tools and not model.is_small):
            return
        prompt = f"{self._prompt(task)}\n\n{self.task('gather').format(budget=left)}"
        loop = ToolLoop(model, self.task("system"), prompt, tools, self._record_model_call)
        while left and (calls := loop.next_calls()):
            for call in calls:
                if not left:
                    loop.answer(call, _SPENT, is_error=True)
                    continue
                left -= 1
                result = self._toolbox.call_for_model(call.name, call.arguments)
                if result.outcome in (Outcome.ERROR, Outcome.REFUSED):
                    loop.answer(call, "\n".join(result.lines), is_error=True)
                    continue
                asked = self.tool_calls[-1]
                # What code has already put on record keeps its words and its id.
                known = {each.text for each in self.record.entries}
                lines = (each if each in known else f"{asked}: {each}" for each in result.lines)
                kept = [self.record.add(line, call.name) for line in lines]
                loop.answer(call, "\n".join(map(str, kept)) or "Nothing was found.")

    def ask(self, shape: type[Answer], task: str | None = None) -> Answer:
        """The answer cites evidence, which `report` checks."""
        task = task or self.task(self._name)
        if not self._has_gathered:
            self.gather(task)
        model, attempts = self._context.model(), self._context.settings.max_attempts
        citing = create_model(shape.__name__, __base__=shape, evidence=self.citations())
        correction = ""
        for _ in range(attempts):
            try:
                prompt = self._prompt(task) + correction
                answer = model.answer(self.task("system"), prompt, citing, self._record_model_call)
            except MalformedAnswerError as error:
                problem = as_line(str(error))
                keys = ", ".join(citing.model_fields)
                correction = f"\nYour last reply was unusable ({problem}). Give only: {keys}."
                continue
            ids = answer.model_dump()["evidence"]
            self.cited = self.record.cited(ids)
            self._unknown_citations = tuple(
                as_line(e, 20) for e in ids if not self.record.cited([e])
            )
            return answer
        raise UnavailableError(
            f"The language model {model.name} gave {self._name} no usable answer in {attempts} "
            f"attempts ({problem}). Try again, or set a more capable one."
        )

    def citations(self) -> Any:
        """A field for ids. Where a server does not hold a model to them, a wrong one is marked."""
        ids: Any = {"items": {"type": "string", "enum": [each.id for each in self.record.entries]}}
        ids |= {"minItems": 1, "maxItems": 3} if self.is_compact else {}
        meaning = "The ids of the evidence on which this rests."
        return list[str], Field(default_factory=list, description=meaning, json_schema_extra=ids)

    def checked(self, reasoning: str, also_cited: Iterable[Evidence] = ()) -> AgentReport:
        cited = list(dict.fromkeys([*self.cited, *also_cited]))
        return AgentReport(
            self._name,
            self._context.model().name,
            reasoning,
            tuple(self.tool_calls),
            tuple(self._model_calls),
            unsupported_figures(reasoning, " ".join(each.text for each in cited)),
            tuple(each.id for each in cited),
            self._unknown_citations,
        )

    def report(self, report: AgentReport | None, conclusion: str = "", **values: object) -> Update:
        """`report` is None where no model was asked."""
        if report:
            self._emit(EventKind.REASONING, report.marked_reasoning)
        if conclusion:
            self._emit(EventKind.CONCLUSION, conclusion)
        return update(reports=[report] if report else [], evidence=self.record.added, **values)

    def _prompt(self, task: str) -> str:
        """The record only grows, so a server can reuse its work on the start of each prompt."""
        said = [f"{each.name}: {each.marked_reasoning}" for each in self._state.reports]
        if self.is_compact:  # A small model repeats what it reads, so it gets only the cause.
            said = (
                [f"RootCauseAnalyst: {self._state.cause.hypothesis}"] if self._state.cause else []
            )
        evidence = "".join(f"{each}\n" for each in self.record.entries)
        claims = "".join(f"- {line}\n" for line in [*said, *self._remarks])
        return f"Evidence:\n{evidence}\n" + (f"Said so far:\n{claims}\n" if claims else "") + task

    def _record_tool_call(self, call: ToolCall) -> None:
        self.tool_calls.append(call)
        outcome = "" if call.outcome is Outcome.OK else f" [{call.outcome}]"
        self._emit(EventKind.TOOL_CALL, f"{call}{outcome}\n{call.result}")

    def _record_model_call(self, call: ModelCall) -> None:
        self._model_calls.append(call)
        self._emit(EventKind.MODEL_CALL, str(call), call)

    def _emit(self, kind: EventKind, text: str, call: ModelCall | None = None) -> None:
        self._context.emit(Event(datetime.now(UTC), self._name, kind, text, call))


def read_prompt(prompt: str) -> str:
    return _prompt_file(prompt).read_text().strip()


def _prompt_file(prompt: str) -> Traversable:
    return files(__package__).joinpath("prompts", f"{prompt}.txt")
