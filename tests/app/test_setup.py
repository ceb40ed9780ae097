"""init, doctor, settings, and the messages for what is wrong or unreachable."""

from pathlib import Path

import pytest
import typer

from backstay.app.cli import app
from backstay.settings import load_settings
from backstay.tools.system.programs import free_port
from tests.support import contracts
from tests.support.hub import Hub
from tests.support.scripted_model import Status


def problems(cli, code):
    checks = cli.json("doctor", code=code)["checks"]
    return " ".join(check["message"] for check in checks if check["status"] != "ok")


def test_init_writes_settings_that_load_and_leaves_the_password_out(cli):
    source = "postgresql://me:hunter2@127.0.0.1:6543/shop"
    cli.json("init", "--source", source, "--datahub", "http://127.0.0.1:8/", "--model", "local:a/b")
    settings = load_settings()
    assert (settings.datahub.url, settings.model.model_id) == ("http://127.0.0.1:8", "a/b")
    assert "port=6543" in settings.sources["main"].url.get_secret_value()
    assert "hunter2" not in Path("backstay.toml").read_text()


def test_init_does_not_overwrite(cli):
    cli.json("init", code=0)
    Path("backstay.toml").write_text("# mine")
    assert "already exists" in cli.json("init", code=1)["error"]
    assert Path("backstay.toml").read_text() == "# mine"


def test_variables_override_the_file_key_by_key(cli, monkeypatch):
    cli.configure("sources.shop", url="postgresql:///a", platform_instance="eu")
    monkeypatch.setenv("BACKSTAY_SOURCES__SHOP__URL", "postgresql:///b")
    source = load_settings().sources["shop"]
    assert (source.url.get_secret_value(), source.platform_instance) == ("postgresql:///b", "eu")


def test_files_saved_on_windows_read_the_same(cli):
    Path("backstay.toml").write_bytes(b'\xef\xbb\xbf\r\n[model]\r\nname = "OpenAI:x"\r\n')
    Path("fix.sql").write_bytes(b"\xef\xbb\xbf-- fix\r\nALTER TABLE Public.T\r\nADD b int;\r\n\r\n")
    assert (load_settings().model.provider, load_settings().model.model_id) == ("openai", "x")
    assert cli.json("validate", "fix.sql", "--table", "PUBLIC.T", code=0)["safe"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[datahub", "not valid TOML"),
        (b"[datahub]\nulr = 'hunter2'", "datahub.ulr is not a setting"),
        (b"[datahub]\nurl = 'localhost:8080'", "must start with http://"),
        (
            b"[datahub]\nurl = 'http://me:hunter2@localhost'",
            "must not contain a user or a password",
        ),
        (b"[sources.shop]\nenvironment = 'PROD'", "sources.shop.url is missing"),
        (b"[sources.shop]\nurl = 'oracle://me:hunter2@localhost/x'", "not a PostgreSQL URL"),
        (b"[sources.shop]\nurl = 'postgresql://me:a@hunter2@localhost/x'", "percent-encoded"),
        (b"[sources.shop]\nurl = 'postgresql://me:hunter2/a@localhost/x'", "percent-encoded"),
        (b"[discovery]\ntags = 'production'", "must be a list"),
        (b"model = 'openai:x'", "write [model]"),
        ("[model]".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 1_000_001, "larger than the limit"),
        (b"", "No source is set"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_is_named_and_its_value_is_not(content, message, cli):
    Path("backstay.toml").write_bytes(content)
    outcome = cli("scan")
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err and "hunter2" not in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["validate", "missing.sql", "--table", "public.t"], "Cannot read missing.sql"),
        (["validate", "empty.sql", "--table", "public.t"], "holds no SQL"),
        (["validate", "empty.sql", "--table", "t"], "SCHEMA.TABLE"),
        (["discover"], "Neither MLflow nor DataHub is set"),
        (["respond", "--model", "openai:x"], "OPENAI_API_KEY"),
        (["scan", "--source", "postgresql://127.0.0.1:1/x"], "backstay pin"),
    ],
)
def test_wrong_usage_exits_2_with_the_next_step(arguments, message, cli):
    Path("empty.sql").write_text("-- nothing\n")
    assert message in cli.json(*arguments, code=2)["error"]


