"""The service, as real processes."""

import signal
import threading
from contextlib import ExitStack

import psutil
import psycopg
import pytest

from backstay.tools.postgres.server import Server, create_cluster, server_folder, serving
from backstay.tools.system.programs import free_port
from backstay.workflows.service.background_loop import BackgroundLoop, Pause
from backstay.workflows.service.watch import running_loops, watch_loops
from tests.support import eventually, stores, workspace
from tests.support.background import signal_through_thread
from tests.support.database import Database
from tests.support.pooler import pgbouncer
from tests.support.scripted_model import approve, choose

AGENTS = ["Detector", "FixAuthor", "ImpactAssessor", "Reviewer", "RootCauseAnalyst"]


@pytest.fixture
def watch(cli, start):
    cli.configure("watch", scan_seconds=0.5, quiet_seconds=0, retry_seconds=0.5)

    def started(*arguments):
        service = start("watch", "--port", 0, *arguments)
        eventually(lambda: service.metric("backstay_last_scan_timestamp_seconds", source="shop"))
        return service

    return started


def cases(cli, status=None):
    return [c for c in cli.json("cases", "--all")["cases"] if status in (None, c["status"])]


def only(cli, status):
    (case,) = eventually(lambda: cases(cli, status))
    return case


def incident_state(cli):
    return (cases(cli)[0]["incident"] or {}).get("state")


def held(model, agent, answer):
    """Makes the agent wait for the model. Gives the events `reached` and `go`."""
    reached, go = threading.Event(), threading.Event()

    def wait(request):
        reached.set()
        go.wait(120)
        return answer

    model.answers[agent] = [wait]
    return reached, go


def test_from_a_commit_to_a_resolved_incident_with_no_scan_due(
    store, shop, hub, model, webhook, database, cli, watch
):
    cli.json("audit", "install", "--source", database.url(), code=0)
    cli.configure("watch", scan_seconds=86_400)
    cli.configure("sources.shop", repair_url=database.url())
    service = watch()
    shop.retype()
    plan = only(cli, "reviewed")["plan"]["id"]
    eventually(lambda: incident_state(cli) == "ACTIVE" and webhook.received)
    assert service.metric("backstay_open_cases", status="reviewed") == 1
    assert service.metric("backstay_model_calls_last_hour") == 5

    cli.json("approve", plan, code=0)
    eventually(lambda: incident_state(cli) == "RESOLVED" and webhook.received[1:])
    assert (service.get("/health").status_code, service.get("/live").status_code) == (200, 200)
    assert service.stop() == 0
    assert (cli.findings(), len(cases(cli))) == ([], 1)
    assert webhook.told() == [("fallback", "Reviewed"), ("fallback", "Closed")]
    assert {record["level"] for record in service.records} == {"INFO"}
    assert database.server.password not in service.output


def test_ddl_is_seen_when_a_later_transaction_committed_first(pinned, model, database, cli, watch):
    pinned("create table slow(a int); create table quick(a int)")
    cli.json("audit", "install", code=0)
    cli.configure("watch", scan_seconds=86_400, retry_seconds=86_400)
    watch()
    with psycopg.connect(database.url()) as slow:
        slow.execute("alter table slow add b int")
        database.run("alter table quick add b int")
        eventually(lambda: cases(cli))
    eventually(lambda: len(cases(cli)) == 2)


def test_a_burst_of_ddl_is_one_case_a_table_and_one_investigation(
    pinned, model, database, cli, watch
):
    pinned("create table t(a int, b int default 1, c int)")
    cli.configure("watch", quiet_seconds=3600)
    service = watch()

    def scanned():
        return service.metric("backstay_last_scan_timestamp_seconds", source="shop")

    # After the second step, the table is as it was.
    for step in ("rename a to x", "rename x to a", "alter b drop default", "rename c to y"):
        database.run(f"alter table t {step}")
        for _ in range(2):
            eventually(lambda before=scanned(): scanned() > before)  # noqa: B008
    service.stop()
    assert (len(cases(cli)), model.requests) == (1, [])

    cli.configure("watch", quiet_seconds=1, scan_seconds=86_400)
    watch()
    assert len(only(cli, "reviewed")["findings"]) == 2
    assert sorted(request.agent for request in model.requests) == AGENTS


