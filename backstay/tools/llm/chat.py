"""One request to a language model, whatever its provider."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import langsmith
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from openai import ContentFilterFinishReasonError, LengthFinishReasonError
from pydantic import BaseModel, ValidationError

from backstay.domain.errors import NoAnswerError, UnavailableError
from backstay.domain.investigation import ModelCall

Answer = TypeVar("Answer", bound=BaseModel)
Record = Callable[[ModelCall], None]

_CUT_OFF = "the reply was cut off by the token limit"
_FILTERED = "the provider's content filter stopped the reply"
_MAX_PROBLEM = 300
# A small model may never close a string. The limit cuts mid-sentence, so it is only a backstop.
_SMALL_MODELS_CHARACTERS = 240


class MalformedAnswerError(UnavailableError):
    """Asking again may help."""


class ModelRefusedError(UnavailableError):
    """The model, or its provider's filter, would not answer. Asking again is unlikely to help."""


class RequestRejectedError(NoAnswerError):
    """The server takes no such request."""


@dataclass(frozen=True)
class LanguageModel:
    name: str
    client: BaseChatModel = field(repr=False)
    api_key: str = field(default="", repr=False)
    # It gets compact prompts and no tools, and its replies are kept short.
    is_small: bool = False
    # OpenAI's API holds a reply to its schema only if asked to. Anthropic's has no such option.
    takes_strict: bool = True
    # Surrounds each request, and may refuse it.
    meter: Callable[[], AbstractContextManager[object]] = nullcontext

    def reply_with_tools(
        self, history: Sequence[BaseMessage], tools: Sequence[dict[str, Any]], record: Record
    ) -> AIMessage:
        started = time.monotonic()
        reply: AIMessage = self._invoke(self.client.bind_tools(tools), history, started, record)
        self._require_whole(reply, started, record)
        problem = "a call's arguments were not JSON" if reply.invalid_tool_calls else None
        record(_usage(reply, started, problem))
        return reply

    def answer(self, system: str, prompt: str, shape: type[Answer], record: Record) -> Answer:
        schema = shape.model_json_schema()
        for part in (schema, *schema.get("$defs", {}).values()):
            part["required"] = list(part["properties"])
            if self.is_small:
                _limit_strings(part)
        strict = {"strict": True} if self.takes_strict else {}
        asking = self.client.with_structured_output(
            schema, method="json_schema", include_raw=True, **strict
        )
        started = time.monotonic()
        reply = self._invoke(asking, [SystemMessage(system), HumanMessage(prompt)], started, record)
        self._require_whole(reply["raw"], started, record)
        try:
            answer = shape.model_validate(reply["parsed"])  # None, if it could not be parsed.
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "not a JSON object"
            record(_usage(reply["raw"], started, problem))
            raise MalformedAnswerError(problem) from None
        record(_usage(reply["raw"], started))
        return answer

    def _invoke(
        self, chain: Any, messages: Sequence[BaseMessage], started: float, record: Record
    ) -> Any:
        # A LangSmith variable in the environment must not send the evidence anywhere.
        with self.meter(), langsmith.tracing_context(enabled=False):
            try:
                return chain.invoke(list(messages))
            except Exception as error:  # Each provider's client has a family of errors of its own.
                problem, failure = self._failure(error)
                usage = getattr(getattr(error, "completion", None), "usage", None)
                read, wrote = usage and usage.prompt_tokens, usage and usage.completion_tokens
                record(ModelCall(read, wrote, round(time.monotonic() - started, 3), problem))
                raise failure from error

    def _failure(self, error: Exception) -> tuple[str, UnavailableError]:
        # Structured output on Chat Completions raises these two. Elsewhere the reply says so.
        if isinstance(error, LengthFinishReasonError):
            return _CUT_OFF, MalformedAnswerError(_CUT_OFF)
        if isinstance(error, ContentFilterFinishReasonError):
            return _FILTERED, self._refusal(_FILTERED)
        problem = self._quoted(f"{type(error).__name__}: {error}")
        if isinstance(error, ValueError | TypeError | LookupError | AttributeError):
            return problem, MalformedAnswerError("the reply was unreadable")
        is_rejected = getattr(error, "status_code", None) in (400, 422)
        return problem, (RequestRejectedError if is_rejected else NoAnswerError)(
            f"The language model {self.name} did not answer ({problem}). `backstay doctor` tests "
            "it."
        )

    def _require_whole(self, reply: AIMessage, started: float, record: Record) -> None:
        """The parser mends JSON that was cut off, so a reply may look whole and not be."""
        ending = reply.response_metadata.get("normalized_finish_reason")
        if ending in ("length", "context_exceeded"):
            record(_usage(reply, started, _CUT_OFF))
            raise MalformedAnswerError(_CUT_OFF)
        if ending in ("refusal", "content_filter"):
            blocks = (block for block in reply.content_blocks if block["type"] == "refusal")
            said = " ".join(block.get("refusal") or "" for block in blocks).strip()
            refused = f"it refused: {said}" if said else "it refused, and gave no reason"
            problem = self._quoted(refused) if ending == "refusal" else _FILTERED
            record(_usage(reply, started, problem))
            raise self._refusal(problem)

    def _refusal(self, problem: str) -> ModelRefusedError:
        return ModelRefusedError(
            f"The language model {self.name} would not answer ({problem}). Set another one, or "
            "run `backstay plan`, which needs none."
        )

    def _quoted(self, text: str) -> str:
        text = text.replace(self.api_key, "***") if self.api_key else text
        return " ".join(text.split())[:_MAX_PROBLEM]


def _usage(reply: AIMessage, started: float, error: str | None = None) -> ModelCall:
    usage = reply.usage_metadata
    read, wrote = (usage["input_tokens"], usage["output_tokens"]) if usage else (None, None)
    return ModelCall(read, wrote, round(time.monotonic() - started, 3), error)


def _limit_strings(schema: dict[str, Any]) -> None:
    for part in schema["properties"].values():
        part = part.get("items", part)
        if part.get("type") == "string" and not part.keys() & {"enum", "const"}:
            part["maxLength"] = _SMALL_MODELS_CHARACTERS
