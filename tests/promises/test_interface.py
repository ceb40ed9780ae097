"""All that a script, a program, a probe, a link or an assistant could rely on in a release."""

import dataclasses
import inspect
import re
import shutil
import threading
import typing
from urllib.parse import urlencode

import pytest
import typer
from langgraph.checkpoint.memory import InMemorySaver
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import backstay
from backstay.agents.graph import Investigator
from backstay.app.cli import app
from backstay.settings import Settings
from backstay.tools.store import Store
from backstay.tools.system.programs import free_port
from tests.app.test_mcp import converse
from tests.promises.records import RELEASED, broken_promises, folder_to_record, keeps_promises
from tests.promises.story import Story
from tests.support import eventually, stores
from tests.support.browser import open_page
from tests.support.scripted_model import Status


@pytest.mark.parametrize(
    ("current", "broken"),
    [
        ({"gate": {"a", "b", "!a"}, "new": {"!c"}}, []),
        ({"gate": {"a", "b"}}, []),
        ({"gate": {"a", "!a"}}, ["gate lost b"]),
        ({"gate": {"a", "b", "!b"}}, ["gate now needs b"]),
        ({}, ["gate is gone"]),
    ],
)
def test_an_interface_may_offer_more_and_demand_less(current, broken):
    assert broken_promises({"gate": {"a", "b", "!a"}}, current) == broken


def commands(command, name):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    words = set()
    for each in command.params:
        is_argument = each in arguments
        names = [f"ARGUMENT{arguments.index(each) + 1}"] if is_argument else each.opts
        words |= {*names, *each.secondary_opts}
        words |= {f"!{names[0]}"} if each.required else set()
        words |= {f"{names[0]}..."} if each.multiple or each.nargs < 0 else set()
    yield name, words
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def test_commands_keep_their_flags_and_arguments():
    keeps_promises("commands", dict(commands(typer.main.get_command(app), "backstay")))


def parameters(function):
    given = inspect.signature(function).parameters.values()
    for place, each in enumerate(each for each in given if each.name != "self"):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "*" if each.kind is each.VAR_POSITIONAL else "**"
            continue
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{each.name}@{place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{each.name}="
        if each.default is each.empty:
            yield f"!{each.name}"


def members(thing):
    if not inspect.isclass(thing):
        return set(parameters(thing))
    public = [base for base in thing.__mro__[1:] if base.__module__ == "builtins"]
    public += [base for base in thing.__mro__[1:] if base.__name__ in backstay.__all__]
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    attributes = {*dir(thing), *(field.name for field in fields)} - set(dir(Exception))
    return {
        *parameters(thing.__init__),
        *(f"is-{base.__name__}" for base in public),
        *(f".{name}" for name in attributes if not name.startswith("_")),
    }


def test_exported_names_keep_their_signatures_attributes_and_base_classes():
    keeps_promises("python", {name: members(getattr(backstay, name)) for name in backstay.__all__})


def sections(annotation, name):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        fields = {field.alias or key: field for key, field in annotation.model_fields.items()}
        yield name, {*fields, *(f"!{key}" for key, field in fields.items() if field.is_required())}
        for key, field in fields.items():
            yield from sections(field.annotation, f"{name}.{key}")
    for inner in typing.get_args(annotation):
        yield from sections(inner, name)


def test_settings_keep_their_keys():
    keeps_promises("settings", dict(sections(Settings, "settings")))


def test_mcp_tools_keep_their_arguments(cli):
    cli.configure("sources.shop", url="postgresql:///unused")
    tools, _, _ = converse()
    schemas = {name: tool.input_schema for name, tool in tools.items()}
    offered = {
        name: {*schema.get("properties", ()), *(f"!{key}" for key in schema.get("required", ()))}
        for name, schema in schemas.items()
    }
    keeps_promises("mcp_tools", offered)


def test_graph_nodes_keep_the_names_that_checkpoints_hold():
    keeps_promises("graph", {"nodes": set(Investigator(InMemorySaver()).graph.nodes)})


def test_json_keeps_its_keys_and_locks_their_names(
    shop, hub, database, model, people, cli, monkeypatch
):
    """Two releases may share a store during an upgrade, so they must take the same locks."""
    locks, lock = set(), Store.lock

    def noted(store, name, **options):
        locks.add(re.sub(r"-[0-9a-f]+$", "-ID", name))
        return lock(store, name, **options)

    monkeypatch.setattr(Store, "lock", noted)
    (story := Story(cli)).play(shop, hub, database, model)
    if folder := folder_to_record():
        story.save_store(folder)
    keeps_promises("json_keys", story.keys)
    keeps_promises("locks", {"locks": locks})


@stores("postgres")
def test_the_service_keeps_its_routes_metrics_and_queue(shop, store, model, webhook, cli, start):
    cli.configure("contracts", daily_at="06:00")
    cli.configure("watch", quiet_seconds=0)
    shop.retype()
    offered, seen = {}, threading.Event()
    # The job stays in the queue for as long as the model has not answered.
    model.answers["Detector"] = [lambda request: seen.wait(90) and Status(500)]
    service = start("watch", "--port", 0)
    jobs = "select task_name, jsonb_object_keys(args) from backstay.procrastinate_jobs"
    eventually(lambda: model.requests)
    for task, argument in (line.split("|") for line in store.run(jobs).split()):
        offered.setdefault(f"task {task}", set()).add(argument)
    seen.set()
    health = service.get("/health").json()
    offered |= {"/health": set(health), "/live": set(service.get("/live").json())}
    offered |= {f"/health duty {name}": set() for name in health["duties"]}
    for family in text_string_to_metric_families(service.get("/metrics").text):
        offered |= {f"/metrics {each.name}": {family.type, *each.labels} for each in family.samples}
    keeps_promises("service", offered)


def test_pages_keep_their_addresses(cli, browser, start):
    """Messages and bookmarks hold them. The store is the first release's."""
    shutil.copytree(RELEASED / "d113d2f", ".backstay")
    cli.configure("sources.shop", url="postgresql:///unused")
    case = cli.json("cases", "list", "--all")["cases"][0]
    held = cli.json("quarantine", "list", "--all")["batches"][0]
    report = cli.json("contract", "report")
    pages = [
        ("", {}, "Models"),
        ("overview", {}, "Models"),
        *((name, {}, name.title()) for name in ("queue", "history", "contracts")),
        *((name, {}, name.title()) for name in ("batches", "goals", "quarantine")),
        ("case", {"id": case["id"]}, f"public.{case['table']}"),
        ("live", {}, "public."),
        ("live", {"id": case["id"]}, f"public.{case['table']}"),
        ("held", {"id": held["id"]}, f"of public.{held['table']}"),
        ("batch", {"pipeline": "p", "id": "4"}, "p/4"),
        ("report", {"id": report["id"], "contract": "orders"}, "Report of"),
    ]
    start("ui", "--port", port := free_port())
    page, offered = open_page(browser, port), {}
    for path, query, heading in pages:
        page.goto(f"/{path}?{urlencode(query)}")
        expect(page.locator("h1")).to_contain_text(heading)
        expect(page.get_by_text("Page not found")).to_have_count(0)
        offered.setdefault(f"/{path}", set()).update(query)
    keeps_promises("pages", offered)
