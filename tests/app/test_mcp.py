"""`backstay mcp` as a process of its own, with the real client."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from mcp import Client, StdioServerParameters

from backstay.tools.postgres.server import server_folder
from tests.conftest import RETYPE
from tests.support import eventually
from tests.support.background import signal_through_thread
from tests.support.pipeline import IN_CENTS

# Enough to keep the server busy when its end comes.
PINGS = [{"id": number, "method": "ping"} for number in range(80)]
TOTAL = {"table": "raw.charges", "column": "total"}
# The tools that compare rows, with their arguments and a part of their answer.
UPSTREAM = {
    "list_inputs": ({"table": "features", "column": "amount"}, "from staging.sales.charged"),
    "check_joins": ({"table": "sales"}, "0% of the rows of staging.orders find no partner"),
    "examine_column": (TOTAL, "multiplied by 100. Only the rows with one value of client"),
}


def converse(*calls, options=()):
    """Gives the tools on offer, each call's (is_error, text), and the server's log."""

    async def talk():
        command = '"$0" -m backstay mcp "$@" 2>mcp.log'
        server = StdioServerParameters(
            command="sh", args=["-c", command, sys.executable, *options], env=dict(os.environ)
        )
        async with Client(server) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
        return tools, [(result.is_error, result.content[0].text) for result in results]

    return *asyncio.run(talk()), Path("mcp.log").read_text()


def test_every_tool_on_offer_answers_and_none_shows_a_row_or_changes_one(
    shop, model, database, cli
):
    shop.retype()
    case = {"case": cli.respond()["id"]}
    expected = {
        "list_models": ({"search": "fraud", "page": 1}, "is at risk. Owner: ana"),
        "list_cases": ({"search": None}, f"{case['case']}, reviewed"),
        "show_case": (case, "## History"),
        "check_migration": ({"sql": "\nalter table orders drop note cascade"}, "migration.sql:2"),
        "compare_schema": (case, "character varying"),
        "describe_table": (case, "note text"),
        "read_audit_trail": (case, "is unknown"),
        "trace_lineage": (case, "certainly affected"),
        "lineage_paths": (case, "spend"),
        "past_cases": (case, "None."),
        "profile_column": (case | {"column": "note"}, "11 rows, 1 nulls, 1 distinct"),
        "find_origin": (case, "It starts at public.orders.amount"),
        "nearby_changes": (case | {"hours": 5}, "Nothing that Backstay can see"),
        "read_intent": (case, "No comment"),
        "render_fix": (case | {"playbook": "restore_type"}, "double precision"),
    }
    before = database.dump()
    tools, results, _ = converse(*((name, given) for name, (given, _) in expected.items()))

    assert tools.keys() == expected.keys() | UPSTREAM.keys()
    assert all(tool.annotations.read_only_hint for tool in tools.values())
    for (_, wanted), (is_error, text) in zip(expected.values(), results, strict=True):
        assert not is_error and wanted in text and "private-note" not in text, text
    assert database.dump() == before


def test_an_assistant_follows_a_change_upstream_and_sees_no_value(pipeline, database, cli):
    database.run(IN_CENTS)
    cli.json("sense", code=1)
    case = {"case": cli.json("cases")["cases"][0]["id"]}
    _, results, _ = converse(*((name, case | given) for name, (given, _) in UPSTREAM.items()))
    for (_, wanted), (is_error, text) in zip(UPSTREAM.values(), results, strict=True):
        assert not is_error and wanted in text and "ios-9" not in text, text


def test_what_is_outside_the_whitelist_is_refused_and_recorded(shop, model, database, cli):
    shop.retype()
    case = cli.respond()
    plan, on_case = {"plan": case["plan"]["id"]}, {"case": case["id"]}
    _, results, log = converse(
        ("approve", plan),
        ("apply", plan),
        ("validate_plan", on_case),
        ("sample_values", on_case | {"column": "note"}),
        ("check_migration", {"sql": "select 1", "source": database.url()}),
        ("list_cases", {"page": "two"}),
        ("show_case", {"case": "' or true --"}),
        ("show_case", {}),
    )
    causes = [*["not among"] * 4, "are: shop", "a number", "no case", "takes case"]
    assert [(e, c in text) for (e, text), c in zip(results, causes, strict=True)] == [(1, 1)] * 8
    assert "approve: refused\napply: refused\n" in log and database.server.password not in log
    assert cli.json("cases", "show", case["id"])["history"] == case["history"]


def test_row_values_are_on_offer_only_where_the_settings_share_them(shop, cli):
    cli.configure("agents", share_row_values=True)
    shop.retype()
    cli("scan")
    (case,) = cli.json("cases")["cases"]
    _, [(_, text)], _ = converse(("sample_values", {"case": case["id"], "column": "note"}))
    assert "private-note" in text


def test_a_checkout_with_a_dump_and_a_map_judges_migrations_and_claims_no_cases(
    shop, database, cli, monkeypatch
):
    exported = cli("export-map").out
    Path("checkout").mkdir()
    monkeypatch.chdir("checkout")
    Path("map.json").write_text(exported)
    Path("schema.sql").write_text(database.dump())
    _, (judged, listed), _ = converse(
        ("check_migration", {"sql": RETYPE, "file": "V2__amount.sql"}),
        ("list_cases", {}),
        options=("--dump", "schema.sql", "--map", "map.json"),
    )
    assert judged[1].startswith("Blocked") and "V2__amount.sql:3" in judged[1]
    assert listed[0] and "no state store" in listed[1] and not Path(".backstay").exists()


@pytest.fixture
def server():
    """Greeted, on bare pipes. It must leave no traceback and no file."""
    command, pipe = [sys.executable, "-m", "backstay", "mcp"], subprocess.PIPE
    with (
        server_folder() as scratch,
        Path("mcp.log").open("w") as log,
        psutil.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            text=True,
            env=os.environ | {"TMPDIR": str(scratch)},
        ) as process,
    ):
        try:
            client = {"name": "test", "version": "1"}
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
            send(process, {"id": "hello", "method": "initialize", "params": hello})
            assert "result" in json.loads(process.stdout.readline())
            send(process, {"method": "notifications/initialized"})
            yield process
        finally:
            if process.poll() is None:
                process.kill()
        assert "Traceback" not in Path("mcp.log").read_text()
        assert list(scratch.glob("[!.]*")) == []


def send(server, *messages):
    server.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **m}) + "\n" for m in messages))
    server.stdin.flush()


@pytest.mark.parametrize(
    ("end", "code"),
    [
        pytest.param(lambda server: server.stdin.close(), 0, id="input closed"),
        pytest.param(lambda server: server.terminate(), 143, id="SIGTERM"),
        pytest.param(lambda server: signal_through_thread(server, signal.SIGINT), 130, id="SIGINT"),
    ],
)
def test_it_ends_with_its_input_or_on_a_signal(end, code, server):
    send(server, *PINGS)
    assert "result" in json.loads(server.stdout.readline())
    end(server)
    assert server.wait(60) == code


def test_a_client_that_has_gone_is_no_error(server):
    server.stdout.close()
    send(server, *PINGS)
    server.stdin.close()
    assert server.wait(60) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends children with their parent")
def test_a_client_that_quits_in_mid_call_leaves_no_database_server(shop, server):
    call = {"name": "check_migration", "arguments": {"sql": "select pg_sleep(600)"}}
    send(server, {"id": 1, "method": "tools/call", "params": call})

    def sleeping():
        with suppress(psutil.NoSuchProcess):
            started = server.children(recursive=True)
            return (
                any(" ".join(p.cmdline()).strip().endswith("SELECT") for p in started) and started
            )

    started = eventually(sleeping)
    server.stdin.close()
    server.terminate()
    assert server.wait(60) == 143
    _, alive = psutil.wait_procs(started, timeout=10)
    assert [process for process in alive if process.status() != "zombie"] == []
