"""Fills a store with many models and cases, without a database or a catalog behind them."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import cycle

from backstay.domain.case import Case
from backstay.domain.finding import AffectedModel, Certainty, Finding, ScanRecord, Severity
from backstay.domain.history import BACKSTAY, OPENED, Status
from backstay.domain.incident import Incident, IncidentState
from backstay.domain.investigation import AgentName, AgentReport, Investigation
from backstay.domain.kind import Kind
from backstay.domain.protection import LineagePath, Model, Owner, ProtectedTable, ProtectionMap
from backstay.domain.schema import Column, Relation, TableName
from backstay.tools.store.baselines import Pin

SOURCE = "shop"


def model(number):
    owner = Owner(f"urn:li:corpuser:owner{number}", f"owner{number}")
    name = f"model_{number}"
    return Model(f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,{name},PROD)", name, (owner,))


def table(number, models):
    name = TableName("public", f"t{number}")
    routes = tuple(
        LineagePath(m.urn, (str(name), f"features.v{number}", m.name), ("a",)) for m in models
    )
    urn = f"urn:li:dataset:(urn:li:dataPlatform:postgres,shop.{name},PROD)"
    return ProtectedTable(SOURCE, name, urn, False, routes)


def case(number, severity=Severity.HIGH, models=(), column="a"):
    """Newly opened. A higher number is a later case."""
    dataset = table(number, models)
    affected = tuple(AffectedModel(m.urn, m.name, Certainty.CERTAIN) for m in models)
    finding = Finding(
        Kind.TYPE_CHANGED,
        severity,
        dataset.name,
        column,
        "integer",
        "text",
        source=SOURCE,
        models=affected,
    )
    opened = datetime.now(UTC) - timedelta(days=30) + timedelta(minutes=number)
    made = Case(
        f"{number:012x}",
        SOURCE,
        dataset.name,
        opened,
        (finding,),
        dataset=dataset,
        models=tuple(models),
    )
    return made.noting(BACKSTAY, OPENED, made.title)


def fill(store, models, cases):
    """One table for each case. A tenth of the cases are open, and they reach half the models."""
    everyone, now = [model(number) for number in range(models)], datetime.now(UTC)
    readers = [[everyone[number % models]] for number in range(cases)]
    tables = tuple(table(number, readers[number]) for number in range(cases))
    pins = [Pin(t.name, Relation(t.name, (Column("a", "integer"),))) for t in tables]
    said = Investigation(tuple(AgentReport(name, "scripted", "word " * 400) for name in AgentName))
    with store.transaction():
        store.save_protection_map(ProtectionMap(now, tuple(everyone), tables))
        store.baselines.move(SOURCE, pins, actor=BACKSTAY, reason="first")
        store.activity.record_scan(ScanRecord(SOURCE, now, now))
        for number, severity in zip(range(cases), cycle(Severity)):
            is_open = number < cases // 5 and number % models < models // 2
            made = case(number, severity, readers[number])
            made = made.moved(Status.REVIEWED if is_open else Status.RESOLVED, "ana", "Seen.")
            state = IncidentState.ACTIVE if is_open else IncidentState.RESOLVED
            incident = Incident(f"urn:li:incident:backstay-{made.id}", state, pending=False)
            store.cases.save(replace(made, investigation=said, incident=incident, current=is_open))
