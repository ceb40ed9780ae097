"""One request to a language model, whatever its provider."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import langsmith
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from pydantic import BaseModel, SecretStr, ValidationError

from backstay.domain.errors import NoAnswerError, UnavailableError
from backstay.domain.investigation import ModelCall
from backstay.settings import ModelSettings

Answer = TypeVar("Answer", bound=BaseModel)
Record = Callable[[ModelCall], None]

# A small model may never close a string. The limit cuts mid-sentence, so it is only a backstop.
_LOCAL_MAX_CHARACTERS = 240
_LOCAL_MAX_TOKENS = 600
_LOCAL_TIMEOUT_SECONDS = 900
_HOSTED_MAX_TOKENS = 4096


class MalformedAnswerError(UnavailableError):
    pass


class RequestRefusedError(NoAnswerError):
    pass


@dataclass(frozen=True)
class LanguageModel:
    name: str
    client: BaseChatModel = field(repr=False)
    api_key: str = field(default="", repr=False)
    calls_tools: bool = True
    max_characters: int | None = None
    # Surrounds each request, and may refuse it.
    meter: Callable[[], AbstractContextManager[object]] = nullcontext

    def choose_tools(
        self, system: str, prompt: str, tools: Sequence[dict[str, Any]], record: Record
    ) -> list[tuple[str, Mapping[str, Any]]]:
        started = time.monotonic()
        try:
            reply = self._invoke(self.client.bind_tools(tools), system, prompt, started, record)
        except (RequestRefusedError, MalformedAnswerError):
            return []  # Many servers take no tools. The essential evidence is there without them.
        record(_usage(reply, started))
        return [(call["name"], call["args"]) for call in reply.tool_calls]

    def answer(self, system: str, prompt: str, shape: type[Answer], record: Record) -> Answer:
        schema = shape.model_json_schema()
        if self.max_characters:
            _limit_strings(schema, self.max_characters)
        strict = {"strict": True} if self.client._llm_type == "openai-chat" else {}
        asking = self.client.with_structured_output(
            schema, method="json_schema", include_raw=True, **strict
        )
        started = time.monotonic()
        reply = self._invoke(asking, system, prompt, started, record)
        try:
            # An unparsable reply arrives as None. One that was cut off arrives mended, but is not.
            was_cut = reply["raw"].response_metadata.get("stop_reason") == "max_tokens"
            answer = shape.model_validate(None if was_cut else reply["parsed"])
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "not a JSON object"
            record(_usage(reply["raw"], started, problem))
            raise MalformedAnswerError(problem) from None
        record(_usage(reply["raw"], started))
        return answer

    def _invoke(self, chain: Any, system: str, prompt: str, started: float, record: Record) -> Any:
        # A LangSmith variable in the environment must not send the evidence anywhere.
        with self.meter(), langsmith.tracing_context(enabled=False):
            return self._send(chain, system, prompt, started, record)

    def _send(self, chain: Any, system: str, prompt: str, started: float, record: Record) -> Any:
        try:
            return chain.invoke([SystemMessage(system), HumanMessage(prompt)])
        except Exception as error:  # Each provider's client has a family of errors of its own.
            problem = f"{type(error).__name__}: {error}"
            problem = (problem.replace(self.api_key, "***") if self.api_key else problem)[:300]
            usage = getattr(getattr(error, "completion", None), "usage", None)
            read, wrote = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
            record(ModelCall(read, wrote, round(time.monotonic() - started, 3), problem))
            if usage or isinstance(error, ValueError | TypeError | LookupError | AttributeError):
                raise MalformedAnswerError("the reply was cut off or unreadable") from error
            refused = getattr(error, "status_code", None) in (400, 422)
            failure = RequestRefusedError if refused else NoAnswerError
            raise failure(
                f"The model {self.name} did not answer ({problem}). `backstay doctor` tests it."
            ) from error


def hosted_model(settings: ModelSettings, api_key: str) -> LanguageModel:
    # No temperature is sent: the newest hosted models refuse one.
    options: dict[str, Any] = {
        "model": settings.model_id,
        "api_key": SecretStr(api_key),
        "timeout": settings.timeout_seconds,
        "max_retries": 2,
    } | ({"base_url": settings.base_url} if settings.base_url else {})
    client: BaseChatModel
    if settings.provider == "anthropic":
        from langchain_anthropic import ChatAnthropic

        client = ChatAnthropic(**options, max_tokens_to_sample=_HOSTED_MAX_TOKENS)
    else:
        client = _openai_client(**options)
    return LanguageModel(f"{settings.provider}:{settings.model_id}", client, api_key)


def ollama_model(name: str, url: str, served_as: str, http_client: object) -> LanguageModel:
    client = _openai_client(
        http_client=http_client,
        model=served_as,
        base_url=f"{url}/v1",
        api_key=SecretStr("no-key"),
        temperature=0,
        timeout=_LOCAL_TIMEOUT_SECONDS,
        max_retries=0,
        extra_body={"max_tokens": _LOCAL_MAX_TOKENS},
    )
    return LanguageModel(name, client, calls_tools=False, max_characters=_LOCAL_MAX_CHARACTERS)


def _openai_client(**options: Any) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    # Gateways and local servers have no Responses endpoint, or ignore schemas on it.
    return ChatOpenAI(use_responses_api=False, **options)


def _usage(reply: AIMessage, started: float, error: str | None = None) -> ModelCall:
    usage = reply.usage_metadata
    read, wrote = (usage["input_tokens"], usage["output_tokens"]) if usage else (None, None)
    return ModelCall(read, wrote, round(time.monotonic() - started, 3), error)


def _limit_strings(schema: dict[str, Any], limit: int) -> None:
    for part in schema["properties"].values():
        part = part.get("items", part)
        if part.get("type") == "string" and not part.keys() & {"enum", "const"}:
            part["maxLength"] = limit