def test_a_mild_finding_costs_no_model_call_and_raises_no_incident(
    shop, hub, model, webhook, database, cli, watch
):
    cli.configure("notifications", digest_hours=1 / 3600)
    watch()
    database.run("alter table orders add channel text")
    eventually(lambda: webhook.received)
    ((_, digest),) = webhook.received
    assert "orders.channel: column added" in digest["message"] and "digest" in digest["title"]
    (case,) = cases(cli)
    assert (case["status"], case["incident"], model.requests) == ("investigating", None, [])


def test_a_spent_budget_leaves_the_bare_finding_and_the_work_goes_on_later(
    pinned, model, webhook, database, cli, watch
):
    pinned("create table t(a int)")
    cli.configure("watch", model_calls_per_hour=2)
    service = watch()
    database.run("alter table t rename a to b")
    eventually(lambda: "budget" in service.problems().get("cases", "") and webhook.received)
    service.stop()
    assert (len(model.requests), webhook.told()) == (2, [("fallback", "Not")])

    cli.configure("watch", model_calls_per_hour=5)
    watch()
    only(cli, "reviewed")
    assert sorted(request.agent for request in model.requests) == AGENTS


def test_it_outlives_the_model_and_datahub(shop, hub, model, webhook, cli, watch):
    cli.configure("watch", discover_seconds=1)
    service = watch()
    model.is_down = hub.server.is_down = True
    shop.retype()
    eventually(lambda: {"cases", "discovery"} <= service.problems().keys())
    eventually(lambda: service.output.count("Investigating case") > 2)
    assert (service.get("/health").status_code, service.get("/live").status_code) == (503, 200)

    model.is_down = False
    assert only(cli, "reviewed")["incident"]["pending"]
    eventually(lambda: webhook.received[1:])
    hub.server.is_down = False
    eventually(lambda: incident_state(cli) == "ACTIVE" and not service.problems())
    assert webhook.told() == [("fallback", "Not"), ("fallback", "Reviewed")]
    assert [entry["action"] for entry in cases(cli)[0]["history"]] == [
        "opened",
        "failed",
        "reviewed",
    ]


def test_it_outlives_a_restart_of_the_source_and_the_store(postgres, model, cli, watch):
    server = Server(postgres.programs, free_port(), "dummy-password")
    with server_folder() as folder, ExitStack() as up:
        create_cluster(server, folder)
        up.enter_context(serving(server, folder))
        shop, state = Database(server, "shop").create(), Database(server, "state").create()
        shop.run("create table t(a int)")
        cli.configure("store", url=state.url())
        cli.configure("sources.shop", url=shop.url())
        cli.configure("watch", scan_seconds=86_400)
        cli.json("pin", "--source", "shop", code=0)
        cli.json("audit", "install", code=0)
        service = watch()

        up.close()
        eventually(lambda: {"audit shop", "queue", "work"} <= service.problems().keys())
        assert service.metric("backstay_duty_up", duty="queue") == 0
        up.enter_context(serving(server, folder))
        shop.run("alter table t rename a to b")
        only(cli, "reviewed")
        eventually(lambda: not service.problems())
        assert service.stop() == 0 and "Traceback" not in service.output


def test_the_store_and_its_queue_work_through_a_session_pooler(database, model, cli, watch):
    state = Database(database.server, f"{database.name}_state").create()
    database.run("create table t(a int)")
    with pgbouncer(database.server, "session", 50) as pooler:
        cli.configure("store", url=Database(pooler, state.name).url())
        cli.configure("sources.shop", url=database.url())
        cli.json("pin", "--source", "shop", code=0)
        service = watch()
        database.run("alter table t rename a to b")
        only(cli, "reviewed")
        assert service.stop() == 0
    assert state.value("select count(*) from pg_tables where schemaname = 'public'") == "0"


