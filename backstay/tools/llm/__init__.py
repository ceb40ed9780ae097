"""Language models: hosted ones, and a local one under Ollama."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from backstay.domain.errors import InputError
from backstay.settings import ModelSettings
from backstay.tools.system.extras import require_extra
from backstay.tools.system.programs import Say

if TYPE_CHECKING:
    from backstay.tools.llm.chat import LanguageModel

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}


def require_model(settings: ModelSettings) -> None:
    """Fail, before any work is done, on settings that cannot give a model."""
    if not settings.model_id:
        raise InputError(
            "The agents need a language model, and none is set. Set name under [model] in "
            "backstay.toml, or BACKSTAY_MODEL__NAME, to openai:NAME, anthropic:NAME or "
            "local:HUB_ID. `backstay scan` works without one."
        )
    if settings.provider == "anthropic":
        require_extra("anthropic", "langchain_anthropic", "An Anthropic model")
    if settings.provider != "local":
        _api_key(settings)
    elif not (
        _HUB_ID.fullmatch(settings.model_id) or Path(settings.model_id).expanduser().is_dir()
    ):
        raise InputError(f"{settings.name} is neither a folder nor a hub id such as owner/name.")


@contextmanager
def open_model(settings: ModelSettings, say: Say) -> Iterator["LanguageModel"]:
    require_model(settings)
    from backstay.tools.llm.clients import hosted_model, ollama_model

    if settings.provider != "local":
        yield hosted_model(settings, _api_key(settings))
        return
    from openai import DefaultHttpxClient

    from backstay.tools.llm.local import SERVED_NAME, local_server

    # Never through a proxy.
    with local_server(settings.model_id, say) as url, DefaultHttpxClient(trust_env=False) as http:
        yield ollama_model(f"local:{settings.model_id}", url, SERVED_NAME, http)


def _api_key(settings: ModelSettings) -> str:
    if settings.api_key:
        return settings.api_key.get_secret_value().strip()
    # The provider's own key is never sent to some other server. Many of those need none.
    if settings.base_url:
        return "no-key"
    variable = _KEY_VARIABLES[settings.provider]
    if not os.environ.get(variable):
        raise InputError(
            f"The language model {settings.name} needs a key. Set {variable} or "
            "BACKSTAY_MODEL__API_KEY. For an OpenAI-compatible server, set base_url under [model]."
        )
    return os.environ[variable].strip()
