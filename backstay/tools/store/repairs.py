"""Plans, and what was decided and done about each."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime

from sqlalchemy import func, or_, select

from backstay.domain.history import BACKSTAY, Status
from backstay.domain.repair import Repair, Stage, TrackRecord
from backstay.domain.schema import TableName
from backstay.tools.store.cases import OPEN
from backstay.tools.store.database import stamp
from backstay.tools.store.records import Condition, NotFound, Records, at, documents, place
from backstay.tools.store.tables import cases, plan_outcomes, repairs
from backstay.tools.system.documents import to_json

_IN_FLIGHT = repairs.c.stage.in_([Stage.APPLYING, Stage.UNDOING])
_NOT_FOUND = NotFound(
    "There is no plan", "Several plans start with", "`backstay plan` gives the ids."
)


class Repairs(Records):
    def get(self, id_or_prefix: str) -> Repair:
        return self._by_id(Repair, repairs, id_or_prefix, _NOT_FOUND)

    def find(self, plan_id: str) -> Repair | None:
        return next(iter(self._where(repairs.c.id == plan_id)), None)

    def of_case(self, case_id: str) -> list[Repair]:
        """Without the alternatives that nobody has taken up."""
        return [each for each in self._where(repairs.c.case_id == case_id) if not each.is_on_offer]

    def alternatives(self, case_id: str) -> list[Repair]:
        return [each for each in self._where(repairs.c.case_id == case_id) if each.is_on_offer]

    def followed(self, source: str) -> list[Repair]:
        """The adaptations that have not ended, and the online repairs that are partly done."""
        return self._where(repairs.c.is_followed, repairs.c.source == source)

    def members_of(self, repair: Repair) -> list[Repair]:
        """Itself, and for a plan of several tables, the parts that stand for the others."""
        return [repair, *(self.get(part.id) for part in repair.plan.parts)]

    def applied_on(self, source: str, table: TableName) -> list[Repair]:
        return self._where(*at(repairs, source, table), repairs.c.stage == Stage.APPLIED)

    def decided_in(self, source: str) -> list[Repair]:
        """The plans that a person or a tier has decided on."""
        return self._where(repairs.c.source == source, repairs.c.stage != Stage.PROPOSED)

    def track_records(self, moment: datetime) -> list[TrackRecord]:
        """Of the cases that have moved since then, without the plans that moved rows."""
        own = plan_outcomes.c
        key = own.source, own.schema_name, own.table_name, own.playbooks
        counts = (func.count().filter(each) for each in (own.is_upheld, own.is_unasked))
        query = select(*key, func.count(), *counts).group_by(*key)
        rows = self._rows(query.where(cases.c.id == own.case_id, cases.c.moved_at >= stamp(moment)))
        return [TrackRecord(source, TableName(a, b), *rest) for source, a, b, *rest in rows]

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
            **place(repair.source, repair.table),
            "stage": repair.stage,
            "has_thread": repair.thread is not None,
            "is_followed": repair.is_followed,
            "document": to_json(repair),
        }
        with self._database.changing() as connection:
            connection.execute(plan_outcomes.delete().filter_by(plan_id=repair.id))
            if outcome := _outcome(repair):
                connection.execute(plan_outcomes.insert(), outcome)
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

    def _where(self, *conditions: Condition) -> list[Repair]:
        return self._documents(Repair, documents(repairs, *conditions).order_by(repairs.c.number))


def _outcome(repair: Repair) -> dict[str, object] | None:
    has_run = repair.stage in (Stage.APPLIED, Stage.UNDONE) and not repair.plan.rows_moved
    if not (has_run or repair.stage is Stage.REJECTED):
        return None
    return {
        "plan_id": repair.id,
        "case_id": repair.case,
        **place(repair.source, repair.table),
        "playbooks": "+".join(repair.plan.playbooks),
        "is_upheld": repair.stage is Stage.APPLIED,
        "is_unasked": any(each.actor == BACKSTAY for each in repair.decisions[-1:]),
    }
