"""Where a change starts, in which rows and since when, with no language model."""

import os
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from backstay.domain.history import Status
from tests.support import back_ends, contracts, workspace
from tests.support import pipeline as estate
from tests.support.pipeline import IN_CENTS, RECENT, commit, place, since, worst_origin
from tests.support.tables import day

YESTERDAY = "loaded_at >= current_date - 1"
MIGRATED = """
create table flyway_schema_history (version text, description text, installed_by text,
  installed_on timestamptz);
insert into flyway_schema_history
values ('7', 'index orders', 'deploy', current_date::timestamp at time zone 'UTC' - interval '13h'),
  ('1', 'create charges total', 'deploy', '2020-01-01');
"""


def report_of(cli):
    (case,) = cli.json("cases")["cases"]
    return cli("cases", "show", case["id"], "--markdown").out.replace("\\", "")


def test_a_fault_three_hops_up_gives_a_case_that_answers_five_questions(
    pipeline, database, webhook, cli
):
    commit("etl", "Send total in cents from the new app", hours_before=5)
    commit("etl", "Tidy the README", hours_before=2)
    database.run(f"{IN_CENTS}; {MIGRATED}; comment on column raw.charges.total is 'In dollars.'")
    origin = worst_origin(cli)
    assert (place(origin), origin["segment"]) == ("raw.charges.total", {"client": "ios-9"})
    assert datetime.fromisoformat(origin["since"]) == since() and 0.25 < origin["share"] < 0.42
    assert origin["change"] == "the values seem to have been multiplied by 100"
    assert origin["path"][1:] == [
        "staging.charges.charged",
        "staging.sales.charged",
        "marts.features.amount",
    ]
    kinds = [clue["kind"] for clue in origin["clues"]]
    assert kinds == ["commit", "migration", "commit", "comment"]
    report = report_of(cli)
    for answer in (
        "It starts at raw.charges.total",
        "in which client is 'ios-9'",
        f"It began at {since():%Y-%m-%d %H:%M} UTC",
        "(5 hours before it began)",
        "Comment: on raw.charges.total: In dollars.",
    ):
        assert answer in report
    ((_, message),) = webhook.received
    assert "one value of client" in message["message"] and "ios-9" not in message["message"]


@pytest.mark.parametrize(
    ("change", "where", "words"),
    [
        (f"update raw.charges set total = 99 where {RECENT}", "total", "a new default"),
        (f"update raw.charges set total = null where {RECENT}", "total", "100% of the values are"),
        (
            f"update raw.charges set order_ref = lower(order_ref) where {RECENT}",
            "order_ref",
            "a different format, so the join on",
        ),
    ],
    ids=["default", "nulls", "join"],
)
def test_a_change_to_all_rows_has_no_segment(pipeline, database, cli, change, where, words):
    database.run(change)
    origin = worst_origin(cli)
    assert (place(origin), origin["segment"]) == (f"raw.charges.{where}", None)
    assert words in origin["change"] and datetime.fromisoformat(origin["since"]) == since()


def test_rows_that_never_arrived_are_blamed_and_not_the_join(pipeline, database, cli):
    database.run(
        f"set timezone = 'UTC'; delete from raw.charges where {YESTERDAY} and client = 'web-2'"
    )
    origin = worst_origin(cli)
    assert (place(origin), origin["segment"]) == ("raw.charges", {"client": "web-2"})
    assert "times its usual rows, so the join on" in origin["change"]


def test_a_load_that_ran_twice_is_found_behind_a_join(pipeline, database, cli):
    database.run(
        f"set timezone = 'UTC'; insert into raw.charges select * from raw.charges where {YESTERDAY}"
    )
    origin = worst_origin(cli)
    assert (place(origin), origin["since_is_exact"]) == ("raw.charges", False)
    assert origin["change"] == "rows were loaded more than once: 50% of them are repeats"


def rebuild(database, amount, joined="", where="true"):
    database.run(f"""create or replace view marts.features as
        select id, o.loaded_at, {amount} as amount, items, 1.0 as rating
        from raw.orders o {joined} where {where}""")


CHARGES = "join raw.charges c on order_ref = 'O-' || id"


def test_a_load_that_ran_again_later_is_found_under_a_sum(pipeline, database, cli):
    paid = "(select order_ref, sum(total) as paid from raw.charges group by 1) c"
    rebuild(database, "paid", f"join {paid} on order_ref = 'O-' || id")
    database.run(f"""set timezone = 'UTC'; insert into raw.charges
        select order_ref, loaded_at + '5min', client, total from raw.charges where {YESTERDAY}""")
    origin = worst_origin(cli)
    assert place(origin) == "raw.charges" and "50% of them are repeats" in origin["change"]


