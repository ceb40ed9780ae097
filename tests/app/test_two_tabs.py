"""Two people in the control plane at once, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from backstay.tools.system.programs import free_port
from tests.support import back_ends, eventually, workspace
from tests.support.browser import SlowLine, open_page, press, type_in
from tests.support.contracts import custom
from tests.support.tables import day, usual_day


@pytest.fixture
def two_tabs(browser, start):
    """The first is at the end of a line that can be held."""

    def opened(path):
        start("ui", "--port", port := free_port())
        line = SlowLine()
        return line, open_page(browser, port, path, line=line), open_page(browser, port, path)

    return opened


def field(page, label):
    return page.get_by_role("textbox", name=label)


def until_sent(line, page, text):
    """Playwright passes messages on only while it is being called."""
    eventually(lambda: page.wait_for_timeout(50) or line.has(text))


@back_ends("postgres")
def test_two_rows_are_deleted_when_two_are_meant(tables, cli, two_tabs):
    tables.append([*usual_day(1), *((n, -1, "north", day(1)) for n in range(23))])
    tables.govern(
        f"{{name: amount, logicalTypeOptions: {{minimum: 0}}, {custom(move='quarantine')}}}"
    )
    cli.json("watchdog", code=1)
    batch = cli.json("plan")["plans"][0]["id"]
    cli.json("apply", batch, "--yes", code=0)
    line, first, second = two_tabs(f"held?id={batch}")

    def reinstate(rows, count, left):
        type_in(second, "Rows", rows)
        type_in(second, "Reason", f"Row {rows} is real.")
        press(second, "Reinstate")
        press(second, f"Yes, reinstate {count}")
        expect(second.locator(".facts")).to_contain_text(f"{left} in raw.t_quarantine")
        expect(field(second, "Rows")).to_have_value("")

    type_in(first, "Reason", "Retries.")
    press(first, "Dispose of")
    expect(first.locator(".outcome")).to_contain_text("Either name the rows")
    field(first, "Rows").fill("12,13")  # It is still being typed, so the server has not seen it.
    reinstate("1-3", "3 rows", 20)  # The pager goes, too.
    expect(first.locator(".facts")).to_contain_text("20 in raw.t_quarantine")
    expect(first.get_by_test_id("stPagination")).to_have_count(0)
    expect(field(first, "Rows")).to_have_value("12,13")
    expect(field(first, "Reason")).to_have_value("Retries.")

    press(first, "Dispose of")
    expect(first.get_by_text("2 of the 20 rows")).to_be_visible()
    reinstate("4", "1 row", 19)
    expect(first.get_by_text("changed before you confirmed")).to_contain_text("Row 4 is real.")

    press(first, "Dispose of")
    expect(first.get_by_role("button", name="Yes, delete 2 rows")).to_be_visible()
    with line.held():
        reinstate("5", "1 row", 18)
        press(first, "Yes, delete 2 rows")
        until_sent(line, first, "before your click arrived")
    expect(first.locator(".outcome")).to_contain_text("Row 5 is real.")
    assert len(tables.ids("t_quarantine")) == 18

    press(first, "Dispose of")
    press(first, "Yes, delete 2 rows")
    expect(first.locator(".facts")).to_contain_text("16 in raw.t_quarantine")
    left = {row["backstay_row"] for row in tables.read("t_quarantine")}
    assert left == set(range(6, 24)) - {12, 13}

    expect(field(first, "Rows")).to_have_value("")
    first.get_by_text("All the rows of this quarantine batch").click()
    type_in(first, "Reason", "All retries.")
    press(first, "Dispose of")
    press(first, "Yes, delete 16 rows")
    expect(first.locator(".facts")).to_contain_text("disposed of")


def test_a_stale_approval_is_refused_and_overruling_is_an_act_of_its_own(
    pinned, model, database, cli, two_tabs
):
    pinned("create table t(a int)")
    database.run("alter table t rename a to b")
    cli.json("scan", code=1)
    (case,) = cli.json("cases")["cases"]
    line, first, second = two_tabs(f"case?id={case['id']}")
    type_in(first, "Reason", "Typed and sent.")
    field(second, "Reason").fill("Writers need it.")
    plan = cli.respond()["plan"]["id"]
    for page, typed in ((first, "Typed and sent."), (second, "Writers need it.")):
        expect(page.get_by_role("button", name="Approve")).to_be_visible()
        expect(field(page, "Reason")).to_have_value(typed)

    with line.held():
        press(second, "Reject")
        until_sent(line, first, "Overrule the rejection")  # The server has dropped the button.
        press(first, "Approve")
        until_sent(line, first, "before your click arrived")
    expect(first.locator(".outcome")).to_contain_text("Rejected by")
    expect(first.locator(".outcome")).to_contain_text("Writers need it.")
    assert workspace().store.repairs.get(plan).stage == "rejected"

    expect(first.get_by_role("button", name="Approve")).to_have_count(0)
    press(second, "Overrule the rejection")
    expect(second.locator(".outcome")).to_contain_text("reason is empty")
    press(first, "Overrule the rejection")
    press(first, "Yes, overrule it")
    expect(second.locator(".history li").nth(1)).to_contain_text("overruled")
    assert workspace().store.repairs.get(plan).decisions[-1].reason == "Typed and sent."

    type_in(second, "Reason", "Not needed.")
    second.get_by_text("Other choices").click()
    press(second, "Dismiss")
    expect(second.get_by_text("with 1 finding on public.t, would be dismissed")).to_be_visible()
    press(second, "Cancel")
    expect(second.get_by_text("would be dismissed")).to_have_count(0)
    assert workspace().store.cases.get(case["id"]).status.is_open
    press(second, "Dismiss")
    press(second, "Yes, dismiss it")
    expect(first.locator("h1 + .facts")).to_contain_text("dismissed")
