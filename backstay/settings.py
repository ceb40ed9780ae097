"""Settings: `backstay.toml`, overridden by `BACKSTAY_*` variables."""

import os
import re
import tomllib
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from backstay.domain.errors import InputError
from backstay.domain.finding import Kind
from backstay.domain.repair import UNASKED_PLAYBOOKS, Tier

PROVIDERS = ("openai", "anthropic", "local")
MAX_FILE_BYTES = 1_000_000


def _http_url(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    if "@" in url.split("/")[2]:
        raise ValueError("must not hold a user or password; the token and key have own settings")
    try:
        AnyHttpUrl(url)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None
    return url.rstrip("/")


def _with_schema(table: str) -> str:
    if "." not in table:
        raise ValueError("write it as SCHEMA.TABLE")
    return table


def _may_run_unasked(playbook: str) -> str:
    if playbook.lower() not in UNASKED_PLAYBOOKS:
        raise ValueError(f"only these may run without a person: {', '.join(UNASKED_PLAYBOOKS)}")
    return playbook.lower()


TierName = Annotated[Tier, BeforeValidator(lambda name: str(name).strip().lower())]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Environment = Annotated[str, AfterValidator(str.upper)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class DataHubSettings(Section):
    url: HttpUrl | None = None
    token: SecretStr | None = None
    file: Path | None = None
    timeout_seconds: Seconds = 30
    actor: str = Field(default="urn:li:corpuser:backstay", pattern="^urn:li:corpuser:.+")
    tag: str = Field(default="backstay_at_risk", pattern=r"^[^(),]+$")

    @model_validator(mode="after")
    def _names_one_catalog(self) -> Self:
        if self.url and self.file:
            raise ValueError("set url for a DataHub server or file for DataHub Lite, not both")
        return self


class DiscoverySettings(Section):
    platforms: tuple[str, ...] = ("mlflow",)
    environments: tuple[Environment, ...] = ("PROD",)
    tags: tuple[str, ...] = ("mlflow_production",)
    aliases: tuple[str, ...] = ("champion", "production")


class SuppressionSettings(Section):
    table: Annotated[str, AfterValidator(_with_schema)]
    column: str | None = Field(default=None, min_length=1)
    kind: Kind
    reason: str = Field(min_length=1)
    until: date

    @field_validator("kind", mode="before")
    @classmethod
    def _as_json_or_a_scan_spells_it(cls, kind: Any) -> Any:
        return "_".join(kind.lower().split()) if isinstance(kind, str) else kind

    @field_validator("until", mode="before")
    @classmethod
    def _is_unambiguous(cls, until: Any) -> Any:
        # pydantic would read 20270131 as seconds since 1970.
        try:
            return datetime.fromisoformat(str(until).strip()).date()
        except ValueError:
            raise ValueError("write the date as YYYY-MM-DD") from None

    @model_validator(mode="after")
    def _is_narrow(self) -> Self:
        if self.kind.names_a_column != bool(self.column):
            raise ValueError(f"{self.kind} {'takes no' if self.column else 'needs its'} column")
        return self


class SourceSettings(Section):
    url: SecretStr
    platform_instance: str | None = None
    environment: Environment = "PROD"
    database: str | None = None
    lock_timeout_seconds: Seconds = 1
    query_timeout_seconds: Seconds = 60
    swapped_tables: tuple[str, ...] = ()
    suppressions: tuple[SuppressionSettings, ...] = ()
    repair_url: SecretStr | None = None
    tier: TierName = Tier.APPROVE
    tiers: dict[Annotated[str, AfterValidator(_with_schema)], TierName] = {}
    remediate_playbooks: tuple[Annotated[str, AfterValidator(_may_run_unasked)], ...] = ()
    time_zone: str = Field(default="UTC", min_length=1)
    long_lock_megabytes: float = Field(default=100, ge=0)
    max_lock_seconds: Seconds = 60
    lock_attempts: int = Field(default=20, ge=1, le=1000)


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
    max_tool_calls: int = Field(default=3, ge=0, le=20)
    max_attempts: int = Field(default=3, ge=1, le=10)
    share_row_values: bool = False


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="BACKSTAY_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    home: Path = Path(".backstay")
    datahub: DataHubSettings = DataHubSettings()
    discovery: DiscoverySettings = DiscoverySettings()
    sources: dict[str, SourceSettings] = {}
    model: ModelSettings = ModelSettings()
    agents: AgentSettings = AgentSettings()

    @field_validator("sources", mode="before")
    @classmethod
    def _names_are_lower_case(cls, sources: Any) -> Any:
        for name in sources if isinstance(sources, dict) else ():
            if name != name.lower():
                raise ValueError(f"write the name {name} in lower case, as variables address it")
        return sources

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]


def settings_path() -> Path:
    return Path(os.environ.get("BACKSTAY_CONFIG") or "backstay.toml")


def load_settings() -> Settings:
    for name in os.environ:
        if re.match(r"BACKSTAY_(DATAHUB|DISCOVERY|SOURCES|MODEL|AGENTS)_(?!_)", name):
            raise InputError(
                f"{name} is not a setting. Put two underscores between a section and its key, "
                "as in BACKSTAY_MODEL__NAME."
            )
    path = settings_path()
    is_named = bool(os.environ.get("BACKSTAY_CONFIG"))
    return parse_settings(read_text(path) if is_named or path.exists() else "", path)


def parse_settings(text: str, path: Path) -> Settings:
    try:
        values = tomllib.loads(text)
        if hidden := [key for key in values if key.startswith("_")]:
            raise InputError(f"{path}: {hidden[0]} is not a setting. See docs/settings.md.")
        return Settings(**values)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        problems = "; ".join(map(_problem, error.errors()))
        raise InputError(
            f"Wrong settings in {path} or the BACKSTAY_* variables: {problems}. "
            "See docs/settings.md."
        ) from None
    except SettingsError as error:
        raise InputError(
            f"A BACKSTAY_* variable cannot be read: {error}. Name the section and the key, as in "
            'BACKSTAY_MODEL__NAME, and write a list as JSON, as in ["mlflow"].'
        ) from None


def read_text(path: Path) -> str:
    """A file that a user wrote, or a message that says why it cannot be read."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _problem(error: Any) -> str:
    # Built from the place and the rule alone: the value may be a secret.
    place = ".".join(map(str, error["loc"]))
    plain = {
        "extra_forbidden": "is not a setting",
        "missing": "is missing",
        "tuple_type": 'must be a list, as in ["one", "two"]',
        "model_type": f"must be a section: write [{place}] and its keys below it",
    }
    if error["loc"][-1:] == ("suppressions",):
        return f"{place}: start each one with [[{place}]]"
    if error["type"] in plain:
        return f"{place} {plain[error['type']]}"
    return f"{place}: {error['msg'].removeprefix('Value error, ')}"
