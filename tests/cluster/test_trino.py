"""Backstay and a real Trino on the same Iceberg tables. `make test-trino` runs these."""

from contextlib import closing

import pytest

from backstay.tools.iceberg import branch
from tests.support import contracts, pipeline
from tests.support.engines import OnTrino, configure, new_schema
from tests.support.tables import usual_days

COLUMNS = {"id": "integer", "amount": "double", "region": "text", "at": "zoned"}
MOVED = contracts.custom(move="quarantine")
POSITIVE = f"{{name: amount, logicalType: number, logicalTypeOptions: {{minimum: 0}}, {MOVED}}}"


@pytest.fixture
def lake(trino, cli):
    made = OnTrino(trino, new_schema())
    contracts.write("owners.yaml", "orders: {owner: ana}")
    with closing(made.catalog):
        yield made


def as_lake(cli, lake, *, through_trino=True):
    cli.sections.pop("sources.lake", None)
    cli.configure("lakes.lake", **{"trino_url": lake.cluster.url()} if through_trino else {})
    cli.configure("lakes.lake.catalog", **lake.cluster.catalog)


def govern(lake, *columns, **parts):
    contracts.contract(*columns, table=f"{lake.schema}.t", **parts)


def counted(lake, table="t", where="true"):
    return lake.run(f"select count(*) from {table} where {where}")[0][0]


def written_by_trino(lake):
    """1,000 rows in several files, of which 100 are negative and 50 others are deleted."""
    lake.run(
        "create table t (id bigint, amount double, region varchar) "
        "with (partitioning = array['region'])"
    )
    for start in (0, 500):
        lake.run(
            "insert into t select n, if(n % 10 = 0, -1.5, n), if(n % 3 = 0, 'north', 'south') "
            f"from unnest(sequence({start}, {start + 499})) as u (n)"
        )
    lake.run("delete from t where id % 20 = 1")


def negative_rows(cli):
    (report,) = cli.json("watchdog", code=1)["contracts"]
    return [(each["rows"], each["total"]) for each in report["violations"]]


def quarantine(cli):
    (plan,) = cli.json("plan", code=1)["plans"]
    accepted = [part for each in plan["hazards"] for part in ("--accept", each["kind"])]
    assert cli.json("apply", plan["id"], "--yes", *accepted, code=0)["applied"]
    return plan["id"]


@pytest.mark.parametrize("through_trino", [False, True])
def test_trino_and_backstay_count_the_same_rows_through_a_quarantine(lake, cli, through_trino):
    written_by_trino(lake)
    as_lake(cli, lake, through_trino=through_trino)
    govern(lake, POSITIVE)
    cli.json("pin", "--source", "lake", code=0)
    everything = sorted(lake.run("select * from t"))
    assert negative_rows(cli) == [(100, 950)]

    batch = quarantine(cli)
    assert (counted(lake), counted(lake, where="amount < 0")) == (850, 0)
    assert counted(lake, "t_quarantine", "amount < 0") == 100
    lake.run("alter table t execute optimize")
    cli.json("quarantine", "reinstate", batch, "--reason", "They are refunds.", "--yes", code=0)
    assert sorted(lake.run("select * from t")) == everything

    lake.run(
        "alter table t set properties partitioning = array['bucket(id, 4)'], "
        "sorted_by = array['id']"
    )
    lake.run("alter table t execute optimize")
    cli("watchdog")
    assert cli.json("scan", code=0)["findings"] == []


def test_a_write_of_trinos_during_a_quarantine_is_not_lost(lake, cli, monkeypatch):
    written_by_trino(lake)
    as_lake(cli, lake)
    govern(lake, POSITIVE)
    negative_rows(cli)
    publish, writes = branch.Branch.publish, ["insert into t values (5000, 1, 'west')"]

    def after_a_write(*arguments, **options):
        if writes:
            lake.run(writes.pop())
        return publish(*arguments, **options)

    monkeypatch.setattr(branch.Branch, "publish", after_a_write)
    quarantine(cli)
    assert not writes
    assert (counted(lake), counted(lake, where="id = 5000"), counted(lake, "t_quarantine")) == (
        851,
        1,
        100,
    )


