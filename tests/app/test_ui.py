"""The control plane, in a real Chromium."""

import re
import signal
import socket
import threading
import time
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from backstay.app.ui.access import is_recent, signed_in
from backstay.settings import UiSettings
from tests.support import back_ends, crowd, eventually, workspace
from tests.support.browser import go_to, open_page, press, type_in
from tests.support.contracts import contract, custom
from tests.support.identity import SIGN_IN, IdentityProvider
from tests.support.pipeline import IN_CENTS
from tests.support.scripted_model import approve, choose
from tests.support.tables import day, usual_days


def heading(page):
    return page.locator("h1 + .facts")


def test_in_the_demo_one_injects_a_drift_watches_approves_and_sees_it_resolve(
    model, browser, start, port
):
    go = threading.Event()

    def once_seen(answer):
        return [lambda request: go.wait(120) and answer]

    model.answers["ImpactAssessor"] = once_seen({"assessment": "Amounts sort as text."})
    model.answers["FixAuthor"] = once_seen(choose("restore_type"))
    demo = start("demo", "--ui", "--port", port)
    page = open_page(browser, port)
    expect(page.locator(".model .lead")).to_have_text(["healthy", "healthy"])

    press(page, "Retype amount to varchar")
    expect(page.locator(".model .lead")).to_have_text(["at risk", "healthy"])
    go_to(page, "Live")
    lit = page.locator(".agent.working")
    expect(lit).to_contain_text(["ImpactAssessor", "FixAuthor"])
    page.reload()
    expect(lit).to_contain_text(["ImpactAssessor", "FixAuthor"])
    expect(page.locator(".turn[data-agent=Detector]")).to_contain_text("Role etl from nightly")
    left, right = (turn.bounding_box() for turn in page.locator(".turn.working").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]
    go.set()
    expect(page.locator(".turn blockquote")).to_have_count(5)

    page.get_by_role("link", name="Decide on it").click()
    expect(heading(page)).to_contain_text("incident ACTIVE")
    expect(page.locator(".schema .changed td")).to_contain_text(["double precision", "varying"])
    expect(page.locator(".lineage")).to_contain_text("model, certainly affected")
    expect(page.locator(".brief")).to_contain_text("% of the predictions of fraud_detector.")
    expect(page.locator(".verdict .badge")).to_have_text(["passed", "approved", "none"])
    expect(page.get_by_text("5 model calls: 350 tokens in")).to_be_visible()
    press(page, "Approve")
    expect(heading(page)).to_contain_text("incident RESOLVED")

    page.get_by_role("link", name="on a page of their own").click()
    expect(page.locator(".turn blockquote")).to_have_count(5)
    page.get_by_role("link", name="Models").click()
    expect(page.locator(".model .lead")).to_have_text(["healthy", "healthy"])

    press(page, "Rename country under its view")
    expect(page.locator(".outcome")).to_contain_text("RENAME country")
    press(page, "Retype amount to varchar")  # Its views are made again, with the new name.
    expect(page.locator(".outcome")).to_contain_text("TYPE varchar")
    assert {urlsplit(url).netloc for url in page.requested} <= {f"127.0.0.1:{port}", ""}

    started = psutil.Process(demo.process.pid).children(recursive=True)
    demo.stop()
    assert started and psutil.wait_procs(started, timeout=30)[1] == []
    assert "Traceback" not in demo.output


def test_a_case_shows_its_origin_and_takes_a_question(pipeline, model, database, cli, visit):
    database.run(IN_CENTS)
    cli.json("sense", code=1)
    page = visit(f"case?id={cli.respond()['id']}")
    expect(page.get_by_role("heading", name="The cause: raw.charges.total")).to_be_visible()
    expect(page.get_by_text("in which client is 'ios-9'").first).to_be_visible()
    type_in(page, "Question for the agents", "Is it <b>only</b> there?")
    press(page, "Ask")
    expect(page.get_by_text("asked: Is it <b>only</b> there?")).to_be_visible()
    expect(page.locator("blockquote").last).to_contain_text("Only there.")


