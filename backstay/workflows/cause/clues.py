"""What happened near an origin at about that time, and what says whether it was meant."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from backstay.checks.cause.ranking import MOST_EVENTS, ranked
from backstay.domain.errors import BackstayError, QueryError, UnavailableError
from backstay.domain.history import BACKSTAY
from backstay.domain.investigation import AgentName
from backstay.domain.origin import Clue, ClueKind, Origin
from backstay.domain.protection import ProtectedTable
from backstay.domain.schema import TableName
from backstay.tools.data_source import DataSource
from backstay.tools.dbt.results import last_run
from backstay.tools.iceberg.lake import Lake
from backstay.tools.postgres import audit, history
from backstay.tools.postgres.source import Source
from backstay.tools.system import git
from backstay.workflows.contracts.table_policy import governing
from backstay.workflows.workspace import Workspace

# A change is often merged a few days before it is deployed.
USUAL_HOURS = 72


def with_clues(
    workspace: Workspace, source: DataSource, origin: Origin, hours: int = USUAL_HOURS
) -> Origin:
    """A place that cannot be read becomes a gap, and the others are still searched."""
    since, reach = origin.since or datetime.now(UTC), timedelta(hours=hours)
    near = _ClueSearch(workspace, source, origin, since - reach, since + reach / 3)
    clues, gaps = list[Clue](), list(origin.gaps)
    for search in near.searches:
        try:
            clues += search()
        except (BackstayError, QueryError) as error:
            gaps.append(f"{str(error).rstrip('.')}.")
    timely = filter(near.is_timely, clues)
    found = replace(origin, clues=ranked(origin, timely), gaps=tuple(dict.fromkeys(gaps)))
    with suppress(UnavailableError):  # The search for commits has said what is wrong.
        return replace(found, diff=origin.diff or (None if gaps else near.diff()))
    return found


@dataclass(frozen=True)
class _ClueSearch:
    workspace: Workspace
    source: DataSource
    origin: Origin
    start: datetime
    end: datetime

    @property
    def searches(self) -> list[Callable[[], Iterable[Clue]]]:
        own: list[Callable[[], Iterable[Clue]]] = [self._dbt]
        own[:0] = [self._database] * isinstance(self.source, Source)
        own += [self._writers] * isinstance(self.source, Lake)
        return [*own, self._commits, self._promotions, self._contracts, self._catalog, self._cases]

    def is_timely(self, clue: Clue) -> bool:
        if not (clue.at and clue.kind.is_event):
            return True
        # A program may commit rows long after the time that they carry.
        return self.start <= clue.at and (clue.at <= self.end or clue.kind is ClueKind.WRITER)

    def diff(self) -> str | None:
        """Of the dbt model that builds the origin's table."""
        repository, built_by = self.source.settings.repository, self._own and self._own.dbt
        if not (repository and built_by):
            return None
        return git.diff_between(repository, self.start, self.end, built_by.file)

    @cached_property
    def _way(self) -> list[ProtectedTable]:
        """The origin's table, and those between it and where the change was seen."""
        protection = self.workspace.store.protection_map()
        tables = protection.tables if protection else ()
        # The path of a drift has the catalog's names, which may start with the database's.
        places = " ".join(f".{place}." for place in (self.origin.place, *self.origin.path))
        return [
            table
            for table in tables
            if table.source == self.source.name and f".{table.name}.".lower() in places.lower()
        ]

    @property
    def _own(self) -> ProtectedTable | None:
        return next((table for table in self._way if table.name == self.origin.table), None)

    @property
    def _tables(self) -> list[TableName]:
        return list(dict.fromkeys([self.origin.table, *(table.name for table in self._way)]))

    def _database(self) -> list[Clue]:
        assert isinstance(self.source, Source)
        with self.source.reading() as connection:
            clues = [*history.comments_on(connection, self.origin.table, self.origin.column)]
            clues += history.migrations_between(connection, self.start, self.end)
            for table in self._tables if audit.state(connection) is audit.AuditState.READY else ():
                trail = audit.read_trail(connection, table, None, self.start, 5 * MOST_EVENTS)
                clues += [Clue(ClueKind.DDL, each.brief, each.at, each.role) for each in trail]
        return clues

    def _dbt(self) -> Iterator[Clue]:
        models = {table.dbt.name for table in self._way if table.dbt}
        if (manifest := self.source.dbt_manifest) and (run := last_run(manifest, models)):
            yield run

    def _writers(self) -> list[Clue]:
        assert isinstance(self.source, Lake)
        with self.source.catalog() as catalog:
            from backstay.tools.iceberg.metadata import first_writes
            from backstay.tools.iceberg.schema import find_table, last_change

            if not (table := find_table(catalog, self.origin.table)):
                return []
            return [*first_writes(table), *last_change(table, self.origin.column or "")]

    def _commits(self) -> list[Clue]:
        """Each side of the start has its own limit, so later commits cannot hide earlier ones."""
        repository, since = self.source.settings.repository, self.origin.since or self.end
        if not repository:
            return []
        spans = (self.start, since), (since, self.end)
        return [commit for span in spans for commit in git.commits_between(repository, *span)]

    def _promotions(self) -> Iterator[Clue]:
        protection = self.workspace.store.protection_map()
        reading = {route.model for table in self._way for route in table.routes}
        for model in protection.models if protection else ():
            if model.urn in reading and model.promoted_at:
                text = f"discovery first saw {model.label} in production"
                yield Clue(ClueKind.PROMOTION, text, model.promoted_at)

    def _contracts(self) -> Iterator[Clue]:
        folder = self.workspace.settings.contracts.folder
        for table in self._tables:
            for placed, _ in governing(self.workspace, self.source.name, table):
                at = datetime.fromtimestamp((folder / placed.key).stat().st_mtime, UTC)
                yield Clue(ClueKind.CONTRACT, f"{placed.key}, about {table}, was saved", at)

    def _catalog(self) -> Iterator[Clue]:
        urns = {table.urn: table.name for table in self._way}
        if not (urns and self.workspace.has_datahub):
            return
        with self.workspace.catalog() as catalog:
            entities = catalog.read(urns, ["deprecation"])
        for urn, entity in entities.items():
            if (deprecation := entity.get("deprecation", {})).get("deprecated"):
                note = deprecation.get("note") or "no note"
                yield Clue(ClueKind.DEPRECATION, f"{urns[urn]} is deprecated in DataHub: {note}")

    def _cases(self) -> Iterator[Clue]:
        """What people decided when the same column changed before. The latest comes first."""
        store = self.workspace.store
        cases = (
            case for table in self._tables for case in store.cases.on_table(self.source.name, table)
        )
        for case in sorted(cases, key=lambda each: each.opened_at, reverse=True):
            earlier = next((o for o in case.origins if o.place == self.origin.place), None)
            decided = [e for e in case.history if e.actor not in (BACKSTAY, *AgentName)]
            if earlier and decided and not case.status.is_open:
                text = f"{case.id}, in which {earlier.change}. {decided[-1]}"
                yield Clue(ClueKind.DECISION, text, decided[-1].at, decided[-1].actor)
