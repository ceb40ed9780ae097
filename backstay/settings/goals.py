"""The sections for goals, and for running the models whose features they watch."""

import re
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr

from backstay.domain.goal import Sensitivity, Tuning
from backstay.settings.fields import AnyCase, CommaSeparated, OneOrSeveral, Seconds, Section


def _calendar(code: str, years: range) -> set[date]:
    import holidays

    country, _, region = code.partition("-")
    return set(holidays.country_holidays(country, subdiv=region or None, years=years))


def _holiday(given: Any) -> date | str:
    text = str(given).strip().upper()
    try:
        if not re.fullmatch(r"[A-Z]{2,3}(-\w{1,3})?", text):
            return date.fromisoformat(text)
        _calendar(text, range(0))
    except (ValueError, NotImplementedError):
        raise ValueError(
            'write each as a country such as "US", a region such as "DE-BY", or a day as YYYY-MM-DD'
        ) from None
    return text


class GoalSettings(Section):
    features: bool = True
    sensitivity: Annotated[Sensitivity, AnyCase] = Sensitivity.NORMAL
    holidays: Annotated[
        tuple[Annotated[date | str, BeforeValidator(_holiday)], ...], CommaSeparated, OneOrSeveral
    ] = ()

    def tuning(self, first: date, last: date) -> Tuning:
        years = range(first.year, last.year + 1)
        days = (
            {each} if isinstance(each, date) else _calendar(each, years) for each in self.holidays
        )
        return Tuning(self.sensitivity, frozenset().union(*days))


class ScoringSettings(Section):
    timeout_seconds: Seconds = 120
    memory_megabytes: int = Field(default=4096, ge=256, le=2**24)
    token: SecretStr | None = None
