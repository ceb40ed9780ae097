"""What a team's days leave in a store, dated as a test or a benchmark needs it."""

from dataclasses import replace
from datetime import timedelta

from backstay.domain.batch import Batch, Gate, GateReport, Profile
from backstay.domain.contract import Move
from backstay.domain.finding import Finding, Severity, stable_id
from backstay.domain.history import Status
from backstay.domain.investigation import AgentName, Event, EventKind, ModelCall
from backstay.domain.kind import Kind
from backstay.domain.notification import Delivery, Grouping
from backstay.domain.plan import Plan, Target
from backstay.domain.quarantine import QuarantinedRows, RowAction, Transfer
from backstay.domain.repair import Decision, Repair, Stage
from backstay.domain.result import Result
from backstay.domain.schema import Relation, TableName
from backstay.domain.scope import Scope
from backstay.domain.watchdog import ContractReport, Report
from tests.support import crowd


def results(count):
    table = TableName("public", "orders")
    found = (Finding(Kind.NULL_RATE, Severity.LOW, table, f"c{n}") for n in range(count))
    return tuple(Result(each, True, Move.RECORD, rows=0, total=10_000) for each in found)


def batch(at, pipeline="orders", rules=1):
    gates = (GateReport(Gate.INTAKE, results(rules)),)
    return Batch(pipeline, at.isoformat(), at, at, gates, profile=Profile(10_000, {"id": "int"}))


def report(at, rules=1):
    contract = ContractReport("orders.yaml", "orders", others=results(rules))
    return Report(stable_id(at.isoformat()), at, (contract,), is_scheduled=True)


def case(number, at, status=Status.RESOLVED):
    made = crowd.case(number, models=[crowd.model(1)]).moved(status, "ana", "Seen.")
    history = tuple(replace(entry, at=at) for entry in made.history)
    return replace(made, opened_at=at, history=history, current=status.is_open)


def send(store, topic, at):
    """Gives the message's number."""
    message = Delivery(topic, Grouping.ALONE, None, at)
    number = store.deliveries.add(message, at)
    store.deliveries.update(number, replace(message, sent_by="mailto"), None)
    return number


def investigated(store, made, steps=1):
    store.cases.save(made)
    store.cases.mark_told(made)
    call = ModelCall(900, 100, 2.0)
    step = Event(made.opened_at, AgentName.DETECTOR, EventKind.MODEL_CALL, "word " * 60, call)
    for _ in range(steps):
        store.cases.add_event(made.id, step)
    return made


def live_a_day(store, number, at, *, batches, rules, steps):
    """A report, the batches, and one case that is investigated, announced and resolved."""
    with store.transaction():
        store.reports.save(report(at, 10 * rules))
        for index in range(batches):
            store.batches.save(batch(at + timedelta(days=index / batches), rules=rules))
        made = investigated(store, case(number, at), steps)
        for topic in (made.id, made.id, "watchdog"):
            send(store, topic, at)


def with_work(store, cases, tables, now):
    """Beside a crowd: a plan for each case, rows in quarantine for one in twenty, and 90 days of
    batches and reports. The last report has twenty rules for one table in twenty.
    """
    decision = Decision(now, "ana", "Seen.", approved=True)
    with store.transaction():
        for number in range(cases):
            made = crowd.case(number, on=crowd.table(number % tables, ()))
            name, words = made.table, "word " * 200
            plan = Plan(stable_id(made.id), ("revert_type",), words, Scope(name), Target(name, ""))
            parts = made.id, made.source, made.findings, Relation(name, ()), 1
            store.repairs.save(Repair(plan, *parts, Stage.APPLIED, (decision,)))
            if number % 20 == 0:
                moved = Transfer(
                    made.id, RowAction.QUARANTINED, now, "ana", "Seen.", rows=9, is_done=True
                )
                rows = QuarantinedRows(
                    made.id, made.source, name, "quarantine_rows", "", now, (moved,)
                )
                store.quarantined_rows.save(rows)
        for hours in range(90 * 24):
            store.batches.save(batch(now - timedelta(hours=hours), rules=20))
        for days in range(1, 90):
            store.reports.save(report(now - timedelta(days=days)))
        names = [f"t{number}" for number in range(0, tables, 20)]
        contracts = (ContractReport(f"{name}.yaml", name, others=results(20)) for name in names)
        store.reports.save(replace(report(now), contracts=tuple(contracts)))