def test_an_unreachable_source_hides_no_other_sources_findings(shop, hub, cli):
    cli.json("link", shop.fraud, Hub(hub.settings, "down", hub.server).table("raw.far"))
    # Added after the last discovery, so the scan has to notice that its map is out of date.
    cli.configure("sources.down", url=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/down")
    report = cli.json("scan", code=3)
    assert report["status"] == "incomplete" and "refused" in report["unchecked"][0]["reason"]
    shop.retype()
    assert len(cli.json("scan", code=1)["findings"]) == 1


def test_datahub_problems_give_one_line_each(hub, cli):
    def error():
        outcome = cli("discover")
        assert (outcome.code, outcome.err.count("\n")) == (3, 1)
        return outcome.err

    cli.configure("datahub", token="wrong")
    assert "refused the token" in error()
    hub.server.interfere = lambda path, body: (200, b"<html>")
    assert "does not answer as a GMS" in error()
    cli.configure("datahub", url=f"http://127.0.0.1:{free_port()}")
    assert "cannot be reached" in error()


def test_doctor_finds_nothing_wrong_with_a_good_setup(webhook, shop, model, database, cli):
    cli.json("audit", "install", "--source", database.url())
    owners = [owner["name"] for m in cli.json("discover")["models"] for owner in m["owners"]]
    cli.configure("notifications.routes", **dict.fromkeys(owners, webhook.channel("own")))
    assert problems(cli, code=0).startswith("Only the fallback route reaches data_")
    cli.configure("notifications.routes", **{f'"{shop.team}"': webhook.channel("team")})
    assert problems(cli, code=0) == ""


def test_the_grants_that_doctor_gives_are_the_ones_needed(shop, model, database, cli):
    database.run("revoke all on orders from monitor; revoke all on schema public from public")
    (warning,) = (c["message"] for c in cli.json("doctor")["checks"] if "GRANT" in c["message"])
    database.run(warning.split("run: ")[1])
    assert "GRANT" not in problems(cli, code=0)
    assert database.run("select count(*) from orders", role="monitor") == "11\n"


def test_doctor_reports_every_problem_not_only_the_first(shop, hub, model, cli):
    hub.server.privileges = ["EDIT_ENTITY_TAGS"]
    model.answers[None] = [Status(401)]
    cli.configure("sources.down", url=f"postgresql://127.0.0.1:{free_port()}/down")
    found = problems(cli, code=1)
    for part in ("may not write incidents", "refused", "did not answer", "audit install"):
        assert part in found
    assert "tag models" not in found


def test_doctor_accepts_a_datahub_without_authentication(shop, hub, model, cli):
    hub.server.authenticates = False
    del cli.sections["datahub"]["token"]
    cli.configure("datahub")
    assert "token" not in problems(cli, code=0)


def test_doctor_asks_for_the_right_to_create_the_tag_and_assertions(shop, hub, model, cli):
    hub.server.policy_types = ["DATASET", "MLMODEL", "INCIDENT"]
    found = problems(cli, code=1)
    assert "may not create the tag backstay_at_risk" in found and "on all resources" in found
    hub.put("urn:li:tag:backstay_at_risk", tagProperties={"name": "backstay_at_risk"})
    found = problems(cli, code=0)
    assert "may not write assertions" in found and "create the tag" not in found


def test_a_renamed_source_does_not_lose_its_baselines_unnoticed(shop, cli):
    shop.retype()
    cli.json("scan", code=1)
    shop.revert()
    cli.configure("sources.renamed", **cli.sections.pop("sources.shop"))
    assert "its old name" in cli.json("scan", code=2)["error"]
    cli.json("pin", code=0)
    assert "no longer in the settings" in cli.json("scan", code=3)["unchecked"][0]["reason"]


def test_a_scan_goes_on_when_rediscovery_fails(shop, hub, cli):
    cli.configure("discovery", aliases=["live"])
    hub.server.interfere = lambda path, body: (503, {"message": "down"})
    report = cli.json("scan", code=3)
    assert report["checked"] == 3 and "last protection map" in report["datahub"]["errors"][0]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("BACKSTAY_MODEL__BASE_URL", "http://127.0.0.1:80a/v1", "port"),
        ("BACKSTAY_SOURCES__MAIN__URL", "postgresql://me@a..b/shop", "not a PostgreSQL URL"),
        ("BACKSTAY_MODEL_NAME", "x", "two underscores"),
    ],
)
def test_a_mistyped_variable_is_named(variable, value, message, cli, monkeypatch):
    monkeypatch.setenv(variable, value)
    assert message in cli.json("scan", code=2)["error"]


