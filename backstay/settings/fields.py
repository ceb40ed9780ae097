"""What the sections have in common."""

import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)


def _http_url(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    if "@" in url.split("/")[2]:
        raise ValueError(
            "must not contain a user or a password, since the token and the key have their own "
            "settings"
        )
    try:
        AnyHttpUrl(url)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None
    return url.rstrip("/")


def _lower_case(name: Any) -> str:
    return str(name).strip().lower()


def _one_or_several(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _split_at_commas(given: Any) -> Any:
    """`"id, day"` is two names. One that has a comma goes in double quotes, as in SQL."""
    if not isinstance(given, list | tuple):
        return given
    names = []
    for item in given:
        parts = re.findall(r'(?:"[^"]*"|[^,;])+', item) if isinstance(item, str) else []
        names += [part.strip() for part in parts if part.strip()] or [item]
    return names


CommaSeparated = BeforeValidator(_split_at_commas)
OneOrSeveral = BeforeValidator(_one_or_several)
AnyCase = BeforeValidator(_lower_case)
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Names = Annotated[tuple[str, ...], CommaSeparated]
Environment = Annotated[str, StringConstraints(to_upper=True)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Section(BaseModel):
    # A validator is slow to build, so each is built when it first has something to check.
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True
    )
