"""The four gates, the verdict, and what follows from it."""

import json
import pickle
from pathlib import Path

import pytest

import backstay
from backstay.checks.gates import GatedTable
from backstay.checks.gates.antipatterns import antipatterns
from backstay.domain.schema import TableName
from tests.support.contracts import contract, custom, text_of, write
from tests.support.scripted_model import Status

GATES = ["intake", "transformation", "reconciliation", "kpi"]
LOAD = """
drop table if exists landed, staged;
create table landed as
select 9000 + n id, n * 1.25 amount, 'x'::text as note, date '2026-01-01' + n as at
from generate_series(1, 20) n;
create table staged as table landed;
"""
POSITIVE = "name: amount, logicalTypeOptions: {minimum: 0}"
NEGATIVE = (
    "update landed set amount = -1 where id = 9001; update staged set amount = -1 where id = 9001"
)


@pytest.fixture
def load(database, governed, cli, monkeypatch):
    """Loads sound rows, runs a script on them, and passes them through the gates."""
    database.run(f"{LOAD} create table t as table staged")
    tables = {"input": "landed", "output": "staged", "serves": "t"}
    columns = {"keys": ["ID"], "critical_columns": ["id"], "sums": ["amount"], "watermark": "at"}
    cli.configure("pipelines.p", enforce=GATES, waiting=["cy"], **tables, **columns)
    report, source = (f"select count(note) from {{{layer}}}" for layer in ("output", "input"))
    kpi = {"name": "notes", "report": report, "source": source}
    monkeypatch.setenv("BACKSTAY_PIPELINES__P__KPIS", json.dumps([kpi]))

    def run(script="", batch="today", code=None):
        database.run(f"{LOAD} {script}")
        outcome = cli("gate", "p", batch, "--json")
        assert code in (None, outcome.code), outcome.out + outcome.err
        return outcome.json

    return run


def broken(batch):
    return [
        (gate["gate"], result["kind"])
        for gate in batch["gates"]
        for result in gate["results"]
        if result["status"] in ("FAIL", "WARNING")
    ]


def grades(batch):
    return [(gate["status"], gate["severity"], gate["evidence"]) for gate in batch["gates"]]


def both(change):
    return ";".join(change.format(table) for table in ("landed", "staged"))


def test_a_sound_load_is_released_and_its_evidence_grows_with_the_history(load, store):
    batches = [load(batch=str(day), code=0) for day in range(4)]
    assert [gate["gate"] for gate in batches[0]["gates"]] == GATES
    assert grades(batches[0])[0] == ("PASS", "low", "partial")
    assert grades(batches[3])[:3] == [("PASS", "low", "sufficient")] * 3


def test_a_kpi_is_held_to_its_own_history_once_there_is_enough(load, cli, monkeypatch):
    kpi = {"name": "sales", "report": "select sum(amount) from {output}"}
    monkeypatch.setenv("BACKSTAY_PIPELINES__P__KPIS", json.dumps([kpi]))
    batches = [load(batch=f"2026-01-{day:02}", code=0) for day in range(1, 16)]
    assert "has 13 of the 14 good batches" in str(batches[13]["gates"][3])
    assert grades(batches[14]) == [("PASS", "low", "sufficient")] * 4
    cents = both("update {} set amount = 100 * amount")
    held = load(cents, batch="2026-01-16", code=1)
    assert (held["verdict"], broken(held)) == ("PENDING_REVIEW", [("kpi", "kpi_anomaly")])
    cli.json("batches", "release", "p", "2026-01-16", "--reason", "New prices.", code=0)
    load(cents, batch="2026-01-17", code=0)


