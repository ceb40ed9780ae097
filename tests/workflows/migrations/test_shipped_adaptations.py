"""A breaking migration comes with its adaptation, and with its damage where rows may be used."""

from pathlib import Path

from tests.conftest import RETYPE, SHOP
from tests.support.pipeline import VIEWS

ACCESS = "select relowner, relacl, obj_description(oid) from pg_class where relname = 'spend'"
THEIRS = """
alter view spend owner to etl; comment on view spend is 'Ours.'; grant select on orders to etl"""


def check(cli, script, *options, code=1):
    Path("V2.sql").write_text(script)
    return cli.json("check-migration", "V2.sql", *options, code=code)


def test_the_adaptation_keeps_the_view_and_its_access_when_both_are_shipped(pinned, database, cli):
    pinned(SHOP + THEIRS)
    healthy = database.value("select top, pg_typeof(top) from spend"), database.value(ACCESS)
    report = check(cli, RETYPE)
    assert report["findings"][0]["adaptation"] == {
        "is_possible": True,
        "text": "Have public.spend read amount as double precision.",
    }
    assert "```sql\nDROP VIEW" in cli("check-migration", "V2.sql", "--format", "markdown").out
    database.send(RETYPE + report["adaptation"]["sql"])
    assert (
        database.value("select top, pg_typeof(top) from spend"),
        database.value(ACCESS),
    ) == healthy


def test_what_cannot_be_adapted_to_says_why(pinned, cli):
    pinned(SHOP + "create table other (id int, gone int)")
    script = (
        RETYPE.replace("type varchar", "type int using amount * 100")
        + "alter table other drop gone"
    )
    report = check(cli, script)
    computed, dropped = (finding["adaptation"] for finding in report["findings"])
    assert "computes new values" in computed["text"] and "no view can" in dropped["text"]
    assert report["adaptation"] is None and not computed["is_possible"]


def test_a_sample_gives_the_damage_without_the_adaptation_and_with_it(pipeline, database, cli):
    renamed = (
        VIEWS.replace("total as charged", "sum")
        .replace("charged as amount", "sum")
        .replace("charged", "sum")
    )
    script = "drop schema staging, marts cascade; alter table raw.charges rename total to sum;"
    script += renamed
    assert check(cli, script)["damage"] == []
    report = check(cli, script, "--sample", "500")
    assert [(d["changed"], d["rows"]) for d in report["damage"]] == [(1, 500)]
    report = check(
        cli,
        "drop view staging.charges cascade; alter table raw.charges alter total type text",
        "--sample",
        "500",
    )
    assert [each["changed"] for each in report["damage_left"]] == [0]
    share = float(
        database.value("select avg((total < 80)::int) from (table raw.charges limit 500) t")
    )
    report = check(cli, "update raw.charges set total = total * 100", "--sample", "500", code=None)
    assert report["damage"][0]["changed"] == share


def test_a_migration_that_ends_with_its_adaptation_passes_and_one_that_only_seems_to_does_not(
    pipeline, cli
):
    script = "drop view staging.charges cascade; alter table raw.charges alter total type text;"
    adaptation = check(cli, script)["adaptation"]["sql"]
    (finding,) = check(cli, script + adaptation, code=0)["findings"]
    assert "absorbed by staging.charges" in finding["note"]
    wrong = adaptation.replace("::double precision", "::double precision * 100")
    assert wrong != adaptation and check(cli, script + wrong)["verdict"] == "blocked"
