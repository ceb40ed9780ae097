"""`backstay protect`: try a model on its table's rows, allow it, and note what is normal now."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from backstay.checks.goals.sketches import RowSample
from backstay.domain.errors import InputError, NotScoredError, QueryError, UnavailableError
from backstay.domain.health import TableHealth
from backstay.domain.protection import Model
from backstay.domain.quarantine import QuarantinePolicy
from backstay.domain.schema import TableName
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.samples import first_rows
from backstay.tools.schema.inspection import inspect_source
from backstay.tools.scoring.scorer import ModelScorer
from backstay.workflows.damage.scorers import scorer_for
from backstay.workflows.goals.check_goals import start_watching
from backstay.workflows.goals.watched_tables import WatchedTable
from backstay.workflows.lineage.protect import ProtectRequest, proposed, save
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class ProtectResult:
    model: Model
    health: TableHealth
    # Why it cannot be run, if it cannot.
    problem: str | None


def protect(workspace: Workspace, request: ProtectRequest) -> ProtectResult:
    allowed, part = proposed(workspace, request)
    table = max(part.tables, key=lambda each: sum(map(len, part.features_in(each).values())))
    sources = {source.name: source for source in workspace.data_sources(request.source)}
    if not (source := sources.get(table.source)):
        raise InputError(f"{allowed.name} reads from {table.source}. Give its URL with --source.")
    model, columns = next(iter(part.features_in(table).items()))
    timeline, rows = _sample(workspace, source, table.name, columns, allowed.time_column)
    if timeline:  # The time column is stored as the table spells it.
        allowed = replace(allowed, time_column=timeline.field.name)
    workspace.say(f"Trying {model.name} on {len(rows):,} rows of {table.name}")
    with closing(scorer_for(model, columns, allowed, workspace.settings)) as scorer:
        problem = _problem_with(scorer, rows)
    save(workspace, allowed, part)
    # Its tables get their baselines now, and not at the next scan.
    inspect_source(source, workspace.store, workspace.store.protection_map())
    return ProtectResult(model, start_watching(workspace, source, table.name), problem)


def _sample(
    workspace: Workspace,
    source: DataSource,
    table: TableName,
    columns: Sequence[str],
    time: str | None,
) -> tuple[Timeline | None, RowSample]:
    try:
        with open_reader(source, workspace.settings.contracts.timeout_seconds) as reader:
            shape = reader.readable(table.name, table.schema)
            watched = WatchedTable(source, table, handling=QuarantinePolicy(time))
            try:
                timeline = Timeline.of(shape, watched.handling, watched.clock)
            except QueryError as error:
                advice = "Give --time a date or timestamp column, or `none`."
                raise InputError(f"{error}. {advice}") from None
            return timeline, first_rows(reader, shape, list(map(shape.needed, columns)))
    except QueryError as error:
        raise UnavailableError(f"{error}. Check that the role may read it.") from None


def _problem_with(scorer: ModelScorer, rows: RowSample) -> str | None:
    try:
        predictions = scorer.predict(rows.columns)
    except NotScoredError as error:
        return str(error)
    if predictions and all(each is None for each in predictions):
        return f"it raises an error on every row ({scorer.last_refusal[-400:]})"
    return None
