"""A conversation in which a language model calls tools, and reads their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage

from backstay.domain.investigation import ModelCall
from backstay.tools.llm.chat import (
    LanguageModel,
    MalformedAnswerError,
    ModelRefusedError,
    Record,
    RequestRejectedError,
)


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    # None if they were not JSON.
    arguments: Mapping[str, Any] | None


class ToolLoop:
    """Each reply goes back whole, since providers require their thinking blocks unchanged."""

    def __init__(
        self,
        model: LanguageModel,
        system: str,
        prompt: str,
        tools: Sequence[dict[str, Any]],
        record: Record,
    ) -> None:
        self._model, self._tools, self._record = model, tools, record
        self._history: list[BaseMessage] = [SystemMessage(system), HumanMessage(prompt)]

    def next_calls(self) -> list[Call]:
        """A failure is recorded and gives no calls, since the essential evidence needs none."""
        try:
            reply = self._model.reply_with_tools(self._history, self._tools, self._record_as_own)
        except (RequestRejectedError, MalformedAnswerError, ModelRefusedError):
            return []
        self._history.append(reply)
        calls = [Call(each["id"] or "", each["name"], each["args"]) for each in reply.tool_calls]
        unread = reply.invalid_tool_calls
        return calls + [Call(each["id"] or "", each["name"] or "", None) for each in unread]

    def answer(self, call: Call, text: str, *, is_error: bool = False) -> None:
        """Every call needs one before the next request."""
        status = "error" if is_error else "success"
        self._history.append(ToolMessage(text, tool_call_id=call.id, status=status))

    def _record_as_own(self, call: ModelCall) -> None:
        self._record(replace(call, error=call.error and f"it could not call tools: {call.error}"))
