import pytest


@pytest.fixture
def impact_of(pinned, database, model, cli):
    def impact(setup, change, role="postgres"):
        pinned(setup, role)
        database.run(change)
        return {item["place"].split(".")[-1]: item for item in cli.respond()["impact"]}

    return impact


def figures(impact):
    return [impact[key] for key in ("rows", "nulls", "uncastable", "sum_at_stake")]


def test_values_that_no_longer_cast_are_counted_and_left_out_of_the_sum(impact_of):
    values = "('12,50'), ('$5'), (''), ('1e999'), ('1e999'), ('NaN'), (null), ('2.5'), ('2.5')"
    found = impact_of(
        "create table t(item float8); insert into t values (1000)",
        f"alter table t alter item type varchar; insert into t values {values}",
    )
    assert figures(found["item"]) == [10, 1, 5, "1,005.00"]


def test_a_value_that_breaks_the_old_domain_no_longer_casts(impact_of):
    found = impact_of(
        "create domain score as int check (value < 10); create table t(risk score)",
        "alter table t alter risk type text; insert into t values ('5'), ('50')",
    )
    assert figures(found["risk"]) == [2, 0, 1, "5.00"]


def test_only_a_measure_is_summed(impact_of):
    found = impact_of(
        "create table t(k int primary key, shop_id int, qty int); insert into t values (1, 2, 3)",
        "alter table t alter k type text, alter shop_id type text, alter qty type text",
    )
    assert {name: item["sum_at_stake"] for name, item in found.items()} == {
        "k": None,
        "shop_id": None,
        "qty": "3.00",
    }


def test_one_refused_query_does_not_spoil_the_next(impact_of):
    found = impact_of(
        "create table t(a int, b int); insert into t values (1, 2); "
        "grant select (b) on t to monitor",
        "alter table t alter a type text, alter b type text",
        role="monitor",
    )
    assert "permission denied" in found["a"]["error"]
    assert figures(found["b"]) == [1, 0, 0, "2.00"]


def test_rows_hidden_by_row_security_are_not_counted_as_none(impact_of):
    found = impact_of(
        """create table t(a int); insert into t values (1); grant select on t to monitor;
           alter table t enable row level security""",
        "alter table t alter a type text",
        role="monitor",
    )
    assert found["a"]["rows"] is None and "row-level security" in found["a"]["error"]


def test_a_slow_query_is_cut_off_and_the_case_goes_on(impact_of, cli):
    cli.configure("sources.shop", query_timeout_seconds=1)
    found = impact_of(
        "create view t as select 1 as a",
        "create or replace view t as select 1 as a from pg_sleep(60)",
    )
    assert "query_timeout_seconds" in found["t"]["error"]


def test_a_query_cannot_write(impact_of, database):
    found = impact_of(
        "create sequence s; create view t as select 1 as a",
        "create or replace view t as select 1 as a where nextval('s') > 0",
    )
    assert "read-only" in found["t"]["error"]
    assert database.value("select is_called from s") == "f"


def test_types_with_no_cast_between_them_are_bridged_as_the_repair_would(impact_of):
    found = impact_of(
        "create table t(flag boolean); insert into t values (true), (false)",
        "alter table t alter flag type smallint using flag::int; insert into t values (7)",
    )
    assert figures(found["flag"]) == [3, 0, 1, None]