def test_a_suggestion_is_confirmed_in_a_click_and_a_views_edit_shows_as_a_diff(
    mlflow, database, cli, visit
):
    database.run("""create table t(temp float8, wind float8, rain float8);
        create view weather as select temp, wind from t""")
    mlflow.register("<b>storms<b>", ["temp", "wind"])
    cli.configure("mlflow", uri=mlflow.uri)
    cli.configure("sources.shop", url=database.url())
    cli.json("discover", code=0)
    page = visit()
    expect(page.locator(".model .lead")).to_have_text(["uncovered"])
    expect(page.get_by_text("may read").first).to_contain_text(
        "<b>storms<b> may read public.weather"
    )
    page.get_by_role("link", name="public.weather").click()
    expect(page.get_by_text("its columns fit the inputs of <b>storms<b>")).to_be_visible()
    page.go_back()
    page.get_by_role("button", name="Link").first.click()
    expect(page.locator(".outcome")).to_contain_text("is linked to public.weather")
    expect(page.get_by_text("may read")).to_have_count(0)
    cli.json("scan", code=0)
    database.run("create or replace view weather as select temp * 2 as temp, wind from t")
    cli.json("scan", code=1)
    page.get_by_role("link", name="view changed").first.click()
    expect(page.locator(".diff .new")).to_contain_text("AS temp")


def test_scan_reject_plan_approve_apply_and_undo(pinned, model, database, cli, start, visit):
    pinned("create table t(code varchar(3))")
    database.run("alter table t alter code type int using code::int; insert into t values (12345)")
    page = visit()
    press(page, "Scan now")
    expect(page.locator(".outcome")).to_have_text("1 checked, 1 finding.")
    expect(page.get_by_text("Inject")).to_have_count(0)

    go_to(page, "Live")
    expect(page.locator(".agent.idle")).to_have_count(6)
    start("respond")  # Another process.
    page.get_by_role("link", name="Decide on it").click()
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    press(page, "Reject")
    expect(page.locator(".outcome")).to_contain_text("reason is empty")
    type_in(page, "Reason", "Writers need it.")
    press(page, "Reject")
    expect(page.locator(".history li").first).to_contain_text(re.compile("rejected.*Writers need"))

    for hazard in ("values_change", "data_not_recoverable"):
        page.get_by_text(f"I accept the hazard {hazard}").click()
    type_in(page, "Reason", "They have moved on.")
    press(page, "Overrule the rejection")
    press(page, "Yes, overrule it")
    press(page, "Apply now")
    expect(page.locator(".outcome")).to_contain_text("is applied")
    assert database.value("table t") == "123"

    type_in(page, "Reason", "Too soon.")
    press(page, "Undo")
    page.get_by_role("button", name=re.compile("Yes, .*undo it")).dblclick(delay=80)
    expect(heading(page)).to_contain_text("escalated")
    expect(page.locator(".outcome")).to_contain_text("is undone")
    for word in ("REJECTED", "undone", "too soon", "type_changed", "integer"):
        assert workspace().store.listings.search(word).total == 1
    assert cli.findings() == [("type_changed", "t", "code")]
    press(page, "Make a plan")
    expect(page.locator(".outcome")).to_contain_text("Made and rehearsed")
    expect(page.locator("[data-by=Reviewer]")).to_contain_text("made without them")
    plan = re.search("plan (\\w+)", page.locator(".outcome").inner_text())[1]
    assert workspace().store.listings.search(plan[:6]).total == 1


def test_hostile_names_and_model_output_stay_text(shop, hub, model, database, cli, visit):
    hostile = "![x](http://127.0.0.1:9/a)<img src=a>**b** :red[c]"
    hub.put(shop.ana, corpUserInfo={"active": True, "displayName": hostile})
    cli.configure("datahub", website="http://127.0.0.1:9")
    database.run(f'alter table orders rename amount to "{hostile}"')
    model.answers["Detector"] = [{"summary": hostile}]
    model.answers["Reviewer"] = [approve(hostile)]
    page = visit()
    press(page, "Rediscover")
    expect(page.locator(".outcome")).to_have_text("Found 2 production models.")
    database.run(f'alter table orders add "0{hostile}" text')
    case = cli.respond()["id"]
    table = "table?source=shop&schema=public&name=orders"
    for path in (f"case?id={case}", f"live?id={case}", table, "", f"case?id={hostile}"):
        page.goto(f"/{path}")
        main = page.get_by_test_id("stMain")
        expect(main).to_contain_text(hostile)
        expect(main.locator("img, strong")).to_have_count(0)
        links = [link.get_attribute("href") for link in main.locator("a[href^=http]").all()]
        assert all(re.match(r"http://127.0.0.1:9/(mlModels|dataset)/urn%3A", url) for url in links)
        assert links or not path or hostile in path
    assert not [url for url in page.requested if url.endswith("/a")]


