"""The sections for finding models: DataHub, MLflow, and what counts as production."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, SecretStr, model_validator

from backstay.settings.fields import CommaSeparated, Environment, HttpUrl, Names, Seconds, Section

# A model behind a SageMaker or Vertex AI endpoint counts as having this tag.
DEPLOYED_TAG = "deployed"


class DataHubSettings(Section):
    url: HttpUrl | None = None
    token: SecretStr | None = None
    website: HttpUrl | None = None
    file: Path | None = None
    timeout_seconds: Seconds = 30
    actor: str = Field(default="urn:li:corpuser:backstay", pattern="^urn:li:corpuser:.+")
    tag: str = Field(default="backstay_at_risk", pattern=r"^[^(),]+$")
    max_age_hours: float = Field(default=48, gt=0, le=100_000)

    @model_validator(mode="after")
    def _names_one_catalog(self) -> Self:
        if self.url and self.file:
            raise ValueError("set url for a DataHub server or file for DataHub Lite, not both")
        return self


class MlflowSettings(Section):
    # A database's URI may hold a password.
    uri: SecretStr | None = None
    timeout_seconds: Seconds = 300


class DiscoverySettings(Section):
    platforms: Names = ("mlflow", "sagemaker", "vertexai", "databricks")
    environments: Annotated[tuple[Environment, ...], CommaSeparated] = ("PROD",)
    tags: Names = ("mlflow_production", DEPLOYED_TAG)
    aliases: Names = ("champion", "production")