def test_of_two_inputs_that_changed_the_one_with_the_features_change_is_blamed(
    pipeline, database, cli
):
    database.run("alter table raw.charges add tip float8 default 1 + random() / 20")
    rebuild(database, "total * tip", CHARGES)
    database.run(f"{IN_CENTS}; update raw.charges set tip = tip + 0.04 where {RECENT}")
    origin = worst_origin(cli)
    assert place(origin) == "raw.charges.total"
    assert origin["change"].endswith("There is also a change in raw.charges.tip")


def test_an_input_that_cannot_be_compared_is_a_candidate_and_not_the_origin(
    pipeline, database, cli
):
    database.run("insert into raw.shops values ('S9', 500)")
    rebuild(database, "total * rating", f"{CHARGES} join raw.shops using (shop)")
    database.run(f"update raw.orders set shop = 'S9' where {RECENT}")
    origin = worst_origin(cli)
    assert place(origin) == "marts.features.amount"
    assert "It may come from raw.shops.rating, which could not be compared" in origin["change"]


def test_a_column_under_a_filter_is_blamed_for_the_rows_that_it_drops(database, cli):
    database.run(estate.RAW + estate.VIEWS)
    cli.configure("sources.shop", url=database.url())
    rebuild(database, "10.0::float8 * items", where="client in ('ios-9', 'web-2', 'android-4')")
    database.run(
        "set timezone = 'UTC';"
        "update raw.orders set client = upper(client) "
        "where loaded_at >= current_date - 2 and client <> 'web-2'"
    )
    with estate.Rule() as server:
        estate.protect(cli, server.url)
        origin = worst_origin(cli)
    assert place(origin) == "raw.orders.client" and "decides which rows" in origin["change"]


@pytest.mark.parametrize(
    ("change", "column", "client"),
    [
        ("order_ref = lower(order_ref)", "order_ref", "ios-9"),
        ("total = total * 100, client = null", "total", "NULL"),
    ],
)
def test_a_segment_is_found_behind_a_join_and_may_be_null(
    pipeline, database, cli, change, column, client
):
    database.run(f"update raw.charges set {change} where {RECENT} and client = 'ios-9'")
    origin = worst_origin(cli)
    assert (origin["column"], origin["segment"]) == (column, {"client": client})


def test_a_time_among_a_joins_keys_is_not_blamed_for_being_new(pipeline, database, cli):
    database.run("""create table raw.fees as
        select id, loaded_at, shop, 10.0 * items as fee from raw.orders""")
    rebuild(database, "fee::float8", "left join raw.fees f using (loaded_at, shop, id)")
    database.run(f"update raw.orders set shop = lower(shop) where {RECENT} and client = 'ios-9'")
    assert place(worst_origin(cli)) == "raw.orders.shop"


def test_an_unrelated_column_that_raises_hides_neither_the_origin_nor_shows_its_value(
    pipeline, database, cli
):
    database.run(f"""create function checked(text) returns text immutable language plpgsql
        as $$ begin raise exception 'bad client: %', $1; end $$;
        create view raw.checked as select *, checked(client) from raw.orders;
        create or replace view marts.features as select id, loaded_at,
          ((id % 97 + 0.5) * case when {RECENT} then 100 else 1 end)::float8 as amount,
          items, 1.0 as rating, checked from raw.checked""")
    origin = worst_origin(cli)
    assert "multiplied by 100" in origin["change"]
    assert origin["gaps"] == [
        "marts.features was not searched for a segment: a function raised an error (P0001)."
    ]


def test_what_cannot_be_read_is_named_and_the_rest_is_still_answered(pipeline, database, cli):
    database.run(f"{IN_CENTS}; grant usage on schema marts, staging to monitor")
    database.run("grant select on all tables in schema marts, staging to monitor")
    cli.configure("sources.shop", url=database.url("monitor"), repository="nowhere")
    origin = worst_origin(cli)
    assert (place(origin), origin["segment"]) == ("raw.charges.total", None)
    assert "by lineage alone" in origin["change"]
    gaps = " ".join(origin["gaps"])
    assert "raw.charges" in gaps and "Set repository to a git clone" in gaps


def test_an_earlier_decision_on_the_same_column_is_a_clue(pipeline, database, cli):
    database.run(IN_CENTS)
    worst_origin(cli)
    (case,) = cli.json("cases")["cases"]
    cli.json("cases", "resolve", case["id"], "--reason", "The app was rolled back.", "--by", "ana")
    database.run(f"update raw.charges set total = null where {RECENT}")
    (clue,) = worst_origin(cli)["clues"]
    assert (clue["kind"], clue["by"]) == ("earlier case", "ana")
    assert "multiplied by 100" in clue["text"] and "The app was rolled back." in clue["text"]


def test_an_edit_of_the_tables_contract_is_a_clue(pipeline, database, cli):
    contracts.contract("{name: order_ref, required: true}", name="charges", table="raw.charges")
    (file,) = Path().rglob("charges*.yaml")
    saved = (since() - timedelta(hours=2)).timestamp()
    os.utime(file, (saved, saved))
    database.run(IN_CENTS)
    (clue,) = worst_origin(cli)["clues"]
    assert clue["kind"] == "contract edit" and "about raw.charges" in clue["text"]


