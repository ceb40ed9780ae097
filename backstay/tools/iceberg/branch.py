"""The branch on which one transfer is staged, and the one commit that publishes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.table.update import (
    AssertCurrentSchemaId,
    AssertRefSnapshotId,
    AssertTableUUID,
    RemoveSnapshotRefUpdate,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
    TableRequirement,
    TableUpdate,
)

from backstay.tools.iceberg import files
from backstay.tools.iceberg.metadata import TRANSFER


@dataclass(frozen=True)
class Branch:
    """Commits go straight to the catalog. pyiceberg's transactions merge requirements of one type,
    and so can drop the one that guards main.
    """

    table: Table
    transfer: str

    @property
    def name(self) -> str:
        return f"backstay_{self.transfer}"

    def stage(self, base: int | None, old: Sequence[FileScanTask], new: Sequence[DataFile]) -> int:
        if base is not None:
            self._commit([], [_pointing(self.name, base)])
        return files.replace_files(self.table, self.name, old, new, {TRANSFER: self.transfer})

    def publish(self, base: int | None, head: int, schema_id: int) -> None:
        """Raises CommitFailedException if main has moved. The mark outlasts expired snapshots."""
        main = self.table.metadata.refs.get(MAIN_BRANCH)
        retention = main.model_dump() if main else {}
        self._commit(
            [
                _is_at(MAIN_BRANCH, base),
                _is_at(self.name, head),
                AssertCurrentSchemaId.model_validate({"current-schema-id": schema_id}),
            ],
            [
                _pointing(MAIN_BRANCH, head, retention),
                SetPropertiesUpdate(updates={TRANSFER: self.transfer}),
            ],
        )

    def close(self) -> bool:
        """Whether it was published. Without its branch, a commit that is on its way must fail."""
        if self.name in self.table.refresh().metadata.refs:
            self._commit([], [RemoveSnapshotRefUpdate.model_validate({"ref-name": self.name})])
        line = ancestors_of(self.table.current_snapshot(), self.table.metadata)
        marks = (snapshot.summary and snapshot.summary.get(TRANSFER) for snapshot in line)
        return self.table.properties.get(TRANSFER) == self.transfer or self.transfer in marks

    def _commit(
        self, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
    ) -> None:
        is_same = AssertTableUUID(uuid=self.table.metadata.table_uuid)
        self.table.catalog.commit_table(self.table, (is_same, *requirements), tuple(updates))
        self.table.refresh()


def _pointing(ref: str, snapshot: int, like: dict[str, object] | None = None) -> TableUpdate:
    own = {"ref-name": ref, "type": SnapshotRefType.BRANCH, "snapshot-id": snapshot}
    return SetSnapshotRefUpdate.model_validate((like or {}) | own)


def _is_at(ref: str, snapshot: int | None) -> TableRequirement:
    return AssertRefSnapshotId.model_validate({"ref": ref, "snapshot-id": snapshot})