def test_a_quarantine_rule_sets_its_rows_aside_and_releases_the_rest(load, people, cli, database):
    contract(f"{{{POSITIVE}, {custom(move='quarantine')}}}")
    batch = load(NEGATIVE, code=0)
    assert (batch["verdict"], people.told()) == ("RELEASED", [("ana", "Batch")])
    assert database.value("select count(*), min(amount) from staged") == "19|2.50"
    assert cli.json("gate", "p", "today", code=0)["quarantine_id"] == batch["quarantine_id"]
    for role in ("nobody", "monitor"):  # One cannot connect, and one cannot read.
        cli.configure("sources.shop", url=database.url(role))
        assert cli.json("gate", "p", "today", code=3)["verdict"] == "PENDING_REVIEW"
    cli.configure("sources.shop", url=database.url())
    assert [name for name, _ in people.received] == ["ana", "ana", "cy"]
    assert "could not be checked" in people.received[1][1]["title"]
    assert cli.json("batches", "show", "p", "today")["verdict"] == "PENDING_REVIEW"
    assert cli.json("gate", "p", "today", code=0)["quarantine_id"] == batch["quarantine_id"]
    assert sorted(people.told()[3:]) == [("ana", "Closed"), ("cy", "Closed")]
    assert cli.json("cases")["cases"] == []
    (moved,) = cli.json("quarantine", "show", batch["quarantine_id"])["history"]
    assert "orders.yaml:8, and [pipelines.p] enforces kpi" in moved["reason"]
    assert database.value("select id, amount from t_quarantine") == "9001|-1"
    cli.configure("pipelines.p", critical_columns=["absent"])
    assert cli.json("gate", "p", "today", code=1)["verdict"] == "QUARANTINED"
    database.run("truncate t, staged")
    cli.json(
        "quarantine", "reinstate", batch["quarantine_id"], "--yes", "--reason", "A refund.", code=0
    )
    assert database.value("select id, amount from t") == "9001|-1"


@pytest.mark.parametrize(
    ("script", "tier", "cause"),
    [
        (both("update {} set amount = -1 where id < 9004"), "approve", "15% of the load"),
        (NEGATIVE, "observe", "is observe"),
        (f"{NEGATIVE}; delete from staged where id = 9002", "approve", ""),
    ],
)
def test_a_load_is_left_whole_if_the_rest_cannot_be_released(
    load, cli, database, script, tier, cause
):
    contract(f"{{{POSITIVE}, {custom(move='quarantine')}}}")
    cli.configure("sources.shop", tier=tier)
    batch = load(script, code=1)
    assert (batch["verdict"], batch["quarantine_id"]) == ("QUARANTINED", None)
    assert cause in " ".join(batch["notes"])
    assert database.value("select min(amount) from staged") == "-1"


def test_only_the_batchs_own_rows_leave_a_shared_staging_table(database, governed, cli):
    database.run(
        "create table t as select n % 2 as load, n - 3 as amount from generate_series(1, 80) n"
    )
    contract(f"{{{POSITIVE}, {custom(move='quarantine')}}}")
    cli.configure("pipelines.p", enforce=GATES, input="t", batch_column="load")
    cli.json("gate", "p", "1", code=0)
    assert database.value("select load, amount from t where amount < 0") == "0|-1"


def test_a_gate_does_not_move_again_what_a_person_has_reinstated(database, governed, cli):
    database.run("create table t as select n - 2 as amount from generate_series(1, 40) n")
    contract(f"{{{POSITIVE}, {custom(move='quarantine')}}}")
    cli.configure("pipelines.p", enforce=GATES, input="t")
    held = cli.json("gate", "p", "1", code=0)["quarantine_id"]
    cli.json("quarantine", "reinstate", held, "--yes", "--by", "ana", "--reason", "Real.", code=0)
    for _ in range(2):
        assert "ana reinstated rows" in cli.json("gate", "p", "1", code=1)["notes"][-1]
    assert database.value("select min(amount) from t") == "-1"


def test_an_outage_is_news_once_and_costs_no_release(load, people, cli, database):
    late = "update staged set at = at - 1"

    def run_without_the_source():
        cli.configure("sources.shop", url=database.url("nobody"))
        cli.json("gate", "p", "today", code=3)
        cli.configure("sources.shop", url=database.url())

    for _ in range(2):
        load(late, code=1)
        run_without_the_source()
    titles = [body["title"] for name, body in people.received if name == "cy"]
    assert ["could not be checked" in title for title in titles] == [False, True]
    load(late, code=1)
    cli.json("batches", "release", "p", "today", "--reason", "A holiday.", "--by", "ana", code=0)
    assert "Released by ana" in cli("batches", "release", "p", "today", "--reason", "Too.").err
    run_without_the_source()
    assert load(late, code=0)["release"]["actor"] == "ana"