def test_where_no_raw_column_moved_it_is_the_dbt_model_and_its_diff(dbt, database, cli):
    database.run(estate.RAW + "grant select on raw.charges to etl")
    model = dbt.folder / "models/sales.sql"
    model.write_text(
        "{{ config(materialized='incremental') }}\n"
        "select order_ref, loaded_at,\n  total as amount\nfrom raw.charges where loaded_at "
        f"{{% if is_incremental() %}} >= {{% else %}} < {{% endif %}} '{since()}'\n"
    )
    (dbt.folder / ".gitignore").write_text("target\nlogs\n")
    commit(dbt.folder, "Add sales", hours_before=500)
    dbt.run("--select", "sales")
    dbt.edit("sales", "total as amount", "total * 100 as amount")
    commit(dbt.folder, "Small fix", hours_before=1)
    dbt.run("--select", "sales")
    given = {"dbt_manifest": str(dbt.manifest), "repository": str(dbt.folder)}
    cli.configure("sources.shop", url=database.url(), **given)
    with estate.Rule() as server:
        estate.protect(cli, server.url, "analytics.sales", "amount")
        origin = worst_origin(cli)
    assert place(origin) == "analytics.sales.amount"
    assert "raw.charges.total did not change, so the fault is likely" in origin["change"]
    assert "-  total as amount\n+  total * 100 as amount" in origin["diff"]
    assert "models/sales.sql" in origin["clues"][0]["text"]


def test_drift_is_dated_by_the_statement_that_made_it(shop, hub, database, cli):
    cli.json("audit", "install", "--source", database.url(), "--reader", "monitor", code=0)
    hub.put(shop.orders, deprecation={"deprecated": True, "note": "Use sales.", "actor": shop.ana})
    shop.retype()
    database.run("alter table orders alter note set statistics 50")
    (finding,) = cli.json("scan", code=1)["findings"]
    origin = finding["origin"]
    assert (place(origin), origin["segment"], origin["since_is_exact"]) == (
        "public.orders.amount",
        None,
        True,
    )
    first, *_, last = origin["clues"]
    assert "alter amount type varchar" in first["text"] and first["at"][:19] == origin["since"][:19]
    assert last["text"] == "public.orders is deprecated in DataHub: Use sales."


@back_ends("iceberg")
def test_on_iceberg_a_new_writer_and_its_segment_are_found(tables, cli):
    def rows(ago, broken=""):
        regions = ["north", "south", "west"] * 40
        amounts = (None if each == broken else 1.0 + n for n, each in enumerate(regions))
        return [(n, amount, regions[n], day(ago)) for n, amount in enumerate(amounts)]

    tables.append([row for ago in range(30, 1, -1) for row in rows(ago)], writer="spark-3")
    tables.append(rows(1, broken="west"), writer="flink-2")
    tables.govern(goals="[{goal: completeness, column: amount}]", timeColumn="at")
    origin = worst_origin(cli)
    assert origin["gaps"] == []
    assert (place(origin), origin["segment"]) == ("raw.t.amount", {"region": "west"})
    assert abs(datetime.fromisoformat(origin["since"]) - day(1)) < timedelta(seconds=1)
    assert "flink-2 began to write to it" in [clue["text"] for clue in origin["clues"]]


@pytest.mark.parametrize(
    ("name", "has_inverse"), [("ios " * 30, True), ("ios " * 60, False), ("NULL", False)]
)
def test_a_correction_needs_a_segment_that_sql_can_name(name, has_inverse, pipeline, database, cli):
    database.run(f"{IN_CENTS}; update raw.charges set client = '{name}' where client = 'ios-9'")
    assert worst_origin(cli)["segment"] == {"client": name[:200]}
    (case,) = workspace().store.cases.with_status(list(Status))
    assert bool(case.origins[0].inverse) == has_inverse


def test_the_start_is_the_first_changed_row_and_not_the_first_sampled_one(
    pipeline, database, cli, monkeypatch
):
    monkeypatch.setattr("backstay.tools.cause.windows._ROWS_A_SIDE", 500)
    database.run(f"""
        update raw.charges set loaded_at = loaded_at + substr(order_ref, 3)::int * interval '1s';
        insert into raw.charges
          select order_ref || '/' || n, loaded_at + n * interval '1s', client, total
          from raw.charges, generate_series(1, 9) n;
        alter table raw.charges add primary key (order_ref);  -- So the sample is always the same.
        {IN_CENTS}""")
    first = database.value("select min(loaded_at) from raw.charges where total > 999")
    assert worst_origin(cli)["since"] == f"{first.replace(' ', 'T')}Z"
