"""Registered ML models, as MLflow or DataHub describes them."""

from dataclasses import dataclass

# The registry tag that names the tables which a model reads, with commas between them.
READS_TAG = "backstay.reads"


@dataclass(frozen=True)
class LoggedDataset:
    """An input that a training run logged."""

    name: str
    # What the dataset's source says, where it names a table or holds a SQL query.
    table: str | None = None
    query: str | None = None


@dataclass(frozen=True)
class ModelVersion:
    # The registered model's name, which all its versions share.
    name: str
    version: str | None = None
    # Its mlModel in DataHub. MLflow does not know it.
    urn: str = ""
    in_production: bool = True
    # The names of its inputs. Empty where the signature is missing, or names no columns.
    signature: tuple[str, ...] = ()
    datasets: tuple[LoggedDataset, ...] = ()
    # From READS_TAG.
    reads: tuple[str, ...] = ()
    # As the registry spells them: user names, e-mail addresses or Slack channels.
    owners: tuple[str, ...] = ()
    artifact_uri: str | None = None
    # Sentences about what could not be read, such as its signature.
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Registry:
    versions: tuple[ModelVersion, ...] = ()
    # By platform: why its connector cannot tell what is in production, and the setting that can.
    unclear: tuple[tuple[str, str], ...] = ()


def listed(text: str | None) -> tuple[str, ...]:
    """The items of a tag that holds several."""
    return tuple(filter(None, map(str.strip, (text or "").split(","))))
