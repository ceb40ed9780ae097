"""The manual's examples run as they are written, with only addresses and ids filled in."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from backstay.app.cli import app
from backstay.domain.kind import Kind
from backstay.playbooks import PLAYBOOKS
from backstay.playbooks.rows import ROW_PLAYBOOKS
from backstay.settings import Settings, load_settings
from backstay.tools.channels import require_channels
from tests.support import ROOT, catalogs, contracts
from tests.support.manual import PAGES, blocks, fenced

# These serve until they are stopped, or take minutes. Their own tests run them.
ONLY_PARSED = ("watch", "worker", "ui", "demo")
# How many blocks of each language the tests below know of, besides shell lines and diagrams.
KNOWN = {
    "assistants": "json",
    "autonomy": "toml",
    "commands": "cron",
    "connecting": "sql sql yaml json",
    "contracts": "yaml yaml",
    "control-plane": "toml",
    "dbt": "yaml yaml",
    "discovery": "python",
    "findings": "yaml",
    "gates": "toml python",
    "goals": "yaml",
    "migrations": "console yaml yaml",
    "notifications": "toml",
    "platforms": "toml",
    "quarantine": "sql sql",
    "settings": "toml",
    "tutorial": "sql sql",
    "watchdog": "console",
}
WAREHOUSE = """
create schema raw authorization etl; create schema staging authorization etl; set role etl;
create table raw.orders as select n as order_id, n::text as amount, 'north' as region
from generate_series(1, 100) n;
update raw.orders set region = 'south', amount = amount || ',5' where order_id <= 12;
create table raw.payments as
select n::bigint as id, 10.0 as amount, now() - interval '1 day' as paid_at, now() as loaded_at
from generate_series(1, 300) n;
create table staging.landed as table raw.payments;
create table staging.priced as select *, amount * 0.02 as fee from staging.landed;
alter table raw.payments add fee numeric;
"""


def commands(script):
    """The words after each `backstay`, and the file that takes its output."""
    found = re.findall(
        r"\bbackstay ([a-z][^;&#>\n]*)(?:> (\S+))?", re.sub(r"\\\n| # .*", "", script)
    )
    return [(shlex.split(words), target) for words, target in found]


def parse(words):
    command = typer.main.get_command(app)
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("backstay", words)


@pytest.fixture
def run(cli, warehouse):
    def follow(script, **values):
        values["postgresql://backstay@db/warehouse"] = warehouse.url("backstay")
        values["postgresql://postgres@db/warehouse"] = warehouse.url()
        outcomes = []
        for words, target in commands(script):
            if words[0] not in ONLY_PARSED:
                outcome = cli(*(values.get(word, word) for word in words))
                assert "Error:" not in outcome.err and outcome.code != 2, (words, outcome.err)
                if target:
                    Path(target).write_text(outcome.out)
                outcomes.append(outcome)
        return outcomes

    return follow


@pytest.fixture
def warehouse(database, cli):
    """With the manual's grants for the schema raw. A test adds those that its page asks for."""
    database.run(f"revoke all on database {database.name} from public; {WAREHOUSE}")
    database.run("drop role if exists backstay, backstay_repair")
    for grants in blocks("connecting", "sql"):
        database.run(
            grants.replace("warehouse", database.name).replace("...", database.server.password)
        )
    urls = {"url": database.url("backstay"), "repair_url": database.url("backstay_repair")}
    cli.configure("sources.main", **urls)
    return database


def codes(outcomes):
    return [outcome.code for outcome in outcomes]


