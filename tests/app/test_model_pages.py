"""The pages of the people who own the models, in a real Chromium."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import psycopg
import pytest
from playwright.sync_api import expect

from tests.support import back_ends, crowd, eventually, workspace
from tests.support.browser import assert_accessible, open_page, press, type_in
from tests.support.contracts import custom
from tests.support.pipeline import IN_CENTS, RAW, RECENT, VIEWS
from tests.support.tables import day, usual_day


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_on_a_phone_a_message_leads_to_the_cause_the_damage_and_an_approved_fix(
    pipeline, model, webhook, database, cli, visit, port
):
    cli.configure("ui", url=f"http://127.0.0.1:{port}")
    cli.configure("sources.shop", repair_url=database.url())
    cli.json("sense", code=0)
    database.run(IN_CENTS)
    cli.json("sense", code=1)
    cli.respond()
    page = visit(re.search(r"case\?id=\w+", str(webhook.received))[0], width=390, height=844)

    expect(page.locator(".brief dd")).to_have_text(
        [
            re.compile(r"^In raw.charges.total, .* by 100, in the rows in which client is 'ios-9'"),
            re.compile(r"^It has changed \d+% of the predictions of fraud\.$"),
            re.compile(r"^Check and approve the fix, which is to .* divided by 100"),
        ]
    )
    expect(page.locator(".brief dd").last).to_be_in_viewport()
    expect(page.locator(".compared")).to_be_visible()
    before, after = page.locator(".compared tr").nth(1).locator("td").all_inner_texts()[1:]
    assert float(after.replace(",", "")) > 20 * float(before)
    expect(page.locator(".turn blockquote").first).to_be_visible()
    assert_accessible(page)
    page.get_by_role("link", name="Go to the fix").click()
    expect(page.locator("#fix")).to_be_in_viewport()
    page.get_by_text("I accept the hazard inferred_correction").click()
    press(page, "Approve")
    press(page, "Apply now")
    expect(page.locator(".outcome")).to_contain_text("is applied")
    assert float(database.value("select max(amount) from marts.features")) <= 100

    expect(page.get_by_role("button", name="Undo")).to_be_visible()

    follow(page, "fraud")
    expect(page.locator(".card .history b")).to_have_text(["Repair", "Change"])
    expect(page.locator(".bar")).to_have_count(1)


@pytest.mark.parametrize(("scheme", "width"), [("light", 390), ("dark", 1440)])
def test_a_model_leads_to_its_broken_path_its_features_and_its_tables(
    pipeline, database, cli, visit, port, scheme, width
):
    database.run(IN_CENTS)
    worst = max(
        each["damage"]["changed"] for each in cli.json("sense")["findings"] if each["damage"]
    )
    page = visit(color_scheme=scheme, width=width)
    expect(page.locator(".model .changed b")).to_have_text(f"{worst:.0%}")
    assert_accessible(page)

    follow(page, "fraud")
    broken = ["raw.charges", "staging.charges", "staging.sales", "marts.features", "fraud"]
    expect(page.locator(".node.broken > a")).to_have_text(broken)
    expect(page.locator(".node.broken").first).to_contain_text("starts here")
    expect(page.locator(".node:not(.broken)")).to_have_count(3)
    expect(page.locator(".feature .badge")).to_have_text(["not normal", "normal", "normal"])
    expect(page.locator(".feature .dot.missed")).to_have_count(1)
    expect(page.locator(".feature").last).to_contain_text("Its normal band is")
    press(page, "Run the backtest")
    expect(page.locator(".backtest")).to_contain_text("1 of 30 days would have alerted")
    assert_accessible(page)

    page.goto("/table?source=shop&schema=raw&name=charges")
    expect(page.locator(".row.case")).to_contain_text("marts.features.amount")
    page.go_back()
    follow(page, "marts.features")
    expect(page.locator(".reader")).to_contain_text("fraud reads it directly")
    expect(page.get_by_role("row", name="amount")).to_contain_text("double precision")
    expect(page.locator(".history")).to_contain_text("Version 1")
    expect(page.get_by_text("stable distribution of amount")).to_be_visible()
    assert_accessible(page)

    page.locator(".row.case b a").click()
    expect(page.locator(".node > a")).to_have_text(broken)
    assert_accessible(page)
    for path, proof in {"search?q=charges": ".row.table", "queue": ".row", "goals": ".row"}.items():
        page.goto(f"/{path}")
        expect(page.locator(proof).first).to_be_visible()
        assert_accessible(page)
    assert {urlsplit(url).netloc for url in page.requested} <= {f"127.0.0.1:{port}", ""}


def test_a_first_visit_leads_from_a_connection_to_a_backtest(
    mlflow, database, cli, browser, start, port
):
    database.run(RAW + VIEWS + IN_CENTS)
    rows = pd.DataFrame({"amount": range(10, 100)}, dtype=float)
    mlflow.register("fraud", ["amount"], "marts.features", rows=rows.assign(y=rows.amount > 80))
    Path("backstay.toml").unlink(missing_ok=True)
    ui = start("ui", "--port", port)
    page = open_page(browser, port)
    follow(page, "Set Backstay up")
    (url := page.locator("input[type=password]")).fill("postgresql://127.0.0.1:1/none")
    url.press("Enter")
    press(page, "Connect")
    expect(page.locator(".outcome")).to_contain_text("not the set-up code")
    assert_accessible(page)
    type_in(page, "The code at the end", eventually(lambda: re.search(r"code=(\w+)", ui.output))[1])
    press(page, "Connect")
    expect(page.locator(".outcome")).to_contain_text("refused")
    assert not Path("backstay.toml").exists()

    url.fill(database.url())
    type_in(page, "MLflow's tracking URI", mlflow.uri)
    press(page, "Connect")
    press(page, "Let Backstay run this model")
    expect(page.get_by_role("button", name="Yes, run it")).to_be_visible()
    assert_accessible(page)
    assert workspace().store.allowed_models.all() == {}
    press(page, "Yes, run it")
    press(page, "Run the backtest")
    expect(page.locator(".backtest .row")).to_contain_text("multiplied by 100")
    expect(page.locator(".agent.done")).to_have_count(3)
    assert_accessible(page)
    assert "password" not in psycopg.conninfo.conninfo_to_dict(
        workspace().settings.sources["main"].url.get_secret_value()
    )


def test_two_hundred_tables_fold_and_unfold_and_no_node_hides_another(cli, visit):
    cli.configure("sources.shop", url="postgresql://127.0.0.1:1/shop")
    crowd.fill(store := workspace().store, models=1, cases=200)
    store.cases.save(crowd.case(150, models=[crowd.model(0)], column="b"))
    page = visit("model?name=model_0")
    nodes = page.locator(".node")
    expect(nodes.filter(has_text="public.t150")).to_contain_text("starts here")
    folds = page.locator(".folded > a").all_inner_texts()
    assert sum(int(each.split()[0]) for each in folds) + nodes.count() - len(folds) == 201
    assert_accessible(page)
    page.locator(".folded > a").first.click()
    expect(nodes).to_have_count(201)
    assert_accessible(page)
    boxes = nodes.evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    for number, box in enumerate(boxes):
        assert box["width"] > 120
        assert not any(
            abs(box["x"] - other["x"]) < box["width"] and abs(box["y"] - other["y"]) < box["height"]
            for other in boxes[:number]
        )


def test_a_mild_case_is_left_to_a_person_and_says_so(pinned, database, cli, visit):
    pinned("create table t(a int)")
    database.run("alter table t add b int")
    cli.json("scan")
    page = visit("queue")
    expect(page.locator("h2")).to_contain_text(["Low severity, so the agents leave these to you"])
    expect(page.locator(".empty")).to_have_count(0)
    page.locator(".row.case b a").click()
    expect(page.locator("h1 + .facts")).to_contain_text("left to you")
    expect(page.locator(".brief")).to_contain_text("accept the change or dismiss the case")


@back_ends("postgres")
def test_held_rows_fit_a_phone_show_their_cuts_and_keep_their_page(tables, cli, visit):
    tables.append([*usual_day(1), *((n, -1, "x" * (59 + n), day(1)) for n in range(45))])
    rule = f"{{name: amount, logicalTypeOptions: {{minimum: 0}}, {custom(move='quarantine')}}}"
    tables.govern(rule)
    cli.json("watchdog", code=1)
    cli.json("apply", cli.json("plan")["plans"][0]["id"], "--yes", code=0)
    page = visit("table?source=shop&schema=raw&name=t", width=390)
    expect(page.locator(".verdict")).to_contain_text("raw.t.amount")
    page.get_by_role("link", name="45 of 45 rows in quarantine").click()
    page.get_by_test_id("stPagination").get_by_text("2", exact=True).click()
    numbers = page.locator("[data-name=Row]")
    expect(numbers.first).to_have_text("21")
    expect(page.locator("[data-name=region]")).to_contain_text([re.compile("^x{80}…$")])
    assert page.locator("[data-name=region]").first.bounding_box()["width"] > 300
    assert_accessible(page)
    type_in(page, "Rows", "21-30")
    type_in(page, "Reason", "Refunds.")
    press(page, "Reinstate")
    press(page, "Yes, reinstate 10 rows")
    expect(numbers.first).to_have_text("31")


def test_a_fix_can_be_undone_while_another_change_keeps_its_case_open(
    pipeline, database, cli, visit
):
    cli.configure("sources.shop", repair_url=database.url())
    database.run(f"{IN_CENTS}; update raw.orders set items = null where {RECENT}")
    pipeline.also_reads = "items"
    cli.json("sense", code=1)
    (plan,) = cli.json("plan", "--strategy", "adapt")["plans"]
    cli.json("apply", plan["id"], "--yes", "--accept", "inferred_correction", code=0)
    page = visit(f"case?id={plan['case']}")
    expect(page.locator(".brief")).to_contain_text("other findings remain")
    follow(page, "Look at it, or undo it")
    type_in(page, "Reason", "Too soon.")
    press(page, "Undo")
    page.get_by_role("button", name=re.compile("Yes, .*undo it")).click()
    expect(page.locator(".outcome")).to_contain_text("is undone")
