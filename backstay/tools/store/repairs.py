"""Plans, and what was decided and done about each."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, or_, select

from backstay.domain.case import Status
from backstay.domain.errors import InputError
from backstay.domain.repair import Repair, Stage
from backstay.domain.schema import TableName
from backstay.tools.store.baselines import at
from backstay.tools.store.cases import OPEN
from backstay.tools.store.database import Database, stamp
from backstay.tools.store.tables import cases, repairs
from backstay.tools.system.documents import to_json

_IN_FLIGHT = repairs.c.stage.in_([Stage.APPLYING, Stage.UNDOING])


class Repairs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id_or_prefix: str) -> Repair:
        found = self._database.starting_with(Repair, repairs, id_or_prefix)
        if len(found) != 1:
            problem = "Several plans start with" if found else "There is no plan"
            raise InputError(f"{problem} {id_or_prefix!r}. `backstay plan` gives the ids.")
        return found[0]

    def find(self, plan_id: str) -> Repair | None:
        return next(iter(self._where(repairs.c.id == plan_id)), None)

    def of_case(self, case_id: str) -> list[Repair]:
        return self._where(repairs.c.case_id == case_id)

    def applied_on(self, source: str, table: TableName) -> list[Repair]:
        return self._where(*at(repairs, source, table), repairs.c.stage == Stage.APPLIED)

    def decided_in(self, source: str) -> list[Repair]:
        """Those that have got past being proposed."""
        return self._where(repairs.c.source == source, repairs.c.stage != Stage.PROPOSED)

    def of_cases_since(self, moment: datetime) -> list[Repair]:
        return self._where(cases.c.id == repairs.c.case_id, cases.c.moved_at >= stamp(moment))

    def in_flight(self, source: str) -> list[Repair]:
        return self._where(repairs.c.source == source, _IN_FLIGHT)

    def running_since(self, source: str, moment: datetime) -> list[Repair]:
        """Those whose transaction may have committed after that moment."""
        recent = repairs.c.run_at >= stamp(moment)
        return self._where(repairs.c.source == source, or_(_IN_FLIGHT, recent))

    def awaited(self, source: str) -> list[Repair]:
        """Approved and not yet applied, or with a graph that is paused for them."""
        waits = or_(repairs.c.stage == Stage.APPROVED, repairs.c.has_thread)
        return self._where(repairs.c.source == source, waits)

    def to_follow_up(self, remediating: Collection[str]) -> list[Repair]:
        """Approved, open to a tier's approval in these sources, or paused for a closed case."""
        is_open, stage = cases.c.status.in_(OPEN), repairs.c.stage
        is_reviewed = (cases.c.status == Status.REVIEWED) & (stage == Stage.PROPOSED)
        return self._where(
            cases.c.id == repairs.c.case_id,
            or_(
                is_open & stage.in_([Stage.APPROVED, Stage.APPLYING]),
                is_reviewed & repairs.c.has_thread & repairs.c.source.in_(remediating),
                ~is_open & repairs.c.has_thread,
            ),
        )

    def save(self, repair: Repair) -> None:
        row = {
            "case_id": repair.case,
            "source": repair.source,
            "schema_name": repair.table.schema,
            "table_name": repair.table.name,
            "stage": repair.stage,
            "has_thread": repair.thread is not None,
            "document": to_json(repair),
        }
        with self._database.changing() as connection:
            earlier = self.find(repair.id)
            if earlier is None:
                connection.execute(repairs.insert(), {"id": repair.id, **row})
                return
            if earlier.in_flight:
                row["run_at"] = stamp(datetime.now(UTC))
            connection.execute(repairs.update().where(repairs.c.id == repair.id), row)

    def update(self, plan_id: str, change: Callable[[Repair], Repair]) -> Repair:
        """Apply `change` to the repair as it is now, not as the caller last saw it."""
        with self._database.writing():
            repair = change(self.get(plan_id))
            self.save(repair)
            return repair

    def _where(self, *conditions: ColumnElement[bool]) -> list[Repair]:
        query = select(repairs.c.document).where(*conditions).order_by(repairs.c.number)
        return self._database.documents(Repair, query)