FAULTS = {
    both("alter table {} drop at"): "intake schema_drift, transformation schema_alignment",
    both("update {} set note = null where id > 9010"): "intake null_rate",
    both("delete from {} where id > 9005"): "intake volume",
    both(
        "update {} set id = null where id = 9001"
    ): "intake critical_column, transformation critical_column",
    "insert into staged select * from staged limit 1": (
        "transformation duplicate_ratio, transformation fan_out, "
        "reconciliation aggregate_drift, kpi kpi"
    ),
    "alter table staged alter amount type numeric(9,2), alter at type text": (
        "transformation schema_alignment, transformation schema_alignment"
    ),
    "delete from staged where id = 9020": (
        "reconciliation rows_lost, reconciliation aggregate_drift, reconciliation watermark, "
        "reconciliation keys_dropped, kpi kpi"
    ),
    "update staged set id = 1 where id = 9001": "reconciliation keys_dropped",
    "update staged set amount = amount * 100": "reconciliation aggregate_drift",
    "update staged set at = at - 1": "reconciliation watermark",
    "update staged set note = null where id = 9001": "kpi kpi",
}


def test_each_fault_is_caught_by_its_gate_and_never_becomes_normal(load):
    for day in range(3):
        load(batch=str(day), code=0)
    found = {
        script: ", ".join(map(" ".join, broken(load(script, f"bad {number}", code=1))))
        for number, script in enumerate(FAULTS)
    }
    assert found == FAULTS
    assert [grade[:2] for grade in grades(load(code=0))] == [("PASS", "low")] * 4


def test_removing_repeats_renaming_and_casting_are_no_fault(load, cli):
    del cli.sections["pipelines.p"]["watermark"]
    cli.configure("pipelines.p", serves="staged", sums=[], dropped=["AT"])
    cli.configure("pipelines.p.renamed", id="key")
    script = """insert into landed select id, amount, null, at from landed limit 2;
        alter table landed alter id type text; alter table staged drop at;
        alter table staged rename id to key"""
    assert broken(load(script, code=0)) == []


def test_a_batch_column_picks_the_batchs_rows_and_its_id_stays_text(load, cli):
    cli.configure("pipelines.p", batch_column="note")
    query = "{type: sql, mustBe: 19, query: 'select count(*) from {object}'}"
    contract(f"{{{POSITIVE}}}", on_table=f"quality: [{query}, {{metric: rowCount, mustBe: 1}}]")
    script = NEGATIVE + ";" + both("update {} set note = 'it''s %s' where id > 9001")
    assert broken(load(script, "it's %s", code=0)) == []


@pytest.mark.parametrize(
    ("move", "verdict", "told"),
    [
        ("stop", "QUARANTINED", ["ana", "cy"]),
        ("quarantine", "RELEASED", ["ana"]),
        ("retry", "QUARANTINED", ["ana", "cy"]),
        ("warn", "RELEASED", ["ana"]),
        ("record", "RELEASED", []),
    ],
)
def test_a_rules_move_decides_and_a_second_run_alerts_no_one(
    move, verdict, told, load, people, cli
):
    contract(f"{{{POSITIVE}, {custom(move=move)}}}")
    for runs in (1, 2):
        batch = load(NEGATIVE, code=int(verdict != "RELEASED"))
        assert (batch["verdict"], batch["runs"], batch["retry"]) == (verdict, runs, False)
        assert [name for name, _ in people.received] == told
    assert broken(batch) == [("kpi", "out_of_range")] and cli.json("batches")["total"] == 1


def test_a_quarantine_rule_on_the_input_blocks_until_the_named_rows_are_moved(load, people, cli):
    contract(f"{{{POSITIVE}, {custom(move='quarantine')}}}", table="landed")
    held = load(NEGATIVE, code=1)
    (result,) = (r for r in held["gates"][0]["results"] if r["status"] == "FAIL")
    assert (result["rows"], result["samples"][0]["key"]) == (1, {"id": "9001"})
    assert "last good data" in people.received[1][1]["message"]
    assert (
        "cannot be released by a review"
        in cli.json("batches", "release", "p", "today", "--reason", "x")["error"]
    )
    moved = f"create table aside as {result['query']};" + both("delete from {} where id = 9001")
    assert load(f"{NEGATIVE}; {moved}", code=0)["verdict"] == "RELEASED"
    assert cli.json("cases", "show", held["case"])["status"] == "resolved"


@pytest.mark.parametrize("idempotent", [True, False])
def test_only_an_idempotent_load_is_retried_for_being_late(idempotent, load, cli):
    cli.configure("pipelines.p", idempotent=idempotent)
    rest = f"slaProperties: [{{property: latency, value: 1h, element: at, {custom(move='retry')}}}]"
    contract("name: at", rest=rest)
    batch = load(code=1)
    assert (batch["verdict"], batch["retry"]) == ("QUARANTINED", idempotent)


