"""How many predictions a correction of values changes back, on the rows that have the fault."""

from collections.abc import Callable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from psycopg import sql

from backstay.checks.damage.fixed_sample import fixed_sample_of, rescored
from backstay.checks.type_names import is_number
from backstay.domain.case import Case
from backstay.domain.damage import Damage, as_percent
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.goal import Clock
from backstay.domain.protection import ProtectedTable
from backstay.domain.quarantine import QuarantinePolicy
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader
from backstay.tools.rows.keyed_rows import draw_keyed_rows, key_of, read_keyed_rows
from backstay.tools.rows.periods import Timeline
from backstay.tools.rows.profile import count_rows
from backstay.tools.rows.reader import Reader
from backstay.workflows.damage.scorers import scorers_for
from backstay.workflows.workspace import Workspace

_ROWS = 2000


def changed_back(
    workspace: Workspace,
    source: DataSource,
    case: Case,
    corrected: Callable[[Reader, ProtectedTable], sql.Composable],
) -> str:
    """In words. No earlier scores exist for these rows, so it is set beside the damage."""
    protection = workspace.store.protection_map()
    table = protection and protection.table(case.source, case.table)
    missed_periods = next((each.missed_periods for each in case.origins if each.inverse), None)
    if not (protection and table and missed_periods and (models := protection.features_in(table))):
        return ""
    features = list(dict.fromkeys(name for own in models.values() for name in own))
    clock = Clock(missed_periods.period, ZoneInfo(source.settings.time_zone))
    try:
        with open_reader(source, workspace.settings.contracts.timeout_seconds) as reader:
            shape = reader.readable(table.name.name, table.name.schema)
            timeline = Timeline.of(shape, QuarantinePolicy(missed_periods.time_column), clock)
            if not (timeline and (key := key_of(reader, shape, missed_periods.time_column))):
                raise QueryError(f"{table.name} has no key")
            within = timeline.in_periods(missed_periods.starts)
            share = _ROWS / max(count_rows(reader, shape, within), 1)
            if not (now := draw_keyed_rows(reader, shape, key, features, within, share)):
                raise QueryError(f"{table.name} has no rows from that time")
            after = read_keyed_rows(reader, corrected(reader, table), key, list(now), features)
            numbers = [name for name in features if is_number(shape.needed(name).type)]
    except (QueryError, UnavailableError) as error:
        return f"It is not known how many predictions it restores: {str(error).rstrip('.')}."
    with scorers_for(workspace, models) as scorers:
        today = datetime.now(UTC)
        sample = fixed_sample_of(now, key, numbers, scorers, today, today)
        worst = f" in the worst {missed_periods.period} alone" * (len(missed_periods.starts) > 1)
        return " ".join(_in_words(rescored(sample, after, each), case, worst) for each in scorers)


def _in_words(back: Damage, case: Case, when: str) -> str:
    if back.changed is None:
        return back.restoration
    text = f"It changes {as_percent(back.changed)} of predictions back for {back.model}, "
    text += f"on {back.rows:,} real rows from that time"
    damage = next((each.changed for each in case.damage if each.model == back.model), None)
    return text + (
        "."
        if damage is None
        else f", where the damage{when} was estimated at {as_percent(damage)}."
    )
