"""What drift does on its way to a model, with lineage from DataHub and no dbt."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from backstay.domain.case import Case
from backstay.domain.protection import DbtModel, ProtectedTable
from backstay.domain.rebuild import Rebuild
from backstay.domain.schema import TableName
from backstay.tools.datahub.lineage import LINKED
from backstay.tools.dbt import runs
from backstay.workflows.drift.scan import check_source
from tests.support import catalogs, workspace

pytestmark = catalogs("lite")
COLUMNS = {"id": "INTEGER", "amount": "DOUBLE PRECISION"}
BUILD = "drop table if exists mart; create table mart as select {} from t"


@pytest.fixture
def raw(database, hub):
    database.run("create table t(id int, amount float8); insert into t values (1, 1.5)")
    return hub.table("public.t", COLUMNS)


def found(cli):
    return [(f["kind"], f["table"], f["severity"]) for f in cli.json("scan")["findings"]]


def statuses(cli):
    return [(case["table"], case["status"]) for case in cli.json("cases", "--all")["cases"]]


@pytest.mark.parametrize(
    ("new_type", "before", "after", "severity"),
    [
        ("text", "amount from t", "amount::float8 from t", "low"),
        ("text", "amount::numeric from t", "amount::numeric from t", "low"),
        ("text", "max(amount) from t", "max(amount::float8) from t", "low"),
        # Each of these gives the old type, but not the old values.
        ("text", "max(amount) from t", "max(amount)::float8 from t", "high"),
        ("int", "amount from t", "amount::float8 from t", "high"),
        ("varchar(3)", "amount from t", "amount::float8 from t", "high"),
        ("text", "id from t where amount > 1", "id from t where amount > '1'", "high"),
        (
            "text",
            "amount from t order by amount",
            "amount::float8 from t order by t.amount",
            "high",
        ),
    ],
)
def test_a_new_type_is_absorbed_only_where_the_old_values_come_back(
    new_type, before, after, severity, raw, hub, database, cli
):
    database.run(f"create view v as select {before}")
    hub.model("fraud", [hub.view("public.v", [raw])])
    assert found(cli) == []
    database.run(f"drop view v; alter table t alter amount type {new_type}")
    database.run(f"create view v as select {after}")
    assert found(cli)[0] == ("type_changed", "t", severity)


@pytest.mark.parametrize(("using", "severity"), [("amount::text", "low"), ("amount * 100", "high")])
def test_a_cast_back_does_not_absorb_values_that_were_computed_anew(
    using, severity, raw, hub, database, cli
):
    database.run("create view v as select amount from t")
    hub.model("fraud", [hub.view("public.v", [raw])])
    cli.json("audit", "install", "--source", database.url(), "--reader", "monitor", code=0)
    assert found(cli) == []
    migration = f"""drop view v; alter table t alter amount type text using {using};
        create view v as select amount::float8 from t;"""
    Path("change.sql").write_text(migration)
    predicted = cli.json("check-migration", "change.sql", "--source", database.url())["findings"]
    database.send(migration)
    assert found(cli) == [("type_changed", "t", severity)]
    assert [finding["severity"] for finding in predicted] == [severity]


@pytest.mark.parametrize("new_type", ["bigint", "float8"])
def test_a_rename_is_not_absorbed_if_another_column_takes_the_name(
    new_type, raw, hub, database, cli
):
    view = "drop view if exists v; create view v as select amount from t"
    database.run(view)
    hub.model("fraud", [hub.view("public.v", [raw])])
    assert found(cli) == []
    database.run(f"alter table t rename amount to old; alter table t add amount {new_type}")
    assert found(cli)[0] == ("column_renamed", "t", "high")
    database.run(view)
    assert found(cli)[0] == ("column_renamed", "t", "high")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_case_waits_for_a_mart_only_if_it_was_loaded_during_the_drift(
    is_loaded, raw, hub, database, cli
):
    database.run(f"{BUILD.format('*')}; grant select on mart to monitor")
    hub.model("fraud", [hub.table("public.mart", COLUMNS, upstreams=[raw])])
    assert found(cli) == []
    database.run("alter table t alter amount type bigint using amount * 100")
    assert len(found(cli)) == 1
    database.run(f"insert into mart select * from t where {is_loaded}")
    database.run("alter table t alter amount type float8 using amount / 100.0")
    database.run("insert into mart table t")
    assert found(cli) == found(cli) == []
    assert statuses(cli) == [("t", "escalated" if is_loaded else "resolved")]
    database.run("truncate mart; insert into mart table t")
    assert (found(cli), statuses(cli)) == ([], [("t", "resolved")])


def test_a_rename_is_absorbed_by_a_table_only_once_that_is_rebuilt(raw, hub, database, cli):
    database.run(BUILD.format("id, amount"))
    hub.model("fraud", [hub.table("public.mart", COLUMNS, upstreams=[raw])])
    assert found(cli) == []
    database.run("alter table t rename amount to total")
    assert found(cli) == [("column_renamed", "t", "high")]
    database.run(BUILD.format("id, total as amount"))
    assert found(cli) == found(cli) == [("column_renamed", "t", "low")]
    database.run(BUILD.format("*"))
    assert found(cli) == [("column_renamed", "t", "high")]


def test_a_case_waits_for_a_mart_that_took_the_drift_between_two_scans(raw, hub, database, cli):
    database.run(BUILD.format("*"))
    hub.model("fraud", [hub.table("public.mart", COLUMNS, upstreams=[raw])])
    assert found(cli) == []
    database.run("alter table t alter amount type text")
    assert len(found(cli)) == 1
    database.run(f"{BUILD.format('*')}; alter table t alter amount type float8 using 1.5")
    assert "Rebuild public.mart." in cli("scan").out
    assert statuses(cli) == [("t", "escalated")]
    # Other drift in the mart is no part of that case.
    database.run("alter table mart drop id")
    cli("scan")
    assert statuses(cli) == [("t", "escalated"), ("mart", "investigating")]
    database.run(BUILD.format("*"))
    assert found(cli) == [] and {status for _, status in statuses(cli)} == {"resolved"}


def test_a_harmless_change_upstream_hides_no_serious_one(raw, hub, database, cli):
    database.run(BUILD.format("*"))
    hub.model("fraud", [hub.table("public.mart", COLUMNS, upstreams=[raw])])
    assert found(cli) == []
    database.run(f"alter table t alter id type bigint; {BUILD.format('id::text, amount')}")
    assert found(cli) == [("type_changed", "mart", "high"), ("type_changed", "t", "low")]


def test_a_service_gives_a_cascade_time_whatever_its_session_is_called(
    raw, hub, database, cli, monkeypatch
):
    database.run("create view a as table t; create view b as table a")
    hub.model("fraud", [hub.view("public.b", [hub.view("public.a", [raw])])])
    assert found(cli) == []
    here = workspace()

    def patient_scan():
        patience = timedelta(seconds=5)
        scan = check_source(here, here.sources()[0], here.store.protection_map(), patience).scan
        return len(scan.findings), len(scan.unchecked)

    monkeypatch.setattr(runs, "GRACE", timedelta(hours=1))
    database.run("drop view a cascade; create view a as table t")
    assert patient_scan() == patient_scan() == (0, 1)
    database.run("create view b as table a")
    assert patient_scan() == (0, 0)
    database.run("drop view a cascade; create view a as table t")
    assert patient_scan() == (0, 1)
    monkeypatch.setattr(runs, "GRACE", timedelta(0))
    assert patient_scan() == (1, 0)


def test_only_the_same_edit_of_a_view_counts_as_drift_that_has_returned(
    raw, hub, pinned, database, cli
):
    edit = "create or replace view v as select id from t where id > {}"
    pinned(edit.format(0))

    def status_after(limit):
        database.run(edit.format(limit))
        (plan,) = cli.json("plan")["plans"]
        (case,) = cli.json("cases")["cases"]
        cli.json("apply", plan["id"], "--yes", code=0)
        return case["status"]

    assert list(map(status_after, (5, 7, 5))) == ["investigating", "investigating", "escalated"]


def test_a_link_that_only_datahub_holds_is_kept_across_a_promotion(raw, hub, cli):
    def version(number, **aspects):
        group = {"groups": [hub.urn("mlModelGroup", "fraud")]}
        return hub.model(f"fraud_{number}", mlModelProperties=group, **aspects)

    linked = {"trainingData": [{"dataset": raw, "motivation": LINKED}]}
    first = version(1, mlModelTrainingData=linked)
    cli.json("discover", code=0)
    hub.put(first, globalTags={"tags": []})
    second = version(2)
    (table,) = cli.json("discover", code=0)["tables"]
    assert [route["model"] for route in table["routes"]] == [second]


def test_the_advice_never_tells_anyone_to_rebuild_a_snapshot(hub):
    def table(name, materialization):
        built = DbtModel(name, f"{name}.sql", materialization)
        return ProtectedTable("shop", TableName("s", name), "", False, (), dbt=built)

    rebuilds = Rebuild.of(table("history", "snapshot"), 1), Rebuild.of(table("mart", "table"), 2)
    case = Case("abc", "shop", TableName("s", "raw"), datetime.now(UTC), (), rebuilds=rebuilds)
    assert case.next_step.endswith(
        "check and correct the rows of s.history. Rebuild s.mart, with: dbt run --full-refresh "
        "--select mart+. Then run `backstay cases resolve abc`."
    )