def test_lists_are_paged_and_searched_and_fit_a_phone(cli, visit):
    cli.configure("sources.shop", url="postgresql://127.0.0.1:1/shop")
    crowd.fill(workspace().store, models=30, cases=120)
    page = visit("history", width=390)
    rows = page.locator(".row.case")
    expect(rows).to_have_count(20)
    expect(rows.first).to_contain_text("public.t119.a")
    page.get_by_test_id("stPagination").get_by_text("2", exact=True).click()
    expect(rows.first).to_contain_text("public.t99.a")
    page.reload()
    expect(rows.first).to_contain_text("public.t99.a")
    type_in(page, "Search", "MODEL_29")
    expect(rows).to_contain_text(["t119", "t89", "t59", "t29"])
    page.reload()
    expect(rows).to_have_count(4)
    for path in ("", "queue", "case?id=000000000003"):
        page.goto(f"/{path}")
        expect(page.locator(".badge").first).to_have_text(re.compile("at risk|critical"))
        assert page.get_by_test_id("stMain").evaluate("e => e.scrollWidth <= e.clientWidth")


@pytest.mark.cold
def test_only_listed_people_see_and_only_approvers_act(pinned, database, cli, browser, start, port):
    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    (plan,) = cli.json("plan")["plans"]
    people = {"approvers": ["Ana@example.com"], "viewers": ["*@example.com"]}
    with IdentityProvider() as provider:
        cli.configure("ui", url=f"http://127.0.0.1:{port}", **people)
        cli.configure("ui.sign_in", server_metadata_url=f"{provider.url}/metadata", **SIGN_IN)
        ui = start("ui", "--port", port)

        def as_(email):
            provider.claims = {"email": email, "email_verified": True}
            page = open_page(browser, port, f"case?id={plan['case']}")
            expect(page.get_by_role("button", name="Sign in")).to_be_visible()
            expect(page.get_by_text("public.t")).to_have_count(0)
            press(page, "Sign in")
            expect(page.get_by_text(re.compile(f"igned in as {email}"))).to_be_visible()
            page.goto(f"/case?id={plan['case']}")
            return page

        stranger = as_("eve@example.org")
        expect(stranger.get_by_text("not a verified address among")).to_be_visible()
        expect(stranger.get_by_text("public.t")).to_have_count(0)
        expect(as_("ben@example.com").get_by_role("button", name="Approve")).to_be_disabled()
        press(page := as_("ana@example.com"), "Approve")
        process = psutil.Process(ui.process.pid)
        commands = [each.cmdline() for each in (process, *process.children(recursive=True))]
        assert "planted" not in ui.output + page.content() + str(commands)
        (decision,) = eventually(lambda: workspace().store.repairs.get(plan["id"]).decisions)
    assert (decision.actor, decision.approved) == ("ana@example.com", True)


@pytest.mark.parametrize(
    "claims",
    [
        {"email": "ana@example.com", "email_verified": False},
        {"email": "ana@example.com", "email_verified": "false"},
        {"email": "ana@example.com.example.org"},
        {"name": "ana@example.com"},
    ],
)
def test_an_address_that_is_not_theirs_lets_nobody_in(claims):
    sign_in = SIGN_IN | {"server_metadata_url": "http://127.0.0.1:9"}
    settings = UiSettings(url="http://127.0.0.1:9", sign_in=sign_in, approvers=["*@example.com"])
    assert not signed_in(claims, settings).may_view
    assert signed_in({"email": "ANA@example.com"}, settings).may_act


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "backstay.example.com"])
def test_any_other_address_than_loopback_needs_sign_in(host, cli):
    outcome = cli("ui", "--host", host)
    assert outcome.code == 2 and "[ui.sign_in]" in outcome.err


def test_the_page_answers_only_to_its_own_name(cli, start, port):
    server = psutil.Process(start("ui", "--port", port).process.pid)
    (listening,) = eventually(lambda: [c for c in server.net_connections() if c.status == "LISTEN"])
    assert tuple(listening.laddr) == ("127.0.0.1", port)

    def opens(name, origin):
        address = f"ws://{name}:{port}/_stcore/stream"
        try:
            with (
                socket.create_connection(("127.0.0.1", port)) as ours,
                connect(address, sock=ours, origin=f"http://{origin}:{port}"),
            ):
                return True
        except InvalidStatus:
            return False

    assert opens("localhost", "localhost")
    assert not opens("rebound.example.com", "rebound.example.com")
    assert not opens("localhost", "other.example.com")
    assert "another --port" in cli("ui", "--port", str(port)).err


