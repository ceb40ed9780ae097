"""Each provider's client: where it sends requests, and through which API."""

import os
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from backstay.settings import ModelSettings
from backstay.tools.llm.chat import LanguageModel

_OPENAI_HOST = "api.openai.com"
_OWN_URLS = {"openai": f"https://{_OPENAI_HOST}/v1", "anthropic": "https://api.anthropic.com"}
# In the order in which the clients read them.
_URL_VARIABLES = {
    "openai": ("OPENAI_API_BASE", "OPENAI_BASE_URL"),
    "anthropic": ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"),
}
_LOCAL_MAX_TOKENS = 600
_LOCAL_TIMEOUT_SECONDS = 900
_UNKNOWN_MODEL_MAX_TOKENS = 16_000


def hosted_model(settings: ModelSettings, api_key: str) -> LanguageModel:
    # No temperature is sent: the newest hosted models refuse one.
    options: dict[str, Any] = {
        "model": settings.model_id,
        "base_url": _base_url(settings),
        "api_key": SecretStr(api_key),
        "timeout": settings.timeout_seconds,
        "max_retries": 2,
    }
    name = f"{settings.provider}:{settings.model_id}"
    if settings.provider == "anthropic":
        return LanguageModel(name, _anthropic_client(**options), api_key, takes_strict=False)
    return LanguageModel(name, _openai_client(**options), api_key)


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
    return LanguageModel(name, client, is_small=True)


def _base_url(settings: ModelSettings) -> str:
    """Always given, or LANGSMITH_GATEWAY would send the prompts and the key to LangSmith."""
    given = [settings.base_url, *map(os.environ.get, _URL_VARIABLES[settings.provider])]
    return next(filter(None, given), _OWN_URLS[settings.provider])


def _openai_client(base_url: str, **options: Any) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    # The regions have hosts of their own, such as eu.api.openai.com.
    if f".{urlsplit(base_url).hostname}".endswith(f".{_OPENAI_HOST}"):
        # Reasoning models take tools only on the Responses API. The client's own choice goes by
        # a list of names that lacks some of them. That API stores each reply unless told not to.
        return ChatOpenAI(base_url=base_url, use_responses_api=True, store=False, **options)
    # Gateways and local servers have no Responses endpoint, or ignore schemas on it.
    return ChatOpenAI(base_url=base_url, use_responses_api=False, **options)


def _anthropic_client(**options: Any) -> BaseChatModel:
    from langchain_anthropic import ChatAnthropic

    # Thinking counts towards max_tokens. The client allows a model that it knows all that the
    # model can write, but any other only 4,096.
    client = ChatAnthropic(**options)
    if not client.profile:
        client.max_tokens = _UNKNOWN_MODEL_MAX_TOKENS
    return client