@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 0), ("SIGINT", 0), ("SIGHUP", 129)])
def test_a_signal_stops_it_whichever_thread_receives_it(name, code, pinned, model, watch):
    pinned("create table t(a int)")
    service = watch()
    signal_through_thread(service.process, signal.Signals[name])
    assert service.process.wait(60) == code


def test_sigterm_in_mid_case_stops_cleanly_and_the_next_start_goes_on(
    store, pinned, model, database, cli, watch
):
    pinned("create table t(a int)")
    reached, go = held(model, "Reviewer", approve())
    service = watch()
    database.run("alter table t rename a to b")
    assert reached.wait(90)
    assert service.stop() == 0 and service.records[-1]["message"] == "Stopped"
    go.set()
    (case,) = cases(cli, "investigating")
    assert workspace().store.cases.events(case["id"])[-1].kind == "stopped"

    watch()
    only(cli, "reviewed")
    assert sorted(r.agent for r in model.requests) == sorted([*AGENTS, "Reviewer"])


def test_a_rejection_goes_back_to_the_agents_and_a_tier_needs_no_person(
    pinned, model, database, cli, watch
):
    pinned("create table t(a int default 1); create table u(a int default 1)")
    database.run("alter table u alter a set default 2")
    cli.json("apply", cli.json("plan")["plans"][0]["id"], "--yes", code=0)
    cli.configure("sources.shop", tier="remediate", remediate_playbooks=["restore_default"])
    watch()
    database.run("alter table t alter a set default 2")
    eventually(lambda: database.value("insert into t default values returning a") == "1")
    database.run("alter table u rename a to b")
    cli.json("reject", only(cli, "reviewed")["plan"]["id"], "--reason", "Deliberate.", code=0)
    assert only(cli, "reviewed")["plan"]["playbooks"] == ["hand_over"]


@stores("postgres")
def test_a_killed_workers_case_is_finished_by_another(
    store, shop, hub, model, webhook, database, cli, start, watch
):
    cli.json("audit", "install", "--source", database.url(), code=0)
    cli.configure("sources.shop", repair_url=database.url())
    cli.configure("watch", worker_timeout_seconds=5)
    reached, go = held(model, "FixAuthor", choose("restore_type"))
    service = watch("--no-work")
    shop.retype()
    eventually(lambda: "no worker" in service.problems().get("queue", ""))
    workers = [start("worker").wait_for("Started") for _ in range(3)]

    def kill_the_one_that(said):
        (worker,) = (each for each in workers if said in each.output)
        workers.remove(worker)
        worker.process.kill()

    assert reached.wait(90)
    kill_the_one_that("Investigating")
    go.set()
    plan = only(cli, "reviewed")["plan"]["id"]
    with database.in_transaction("select from orders"):
        cli.json("approve", plan, code=0)
        eventually(lambda: workspace().store.repairs.get(plan).in_flight)
        kill_the_one_that("Applying")

    eventually(lambda: incident_state(cli) == "RESOLVED" and webhook.received[1:])
    (case,) = cases(cli)
    actions = [entry["action"] for entry in case["history"]]
    assert actions == ["opened", "reviewed", "approved", "applied", "resolved"]
    assert len(model.asked("Detector")) == 1
    assert [urn for urn in hub.server.aspects if ":incident:" in urn] == [case["incident"]["urn"]]
    rewrites = "select count(*) from backstay_audit.ddl_log where command = 'REWRITE'"
    assert database.value(rewrites) == "2"  # The drift, and one repair.
    assert webhook.told() == [("fallback", "Reviewed"), ("fallback", "Closed")]
    assert not psutil.Process(workers[0].process.pid).children() and workers[0].stop() == 0


