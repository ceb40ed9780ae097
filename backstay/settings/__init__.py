"""Settings: `backstay.toml`, overridden by `BACKSTAY_*` variables."""

import os
import re
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from backstay.domain.errors import InputError
from backstay.settings.agents import AgentSettings as AgentSettings
from backstay.settings.agents import ModelSettings as ModelSettings
from backstay.settings.contracts import ContractSettings as ContractSettings
from backstay.settings.contracts import PipelineSettings as PipelineSettings
from backstay.settings.discovery import DataHubSettings as DataHubSettings
from backstay.settings.discovery import DiscoverySettings as DiscoverySettings
from backstay.settings.discovery import MlflowSettings as MlflowSettings
from backstay.settings.files import read_text
from backstay.settings.goals import GoalSettings as GoalSettings
from backstay.settings.goals import ScoringSettings as ScoringSettings
from backstay.settings.service import NotificationSettings as NotificationSettings
from backstay.settings.service import StoreSettings as StoreSettings
from backstay.settings.service import UiSettings as UiSettings
from backstay.settings.service import WatchSettings as WatchSettings
from backstay.settings.sources import DataSourceSettings as DataSourceSettings
from backstay.settings.sources import LakeSettings as LakeSettings
from backstay.settings.sources import SourceSettings as SourceSettings
from backstay.settings.toml_file import parse_toml


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="BACKSTAY_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
    )

    home: Path = Path(".backstay")
    datahub: DataHubSettings = DataHubSettings.model_construct()
    mlflow: MlflowSettings = MlflowSettings.model_construct()
    discovery: DiscoverySettings = DiscoverySettings.model_construct()
    sources: dict[str, SourceSettings] = {}
    lakes: dict[str, LakeSettings] = {}
    model: ModelSettings = ModelSettings.model_construct()
    agents: AgentSettings = AgentSettings.model_construct()
    store: StoreSettings = StoreSettings.model_construct()
    watch: WatchSettings = WatchSettings.model_construct()
    notifications: NotificationSettings = NotificationSettings.model_construct()
    ui: UiSettings = UiSettings.model_construct()
    contracts: ContractSettings = ContractSettings.model_construct()
    goals: GoalSettings = GoalSettings.model_construct()
    scoring: ScoringSettings = ScoringSettings.model_construct()
    pipelines: dict[str, PipelineSettings] = {}

    @field_validator("sources", "lakes", "pipelines", mode="before")
    @classmethod
    def _names_are_lower_case(cls, sources: Any) -> Any:
        for name in sources if isinstance(sources, dict) else ():
            if "/" in name:
                raise ValueError(f"write the name {name} without a slash")
            if name != name.lower():
                raise ValueError(f"write the name {name} in lower case, as variables address it")
        return sources

    @field_validator("lakes")
    @classmethod
    def _are_named_apart(cls, lakes: dict[str, LakeSettings], info: ValidationInfo) -> Any:
        if shared := lakes.keys() & info.data.get("sources", {}).keys():
            raise ValueError(f"a source is called {min(shared)} too; give the lake another name")
        return lakes

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return sources["env_settings"], sources["init_settings"]


def settings_path() -> Path:
    return Path(os.environ.get("BACKSTAY_CONFIG") or "backstay.toml")


def load_settings(file: Path | None = None) -> Settings:
    sections = "|".join(Settings.model_fields).upper()
    for name in os.environ:
        if re.match(rf"BACKSTAY_({sections})_(?!_)", name):
            raise InputError(
                f"{name} is not a setting. Put two underscores between a section and its key, "
                "as in BACKSTAY_MODEL__NAME."
            )
    path = file or settings_path()
    has_file = bool(file or os.environ.get("BACKSTAY_CONFIG")) or path.exists()
    variables = {name for name in os.environ if re.match(rf"(?i)BACKSTAY_({sections})", name)}
    if has_file or variables - {"BACKSTAY_HOME"}:
        settings = parse_settings(read_text(path) if has_file else "", path)
    else:  # Only defaults and a path, so there is nothing to validate.
        home = os.environ.get("BACKSTAY_HOME")
        settings = Settings.model_construct(home=Path(home)) if home else Settings.model_construct()
    return cast(Settings, _anchored(settings, path.parent))


def _anchored(value: Any, folder: Path, variable: str = "BACKSTAY") -> Any:
    """Paths start from the file's folder, so that a job finds the same from anywhere."""
    if isinstance(value, Path):
        return value if os.environ.get(variable) else folder / value
    if isinstance(value, tuple):
        return tuple(_anchored(item, folder, variable) for item in value)
    if not isinstance(value, BaseModel | dict):
        return value
    entries = value if isinstance(value, dict) else vars(value)
    prefix = variable + ("_" if isinstance(value, Settings) else "__")
    inner = {key: _anchored(item, folder, prefix + key.upper()) for key, item in entries.items()}
    if isinstance(value, dict):
        return inner
    return value.model_construct(value.model_fields_set, **inner)


def parse_settings(text: str, path: Path) -> Settings:
    try:
        values = parse_toml(text, path)
        if hidden := [key for key in values if key.startswith("_")]:
            raise InputError(f"{path}: {hidden[0]} is not a setting. See docs/settings.md.")
        return Settings(**values)
    except RecursionError:
        raise InputError(f"{path} is nested far too deeply. See docs/settings.md.") from None
    except ValidationError as error:
        problems = "; ".join(map(_problem, error.errors()[:20]))
        raise InputError(
            f"Wrong settings in {path} or the BACKSTAY_* variables: {problems}. "
            "See docs/settings.md."
        ) from None
    except SettingsError as error:
        raise InputError(
            f"A BACKSTAY_* variable cannot be read: {error}. Name the section and the key, as in "
            'BACKSTAY_MODEL__NAME, and write a list as JSON, as in ["mlflow"].'
        ) from None


def _problem(error: Any) -> str:
    # Built from the place and the rule alone: the value may be a secret.
    place = ".".join(map(str, error["loc"]))[:200]
    plain = {
        "extra_forbidden": "is not a setting",
        "missing": "is missing",
        "tuple_type": 'must be a list, as in ["one", "two"]',
        "model_type": f"must be a section: write [{place}] and its keys below it",
    }
    if error["loc"][-1:] in (("suppressions",), ("kpis",)) and error["type"] == "tuple_type":
        return f"{place}: start each one with [[{place}]]"
    if error["type"] in plain:
        return f"{place} {plain[error['type']]}"
    return f"{place}: {error['msg'].removeprefix('Value error, ')}"