def test_a_sign_in_lapses():
    assert is_recent({"iat": time.time() - 3600})
    assert not is_recent({"iat": time.time() - 13 * 3600}) and not is_recent({})


def test_contracts_reports_and_batches_are_shown_as_text_and_a_review_is_answered(
    governed, database, cli, visit
):
    hostile = "<img src=/leak>![x](/leak)"
    database.run(f"""create table t as select 1 id, '{hostile}' a, 2 n;
        create table u as select id, a from t""")
    contract("{name: a, enum: [{value: <b>x</b>}]}", table="u", rest=custom(move="warn"))
    cli.configure("pipelines.p", input="t", output="u", enforce=["transformation"])
    cli.json("watchdog", code=1)
    cli.json("gate", "p", hostile, code=1)

    page = visit("contracts")
    page.get_by_role("link", name="orders").click()
    expect(page.locator("td")).to_have_text(hostile)
    expect(page.locator("pre")).to_contain_text("<b>x</b>")
    page.get_by_role("link", name="Its case").click()
    expect(page.get_by_text("The case closes once").first).to_be_visible()
    go_to(page, "Batches")
    page.get_by_role("link", name=hostile).click()
    expect(heading(page)).to_contain_text("PENDING_REVIEW")
    type_in(page, "Reason", "Not needed.")
    press(page, "Release")
    press(page, "Yes, release it")
    expect(heading(page)).to_contain_text("RELEASED")
    assert cli.json("gate", "p", hostile, code=0)["release"]["reason"] == "Not needed."
    assert not [url for url in page.requested if url.endswith("/leak")]


@back_ends("iceberg")
def test_a_missed_goal_is_contained_and_its_rows_are_reviewed_as_text(tables, cli, visit):
    hostile = "<img src=/leak>![x](/leak)"
    tables.append(usual_days() + [(n, None, hostile, day(1)) for n in range(30)])
    tables.govern(goals="[volume, {goal: completeness, column: amount}]", timeColumn="at")
    cli.json("sense", code=1)

    page = visit("goals")
    expect(page.locator(".row .lead")).to_have_text(["missed", "met"])
    page.get_by_role("link", name="Its case").click()
    press(page, "Make a plan")
    press(page, "Approve")
    press(page, "Apply now")
    expect(heading(page)).to_contain_text("resolved")
    page.get_by_role("link", name="Review the rows in quarantine").click()
    page.get_by_role("link", name="raw.t").click()
    expect(page.get_by_role("cell", name=hostile).first).to_be_visible()
    type_in(page, "Rows", "1-3")
    type_in(page, "Reason", "Free samples.")
    press(page, "Reinstate")
    press(page, "Yes, reinstate 3 rows")
    expect(heading(page)).to_contain_text("27 in raw.t_quarantine")
    go_to(page, "Goals")
    expect(page.locator(".tile").first).to_contain_text("27")
    assert not [url for url in page.requested if url.endswith("/leak")]


def test_a_hangup_shuts_it_down_in_order(browser, start, port):
    ui = start("ui", "--port", port)
    expect(open_page(browser, port).locator("h1")).to_be_visible()
    ui.process.send_signal(signal.SIGHUP)
    assert ui.process.wait(60) == 143 and "Traceback" not in ui.output


def test_the_strategies_stand_side_by_side_and_another_than_the_proposed_one_is_applied(
    shop, database, model, cli, visit
):
    cli.configure("sources.shop", repair_url=database.url())
    shop.retype()
    page = visit(f"case?id={cli.respond()['id']}")
    cards = page.locator(".strategy")
    expect(cards.locator("b")).to_have_text(["Revert", "Adapt", "Accept"])
    assert len({card.bounding_box()["y"] for card in cards.all()}) == 1
    expect(cards.nth(1)).to_contain_text("The table is left alone.")
    cards.nth(1).get_by_role("link", name="Look at this plan").click()
    expect(page.locator(".strategy.shown b")).to_have_text("Adapt")
    expect(page.locator(".brief dd").last).to_contain_text("This is not the proposed fix")
    press(page, "Approve")
    press(page, "Apply now")
    expect(page.get_by_text("The adaptation to public.orders")).to_be_visible()
    assert database.value("select pg_typeof(top) from spend") == "double precision"
    assert database.value("select pg_typeof(amount) from orders limit 1") == "character varying"
