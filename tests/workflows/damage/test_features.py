"""A model's features, watched with no contract. Most tests run the model behind an endpoint."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from tests.support import eventually, workspace
from tests.support.http_server import LoopbackServer

TABLE = """
select setseed(0.1);
create table payments as
select n as id, current_date - 1 - n % 35 + time '12:00' as loaded_at,
  date '1990-01-01' + n as born,
 round((10 + 90 * random())::numeric, 2)::float8 as amount, (1 + 5 * random())::int as items,
  (array['north', 'south', 'west'])[1 + floor(3 * random())] as region,
  'private-' || n || '@example.com' as email
from generate_series(1, 7000) n;
alter table payments add primary key (id);
"""
YESTERDAY = "loaded_at >= current_date - 1"
SPEND = """
create view spend as select id % 500 as customer_id, max(amount) as amount, min(items) as items,
  min(region) as region from payments where id <= 1500 group by 1;
"""


class Rule(LoopbackServer):
    """Flags an amount over 80. It ignores the items, and knows three regions."""

    def handle(self, method, path, headers, body):
        rows = pd.DataFrame(**body["dataframe_split"])
        if not rows.region.isin(["north", "south", "west"]).all():
            return 400, {}
        return 200, {"predictions": (rows.amount.astype(float) > 80).tolist()}


@pytest.fixture
def protect(database, cli):
    database.run(f"set timezone = 'UTC'; {TABLE}")
    cli.configure("sources.shop", url=database.url())
    with Rule() as server:
        given = "fraud", "--endpoint", server.url, "--features", "amount,items,region"
        yield lambda table="payments", *more: cli.json(
            "protect", *given, "--reads", table, *more, code=0
        )


def change(database, assignment, rows=YESTERDAY):
    database.run(f"set timezone = 'UTC'; update payments set {assignment} where {rows}")


def findings(cli, code):
    return {(f["kind"], f["column"]): f for f in cli.json("sense", code=code)["findings"]}


def cases(cli):
    return cli.json("cases", "list")["cases"]


def test_a_fault_alerts_with_its_damage_and_a_correction_resolves_it(
    protect, database, cli, webhook, model
):
    assert protect()["time"] == "loaded_at"
    (table,) = cli.json("sense", code=0)["tables"]
    assert len(table["goals"]) == 9 and {goal["status"] for goal in table["goals"]} == {"met"}
    assert all(goal["accepts"] for goal in table["goals"][:-1])
    assert "Profiling" not in cli("sense", "--if-due").err
    true = float(
        database.value(
            f"set timezone = 'UTC'; select avg((amount <= 80)::int) from payments where {YESTERDAY}"
        )
    )

    change(database, "amount = amount * 100, items = items * 1000")
    found = findings(cli, 1)
    amount = found.pop(("stable_distribution", "amount"))
    assert (amount["severity"], amount["looks_natural"]) == ("critical", False)
    assert amount["damage"]["columns"] == {"amount": pytest.approx(true), "items": 0}
    assert amount["damage"]["interval"][0] < true < amount["damage"]["interval"][1]
    assert [each["severity"] for each in found.values()] == ["low"]
    said = f"{true:.0%} of predictions changed for fraud"
    ((_, message),) = webhook.received
    assert said in message["message"] and "multiplied by 100" in message["message"]

    case = cli.respond()
    assert said in cli("cases", "show", case["id"]).out.replace("\n", " ")
    assert any(said in request.prompt for request in model.requests)
    assert (case["plan"]["playbooks"], case["incident"]) == (["hand_over"], None)
    change(database, "amount = amount / 100, items = items / 1000")
    assert findings(cli, 0) == {} and cases(cli) == []


def test_a_harmless_change_goes_into_the_digest_until_it_does_harm(protect, database, cli, webhook):
    protect()
    change(database, "items = items * 1000")
    (finding,) = findings(cli, 0).values()
    assert (finding["severity"], finding["damage"]["changed"]) == ("low", 0)
    assert webhook.received == []
    cli.json("notify", code=0)
    assert webhook.told() == [("fallback", "Backstay")]

    change(database, "amount = null", f"{YESTERDAY} and id % 2 = 0")
    findings(cli, 1)
    assert webhook.told()[1:] == [("fallback", "Goal")] and len(cases(cli)) == 1


def test_rows_that_the_model_refuses_are_damage_of_their_own(protect, database, cli):
    protect()
    change(database, "region = upper(region)", f"{YESTERDAY} and id % 2 = 0")
    damage = findings(cli, 1)["stable_distribution", "region"]["damage"]
    assert damage["errors"] == damage["changed"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("assignment", ["items = items * 1000", "amount = amount * 100"])
def test_what_a_person_dismisses_is_normal_from_then_on(protect, database, cli, assignment):
    protect()
    change(database, assignment)
    cli.json("sense")
    cli.json("cases", "dismiss", cases(cli)[0]["id"], "--reason", "Meant.", code=0)
    database.run(
        f"insert into payments select id + 9000, loaded_at + '12 hours', born, amount, items, "
        f"region from payments where {YESTERDAY}"
    )
    assert findings(cli, 0) == {} and cases(cli) == []


def test_nan_counts_as_missing(protect, database, cli):
    protect()
    change(database, "amount = 'NaN'")
    finding = findings(cli, 1)["stable_distribution", "amount"]
    assert "missing" in finding["note"] and finding["damage"]["changed"] == pytest.approx(
        0.22, abs=0.08
    )


def test_rewritten_history_is_caught_by_scoring_the_same_keys_again(protect, database, cli):
    protect()
    findings(cli, 0)
    database.run("delete from payments where loaded_at < current_date - 32")
    findings(cli, 0)
    change(database, "amount = 110 - amount", "loaded_at < current_date - 4")
    for _ in range(2):
        (finding,) = findings(cli, 1).values()
    assert finding["kind"] == "stable_history" and "amount in" in finding["note"]
    assert finding["damage"]["changed"] == pytest.approx(0.42, abs=0.06)
    change(database, "amount = round((110 - amount)::numeric, 2)", "loaded_at < current_date - 4")
    assert findings(cli, 0) == {} and cases(cli) == []


def test_a_table_that_is_rebuilt_whole_is_compared_with_its_earlier_runs(protect, database, cli):
    change(database, "loaded_at = now()", "true")
    assert protect()["time"] is None
    assert findings(cli, 3) == {}  # It is still learning.
    change(database, "amount = amount + 0.01", "true")
    assert findings(cli, 3) == {}
    change(database, "amount = amount * 100", "true")
    found = findings(cli, 1)
    assert found.keys() == {("stable_distribution", "amount"), ("stable_history", None)}
    for finding in found.values():
        assert finding["damage"]["changed"] == pytest.approx(0.78, abs=0.05)
    assert "no time column" in cli.json("backtest", code=3)["errors"][0]


def test_a_late_load_is_awaited_and_a_stalled_one_is_not(protect, database, cli):
    database.run("delete from payments where loaded_at >= current_date - 1")
    protect()
    assert findings(cli, 0) == {}
    database.run("delete from payments where loaded_at >= current_date - 3")
    cli.json("protect", "fraud", "--remove", code=0)
    assert "No protected model" in cli.json("sense", code=2)["error"]
    protect()
    assert ("freshness", None) in findings(cli, 1)


def test_the_store_holds_no_rows(protect, cli):
    protect("payments", "--features", "amount,items,region,email")
    findings(cli, 0)
    stored = b"".join(file.read_bytes() for file in Path(".backstay").glob("state.db*"))
    assert b"north" in stored and b"private-" not in stored


@pytest.mark.parametrize(("using", "restored"), [("amount", 1), ("amount * 0.5", 0.25)])
def test_drift_has_its_damage_and_the_rehearsal_says_what_a_plan_restores(
    protect, database, cli, using, restored
):
    database.run(f"update payments set amount = amount + 15; {SPEND}")
    protect("spend")
    database.run(
        f"drop view spend; alter table payments alter amount type text using {using}; {SPEND}"
    )
    (finding,) = cli.json("scan", code=1)["findings"]
    assert finding["damage"]["changed"] > 0.01 and finding["damage"]["rows"] == 500
    assert cli("sense").code in (1, 3)
    assert len(cases(cli)) == 1

    (plan,) = cli.json("plan")["plans"]
    (left,) = plan["damage_left"]
    assert 1 - left["changed"] == pytest.approx(restored, abs=0.15 * (restored < 1))
    assert ("It restores 100% of predictions" in plan["rehearsal"]) == (restored == 1)
    assert cli.json("apply", plan["id"], "--yes", code=0)["case"]["damage_left"] == [left]
    assert (("stable_history", None) in findings(cli, 3 if restored == 1 else 1)) == (restored < 1)


def test_a_renamed_feature_stops_every_prediction_and_its_plan_restores_them(
    protect, database, cli
):
    protect()
    database.run("alter table payments rename amount to total")
    (finding,) = cli.json("scan", code=1)["findings"]
    assert (finding["damage"]["changed"], finding["damage"]["errors"]) == (1, 1)
    assert cli.json("plan")["plans"][0]["damage_left"][0]["changed"] == 0


def test_a_discovered_model_is_watched_at_once_and_run_only_once_it_is_allowed(
    mlflow, database, cli
):
    database.run(f"set timezone = 'UTC'; {TABLE}")
    rows = pd.DataFrame({"amount": range(10, 100), "items": 3.0}, dtype=float)
    mlflow.register(
        "fraud", list(rows), dataset="public.payments", rows=rows.assign(y=rows.amount > 80)
    )
    cli.configure("mlflow", uri=mlflow.uri)
    cli.configure("sources.shop", url=database.url())
    change(database, "amount = amount * 100")
    (finding,) = findings(cli, 1).values()
    assert finding["severity"] == "medium" and finding["damage"]["changed"] is None
    assert "`backstay protect fraud`" in finding["damage"]["reason"]

    assert cli.json("protect", "fraud", code=0)["features"] == ["amount", "items"]
    cli.json("protect", "models:/fraud@champion", "--name", "twin", "--reads", "payments", code=0)
    assert [each["name"] for each in cli.json("discover", code=0)["protected"]] == ["fraud", "twin"]
    (finding,) = findings(cli, 1).values()
    assert [round(each["changed"], 1) for each in finding["damage_by_model"]] == [0.8, 0.8]
    (case,) = workspace().store.cases.open()
    with workspace().catalog() as catalog:
        incident = catalog.read([case.incident.urn], ["incidentInfo"])[case.incident.urn]
    assert "% of predictions changed for fraud" in incident["incidentInfo"]["description"]

    cli.configure("goals", features=False)
    assert "No protected model" in cli.json("sense", code=2)["error"] and cases(cli) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere --reads payments", "has no MLmodel file"),
        ("nowhere", "--reads SCHEMA.TABLE"),
        ("models:/fraud/1 --reads payments", "needs MLflow's address"),
        ("s3://key:secret@bucket/model --reads payments", "without a password"),
        ("fraud --reads missing", "missing is not a table or a view"),
        ("fraud --features amount,colour", "lacks these inputs of the model: colour"),
        ("fraud --time amount", "Give --time a date or timestamp column"),
        ("fraud --time never", "has no column never"),
        ("fraud --python /no/python", "is not a program"),
        ("fraud --endpoint ftp://host", "http:// or https://"),
        (f"fraud --features {','.join(f'f{n}' for n in range(1001))}", "the limit is 1,000"),
        ("other --remove", "other is not protected. These are: fraud"),
    ],
    ids=lambda each: each[:30],
)
def test_a_mistake_names_its_cause_and_changes_nothing(protect, cli, arguments, cause):
    protect()
    store = workspace().store
    before = store.allowed_models.all(), store.protection_map()
    assert cause in cli.json("protect", *arguments.split(), code=2)["error"]
    assert (store.allowed_models.all(), store.protection_map()) == before


def test_the_time_column_can_be_changed(protect, cli):
    protect()
    assert cli.json("protect", "fraud", "--time", "BORN", code=0)["time"] == "born"
    assert cli.json("protect", "fraud", "--time", "none", code=0)["time"] is None
    assert cli.json("sense", code=3)["tables"][0]["time"] is None


def test_a_harmless_rewrite_hides_no_harmful_one_and_new_keys_close_no_case(protect, database, cli):
    protect()
    findings(cli, 0)
    old = "loaded_at < current_date - 4"
    change(database, "amount = round(amount::numeric, 1)", old)
    assert findings(cli, 0)["stable_history", None]["severity"] == "low"
    change(database, "amount = round((110 - amount)::numeric, 2) + 0.01", old)
    assert findings(cli, 1)["stable_history", None]["severity"] == "critical"
    protect("payments", "--features", "amount,items,region,email")
    assert "had not scored" in findings(cli, 1)["stable_history", None]["damage"]["reason"]
    change(database, "id = id + 100000", "true")
    for _ in range(2):
        assert findings(cli, 3) == {} and len(cases(cli)) == 1


def test_drift_in_one_column_leaves_a_fault_in_another_open(protect, database, cli):
    protect()
    change(database, "amount = amount * 100")
    findings(cli, 1)
    database.run("alter table payments alter items type text")
    cli.json("scan", code=1)
    assert ("stable_distribution", "amount") in findings(cli, 1)
    assert sorted(case["check"] for case in cases(cli)) == ["goal", "schema"]


def test_a_period_under_a_case_teaches_its_sound_columns_once(protect, database, cli, monkeypatch):
    from backstay.workflows.goals import check_goals

    protect()
    change(database, "amount = amount * 100")
    findings(cli, 1)
    later = datetime.now(UTC) + timedelta(days=3)
    monkeypatch.setattr(check_goals, "datetime", SimpleNamespace(now=lambda zone: later))
    for _ in range(4):
        assert ("stable_distribution", "amount") in findings(cli, 1)
    (health,) = (goals := workspace().store.goals).all()
    sketches = goals.series("shop", health.table).sketches
    assert (sketches["items"].rows, sketches["amount"].rows) == (7000, 6800)


def test_a_default_is_replaced_by_other_values_than_itself(protect, database, cli):
    change(database, "amount = 0", "id / 35 % 3 = 0")
    protect()
    flagged = (
        f"set timezone = 'UTC'; select avg((amount > 80)::int) from payments where {YESTERDAY}"
    )
    true = float(database.value(flagged))
    change(database, "amount = 0")
    damage = findings(cli, 1)["stable_distribution", "amount"]["damage"]
    assert damage["changed"] == pytest.approx(true, abs=0.05)


def test_rows_that_change_while_the_model_is_down_are_not_taken_for_normal(
    protect, database, cli, monkeypatch
):
    protect("payments", "--time", "none")
    findings(cli, 3)
    change(database, "amount = round((110 - amount)::numeric, 2)", "true")
    with monkeypatch.context() as outage:
        outage.setattr(Rule, "is_down", True)
        assert "did not answer" in cli.json("sense", code=3)["tables"][0]["goals"][-1]["note"]
    assert findings(cli, 1)["stable_history", None]["severity"] == "critical"


def test_the_service_watches_features_with_no_contract(protect, database, cli, model, start):
    protect()
    change(database, "amount = amount * 100")
    start("watch", "--port", 0)
    (case,) = eventually(lambda: [each for each in cases(cli) if each["agents"]])
    assert case["damage"][0]["changed"] > 0.7