def test_a_rename_is_certain_in_a_lake_and_possible_through_trino_alone(lake, cli):
    written_by_trino(lake)
    configure(cli, lake)
    cli.json("pin", "--source", "lake", code=0)
    lake.run("alter table t rename column amount to gross")
    notes = {f["note"] for f in cli.json("scan", code=1)["findings"] if f["schema"] == lake.schema}
    assert "it was possibly renamed to gross" in notes
    lake.run("drop table t")
    assert cli.findings() == [("table_dropped", "t", None)]


def test_a_change_of_unit_is_traced_in_the_cluster_and_its_patch_runs_there(lake, cli):
    rows = usual_days()
    lake.create("t", COLUMNS, rows)
    configure(cli, lake)
    with pipeline.Rule() as server:
        given = "--endpoint", server.url, "--features", "amount", "--time", "at"
        cli.json("protect", "fraud", *given, "--reads", f"{lake.schema}.t", code=0)
        assert cli.json("sense", code=0)["findings"] == []
        lake.run(
            "update t set amount = amount * 100 where region = 'north' "
            "and \"at\" >= current_date - interval '1' day"
        )
        origin = pipeline.worst_origin(cli)
        assert (origin["column"], origin["segment"]) == ("amount", {"region": "north"})
        (plan,) = cli.json("plan", "--strategy", "adapt", code=1)["plans"]
    assert "of predictions back for fraud" in plan["rehearsal"]
    added = [line[1:] for line in plan["patch"].splitlines()[4:]]
    assert sorted(lake.run("\n".join(added).rstrip(";"))) == sorted(rows)


def test_odd_types_can_be_checked_and_sampled(lake, cli):
    lake.run(
        "create table t as select array[1, 2] as a, cast(row(1, 'x') as row(n int, s varchar)) "
        "as r, map(array['k'], array[1]) as m, x'ff' as b, uuid() as u, time '10:00:00.000000' as c"
    )
    configure(cli, lake)
    rule = "quality: [{metric: invalidValues, mustBe: 0, arguments: {validValues: ['09:00:00']}}]"
    longest = "logicalType: array, logicalTypeOptions: {maxItems: 1}"
    govern(
        lake,
        *(f"{{name: {name}, unique: true, {rule}}}" for name in "rmbuc"),
        f"{{name: a, {longest}}}",
    )
    assert negative_rows(cli) == [(1, 1)] * 6


def test_the_server_ends_a_query_at_either_limit(lake, cli):
    lake.run("create table t as select n as id from unnest(sequence(1, 9000)) as u (n)")
    slow = "select sum(1e0 * x.id * y.id * z.id) from {object} x, {object} y, {object} z"
    govern(lake, "{name: id}", on_table=f"quality: [{{type: sql, query: '{slow}', mustBe: 0}}]")
    configure(cli, lake)
    cli.configure("contracts", timeout_seconds=5)
    assert "the limit of 5 s was reached" in cli("watchdog").out
    cli.configure("contracts", timeout_seconds=60)
    configure(cli, lake, max_scan_gigabytes=1e-6)
    assert "more than max_scan_gigabytes allows" in cli("watchdog").out
    ended = (
        "select error_code from system.runtime.queries "
        f"where query like '%{lake.schema}%1e0%' and source = 'backstay' order by created"
    )
    assert lake.run(ended) == [("EXCEEDED_TIME_LIMIT",), ("EXCEEDED_SCAN_LIMIT",)]


def test_a_wrong_catalog_is_unchecked_and_drops_nothing(lake, cli):
    written_by_trino(lake)
    configure(cli, lake)
    cli.json("pin", "--source", "lake", code=0)
    configure(cli, lake, url=lake.cluster.url() + "_gone")
    found = cli.json("scan", code=3)
    assert not found["findings"] and "lake_gone" in found["unchecked"][0]["reason"]
