"""`backstay protect`: try a model on its table's rows, allow it, and note what is normal now."""

from contextlib import closing
from dataclasses import dataclass, replace

from backstay.domain.errors import InputError, NotScoredError, QueryError, UnavailableError
from backstay.domain.health import TableHealth
from backstay.domain.protection import AllowedModel, Model, ProtectedTable, ProtectionMap
from backstay.domain.quarantine import QuarantinePolicy
from backstay.tools.engines import open_reader
from backstay.tools.origin import Origin
from backstay.tools.postgres.source import Source
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.samples import first_rows
from backstay.tools.schema.inspection import inspect_source
from backstay.workflows.damage.scorers import scorer_for
from backstay.workflows.goals.check_goals import start_watching
from backstay.workflows.goals.watched_tables import Watched
from backstay.workflows.lineage.protect import Wish, proposed, save
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class Protected:
    model: Model
    health: TableHealth
    # Why it cannot be run, if it cannot.
    problem: str | None


def protect(workspace: Workspace, wish: Wish) -> Protected:
    allowed, part = proposed(workspace, wish)
    table = max(
        (*part.tables, *part.lake_tables), key=lambda t: sum(map(len, part.features_in(t).values()))
    )
    origins = {origin.name: origin for origin in workspace.origins(wish.source)}
    if not (origin := origins.get(table.source)):
        raise InputError(f"{allowed.name} reads from {table.source}. Give its URL with --source.")
    model = next(iter(part.features_in(table)))
    allowed, problem = _tried(workspace, origin, table, part, allowed)
    save(workspace, allowed, part)
    if isinstance(origin, Source):  # Its tables get their baselines now, and not at the next scan.
        inspect_source(origin, workspace.store, workspace.store.protection_map())
    return Protected(model, start_watching(workspace, origin, table.name), problem)


def _tried(
    workspace: Workspace,
    origin: Origin,
    table: ProtectedTable,
    part: ProtectionMap,
    allowed: AllowedModel,
) -> tuple[AllowedModel, str | None]:
    """With the time column as the table spells it."""
    model, columns = next(iter(part.features_in(table).items()))
    try:
        with open_reader(origin, workspace.settings.contracts.timeout_seconds) as reader:
            shape = reader.readable(table.name.name, table.name.schema)
            watched = Watched(origin, table.name, handling=QuarantinePolicy(allowed.time_column))
            try:
                timeline = Timeline.of(shape, watched.handling, watched.clock)
            except QueryError as error:
                raise InputError(
                    f"{error}. Give --time a date or timestamp column, or `none`."
                ) from None
            rows = first_rows(reader, shape, list(map(shape.needed, columns)))
    except QueryError as error:
        raise UnavailableError(f"{error}. Check that the role may read it.") from None
    allowed = replace(allowed, time_column=timeline.field.name) if timeline else allowed
    workspace.say(f"Trying {model.name} on {len(rows):,} rows of {table.name}")
    with closing(scorer_for(model, columns, allowed, workspace.settings)) as scorer:
        try:
            predictions = scorer.predict(rows.columns)
        except NotScoredError as error:
            return allowed, str(error)
    if predictions and all(each is None for each in predictions):
        return allowed, f"it raises an error on every row ({scorer.last_refusal[-400:]})"
    return allowed, None
