"""The sections for the language model and the agents."""

from pydantic import Field, SecretStr

from backstay.settings.fields import HttpUrl, Seconds, Section

PROVIDERS = ("openai", "anthropic", "local")


class ModelSettings(Section):
    name: str | None = Field(default=None, min_length=1)
    base_url: HttpUrl | None = None
    api_key: SecretStr | None = None
    timeout_seconds: Seconds = 120

    @property
    def provider(self) -> str:
        prefix, colon, _ = (self.name or "").partition(":")
        return prefix.lower() if colon and prefix.lower() in PROVIDERS else "openai"

    @property
    def model_id(self) -> str:
        """The name without its provider. Other colons stay, as in `llama3.1:8b`."""
        prefix, colon, rest = (self.name or "").partition(":")
        return rest if colon and prefix.lower() in PROVIDERS else self.name or ""


class AgentSettings(Section):
    max_rounds: int = Field(default=3, ge=1, le=10)
    max_tool_calls: int = Field(default=6, ge=0, le=20)
    max_attempts: int = Field(default=3, ge=1, le=10)
    share_row_values: bool = False
