"""Who may let a plan run, and what becomes of its case."""

import subprocess
import sys

import pytest

from backstay.agents.graph import Investigator
from backstay.tools.postgres import catalog
from tests.support import workspace
from tests.support.scripted_model import choose, reject

RENAMED = [("column_renamed", "t", "a")]


@pytest.fixture
def renamed(store, pinned, database, cli):
    pinned("create table t(a int default 1); insert into t values (1)")
    database.run("alter table t rename a to b")
    return cli.json("plan")["plans"][0]["id"]


def refusal(cli, *arguments):
    outcome = cli.json(*arguments, code=1)
    return outcome.get("reason") or outcome["error"]


def paused_at():
    with workspace().store.database.checkpoints() as saver:
        investigator = Investigator(saver)
        threads = {
            item.config["configurable"]["thread_id"]
            for item in investigator.graph.checkpointer.list(None)
        }
        states = [investigator.graph.get_state({"configurable": {"thread_id": t}}) for t in threads]
    return [node for state in states for node in state.next]


def test_nothing_runs_without_an_approval_on_record(renamed, cli):
    assert "not approved" in refusal(cli, "apply", renamed)
    assert cli.findings() == RENAMED
    cli.json("approve", renamed[:6], "--by", "ana", "--reason", "Agreed.", code=0)
    assert cli.json("plan")["plans"][0]["stage"] == "approved"
    history = cli.json("apply", renamed, code=0)["case"]["history"]
    assert [(entry["action"], entry["actor"]) for entry in history[1:]] == [
        ("approved", "ana"),
        ("applied", "ana"),
        ("resolved", "backstay"),
    ]
    assert "already applied" in refusal(cli, "apply", renamed, "--yes")


def test_yes_does_not_override_a_rejection_even_after_planning_again(renamed, cli):
    cli.json("reject", renamed, "--by", "ana", "--reason", "Writers need it.", code=0)
    assert cli.json("plan")["plans"][0]["id"] == renamed
    assert "ana rejected the plan: Writers need it." in refusal(cli, "apply", renamed, "--yes")
    assert cli.findings() == RENAMED
    cli.json("approve", renamed, code=0)
    cli.json("apply", renamed, code=0)


def test_yes_does_not_override_the_reviewer(renamed, model, cli):
    model.answers["Reviewer"] = [reject("Too risky.")] * 3
    cli.respond()
    assert "Reviewer rejected" in refusal(cli, "apply", renamed, "--yes")


@pytest.mark.parametrize("by_url", [False, True])
def test_observe_changes_nothing_even_after_an_approval(by_url, renamed, database, cli):
    cli.json("approve", renamed, code=0)
    cli.configure("sources.shop.tiers", **{'"public.*"': "remediate", '"Public.T"': "Observe"})
    source = ("--source", database.url()) if by_url else ()
    assert "observe" in refusal(cli, "apply", renamed, "--yes", *source)
    assert cli.findings() == RENAMED


def test_a_hazard_is_accepted_by_name_and_lost_data_keeps_the_case_open(pinned, database, cli):
    pinned("create table t(code varchar(3))")
    database.run("alter table t alter code type int using code::int; insert into t values (12345)")
    (plan,) = cli.json("plan")["plans"]
    assert "cannot restore" in plan["undo"]["summary"]
    apply = ("apply", plan["id"], "--yes", "--accept", "data_not_recoverable", "--accept")
    assert "--accept values_change" in refusal(cli, *apply, "long_lock")
    assert "one of these" in cli.json(*apply, "all", code=2)["error"]
    case = cli.json(*apply, "values_change", code=0)["case"]
    assert (database.value("table t"), cli.findings()) == ("123", [])
    assert [c["status"] for c in cli.json("cases")["cases"]] == ["applied"]
    cli.json("cases", "resolve", case["id"], "--reason", "It was a test row.", code=0)
    assert cli.json("cases")["cases"] == []


