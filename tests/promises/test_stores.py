"""What a release wrote to disk opens, whole, in every later one."""

import json
import shutil

import pytest
import sqlalchemy
from alembic import command, config

from backstay.agents.graph import Investigator
from backstay.domain.backtest import BacktestRecord
from backstay.domain.baseline import BaselineVersion, SchemaEdit
from backstay.domain.batch import Batch
from backstay.domain.case import Case
from backstay.domain.finding import ScanRecord
from backstay.domain.health import TableHealth
from backstay.domain.history import Status
from backstay.domain.investigation import Event
from backstay.domain.notification import Delivery
from backstay.domain.protection import AllowedModel, ProtectionMap
from backstay.domain.quarantine import Escape, QuarantinedRows
from backstay.domain.repair import Repair
from backstay.domain.schema import Relation
from backstay.domain.watchdog import Assertion, Report, Streak
from backstay.tools.store import tables
from backstay.tools.system.documents import from_json, to_json
from tests.promises.records import releases
from tests.support import ROOT, workspace


def missing(recorded, now, path=""):
    """The places where `now` has lost or changed something."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        keys = recorded.keys() - {"overdue"}  # That follows the clock.
        return [
            p for key in keys for p in missing(recorded[key], now.get(key, ...), f"{path}.{key}")
        ]
    if isinstance(recorded, list) and isinstance(now, list) and len(recorded) == len(now):
        return [p for pair in zip(recorded, now, strict=True) for p in missing(*pair, path)]
    return [] if recorded == now else [path]


@pytest.fixture
def opened(release, store, cli):
    """The release's store, in SQLite as it was written or in PostgreSQL with the same rows."""
    cli.configure("sources.shop", url="postgresql:///unused")
    shutil.copytree(release, ".backstay")
    if store:
        _copy_into(store)
    return workspace().store


def _copy_into(database):
    database.run("create schema backstay")
    url = database.url().replace("postgresql:", "postgresql+psycopg:")
    options = {"poolclass": sqlalchemy.NullPool}
    target = sqlalchemy.create_engine(
        url, connect_args={"options": "-csearch_path=backstay"}, **options
    )
    source = sqlalchemy.create_engine("sqlite:///.backstay/state.db", **options)
    with source.connect() as old, target.begin() as new:
        settings = config.Config(attributes={"connection": new})
        settings.set_main_option("script_location", str(ROOT / "backstay/tools/store/migrations"))
        command.upgrade(settings, old.scalar(sqlalchemy.text("select * from alembic_version")))
        (then := sqlalchemy.MetaData()).reflect(new)
        for table in then.sorted_tables:
            new.execute(table.delete())
            if rows := old.execute(table.select()).mappings().all():
                new.execute(table.insert(), rows)


@releases
def test_an_earlier_store_shows_all_that_it_did(release, opened, cli):
    for line, recorded in json.loads((release / "shown.json").read_text()).items():
        assert missing(recorded, cli.json(*line.split(), code=0)) == [], line


LATER = (tables.allowed_models, tables.backtests)
DOCUMENTS = {
    tables.allowed_models: AllowedModel,
    tables.protection_map: ProtectionMap,
    tables.baseline_versions: BaselineVersion,
    tables.baselines: Relation,
    tables.scans: ScanRecord,
    tables.deliveries: Delivery,
    tables.streaks: Streak,
    tables.assertions: Assertion,
    tables.cases: Case,
    tables.events: Event,
    tables.repairs: Repair,
    tables.schema_edits: SchemaEdit,
    tables.reports: Report,
    tables.batches: Batch,
    tables.goals: TableHealth,
    tables.quarantined_rows: QuarantinedRows,
    tables.escapes: Escape,
    tables.backtests: BacktestRecord,
}


@releases
def test_each_of_its_documents_is_read_with_every_field(opened):
    assert set(DOCUMENTS) == {t for t in tables.metadata.sorted_tables if "document" in t.c}
    with opened.database.reading() as connection:
        for table, kind in DOCUMENTS.items():
            documents = connection.scalars(sqlalchemy.select(table.c.document)).all()
            assert documents or table in LATER, table.name
            for text in documents:
                again = to_json(from_json(kind, text))
                assert missing(json.loads(text), json.loads(again)) == [], table.name


@releases
def test_its_cases_plans_and_goals_are_found_as_if_they_had_been_saved_today(opened):
    def found():
        with opened.database.reading() as connection:
            words = connection.execute(sqlalchemy.select(tables.cases.c["id", "words"]))
            parts = tables.case_damages, tables.case_decisions, tables.goals.c["id", "standing"]
            parts += (tables.plan_outcomes,)
            rows = [set(connection.execute(sqlalchemy.select(part))) for part in parts]
            return {key: set(text.split()) for key, text in words}, *rows

    migrated = found()
    for case in opened.cases.with_status(list(Status)):
        opened.cases.save(case)
        for repair in opened.repairs.of_case(case.id):
            opened.repairs.save(repair)
    for health in opened.goals.all():
        opened.goals.save(health)
    assert all(migrated) and migrated == found()


@releases
def test_its_paused_investigation_is_still_there_to_be_decided(release, cli):
    shutil.copytree(release, ".backstay")
    store = workspace().store
    repair, *_ = (each for each in store.repairs.awaited("shop") if each.thread)
    with store.database.checkpoints() as saver:
        state = Investigator(saver).progress(repair.thread)
    assert (state.awaits_decision, state.plan.id, len(state.reports)) == (True, repair.id, 5)
    assert cli.json("reject", repair.id, "--reason", "No.", code=0)["stage"] == "rejected"
