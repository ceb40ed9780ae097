"""The versions of a table's pinned schema."""

from dataclasses import dataclass
from datetime import datetime

from backstay.domain.schema import Column, Relation


@dataclass(frozen=True)
class BaselineVersion:
    number: int
    at: datetime
    actor: str
    reason: str
    # None when the table's disappearance was accepted.
    relation: Relation | None
    accepted: tuple[str, ...] = ()


@dataclass(frozen=True)
class SchemaEdit:
    """Accepted changes on their way into DataHub: each column's old name, and what it became."""

    dataset: str
    columns: tuple[tuple[str, Column | None], ...]
