"""The sections for contracts, the watchdog and the gates."""

import re
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from backstay.domain.gate import Gate
from backstay.settings.fields import AnyCase, CommaSeparated, OneOrSeveral, Seconds, Section


def people_in(text: str) -> list[str]:
    """Splits at commas and semicolons. Of `Ana <ana@example.com>`, the address counts."""
    parts = (re.sub(r"^[^<@]*<(\S+)>$", r"\1", part.strip()) for part in re.split("[,;]", text))
    return list(filter(None, parts))


def _are_apart(text: str) -> str:
    from backstay.domain.contract import is_one_person

    if not all(map(is_one_person, people_in(text))):
        raise ValueError("give each address or channel alone, with commas between them")
    return text


Name = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Names = Annotated[tuple[Name, ...], CommaSeparated, OneOrSeveral]
# Not split here, since the name of a route may have a comma.
People = Annotated[tuple[Annotated[Name, AfterValidator(_are_apart)], ...], OneOrSeveral]
Percent = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ContractSettings(Section):
    folder: Path = Path("contracts")
    owners: Path | None = None
    suppressions: Path | None = None
    committee: People = ()
    daily_at: time | None = None
    time_zone: str = "UTC"
    sweep_seconds: Seconds = 60
    profile_seconds: Seconds = 3600
    timeout_seconds: Seconds = 600
    samples: int = Field(default=10, ge=0, le=100)
    max_violations: int = Field(default=20, ge=1)
    runs_before_committee: int = Field(default=3, ge=1)
    max_people: int = Field(default=10, ge=1)

    @field_validator("daily_at", mode="before")
    @classmethod
    def _is_a_time_of_day(cls, given: Any) -> Any:
        # pydantic would read 7 as seconds after midnight.
        if not isinstance(given, str | time) or ":" not in str(given):
            raise ValueError('write the time as "07:00"')
        return given.strip().zfill(5) if isinstance(given, str) else given

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        from backstay.checks.contracts.zones import zone_named

        if not zone_named(name):
            raise ValueError("name the zone in full, as in Europe/Oslo")
        return name


class KpiSettings(Section):
    name: Name
    report: Name
    source: Name | None = None
    tolerance_percent: Percent = 0


class PipelineSettings(Section):
    source: str | None = None
    input: Name
    output: Name | None = None
    serves: Name | None = None
    batch_column: Name | None = None
    incremental: bool = False
    idempotent: bool = False
    enforce: Annotated[tuple[Annotated[Gate, AnyCase], ...], CommaSeparated, OneOrSeveral] = ()
    waiting: People = ()
    timeout_seconds: Seconds = 300

    keys: Names = ()
    critical_columns: Names = ()
    sums: Names = ()
    watermark: Name | None = None
    renamed: dict[str, Name] = {}
    dropped: Names = ()
    aggregates: bool = False
    sql: Annotated[tuple[Path, ...], OneOrSeveral] = ()
    kpis: tuple[KpiSettings, ...] = ()

    history: int = Field(default=14, ge=3, le=1000)
    max_volume_change_percent: Percent = 50
    max_null_rise_points: Percent = 10
    max_fan_out: float = Field(default=1, ge=1, allow_inf_nan=False)
    max_duplicate_percent: Percent = 0
    max_loss_percent: Percent = 0
    max_sum_change_percent: Percent = 0.01

    @model_validator(mode="after")
    def _names_each_figure_once(self) -> Self:
        if len({kpi.name for kpi in self.kpis}) < len(self.kpis):
            raise ValueError("give each of the kpis a name of its own")
        return self
