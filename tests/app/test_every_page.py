"""What must hold on all pages, with a store in which each of them has something to show."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import contracts, workspace
from tests.support.browser import assert_accessible, open_page, press
from tests.support.identity import SIGN_IN, IdentityProvider
from tests.support.pipeline import IN_CENTS

# A segment's value, and the values of rows that break a rule.
ROW_VALUES = ("ios-9", "Atlantis", "Lemuria")
NEXT_STEP = re.compile(r"backstay \w+|Set Backstay up|Type a word|you review them here")
LISTS = ("", "queue", "search", "live", "contracts", "batches", "batch", "goals", "quarantine")


@pytest.fixture
def pages(pipeline, model, database, cli):
    """Each address, with what shows that its page has been drawn to the end."""
    cli.configure("sources.shop", repair_url=database.url())
    database.run("""
        create table shops as select n as id, 'Oslo' as city from generate_series(1, 99) n;
        alter table shops add primary key (id);
        update shops set city = 'Atlantis' where id < 3;
        create table loads as select 1 as id, 'Lemuria' as city, 2 as stars;
        create table landed as select id, city from loads""")
    cli.json("sense", code=0)
    known, moved = "enum: [{value: Oslo}]", contracts.custom(move="quarantine")
    contracts.write("owners.yaml", "orders: {owner: ana}\nlanded: {owner: ben}")
    contracts.contract(f"{{name: city, {known}, {moved}}}", table="shops")
    warned = contracts.custom(move="warn")
    contracts.contract(f"{{name: city, {known}}}", table="landed", name="landed", rest=warned)
    cli.configure("pipelines.nightly", input="loads", output="landed", enforce=["transformation"])
    cli.json("watchdog", code=1)
    (plan,) = (each for each in cli.json("plan")["plans"] if each["status"] != "manual")
    accepted = [part for each in plan["hazards"] for part in ("--accept", each["kind"])]
    cli.json("apply", plan["id"], "--yes", *accepted, code=0)
    cli.json("gate", "nightly", "monday", code=1)
    database.run(IN_CENTS)
    cli.json("sense", code=1)
    cli("respond")
    cases = cli.json("cases", "--all")["cases"]
    assert len(cases) == 4
    return {
        "": ".model.item",
        "queue": ".row.case",
        "search?q=raw": ".row.case",
        "live": ".turn",
        "contracts": "h2 + .rows",
        f"report?id={workspace().store.reports.last().id}": ".verdict",
        "batches": "a.row",
        "batch?pipeline=nightly&id=monday": ".st-key-decision",
        "goals": ".row",
        "quarantine": "a.row",
        f"held?id={plan['id']}": ".held, .notice.info",
        "model?name=fraud": "h2:text('Backtest')",
        "table?source=shop&schema=marts&name=features": "h2:text('Quarantined rows')",
        "table?source=shop&schema=public&name=landed": "h2:text('Quarantined rows')",
        **{f"case?id={each['id']}": "h2:text('Questions')" for each in cases},
    }


def each_of(pages, page):
    for path, proof in pages.items():
        page.goto(f"/{path}")
        page.locator(proof).first.wait_for()
        expect(page.get_by_test_id("stApp")).to_have_attribute(
            "data-test-script-state", "notRunning"
        )
        expect(page.get_by_test_id("stException")).to_have_count(0)
        yield path


@pytest.mark.cold
def test_every_page_is_accessible_and_shows_row_values_only_to_approvers(
    pages, cli, browser, start, port
):
    people = {"approvers": ["ana@example.com"], "viewers": ["*@example.com"]}
    with IdentityProvider() as provider:
        cli.configure("ui", url=f"http://127.0.0.1:{port}", **people)
        cli.configure("ui.sign_in", server_metadata_url=f"{provider.url}/metadata", **SIGN_IN)
        start("ui", "--port", port)

        def values_shown_to(email, **screen):
            provider.claims = {"email": email, "email_verified": True}
            page, shown = open_page(browser, port, **screen), {}
            press(page, "Sign in")
            expect(page.get_by_text(f"igned in as {email}")).to_be_visible()
            for path in each_of(pages, page):
                assert_accessible(page)
                shown |= {value: path for value in ROW_VALUES if value in page.content()}
            return shown

        assert values_shown_to("ana@example.com", width=390).keys() == set(ROW_VALUES)
        assert values_shown_to("ben@example.com", width=1440, color_scheme="dark") == {}


def test_each_empty_page_says_what_to_do_next(visit):
    page = visit()
    for _ in each_of(dict.fromkeys(LISTS, ".empty"), page):
        expect(page.locator(".empty")).to_contain_text(NEXT_STEP)
        assert_accessible(page)