def test_doctor_names_what_the_repair_role_does_not_own(shop, database, cli):
    database.run("alter table orders owner to etl")
    cli.configure("sources.shop", repair_url=database.url("etl"))
    assert "cannot repair public.notes, public.spend:" in problems(cli, code=0)


@pytest.mark.parametrize("password", ["123/hidden", "p@hidden/w"])
def test_a_password_that_spills_into_the_address_is_not_repeated(password, cli):
    error = cli.json("scan", "--source", f"postgresql://u:{password}@127.0.0.1/d", code=2)["error"]
    assert "percent-encoded" in error and "hidden" not in error


def test_init_leaves_a_keys_password_out_too(cli):
    cli.json("init", "--source", "postgresql://u@127.0.0.1/d?sslpassword=hidden", code=0)
    assert "hidden" not in Path("backstay.toml").read_text()


def test_a_zone_goes_by_its_name_since_postgres_inverts_an_offset(cli):
    cli.configure("sources.a", url="postgresql:///d", time_zone="europe/oslo")
    assert load_settings().sources["a"].time_zone == "Europe/Oslo"
    cli.configure("sources.a", time_zone="+02:00")
    assert "Europe/Oslo" in cli.json("scan", code=2)["error"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cases --json list", "after `list`"),
        ("cases dismiss abc --json", "--reason"),
        ("scan --nonsense --json", "--nonsense"),
        ("pin --by ana --json", "go with --source"),
        ("eval s01 --held-out --json", "not both"),
        ("scna --json", "Did you mean 'scan'"),
        ("batches list --page 0 --json", "--page"),
        ("scan --json --source", "requires an argument"),
        ("scan --json=true", "does not take a value"),
        ("--json scan", "after the command"),
        ("doctor --source --json", "'--source' requires an argument"),
        ("cases dismiss abc --reason --json", "'--reason' requires an argument"),
    ],
)
def test_wrong_usage_is_json_too(arguments, cause, cli):
    outcome = cli(*arguments.split())
    assert outcome.code == 2 and cause in outcome.json["error"]


def test_every_command_answers_an_unknown_option_in_json(cli):
    for name in typer.main.get_command(app).commands:
        assert "No such option" in cli.json(name, "--nonsense", code=2)["error"], name


def test_doctor_tries_the_contracts_and_the_pipelines_tables(database, cli):
    database.run("create table t(a int)")
    cli.configure("sources.shop", url=database.url("monitor"))
    cli.configure("pipelines.p", input="t")
    contracts.contract("{name: a}")
    assert "no owners file" in cli("doctor").out
    contracts.write("owners.yaml", "orders: ana")
    found = {(c["subject"], c["status"]) for c in cli.json("doctor", code=1)["checks"]}
    assert {("contracts", "failed"), ("pipeline p", "warning")} <= found
    database.run("grant select on t to monitor")
    assert "Its tables can be read" in cli("doctor").out and cli("doctor").code == 0
