"""A reported figure against its own past, by the detector that the goals use."""

from collections.abc import Sequence
from datetime import UTC, datetime

from backstay.checks.gates import GatedTable
from backstay.checks.goals import LEAST_READINGS
from backstay.domain.batch import Batch
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.numbers import as_number
from backstay.domain.result import Result

MOST_BATCHES = 182


def against_history(
    subject: GatedTable, name: str, value: float, batch: Batch, earlier: Sequence[Batch]
) -> Result:
    """`earlier` holds the good batches."""
    known = sorted((each for each in earlier if name in each.kpis), key=_time_of)
    if len(known) < LEAST_READINGS:
        why = f"{name} has {len(known)} of the {LEAST_READINGS} good batches it needs"
        return subject.not_set_up(Kind.KPI_ANOMALY, why, name)
    from backstay.checks.goals.detector import Readings, Scale, bands

    accepted = [_time_of(each) for each in known if _was_anomalous(each, name)]
    history = Readings.of([(_time_of(each), each.kpis[name]) for each in known])
    found = bands(history, Readings.of([(_time_of(batch), value)]), Scale.LEVEL, shifts=accepted)
    note = f"{name} is {value:,.12g}, and its history suggests {as_number(found.expected.item())}"
    holds = abs(found.strength.item()) < 1
    return subject.judged(Kind.KPI_ANOMALY, holds, Severity.MEDIUM, note, name=name)


def _was_anomalous(batch: Batch, name: str) -> bool:
    failed = (result.finding for result in batch.open if result.holds is False)
    return any(each.kind is Kind.KPI_ANOMALY and each.constraint == name for each in failed)


def _time_of(batch: Batch) -> datetime:
    """A backfill runs many days' loads at once, so an id that is a date says more."""
    try:
        named = datetime.fromisoformat(batch.id)
    except ValueError:
        return batch.first_at
    return named if named.tzinfo else named.replace(tzinfo=UTC)