def test_a_gate_is_advisory_until_it_is_enforced(load, people, cli):
    cli.configure("pipelines.p", enforce=["Intake"])
    batch = load("delete from staged", code=0)
    assert (batch["verdict"], batch["verdict_if_enforced"]) == ("RELEASED", "QUARANTINED")
    assert [bool(gate["advisory"]) for gate in batch["gates"]] == [False, True, True, True]
    assert "advisory" in cli("batches", "show", "p", "today").out
    assert people.received == cli.json("cases")["cases"] == []


def test_a_review_is_answered_by_a_person_for_those_very_results(load, cli):
    late = "update staged set at = at - 1"
    assert load(late, code=1)["verdict"] == "PENDING_REVIEW"
    cli.json("batches", "release", "p", "today", "--reason", "A holiday.", "--by", "ana", code=0)
    assert load(late, code=0)["release"]["actor"] == "ana"
    assert load("update staged set at = at - 9", code=1)["verdict"] == "PENDING_REVIEW"


@pytest.mark.parametrize(
    ("entry", "script", "verdict"),
    [
        ("rule: keys_dropped", "update staged set id = 1 where id = 9001", "RELEASED"),
        (
            "rule: keys_dropped, batch: other",
            "update staged set id = 1 where id = 9001",
            "QUARANTINED",
        ),
        (
            "rule: keys_dropped, action: lower",
            "update staged set id = 1 where id = 9001",
            "PENDING_REVIEW",
        ),
    ],
)
def test_an_exception_suppresses_or_lowers(entry, script, verdict, load):
    write("suppressions.yml", f"- {{table: t, reason: Known, until: 2999-01-01, {entry}}}")
    assert load(script)["verdict"] == verdict


@pytest.mark.parametrize("action", ["suppress", "lower"])
def test_critical_is_never_lowered(action, load):
    entry = f"table: landed, rule: critical_column, reason: x, until: 2999-01-01, action: {action}"
    write("suppressions.yml", f"- {{{entry}}}")
    assert grades(load(both("update {} set id = null where id = 9001"), code=1))[0][1] == "critical"


def test_when_intake_times_out_the_later_gates_only_advise(load, database, cli):
    database.run("create view slow as select t.* from t, pg_sleep(60)")
    cli.configure("pipelines.p", input="slow", enforce=GATES[1:], timeout_seconds=0.7)
    batch = load("insert into staged table staged", code=3)
    assert batch["verdict"] == "PENDING_REVIEW"
    assert grades(batch)[0] == ("INSUFFICIENT_DATA", "high", "insufficient")
    assert (batch["gates"][1]["status"], batch["gates"][1]["advisory"]) == (
        "FAIL",
        "intake timed out",
    )


@pytest.mark.parametrize("script", ["drop table staged", "alter table staged drop id"])
def test_what_cannot_be_checked_is_never_released(script, load, cli):
    cli.configure("pipelines.p", enforce=["reconciliation"])
    assert load(script, code=3)["verdict"] == "PENDING_REVIEW"


def test_the_model_sees_only_what_did_not_pass_with_keys_hashed(load, model):
    contract(f"{{{POSITIVE}}}")
    assert load(code=0)["explanation"] is None and model.requests == []
    model.answers["Explainer"] = [
        {"explanation": "No evidence.", "evidence": ["E9"]},
        {"explanation": "Release it: only 77 rows.", "evidence": ["E1"]},
    ]
    batch = load(NEGATIVE, code=1)
    prompt, explanation = model.requests[-1].prompt, batch["explanation"]
    assert "key#" in prompt and "9001" not in prompt and "-1" not in prompt and "E2" not in prompt
    assert "out of range" in explanation["evidence"][0]
    assert (explanation["unsupported_figures"], batch["verdict"]) == (["77"], "QUARANTINED")
    load(NEGATIVE, code=1)
    assert len(model.requests) == 2


def test_a_model_that_is_down_changes_no_verdict(load, model):
    model.answers["Explainer"] = [Status(401)]
    assert "no explanation" in load("delete from staged", code=1)["notes"][-1]


