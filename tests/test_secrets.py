"""Secrets are planted in the settings, and sought wherever text comes out.

Those of Slack and of sign-in are sought in the tests of those two.
"""

from pathlib import Path

from playwright.sync_api import expect

from backstay.tools.system.programs import free_port
from tests.support import eventually, workspace
from tests.support.browser import open_page
from tests.support.http_server import LoopbackServer
from tests.support.scripted_model import Status

HOOK, WRONG, LITERAL = "planted-in-a-hook", "planted-in-a-url", "planted-in-ddl"
MAIL, TOKEN = "planted-in-mail", "planted-in-a-lake"
PAGES = ["", "queue", "history", "case?id={}", "live?id={}"]


def test_no_secret_reaches_a_log_prompt_record_page_or_message(
    store, shop, hub, model, webhook, database, cli, start, browser
):
    password, key = database.server.password, cli.sections["model"]["api_key"]
    cli.json("audit", "install", "--source", database.url(), "--reader", "monitor", code=0)
    hub.put(shop.ana, corpUserInfo={"active": True, "email": "ana@example.com"})
    cli.json("discover")
    mail = f"mailto://backstay:{MAIL}@127.0.0.1:{free_port()}?from=backstay@example.com"
    cli.configure("notifications", fallback=webhook.channel(HOOK), email=mail)
    cli.configure("sources.shop", repair_url=database.url())
    cli.configure("sources.locked", url=database.url("etl").replace(password, WRONG))
    cli.configure("watch", quiet_seconds=0.1, retry_seconds=0.1)
    database.send(f"comment on column orders.note is '{LITERAL}'")
    shop.retype()
    # Providers quote a key that they refuse.
    model.answers["Detector"] = [Status(401, f"Incorrect API key: {key}")] * 2
    outcomes = [cli("doctor"), cli("respond"), cli("discover", "--json")]
    service = start("watch", "--port", 0)
    (case,) = eventually(lambda: workspace().store.cases.with_status(["reviewed"]))
    served = service.get("/health").text + service.get("/metrics").text
    outcomes += [cli("cases", "show", case.id, form) for form in ("--json", "--markdown")]
    ui = start("ui", "--port", port := free_port())
    page = open_page(browser, port)
    for path in PAGES:
        page.goto(f"/{path.format(case.id)}")
        expect(page.get_by_text("orders").first).to_be_attached()
        served += page.content()
    service.stop()
    files = b"".join(file.read_bytes() for file in Path(".backstay").glob("*.db*"))
    places = {
        "commands": "".join(outcome.out + outcome.err for outcome in outcomes),
        "logs": service.output + ui.output,
        "prompts": str([request.body for request in model.requests]),
        "DataHub": str(hub.server.aspects),
        "store": store.dump() if store else files.decode("latin-1"),
        "pages": served,
        "messages": str([message["message"] for _, message in webhook.received]),
    }
    assert (
        "Incorrect API key" in places["pages"] and "password authentication" in places["commands"]
    )
    for place, text in places.items():
        assert "orders" in text, place
        for secret in (HOOK, WRONG, LITERAL, MAIL, password, key, hub.settings["token"]):
            assert secret not in text, f"{secret} is in {place}"


class RefusingCatalog(LoopbackServer):
    def handle(self, method, path, headers, body):
        said = f"Refused {headers['Authorization']}"
        return 401, {"error": {"message": said, "type": "NotAuthorized", "code": 401}}


def test_no_secret_of_a_lake_is_quoted(database, cli):
    uri = database.url().replace(database.server.password, WRONG)
    with RefusingCatalog() as catalog:
        cli.configure("lakes.rest.catalog", type="rest", uri=catalog.url, token=TOKEN)
        cli.configure("lakes.sql.catalog", type="sql", uri=uri.replace(":", "+psycopg:", 1))
        outcome = cli("doctor")
    said = outcome.out + outcome.err
    assert "Refused Bearer" in said and "password authentication" in said
    assert TOKEN not in said and WRONG not in said
