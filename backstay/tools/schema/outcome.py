"""What the inspection of any source starts from, and what it ends in."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from backstay.checks.reach import with_reach
from backstay.checks.suppress import suppress_drift
from backstay.domain.comparison import Pair
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Finding, Scan, Unchecked
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import TableName
from backstay.tools.data_source import DataSource
from backstay.tools.store import Store
from backstay.tools.store.baselines import Marker

RETIRED = "its removal was accepted, but the lineage still has it upstream of a model"


@dataclass
class Inspection:
    scan: Scan = field(default_factory=Scan)
    # On PostgreSQL, only the relations that have changed since they were last found clean.
    pairs: dict[TableName, Pair] = field(default_factory=dict)


def watched_markers(
    store: Store, source: str, protected: Collection[TableName]
) -> dict[TableName, Marker]:
    in_cases = store.cases.current(source)
    return {
        name: marker
        for name, marker in store.baselines.markers(source).items()
        if name in protected or (not marker.retired and (marker.by_hand or name in in_cases))
    }


def scan_of(
    source: DataSource,
    protection: ProtectionMap | None,
    findings: Sequence[Finding],
    watched: Collection[TableName],
    reasons: Mapping[TableName, str],
    rebuilding: Mapping[TableName, datetime] | None = None,
) -> Scan:
    """`reasons` says why a table could not be checked."""
    reached = [with_reach(replace(f, source=source.name), protection) for f in findings]
    reached.sort(key=lambda finding: (-finding.severity.rank, finding.table))
    since = rebuilding or {}
    unchecked = [Unchecked(source.name, n, reasons[n], since.get(n)) for n in sorted(reasons)]
    checked = frozenset((source.name, name) for name in watched if name not in reasons)
    scan = Scan(tuple(reached), tuple(unchecked), checked)
    return suppress_drift(scan, source.suppressions, datetime.now(UTC).date())


def nothing_checked(
    source: DataSource, watched: Collection[TableName], error: UnavailableError
) -> Inspection:
    unchecked = tuple(Unchecked(source.name, name, str(error)) for name in sorted(watched))
    return Inspection(Scan(unchecked=unchecked))