@stores("postgres")
def test_workers_share_the_tables(store, pinned, model, database, cli, start, watch):
    pinned("create table t(a int); create table u(a int)")
    both = threading.Barrier(2)
    model.answers["Detector"] = [lambda request: {"summary": f"Met as {both.wait(90)}."}] * 2
    watch()
    start("worker")
    database.send("alter table t rename a to b; alter table u rename a to b")
    eventually(lambda: len(cases(cli, "reviewed")) == 2)
    assert (len(model.requests), both.broken) == (10, False)


@pytest.mark.parametrize(
    ("command", "section", "values", "cause"),
    [
        ("watch", "watch", {}, "need a language model"),
        ("worker", "watch", {}, "PostgreSQL store"),
        ("watch", "notifications", {"fallback": "slak://dummy-secret"}, "notifications.fallback"),
        ("worker", "store", {"url": "dummy-secret"}, "url under [store]"),
    ],
)
def test_it_does_not_start_on_wrong_settings(command, section, values, cause, cli, start):
    cli.configure("sources.shop", url="postgresql://127.0.0.1:1/shop")
    cli.configure(section, **values)
    service = start(command)
    assert service.process.wait(90) == 2
    assert cause in service.output and "dummy-secret" not in service.output


def test_an_approved_plan_that_cannot_run_is_told_once_and_runs_later(
    shop, hub, model, webhook, database, cli, watch
):
    cli.configure("sources.shop", repair_url=database.url(), lock_timeout_seconds=0.05)
    service = watch()
    shop.retype()
    plan = only(cli, "reviewed")["plan"]["id"]
    with database.in_transaction("select from orders"):
        cli.json("approve", plan, code=0)
        eventually(lambda: service.output.count("was not applied") > 1)
        eventually(lambda: "is not repaired" in service.problems().get("cases", ""))
    eventually(lambda: webhook.received[2:] and not service.problems())
    assert [what for _, what in webhook.told()] == ["Reviewed", "Not", "Closed"]
    assert [e["action"] for e in cases(cli)[0]["history"]].count("not applied") == 1


def test_a_case_with_an_incident_is_investigated_however_mild_it_becomes(
    shop, hub, model, database, cli, watch
):
    watch()
    shop.retype()
    database.run("alter table orders add channel text")
    eventually(lambda: len(only(cli, "reviewed")["findings"]) == 2)
    shop.revert()
    eventually(lambda: len(only(cli, "reviewed")["findings"]) == 1)


def test_a_table_that_stays_unchecked_is_not_healthy(pinned, model, database, watch):
    pinned("create table t(a int); create table u(a int)")
    database.run("alter table t add b int default 1")
    with database.in_transaction("lock t"):
        service = watch()
        eventually(lambda: "public.t is unchecked" in service.problems().get("scan shop", ""))
    eventually(lambda: not service.problems())


def test_a_duty_is_not_well_before_its_first_step_ends_or_while_one_hangs():
    gate, stopping = threading.Semaphore(0), threading.Event()

    def steps():
        while gate.acquire():
            yield Pause(3600)

    loop = BackgroundLoop("scan", steps, longest_step=3600)
    threading.Thread(target=loop.run, args=(stopping, 1), daemon=True).start()
    assert loop.problem == "Starting."
    gate.release()
    eventually(lambda: loop.problem is None)
    loop.longest_step = 0
    loop.wake.set()
    eventually(lambda: "has taken more" in (loop.problem or ""))
    assert loop.failure == loop.problem
    stopping.set()
    gate.release()


def test_a_crash_in_an_investigation_leaves_the_bare_finding(
    pinned, model, database, cli, monkeypatch
):
    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    cli.configure("watch", quiet_seconds=0)
    monkeypatch.setattr("backstay.workflows.service.case_worker.take", lambda *_: 1 / 0)
    here = workspace()
    with running_loops(here, watch_loops(here)):
        (case,) = eventually(lambda: here.store.cases.with_status(["failed"]))
    assert "ZeroDivisionError" in case.last_move.reason