def test_rows_that_would_fail_cannot_be_accepted_away(pinned, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t alter a type text; insert into t values ('x')")
    (plan,) = cli.json("plan")["plans"]
    assert "vetoed" in refusal(cli, "apply", plan["id"], "--yes", "--accept", "uncastable_values")
    database.run("update t set a = '1'")
    (plan,) = cli.json("plan")["plans"]
    cli.json("apply", plan["id"], "--yes", code=0)


def test_a_recreated_column_invents_nothing_and_opens_no_case(pinned, database, cli):
    pinned("create table t(id int, cur text default 'USD'); insert into t values (1, 'NOK')")
    database.run("create view v as select cur from t")
    cli.json("pin", "--source", "shop")
    database.run("alter table t drop cur cascade")
    (plan,) = cli.json("plan")["plans"]
    assert "nulls instead of errors" in plan["warnings"][0]
    cli.json("apply", plan["id"], "--yes", "--accept", "data_not_recoverable", code=0)
    database.run("insert into t values (2)")
    assert database.value("select array_agg(cur) from v") == "{NULL,USD}"
    assert cli.findings() == []
    assert [case["status"] for case in cli.json("cases", "--all")["cases"]] == ["applied"]

    assert "data_not_recoverable (1 row)" in refusal(cli, "undo", plan["id"], "--yes")
    cli.json("undo", plan["id"], "--yes", "--accept", "data_not_recoverable", code=0)
    assert cli.findings() == [("column_dropped", "t", "cur")]


def test_the_cast_uses_the_sources_time_zone(pinned, database, cli):
    pinned("create table t(at timestamptz); insert into t values ('2026-06-01 12:00Z')")
    healthy = database.dump()
    database.run("set timezone = 'Europe/Berlin'; alter table t alter at type timestamp")
    cli.configure("sources.shop", time_zone="Europe/Berlin")
    (plan,) = cli.json("plan")["plans"]
    cli.json("apply", plan["id"], "--yes", "--accept", "time_zone_assumed", code=0)
    assert database.dump() == healthy


def test_a_long_lock_is_a_hazard_only_for_a_plan_that_reads_the_rows(renamed, database, cli):
    cli.configure("sources.shop", long_lock_megabytes=0.001)
    assert cli.json("plan")["plans"][0]["hazards"] == []
    database.run("alter table t alter b drop default, alter b type text")
    assert [h["kind"] for h in cli.json("plan")["plans"][0]["hazards"]] == ["long_lock"]


def test_rows_that_cannot_be_read_are_not_taken_for_safe(pinned, database, cli):
    pinned("create table t(a int)", role="monitor")
    database.run("alter table t alter a type text")
    hazards = {hazard["kind"] for hazard in cli.json("plan")["plans"][0]["hazards"]}
    assert hazards == {"rows_unchecked", "unrehearsed"}


def test_a_rehearsal_that_loses_its_connection_says_so_and_can_be_repeated(
    renamed, cli, monkeypatch
):
    isolating = catalog._isolating

    def cut_in_the_shadow(connection, oids, read, deadline):
        def cut(group):
            connection.execute("select pg_terminate_backend(pg_backend_pid())")

        is_shadow = connection.info.user == "backstay_shadow"
        return isolating(connection, oids, cut if is_shadow else read, deadline)

    with monkeypatch.context() as patched:
        patched.setattr(catalog, "_isolating", cut_in_the_shadow)
        (hazard,) = cli.json("plan")["plans"][0]["hazards"]
    assert (hazard["kind"], "terminating connection" in hazard["message"]) == ("unrehearsed", True)
    assert "`backstay plan` tries again" in cli.json("apply", renamed, "--yes", code=1)["reason"]
    assert cli.json("plan")["plans"][0]["hazards"] == []


def test_drift_that_returns_after_a_repair_escalates(renamed, database, model, cli):
    cli.json("apply", renamed, "--yes", code=0)
    database.run("alter table t rename a to b")
    case = cli.respond()
    assert case["status"] == "escalated" and renamed in case["history"][-1]["reason"]
    assert cli.json("plan")["plans"][0]["id"] != renamed


def test_a_paused_graph_waits_across_restarts_for_the_approval(
    store, shop, hub, model, database, cli
):
    cli.configure("sources.shop", repair_url=database.url())
    healthy = database.dump()
    shop.retype()
    subprocess.run([sys.executable, "-m", "backstay", "respond"], capture_output=True)
    case = cli.respond()
    assert (case["status"], paused_at()) == ("reviewed", ["Approval"])

    model.requests.clear()
    cli.json("approve", case["plan"]["id"], code=0)
    response = cli.json("respond", code=0)
    assert (response["applied_plans"], model.requests) == ([case["plan"]["id"]], [])
    assert (database.dump(), paused_at()) == (healthy, [])
    assert hub.get(case["incident"]["urn"], "incidentInfo")["status"]["state"] == "RESOLVED"


def test_a_persons_rejection_goes_back_to_the_fix_author(renamed, model, cli):
    assert cli.respond()["plan"]["id"] == renamed
    cli.json("reject", renamed, "--by", "ana", "--reason", "Writers need it.", code=0)
    case = cli.respond()
    assert "ana rejected rename_back: Writers need it." in model.asked("FixAuthor")[1].prompt
    assert (case["status"], case["plan"]["playbooks"]) == ("reviewed", ["hand_over"])
    assert len(model.asked("Detector")) == 1


@pytest.mark.parametrize(
    ("change", "settings", "answers", "applied"),
    [
        ("alter a set default 2", {}, {}, True),
        ("add c int", {}, {}, True),
        ("alter a set default 2", {"tier": "approve"}, {}, False),
        ("alter a set default 2", {"remediate_playbooks": []}, {}, False),
        ("alter a set default 2", {}, {"Reviewer": [reject()] * 3}, False),
        ("alter a set default 2", {}, {"FixAuthor": [choose("hand_over")]}, False),
        ("alter a set default 2; create publication p for table t", {}, {}, False),
        ("alter a set default 2; alter table t rename a to b", {}, {}, False),
    ],
)
def test_remediate_applies_only_listed_reviewed_plans_without_hazards(
    change, settings, answers, applied, pinned, model, database, cli
):
    pinned("create table t(a int default 1); create table earlier(a int default 1)")
    listed = {"tier": "remediate", "remediate_playbooks": ["restore_default", "accept_column"]}
    cli.configure("sources.shop", **listed | settings)
    database.run(f"alter table earlier {change.partition(';')[0]}")
    first = cli.respond()
    assert first["status"] == "reviewed", "the first of a kind waits for a person"
    cli.json("apply", first["plan"]["id"], "--yes", code=0)
    model.answers.update({agent: list(script) for agent, script in answers.items()})
    database.run(f"alter table t {change}")
    assert bool(cli.json("respond")["applied_plans"]) == applied == (cli.findings() == [])


@pytest.mark.parametrize(
    "playbook", ["restore_type", "rename_back", "restore_constraint", "restore_nullability"]
)
def test_no_setting_lets_a_reversal_run_unasked(playbook, cli):
    cli.configure("sources.shop", url="postgresql://127.0.0.1/shop", remediate_playbooks=[playbook])
    assert "without a person" in cli.json("scan", code=2)["error"]


def test_an_undo_needs_a_yes_an_applied_plan_and_an_unchanged_table(renamed, database, cli):
    assert "Only an applied plan" in refusal(cli, "undo", renamed, "--yes")
    cli.json("apply", renamed, "--yes", code=0)
    assert "--yes" in refusal(cli, "undo", renamed)
    database.run("alter table t add c int")
    assert "has changed" in refusal(cli, "undo", renamed, "--yes")


def test_a_rejection_outlasts_an_unrelated_change(renamed, database, cli):
    cli.json("reject", renamed, "--reason", "Deliberate.", code=0)
    database.run("alter table t add note text")
    (plan,) = cli.json("plan")["plans"]
    assert plan["id"] != renamed and "Deliberate." in refusal(cli, "apply", plan["id"], "--yes")


@pytest.mark.parametrize(
    "change",
    [
        "drop view kept; alter table t alter a type text; create view kept as select a from t",
        "alter type e rename value 'x' to 'y'",
    ],
)
def test_observe_holds_for_dependents_and_shared_types(change, pinned, database, cli):
    pinned(
        "create type e as enum ('x'); create table t(a int, s e); create table kept_too(s e);"
        "create view kept as select a from t"
    )
    cli.configure("sources.shop.tiers", **{'"public.kept*"': "observe"})
    database.run(change)
    (plan,) = cli.json("plan", "t")["plans"]
    assert "tier of public.kept" in refusal(cli, "apply", plan["id"], "--yes")


def test_observe_holds_under_another_spelling_of_the_host(pinned, database, cli):
    pinned("create table t(a int)")
    cli.configure("sources.shop", tier="observe")
    source = ("--source", database.url().replace("127.0.0.1", "localhost"))
    cli.json("pin", *source, code=0)
    database.run("alter table t rename a to b")
    (plan,) = cli.json("plan", *source)["plans"]
    assert "observe" in refusal(cli, "apply", plan["id"], "--yes", *source)


def test_a_cast_over_unread_rows_counts_as_lost_data(pinned, database, cli):
    pinned("create table t(a numeric(4,2)); alter table t owner to etl", role="etl")
    database.run("alter table t enable row level security, force row level security")
    cli.json("accept", "t", "--reason", "Planned.")
    database.run("alter table t alter a type text; insert into t values ('1.239')")
    (plan,) = cli.json("plan")["plans"]
    assert "cannot restore" in plan["undo"]["summary"]
    case = cli.json("apply", plan["id"], "--yes", "--accept", "rows_unchecked", code=0)["case"]
    assert (case["status"], case["data_lost"]) == ("applied", True)


def test_not_null_returns_to_a_recreated_column_after_its_backfill(pinned, database, cli):
    pinned("create table t(id int, a int not null); insert into t values (1, 1)")
    database.run("alter table t drop a")
    (plan,) = cli.json("plan")["plans"]
    outcome = cli.json("apply", plan["id"], "--yes", "--accept", "data_not_recoverable", code=0)
    assert outcome["case"]["status"] == "applied" and "have been lost" in outcome["reason"]
    database.run("update t set a = 1")
    (plan,) = cli.json("plan")["plans"]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert (cli.findings(), len(cli.json("cases", "--all")["cases"])) == ([], 1)


def test_a_paused_graph_is_left_to_the_process_that_has_its_case(pinned, model, database, cli):
    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    case, store = cli.respond(), workspace().store
    cli.json("approve", plan := case["plan"]["id"], code=0)
    with store.lock(f"case-{case['id']}"):
        assert cli.json("respond")["applied_plans"] == [plan]
    assert store.repairs.get(plan).thread
    cli.json("respond", code=0)
    assert store.repairs.get(plan).thread is None
