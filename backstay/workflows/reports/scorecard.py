"""How the tables and Backstay's own actions have done. Read from the store alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median

from backstay.domain.errors import InputError
from backstay.domain.health import TableHealth
from backstay.domain.history import BACKSTAY, Status
from backstay.domain.people import require_reason
from backstay.domain.quarantine import Escape, QuarantinedRows, RowAction
from backstay.domain.repair import UNASKED_PLAYBOOKS, Tier, TrackRecord
from backstay.domain.schema import TableName
from backstay.playbooks.rows import ROW_PLAYBOOKS
from backstay.tools.store import Store
from backstay.workflows.workspace import Workspace, only_one

DEFAULT_DAYS = 90

# A promotion needs this many actions, and all of them upheld.
_LEAST_RECORD = 5
# A quarantine stands unless people put back more than this share of its rows as they were.
_MOST_REINSTATED = 0.1


@dataclass(frozen=True)
class Supervision:
    # By people: on cases, plans and batches.
    decisions: int
    decisions_a_week: float
    cases_waiting: int


@dataclass(frozen=True)
class Scorecard:
    at: datetime
    days: int
    tables: tuple[TableHealth, ...]
    backlog: tuple[QuarantinedRows, ...]
    # From the finding of each violation until its rows had moved, in seconds.
    containments: tuple[float, ...]
    escapes: tuple[Escape, ...]
    records: tuple[TrackRecord, ...]
    supervision: Supervision
    promotions: tuple[str, ...]

    @property
    def overdue(self) -> list[QuarantinedRows]:
        return [quarantined for quarantined in self.backlog if quarantined.is_overdue(self.at)]

    @property
    def rows_held(self) -> int:
        return sum(quarantined.held for quarantined in self.backlog)

    @property
    def median_containment(self) -> float | None:
        return median(self.containments) if self.containments else None


def scorecard(
    workspace: Workspace, days: int = DEFAULT_DAYS, tables: Sequence[TableHealth] | None = None
) -> Scorecard:
    """`tables` is one page of them, in place of all."""
    store, now = workspace.store, datetime.now(UTC)
    since = now - timedelta(days=days)
    batches = store.quarantined_rows.since(None)
    moved = [each for each in batches if each.at >= since and each.transfers[0].is_done]
    records, escapes = tuple(_records(store, since, moved)), store.quarantined_rows.escapes(since)
    return Scorecard(
        now,
        days,
        tuple(
            health for health in (store.goals.all() if tables is None else tables) if health.goals
        ),
        tuple(sorted(store.quarantined_rows.open(), key=lambda quarantined: quarantined.review_by)),
        tuple((h.moved_at - h.found_at).total_seconds() for h in moved if h.found_at),
        tuple(escapes),
        records,
        _supervision(store, batches, since, days),
        tuple(_promotions(workspace, records, escapes)),
    )


def record_escape(
    workspace: Workspace, table: str, source: str | None, *, actor: str, reason: str
) -> Escape:
    """The table need not be watched: that may be why it escaped."""
    require_reason(reason)
    name = TableName.parse(table, "")
    if not (name.schema and name.name and table.isprintable()):
        raise InputError("Name the table as SCHEMA.TABLE.")
    sources = workspace.data_sources(source)
    known = [o for o in sources if workspace.store.goals.health(o.name, name)]
    data_source = only_one(known or sources)
    escape = Escape(datetime.now(UTC), data_source.name, name, actor, reason)
    workspace.store.quarantined_rows.add_escape(escape)
    return escape


def _records(store: Store, since: datetime, moved: list[QuarantinedRows]) -> list[TrackRecord]:
    found = {(r.source, r.table, r.playbook): r for r in store.repairs.track_records(since)}
    for batch in moved:
        is_undone = any(each.is_undo and each.is_done for each in batch.transfers)
        stands = batch.count(RowAction.REINSTATED) <= _MOST_REINSTATED * batch.rows
        place = batch.source, batch.table, batch.playbook
        so_far = found.get(place, TrackRecord(*place, 0, 0, 0))
        found[place] = TrackRecord(
            *place,
            so_far.actions + 1,
            so_far.upheld + (stands and not is_undone),
            so_far.unasked + (batch.transfers[0].actor == BACKSTAY),
        )
    return sorted(
        found.values(), key=lambda r: (r.source, r.table.schema, r.table.name, r.playbook)
    )


def _supervision(
    store: Store, batches: list[QuarantinedRows], since: datetime, days: int
) -> Supervision:
    moments = [
        transfer.at
        for quarantined in batches
        for transfer in quarantined.transfers[bool(quarantined.case) :]
        if transfer.actor != BACKSTAY and not transfer.is_undo
    ]
    decisions = store.cases.decisions_since(since) + sum(moment >= since for moment in moments)
    counts = store.listings.open_counts()
    waiting = counts[Status.REVIEWED] + counts[Status.ESCALATED]
    return Supervision(decisions, 7 * decisions / days, waiting)


def _promotions(
    workspace: Workspace, records: tuple[TrackRecord, ...], escapes: list[Escape]
) -> Iterator[str]:
    """Only suggestions. A tier changes when a person edits the settings."""
    sources = {source.name: source for source in workspace.configured}
    doubted = {(each.source, str(each.table).lower()) for each in escapes}
    doubted |= {(r.source, str(r.table).lower()) for r in records if r.upheld < r.actions}
    for record in records:
        source, names = sources.get(record.source), record.playbook.split("+")
        is_earned = record.upheld >= _LEAST_RECORD and record.unasked < record.actions
        if not (source and is_earned) or (record.source, str(record.table).lower()) in doubted:
            continue
        tier = source.tier(record.table)
        why = f"{record.table}: {record.playbook} was upheld all {record.upheld} times."
        if tier is Tier.APPROVE and set(names) <= ROW_PLAYBOOKS.keys():
            yield f'{why} Consider "{record.table}" = "contain" under tiers of {source.name}.'
        elif tier is not Tier.OBSERVE and set(names) <= set(UNASKED_PLAYBOOKS):
            is_listed = set(names) <= set(source.settings.remediate_playbooks)
            if not (tier is Tier.REMEDIATE and is_listed):
                yield f"{why} Consider the tier remediate, with it in remediate_playbooks."
