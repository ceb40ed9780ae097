"""The sections for the shared store, the service, notifications and the control plane."""

from typing import Annotated, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from backstay.domain.finding import Severity
from backstay.settings.fields import (
    AnyCase,
    CommaSeparated,
    HttpUrl,
    OneOrSeveral,
    Seconds,
    Section,
)

Channels = Annotated[tuple[SecretStr, ...], OneOrSeveral]
Account = Annotated[str, AnyCase, Field(pattern="@")]


class StoreSettings(Section):
    url: SecretStr | None = None
    keep_days: int = Field(default=90, ge=1, le=36_500)


class WatchSettings(Section):
    scan_seconds: Seconds = 60
    discover_seconds: Seconds = 3600
    quiet_seconds: float = Field(default=5, ge=0, le=3600)
    retry_seconds: Seconds = 30
    model_calls_per_hour: int = Field(default=200, ge=0)
    worker_timeout_seconds: Seconds = 30


class NotificationSettings(Section):
    fallback: SecretStr | None = None
    routes: dict[Annotated[str, AnyCase], Channels] = {}
    slack: SecretStr | None = None
    email: SecretStr | None = None
    min_severity: Annotated[Severity, AnyCase] = Severity.MEDIUM
    digest_hours: float = Field(default=24, gt=0, le=24 * 31)
    max_people: int = Field(default=10, ge=1)

    @model_validator(mode="after")
    def _reaches_someone(self) -> Self:
        if (self.routes or self.slack or self.email) and not self.fallback:
            raise ValueError("set fallback too, for the cases whose owners cannot be reached")
        return self


class SignInSettings(Section):
    server_metadata_url: HttpUrl
    client_id: str = Field(min_length=1)
    client_secret: SecretStr
    cookie_secret: SecretStr

    @field_validator("cookie_secret")
    @classmethod
    def _is_hard_to_guess(cls, secret: SecretStr) -> SecretStr:
        if len(secret.get_secret_value()) < 32:
            raise ValueError("use at least 32 random characters, as from `openssl rand -hex 32`")
        return secret


class UiSettings(Section):
    url: HttpUrl | None = None
    sign_in: SignInSettings | None = None
    approvers: Annotated[tuple[Account, ...], CommaSeparated] = ()
    viewers: Annotated[tuple[Account, ...], CommaSeparated] = ()

    @model_validator(mode="after")
    def _knows_its_people(self) -> Self:
        listed = self.approvers or self.viewers
        if self.sign_in and not self.url:
            raise ValueError("set url, the address to which sign-in sends people back")
        if self.sign_in and not listed:
            raise ValueError("list approvers or viewers, since nobody could sign in otherwise")
        if listed and not self.sign_in:
            raise ValueError(
                "approvers and viewers need [ui.sign_in], so that Backstay knows who each visitor "
                "is"
            )
        return self
