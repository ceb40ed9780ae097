"""The sections for the sources and the lakes."""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    Secret,
    SecretStr,
    field_validator,
    model_validator,
)

from backstay.checks.contracts.zones import zone_named
from backstay.domain.kind import Kind
from backstay.domain.repair import UNASKED_PLAYBOOKS, Tier
from backstay.domain.shape import Engine
from backstay.settings.fields import (
    AnyCase,
    Environment,
    Names,
    Seconds,
    Section,
)
from backstay.settings.iceberg_properties import dotted_properties, nested

_ONLY_FOR = {
    "repair_url": (Engine.POSTGRES,),
    "platform": (Engine.TRINO,),
    "max_scan_gigabytes": (Engine.TRINO, Engine.MYSQL),
}


def _with_schema(table: str) -> str:
    if "." not in table:
        raise ValueError("write it as SCHEMA.TABLE")
    return table


def _may_run_unasked(playbook: str) -> str:
    if playbook.lower() not in UNASKED_PLAYBOOKS:
        raise ValueError(f"only these may run without a person: {', '.join(UNASKED_PLAYBOOKS)}")
    return playbook.lower()


def _named_zone(name: str) -> str:
    # PostgreSQL would read the offset +02:00 as two hours west.
    zone = zone_named(name)
    if not (zone is UTC or isinstance(zone, ZoneInfo)):
        raise ValueError("name the zone in full, as in Europe/Oslo, or write UTC")
    return str(zone)


TierName = Annotated[Tier, AnyCase]
TableWithSchema = Annotated[str, AfterValidator(_with_schema)]


class SuppressionSettings(Section):
    """The older way to suppress drift. The suppressions file does all that this does."""

    table: TableWithSchema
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
        if not self.kind.is_drift:
            raise ValueError(
                f"{self.kind} is not schema drift; put it in contracts/suppressions.yaml"
            )
        if self.kind.names_a_column != bool(self.column):
            raise ValueError(f"{self.kind} {'takes no' if self.column else 'needs its'} column")
        return self


class DataSourceSettings(Section):
    """What a source and a lake have in common."""

    platform_instance: str | None = None
    environment: Environment = "PROD"
    # A git clone of the code that writes its tables.
    repository: Path | None = None
    tier: TierName = Tier.APPROVE
    tiers: dict[TableWithSchema, TierName] = {}
    remediate_playbooks: tuple[Annotated[str, AfterValidator(_may_run_unasked)], ...] = ()
    time_zone: Annotated[str, AfterValidator(_named_zone)] = "UTC"
    swapped_tables: Names = ()
    query_timeout_seconds: Seconds = 60
    max_scan_gigabytes: float = Field(default=100, gt=0, le=1e9)


class LakeSettings(DataSourceSettings):
    # pyiceberg's own, by their dotted names. Any of them may be a secret.
    catalog: dict[str, Secret[Any]] = Field(min_length=1)
    memory_megabytes: int = Field(default=512, ge=128)
    publish_attempts: int = Field(default=3, ge=1, le=100)
    trino_url: SecretStr | None = None

    @field_validator("catalog", mode="before")
    @classmethod
    def _as_pyiceberg_names_them(cls, given: Any) -> Any:
        return dotted_properties(given) if isinstance(given, dict) else given

    @property
    def properties(self) -> dict[str, Any]:
        """For pyiceberg's `load_catalog`."""
        return nested({name: value.get_secret_value() for name, value in self.catalog.items()})


class SourceSettings(DataSourceSettings):
    url: SecretStr
    platform: Annotated[str, AnyCase] | None = None
    database: str | None = None
    lock_timeout_seconds: Seconds = 1
    dbt_manifest: Path | None = None
    suppressions: tuple[SuppressionSettings, ...] = ()
    repair_url: SecretStr | None = None
    long_lock_megabytes: float = Field(default=100, ge=0)
    max_lock_seconds: Seconds = 60
    lock_attempts: int = Field(default=20, ge=1, le=1000)

    @property
    def engine(self) -> Engine:
        return Engine.of_url(self.url.get_secret_value())

    @model_validator(mode="after")
    def _fits_its_engine(self) -> Self:
        for key, engines in _ONLY_FOR.items():
            if key in self.model_fields_set and self.engine not in engines:
                names = " and ".join(engine.label for engine in engines)
                raise ValueError(f"{key} is only for {names}, so leave it out")
        return self