def add_settings(text):
    Path("backstay.toml").write_text(Path("backstay.toml").read_text() + text)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere_its_commands_parse_and_its_blocks_are_known(page):
    text = PAGES[page].read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        assert anchor in ("", *anchors), f"{target}#{anchor}"
    for language, script in fenced(page):
        for words, _ in commands(script) if language in ("sh", "cron", "console") else ():
            parse(words)
    for target in re.findall(r"(?:^|`)make ([\w-]+)(?=[`\s])", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    others = [language for language, _ in fenced(page) if language not in ("sh", "")]
    assert " ".join(others) == KNOWN.get(page, "")


def test_the_manual_names_every_command_setting_kind_and_playbook():
    def unnamed(names, *pages):
        text = "".join(PAGES[page].read_text() for page in pages or PAGES)
        return [name for name in names if not re.search(rf"[`\[.]{name}\b", text)]

    sections = Settings.model_json_schema()["$defs"].values()
    keys = [key for section in sections for key in section.get("properties", ())]
    assert unnamed(typer.main.get_command(app).commands, "commands") == []
    assert unnamed([*PLAYBOOKS, *ROW_PLAYBOOKS], "playbooks", "quarantine") == []
    assert unnamed(Kind) == []
    examples = "".join(text for page in PAGES for text in blocks(page, "toml")).lower()
    assert [key for key in unnamed(keys) if key not in examples] == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+/(?:\w+\.\w+)?)`", PAGES["architecture"].read_text())
    assert len(named) > 20
    tops = ROOT, ROOT / "backstay", ROOT / "backstay/tools", ROOT / "backstay/workflows"
    assert [name for name in named if not any((top / name).exists() for top in tops)] == []


@pytest.mark.parametrize("page", [page for page in KNOWN if "toml" in KNOWN[page]])
def test_its_settings_load(page, monkeypatch):
    (text,) = blocks(page, "toml")
    for variable in {*re.findall(r"# (BACKSTAY_\w+)", text)}:
        monkeypatch.setenv(variable, "dummy" * 8)
    monkeypatch.setenv("BACKSTAY_SOURCES__MAIN__URL", "postgresql:///warehouse")
    Path("backstay.toml").write_text(text)
    settings = load_settings()
    require_channels(settings.notifications)
    assert re.search(r"^\[+(\w+)", text)[1] in settings.model_fields_set


def test_the_tutorial(database, cli):
    printed, codes = "", []
    for language, script in fenced("tutorial"):
        if language == "sql":
            database.run(script)
            printed += f"top={database.value('table spend')} "
        for words, _ in commands(script):
            plan = re.search(r"backstay apply (\w+)", printed)
            values = {
                "postgresql://postgres@db/warehouse": database.url(),
                "PLAN": plan and plan[1],
            }
            outcome = cli(*(values.get(word, word) for word in words))
            printed += outcome.out
            codes.append(outcome.code)
    assert codes == [0, 0, 1, 0, 1, 0, 0]
    assert re.findall(r"top=(\d+)", printed) == ["150", "99"] and "resolved" in outcome.out
    assert database.value("table spend") == "150"


def test_the_help_starts_with_the_everyday_commands_and_cuts_no_line_short(cli):
    text = cli("--help").out
    assert re.findall(r"^  ([a-z][\w-]+)  ", text, re.MULTILINE)[:2] == ["scan", "respond"]
    assert all(f"\n  {name} " in text for name in typer.main.get_command(app).commands)
    assert "..." not in text.partition("Everyday:")[2]


def test_readme_and_discovery(run, warehouse, mlflow, cli, monkeypatch):
    _, connected, *_, alone, migration = blocks("README", "sh")
    monkeypatch.setenv("PGPASSWORD", warehouse.server.password)
    mlflow.register("fraud", ["amount"], logging=blocks("discovery", "python")[0])
    mlflow.register("my_model", ["order_id"])
    Path("backstay.toml").unlink()
    _, discovered, _ = done = run(connected, NAME="fraud", **{"http://localhost:5000": mlflow.uri})
    assert codes(done) == [0, 0, 0] and "reads raw.orders in main (raw: amount)" in discovered.out
    Path("db/migrations").mkdir(parents=True)
    Path("db/migrations/V1__drop.sql").write_text("alter table raw.orders drop amount;")
    warehouse.run("grant pg_read_all_data to backstay")
    (checked,) = run(migration)
    assert checked.code == 1 and "fraud" in checked.out
    linked, unlinked = run(blocks("discovery", "sh")[0])
    assert "(raw: order_id)" in linked.out and "(raw: order_id)" not in unlinked.out
    monkeypatch.chdir("db")
    assert codes(run(alone)) == [0, 0, 0]


def test_a_model_in_a_folder(run, warehouse):
    from tests.support import studies

    days = (study := studies.BOOKINGS).days(30)
    studies.save_model(study.trained(days), days[0][study.features], "model")
    warehouse.run("create schema marts; grant pg_read_all_data to backstay")
    studies.load(warehouse, study, days, "marts.features")
    Path("backstay.toml").unlink()
    first, script = blocks("README", "sh")[0], blocks("damage", "sh")[0]
    assert commands(first) == commands(script)[:2]
    assert codes(run(script)) == [0, 0, 0] and "<svg" in Path("report.html").read_text()


def test_a_catalog_with_no_server(run, warehouse, cli, monkeypatch):
    (recipe,), (models,) = blocks("connecting", "yaml"), blocks("connecting", "json")
    Path("models.json").write_text(models)
    address = f"127.0.0.1:{warehouse.server.port}"
    tables = yaml.safe_load(recipe.replace("db:5432", address).replace("warehouse", warehouse.name))
    monkeypatch.setenv("PGPASSWORD", warehouse.server.password)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for each in (tables, tables | {"source": {"type": "file", "config": {"path": "models.json"}}}):
        Path("recipe.yml").write_text(json.dumps(each))
        datahub = [sys.executable, "-m", "backstay.app.demo.datahub_cli"]
        subprocess.run([*datahub, "ingest", "-c", "recipe.yml"], check=True)
    Path("backstay.toml").unlink()
    run("backstay init --datahub catalog.db --source postgresql://backstay@db/warehouse")
    assert codes(run("backstay link fraud raw.orders; backstay scan")) == [0, 0]
    warehouse.run("alter table raw.orders drop region")
    assert cli.json("scan")["findings"][0]["models"][0]["name"] == "fraud"


def test_the_grants_are_enough_to_investigate_repair_and_undo(run, warehouse, model, cli):
    assert codes(run(blocks("connecting", "sh")[0])) == [0]
    warehouse.run("set role etl; create view raw.top as select max(order_id) from raw.orders")
    cli.json("pin", "--source", "main", code=0)
    warehouse.send(
        "set role etl; drop view raw.top; alter table raw.orders alter order_id type text; "
        "create view raw.top as select max(order_id) from raw.orders"
    )
    case = cli.respond()
    assert case["impact"][0]["rows"] == 100 and "postgres" in case["cause"]["evidence"][0]
    assert codes(run(blocks("playbooks", "sh")[0], PLAN=case["plan"]["id"])) == [1, 0, 0]


def test_contracts_and_the_watchdog(run, warehouse, people, cli):
    (example, owners), (suppressions,) = blocks("contracts", "yaml"), blocks("findings", "yaml")
    Path("contracts").mkdir()
    assert codes(run(blocks("contracts", "sh")[0])) == [0, 0]
    contracts.write("payments.yaml", example)
    contracts.write("owners.yaml", owners)
    warehouse.run("update raw.payments set amount = -1 where id in (7, 12)")
    (shown,) = blocks("watchdog", "console")
    (report,) = run(shown)
    assert shown.splitlines()[3] in report.out
    contracts.write("suppressions.yaml", suppressions)
    assert all(each["valid"] for each in cli.json("contract", "lint", "contracts")["contracts"])
    contracts.write("suppressions.yaml", suppressions.replace("  batch:", "  # batch:"))
    assert re.search("Lowered from high|suppression expired", cli("watchdog").out)


def test_goals_and_the_schedule(run, warehouse, model):
    warehouse.run(
        "set role etl; create table raw.customers as select 1 as id; drop table raw.orders; "
        "create table raw.orders as select n as order_id, 5 as amount, 1 as customer_id, "
        "'web' as channel, now() - n * interval '1 hour' as loaded_at "
        "from generate_series(0, 900) n"
    )
    servers = (
        "servers: [{server: main, type: postgres, host: h, port: 1, database: d, schema: raw}]"
    )
    head = contracts.HEAD.format(name="orders")
    contracts.write("orders.yaml", f"{head}{servers}\n{blocks('goals', 'yaml')[0]}")
    first, _ = done = run(blocks("goals", "sh")[0])
    assert codes(done) == [0, 0] and first.out.count("met") == 7
    _, every_five_minutes = blocks("commands", "cron")[0].splitlines()
    run("backstay pin --source main")
    assert codes(run(every_five_minutes)) == [0, 0]


def test_gates(run, warehouse, cli):
    add_settings(blocks("gates", "toml")[0])
    Path("target/compiled/shop/models/payments").mkdir(parents=True)
    script = Path("target/compiled/shop/models/payments/priced.sql")
    script.write_text("select id from staging.landed")
    warehouse.run("grant pg_read_all_data to backstay")
    gate, review = blocks("gates", "sh")
    assert codes(run(gate)) == [0]
    program = blocks("gates", "python")[0].replace("/srv/backstay/", "")
    exec(program)
    script.write_text("select id from staging.landed where id = null")
    with pytest.raises(Exception, match="PENDING_REVIEW"):
        exec(program)
    assert codes(run(review) + run(gate)) == [0, 0, 0]


@pytest.mark.parametrize("is_made_first", [False, True])
def test_quarantine(is_made_first, run, warehouse, cli):
    add, review = blocks("quarantine", "sh")
    correction, sibling = blocks("quarantine", "sql")
    warehouse.run(
        f"begin; set role etl; {sibling} alter table raw.orders_quarantine add region text; "
        + ("commit" if is_made_first else "rollback")
    )
    Path("fix.sql").write_text(correction)
    assert codes(run(add)) == [0]
    assert warehouse.value("set role etl; select count(*) from raw.orders_quarantine") == "12"
    batch = cli.json("quarantine")["batches"][0]["id"]
    *looking, correcting, disposing = review.splitlines()
    assert codes(run("\n".join([*looking, correcting]), BATCH=batch)) == [0, 0, 0, 0]
    corrected = "select count(*), count(*) filter (where amount like '%.5') from raw.orders"
    assert warehouse.value(corrected) == "100|7"
    run(add)
    assert codes(run(disposing, BATCH=cli.json("quarantine")["batches"][0]["id"])) == [0]
    assert warehouse.value("select count(*) from raw.orders") == "88"


@catalogs("lite")
def test_migrations(run, warehouse, hub, cli):
    cli.sections.pop("sources.shop")
    cli.configure("sources.main")
    warehouse.run(
        "grant pg_read_all_data to backstay; create table raw.transactions (amount float8); "
        "create view raw.spend as select 1 as top"
    )
    table = hub.table("raw.transactions", {"amount": "DOUBLE PRECISION"})
    hub.model("fraud", [hub.view("raw.spend", [table], lineage={"top": (table, "amount")})])
    Path("db/migrations").mkdir(parents=True)
    for file in ("db/V12__amount_as_text.sql", "db/migrations/V12__amount_as_text.sql"):
        Path(file).write_text("\n\nalter table raw.transactions alter amount type varchar;")
    (shown,) = blocks("migrations", "console")
    assert run(shown)[0].out.splitlines()[0] == shown.splitlines()[1]
    run(blocks("migrations", "sh")[0])
    job, hook = map(yaml.safe_load, blocks("migrations", "yaml"))
    for folder in ("db", "."):
        Path(folder, "deployed.sql").write_text(warehouse.dump())
    Path("map.json").write_text(Path("db/backstay-map.json").read_text())
    Path("backstay.toml").unlink()
    step, entry = job["jobs"]["check"]["steps"][2]["run"], hook["repos"][0]["hooks"][0]["entry"]
    assert codes(run(step) + run(entry)) == [1, 1] and "fraud" in Path("comment.md").read_text()


def test_eval_and_the_assistants_settings(run, model):
    *_, these = blocks("eval", "sh")[0].splitlines()
    assert run(these)[0].json["scenarios"] == 2
    server = json.loads(blocks("assistants", "json")[0])["mcpServers"]["backstay"]
    parse(server["args"])
