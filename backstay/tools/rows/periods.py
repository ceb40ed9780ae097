"""A table's time column, as periods."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from psycopg import sql

from backstay.checks.sql_names import column
from backstay.checks.type_names import is_moment, is_zoned
from backstay.domain.errors import QueryError
from backstay.domain.goal import Clock
from backstay.domain.period import Period
from backstay.domain.quarantine import QuarantinePolicy
from backstay.domain.shape import Engine, Field, Shape
from backstay.tools.data_source import DataSource
from backstay.tools.rows.rule_sql import moment_literal


def clock_of(source: DataSource, handling: QuarantinePolicy) -> Clock:
    return Clock(handling.period, ZoneInfo(source.settings.time_zone))


@dataclass(frozen=True)
class Timeline:
    field: Field
    clock: Clock

    @classmethod
    def of(cls, shape: Shape, handling: QuarantinePolicy, clock: Clock) -> "Timeline | None":
        if not handling.time_column:
            return None
        field = shape.needed(handling.time_column)
        if not is_moment(field.type) or (field.type == "date" and clock.period is Period.HOUR):
            raise QueryError(
                f"{field.name} is {field.type}, and cannot be cut into {clock.period}s"
            )
        return cls(field, clock)

    @property
    def moment(self) -> sql.Composable:
        value = column(self.field.name)
        if is_zoned(self.field.type):
            return value
        return sql.SQL("(CAST({} AS timestamp) AT TIME ZONE {})").format(value, self._zone)

    @property
    def period(self) -> sql.Composable:
        """A time with no zone, or the period's number since 1970. `start_of` reads either."""
        zone = "UTC" if self.clock.period is Period.HOUR else self._zone
        if zone == "UTC" and self.field.engine is Engine.TRINO and is_zoned(self.field.type):
            # Trino groups by one whole number in little more than half the time.
            number = sql.SQL("CAST(floor(extract(epoch FROM {}) / {}) AS bigint)")
            return number.format(self.moment, int(self.clock.period.length.total_seconds()))
        local = sql.SQL("{} AT TIME ZONE {}").format(self.moment, zone)
        if zone == self._zone and not is_zoned(self.field.type):
            local = sql.SQL("CAST({} AS timestamp)").format(column(self.field.name))
        return sql.SQL("date_trunc({}, {})").format(self.clock.period.value, local)

    def start_of(self, period: datetime | int) -> datetime:
        if isinstance(period, int):
            return datetime.fromtimestamp(0, UTC) + period * self.clock.period.length
        zone = UTC if self.clock.period is Period.HOUR else self.clock.zone
        return period.replace(tzinfo=zone).astimezone(UTC)

    def between(self, start: datetime, end: datetime) -> sql.Composable:
        first, last = (moment_literal(each, self.field, self._zone) for each in (start, end))
        return sql.SQL("({0} >= {1} AND {0} < {2})").format(column(self.field.name), first, last)

    def in_periods(self, starts: Sequence[datetime]) -> sql.Composable:
        spans: list[list[datetime]] = []
        for start in sorted(starts):
            if not spans or spans[-1][1] != start:
                spans.append([start, start])
            spans[-1][1] = self.clock.shifted(start, 1)
        return sql.SQL("({})").format(sql.SQL(" OR ").join(self.between(*span) for span in spans))

    @property
    def _zone(self) -> str:
        return self.clock.zone.key
