"""What every change to a user's tables must pass, whoever asks for it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from backstay.domain.action import action_of
from backstay.domain.errors import InputError, RefusedError
from backstay.domain.kind import Kind
from backstay.domain.people import require_reason
from backstay.domain.plan import Hazard, HazardKind
from backstay.domain.repair import Decision, Repair, Tier
from backstay.domain.schema import TableName
from backstay.domain.scope import Violation
from backstay.tools.data_source import DataSource
from backstay.tools.postgres.catalog import RelationFilter, read_entries
from backstay.tools.postgres.source import Source
from backstay.workflows.contracts.table_policy import governing
from backstay.workflows.workspace import Workspace

Tiers = Iterable[tuple[TableName, Tier]]


def authorise(
    tiers: Tiers,
    vetoes: Sequence[Violation],
    hazards: Sequence[Hazard],
    accept: Collection[str],
    actor: str,
    reason: str,
) -> Decision:
    """The decision that an executor needs. No flag lifts a veto or the tier `observe`."""
    require_reason(reason)
    kinds = hazard_kinds(accept)
    require_changeable(tiers)
    if vetoes:
        raise RefusedError(vetoes[0].message)
    require_accepted(hazards, kinds)
    return Decision(datetime.now(UTC), actor, reason, True, tuple(hazards))


def require_changeable(tiers: Tiers, advice: str = "") -> None:
    for table, tier in tiers:
        if tier is Tier.OBSERVE:
            refusal = f"The tier of {table} is observe, so Backstay changes nothing there."
            raise RefusedError(f"{refusal} {advice}".strip())


def require_accepted(hazards: Sequence[Hazard], kinds: Collection[HazardKind]) -> None:
    for hazard in hazards:
        if hazard.kind.blocks:
            raise RefusedError(f"{hazard} Such rows cannot be accepted: correct them first.")
    if missing := [hazard for hazard in hazards if hazard.kind not in kinds]:
        flags = " ".join(dict.fromkeys(f"--accept {hazard.kind}" for hazard in missing))
        raise RefusedError(
            f"{' '.join(map(str, missing))} To go ahead anyway, accept each hazard by name (on "
            f"the command line: {flags})."
        )


def hazard_kinds(names: Collection[str]) -> set[HazardKind]:
    try:
        return {HazardKind(name.strip().lower().replace("-", "_")) for name in names}
    except ValueError:
        known = ", ".join(kind for kind in HazardKind if not kind.blocks)
        raise InputError(f"--accept takes one of these at a time: {known}.") from None


def has_baseline_moved(workspace: Workspace, repair: Repair) -> bool:
    if not (action_of(repair.plan).rests_on_baseline and repair.baseline_version):
        return False
    markers = workspace.store.baselines.markers(repair.source)
    return markers[repair.table].version != repair.baseline_version


def plan_tiers(workspace: Workspace, repair: Repair) -> Iterator[tuple[TableName, Tier]]:
    """Of all that the plan changes, under each configured source that is this database."""
    store, scope = workspace.store, repair.plan.scope
    tables = [repair.table, *scope.aliases, *(item.on for item in scope.objects)]
    if repair.plan.adaptation or repair.plan.patch:  # It leaves the producer's tables alone.
        tables = [item.on for item in scope.objects]
    labels = {(f.before, f.after) for f in repair.findings if f.kind is Kind.ENUM_CHANGED}
    for case in store.cases.current(repair.source).values() if scope.enums else ():
        tables += [f.table for f in case.findings if (f.before, f.after) in labels]
    tables = list(dict.fromkeys(tables))
    for source in workspace.configured:
        if source.name == repair.source or _is_same_database(workspace, source, repair, tables):
            for table in tables:
                yield from _tiers_in(workspace, source, table)


def _is_same_database(
    workspace: Workspace, source: DataSource, repair: Repair, tables: Sequence[TableName]
) -> bool:
    """A URL that spells the host another way must not escape the settings."""
    own, theirs = (
        {marker.database for marker in workspace.store.baselines.markers(name).values()} - {None}
        for name in (repair.source, source.name)
    )
    if own and not theirs and repair.source not in workspace.settings.sources:
        theirs = {
            each for table in tables for each in _database_if_observed(workspace, source, table)
        }
    return bool(own & theirs)


def live_tiers(
    workspace: Workspace, source: DataSource, table: TableName
) -> Iterator[tuple[TableName, Tier]]:
    """For rows, which have no baseline that says in which database they are."""
    yield from _tiers_in(workspace, source, table)
    is_url = isinstance(source, Source) and source.name not in workspace.settings.sources
    for other in workspace.configured if is_url else ():
        databases = _database_if_observed(workspace, other, table)
        if databases and databases & _database_of(source, table):
            yield table, Tier.OBSERVE


def _tiers_in(
    workspace: Workspace, source: DataSource, table: TableName
) -> list[tuple[TableName, Tier]]:
    """They all count, so a contract can only be stricter than the settings."""
    try:
        promised = [governed.tier for _, governed in governing(workspace, source.name, table)]
    except InputError as error:
        raise RefusedError(f"The table's tier is unknown. {error}") from None
    return [(table, tier) for tier in (source.tier(table), *promised) if tier]


def _database_if_observed(workspace: Workspace, source: DataSource, table: TableName) -> set[str]:
    """Only a source that forbids the change is worth a connection."""
    is_observed = (table, Tier.OBSERVE) in _tiers_in(workspace, source, table)
    return _database_of(source, table) if is_observed else set()


def _database_of(source: DataSource, table: TableName) -> set[str]:
    """As its server identifies it. Empty if it does not have the table."""
    if not isinstance(source, Source):
        return set()
    with source.reading() as connection:
        return {each.database for each in read_entries(connection, RelationFilter([table]))}
