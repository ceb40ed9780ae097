"""The narrow, aspect-level interface on which discovery and write-back are built."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Any, Protocol

Aspect = dict[str, Any]
Entity = dict[str, Aspect]
# Takes the stored aspect, or None. Gives the aspect to store, or None to leave it.
Merge = Callable[[Aspect | None], Aspect | None]


class Catalog(Protocol):
    def describe(self) -> str:
        """The catalog's kind and address, for messages. Fails if it cannot be reached."""

    def search(self, entity_type: str, platforms: Sequence[str]) -> list[str]:
        """The URNs of one type on these platforms; on all, if none is given."""

    def read(self, urns: Collection[str], aspects: Sequence[str]) -> dict[str, Entity]:
        """Entities of one type. One that has none of the aspects is left out."""

    def last_observed(self, urns: Collection[str], aspect: str) -> dict[str, datetime]:
        """When each entity's aspect was last written, even if that changed nothing in it."""

    def producers(self, datasets: Collection[str]) -> dict[str, list[str]]:
        """The jobs and runs that write each dataset. Runs that repeat another may be left out."""

    def update(self, urn: str, aspect: str, merge: Merge) -> None:
        """Read, merge and write one aspect, without losing a concurrent edit."""

    def append(self, urn: str, aspect: str, event: Aspect) -> None:
        """Add to a time series."""

    def set_tag(self, urn: str, tag: str, *, present: bool) -> None: ...

    def shows_incidents_on_models(self) -> bool: ...

    def privileges(self, urn: str) -> set[str] | None:
        """What Backstay may do to an entity, or None where no policy applies or is known."""

    def close(self) -> None: ...


def is_removed(entity: Entity) -> bool:
    """Whether it is soft-deleted. The entity must have been read with its `status` aspect."""
    return bool(entity.get("status", {}).get("removed"))
