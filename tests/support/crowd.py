"""Fills a store with many models and cases, without a database or a catalog behind them."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import cycle

from backstay.checks.goals import BAD_SHARE, LEVELS, TOP, UNSEEN
from backstay.domain.case import Case
from backstay.domain.finding import AffectedModel, Certainty, Finding, ScanRecord, Severity
from backstay.domain.goal import Goal
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.history import BACKSTAY, OPENED, Status
from backstay.domain.incident import Incident, IncidentState
from backstay.domain.investigation import AgentName, AgentReport, Investigation
from backstay.domain.kind import Kind
from backstay.domain.protection import LineagePath, Model, Owner, ProtectedTable, ProtectionMap
from backstay.domain.schema import Column, Relation, TableName
from backstay.domain.series import Point, Series
from backstay.tools.store.baselines import Pin

SOURCE = "shop"


def model(number):
    owner = Owner(f"urn:li:corpuser:owner{number}", f"owner{number}")
    name = f"model_{number}"
    return Model(f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,{name},PROD)", name, (owner,))


def table(number, models, reader=None):
    """`reader` is the number of the table that stands between it and the models."""
    name, between = TableName("public", f"t{number}"), [f"public.t{reader}"] * (reader is not None)
    routes = tuple(
        LineagePath(m.urn, (str(name), *between, m.name), ("a",), is_direct=not between)
        for m in models
    )
    urn = f"urn:li:dataset:(urn:li:dataPlatform:postgres,shop.{name},PROD)"
    return ProtectedTable(SOURCE, name, urn, False, routes)


def case(number, severity=Severity.HIGH, models=(), column="a", on=None):
    """Newly opened. A higher number is a later case."""
    dataset = on or table(number, models)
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


def fill(store, models, cases, tables=None):
    """A tenth of the cases are open, and they reach half the models.

    A model's tables form a tree, in which each reads three others.
    """
    everyone, now = [model(number) for number in range(models)], datetime.now(UTC)
    readers = [[everyone[number % models]] for number in range(cases)]
    tables = tuple(
        table(n, readers[n], (n // models - 1) // 3 * models + n % models if n >= models else None)
        for n in range(tables or cases)
    )
    pins = [Pin(t.name, Relation(t.name, (Column("a", "integer"),))) for t in tables]
    said = Investigation(tuple(AgentReport(name, "scripted", "word " * 400) for name in AgentName))
    with store.transaction():
        store.save_protection_map(ProtectionMap(now, tuple(everyone), tables))
        store.baselines.move(SOURCE, pins, actor=BACKSTAY, reason="first")
        store.activity.record_scan(ScanRecord(SOURCE, now, now))
        for number, severity in zip(range(cases), cycle(Severity)):
            is_open = number < cases // 5 and number % models < models // 2
            made = case(number, severity, readers[number], on=tables[number % len(tables)])
            made = made.moved(Status.REVIEWED if is_open else Status.RESOLVED, "ana", "Seen.")
            state = IncidentState.ACTIVE if is_open else IncidentState.RESOLVED
            incident = Incident(f"urn:li:incident:backstay-{made.id}", state, pending=False)
            store.cases.save(replace(made, investigation=said, incident=incident, current=is_open))


def with_features(store, features, days=182):
    """Gives every model so many features that meet their goals, and the first one a history."""
    protection, names = store.protection_map(), tuple(f"f{n}" for n in range(features))
    kinds, chance = (Kind.COMPLETENESS, Kind.STABLE_DISTRIBUTION), random.Random(0)
    goals = [Goal(kind, (name,), is_inferred=True) for name in names for kind in kinds]

    def figures(goal):
        if goal.kind is Kind.COMPLETENESS:
            return {BAD_SHARE: chance.uniform(0, 0.01)}
        return {name: chance.gauss(50, 2) for name in LEVELS} | dict.fromkeys((TOP, UNSEEN), 0.01)

    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    starts = (today - timedelta(days=ago) for ago in range(days, 0, -1))
    series = Series("", tuple(Point(at, 900, {g.name: figures(g) for g in goals}) for at in starts))
    models = tuple(replace(each, signature=names) for each in protection.models)
    tables = tuple(
        replace(each, routes=tuple(replace(route, columns=names) for route in each.routes))
        for each in protection.tables
    )
    with store.transaction():
        store.save_protection_map(replace(protection, models=models, tables=tables))
        for number, each in enumerate(tables[: len(models)]):
            health = TableHealth(SOURCE, each.name, "", tuple(GoalHealth(g, 100) for g in goals))
            store.goals.save(health, None if number else series)