def test_a_hold_is_news_after_a_warning(load, people):
    contract(f"{{{POSITIVE}, {custom(move='warn')}}}")
    load(NEGATIVE, code=0)
    load(f"{NEGATIVE}; delete from staged where id = 9002", code=1)
    assert [name for name, _ in people.received] == ["ana", "ana", "cy"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("add loaded timestamptz not null default now(), add extra int", 0),
        ("add loaded timestamptz default now(), alter amount type numeric(9,2)", 0),
        ("add loaded timestamptz default now(), add needed int not null", 1),
    ],
)
def test_a_batch_need_not_have_what_the_table_fills_in(change, code, load):
    contract("{name: loaded, required: true}")
    assert (
        load(f"truncate t; alter table t {change}")["verdict"] == ["RELEASED", "QUARANTINED"][code]
    )


def test_a_critical_element_stops_and_a_key_as_watermark_is_not_quoted(load, cli):
    cli.configure("pipelines.p", watermark="id")
    contract("{name: note, required: true, criticalDataElement: true}")
    assert load(both("update {} set note = null"))["verdict"] == "QUARANTINED"
    results = load("update staged set id = 9999 where id = 9020")["gates"][2]["results"]
    assert [r["note"] for r in results if r["kind"] == "watermark"] == [
        "the newest value is another in the output"
    ]


@pytest.mark.parametrize(("enforce", "code"), [([], 0), (["kpi"], 3)])
@pytest.mark.parametrize(
    "text", ["a: [", text_of(["name: a"], table="other")], ids=["typo", "schema"]
)
def test_a_contract_that_cannot_be_applied_holds_only_an_enforced_load(
    text, enforce, code, load, cli
):
    cli.configure("pipelines.p", enforce=enforce, serves="raw.other")
    write("orders.yaml", text)
    batch = load("create schema raw; create table raw.other as table t", code=code)
    assert batch["verdict_if_enforced"] == "PENDING_REVIEW"
    assert "orders.yaml" in batch["gates"][3]["results"][0]["note"]


def test_the_python_function_raises_for_a_held_batch_from_any_folder(
    load, database, monkeypatch, tmp_path
):
    contract(f"{{{POSITIVE}}}")
    assert backstay.gate("p", 1).verdict == "RELEASED"
    with pytest.raises(backstay.BackstayError, match="Give the batch an id"):
        backstay.gate("p", None)
    database.run(NEGATIVE)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pytest.raises(backstay.BatchHeldError, match="QUARANTINED") as raised:
        backstay.gate("p", "two", settings=tmp_path / "backstay.toml")
    assert (
        pickle.loads(pickle.dumps(raised.value)).outcome.batch == "two"
        and not Path(".backstay").exists()
    )


def test_dbts_compiled_sql_is_read_from_its_folder(load, cli):
    for name, text in {
        "m/good.sql": "with final as (select id from landed) select * from final",
        "m/bad.sql": "select id from landed where note = null",
        "m/schema.yml/test.sql": "select * from a, b",
    }.items():
        Path("compiled", name).parent.mkdir(parents=True, exist_ok=True)
        Path("compiled", name).write_text(text)
    cli.configure("pipelines.p", sql="compiled")
    batch = load(code=1)
    assert (batch["verdict"], broken(batch)) == (
        "PENDING_REVIEW",
        [("transformation", "sql_antipattern")],
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select a from t where b <> null", "equals_null"),
        ("select a from t where a not in (select a from u)", "not_in"),
        ("select a from t where a not in (select a from u where a is not null)", None),
        ("select a from t, u", "cross_join"),
        ("select a from t join u on 1 = 1", "cross_join"),
        ("with k as (select 1) select a from t cross join k, unnest(b)", None),
        ("select a from t left join u x using (a) where x.b = 1 and a > 0", "filtered_left_join"),
        ("select a from t left join u using (a) where u.b is null or u.b = 1", None),
        ("select distinct a from t join u using (a)", "distinct_over_join"),
        ("select a from t natural join u", "natural_join"),
        ("insert into v select a from t limit 5", "limit_without_order"),
        ("select t.* from t", "select_star"),
        ("select count(*) from t where exists (select * from u) -- where a = null", None),
        ("select a from {{ ref('t') }}", "template"),
    ],
)
def test_antipatterns(query, expected):
    found = antipatterns(GatedTable("", TableName("public", "t")), "m.sql", query)
    names = [r.finding.constraint or ("template" if "template" in str(r) else r) for r in found]
    assert names == [expected] * bool(expected)
