"""A table's columns before and after its drift."""

from collections.abc import Sequence
from dataclasses import dataclass

from backstay.domain.finding import Finding
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, Relation


@dataclass(frozen=True)
class Shape:
    name: str
    type: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ColumnChange:
    """A side is None where the column does not exist."""

    before: Shape | None
    after: Shape | None

    @property
    def has_changed(self) -> bool:
        return self.before != self.after


def before_and_after(pinned: Relation | None, findings: Sequence[Finding]) -> list[ColumnChange]:
    is_gone = any(finding.kind is Kind.TABLE_DROPPED for finding in findings)
    own = [finding for finding in findings if finding.kind is not Kind.COLUMN_ADDED]
    changes = [
        _change(column, [finding for finding in own if finding.column == column.name], is_gone)
        for column in (pinned.columns if pinned else ())
    ]
    added = [finding for finding in findings if finding.kind is Kind.COLUMN_ADDED]
    return changes + [ColumnChange(None, Shape(f.column or "", f.after or "")) for f in added]


def _change(column: Column, findings: list[Finding], is_gone: bool) -> ColumnChange:
    name, old_type, new_type = column.name, column.type, column.type
    was, now = [], []
    for finding in findings:
        if finding.kind is Kind.COLUMN_DROPPED:
            is_gone = True
        elif finding.kind is Kind.COLUMN_RENAMED:
            name = finding.after or name
        elif finding.kind is Kind.TYPE_CHANGED:
            old_type, new_type = finding.before or old_type, finding.after or new_type
        elif finding.kind.endswith("_changed"):
            what = finding.kind.removesuffix("_changed")
            was.append(f"{what}: {finding.before or 'none'}")
            now.append(f"{what}: {finding.after or 'none'}")
        else:
            now.append(finding.kind.removeprefix("column_"))
    after = None if is_gone else Shape(name, new_type, tuple(now))
    return ColumnChange(Shape(column.name, old_type, tuple(was)), after)
