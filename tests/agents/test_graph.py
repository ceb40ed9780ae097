import subprocess
import sys
import threading

import pytest

from tests.support.scripted_model import API_KEY, Status, Unfinished, approve, choose, reject

AGENTS = ["Detector", "RootCauseAnalyst", "ImpactAssessor", "FixAuthor", "Reviewer"]
PATIENCE = 60


@pytest.fixture
def drifted(shop, model):
    shop.retype()
    return shop


def report_of(case, agent):
    return next(report for report in case["agents"] if report["name"] == agent)


def times_asked(model):
    return [len(model.asked(agent)) for agent in AGENTS]


def test_five_agents_take_a_drift_to_a_reviewed_fix(api, drifted, model, cli):
    provider = "anthropic" if api == "messages" else "openai"
    cli.configure("agents", max_tool_calls=1)
    model.tool_calls["Detector"] = [[("describe_table", {})]]
    case = cli.respond()

    assert (case["status"], case["plan"]["playbooks"]) == ("reviewed", ["restore_type"])
    assert sorted(report["name"] for report in case["agents"]) == sorted(AGENTS)
    for report in case["agents"]:
        assert report["model"] == f"{provider}:scripted" and report["tool_calls"]
        call = report["model_calls"][-1]
        assert (call["input_tokens"], call["output_tokens"]) == (70, 9) and call["seconds"] > 0
    assert "amount character varying" in model.asked("Detector")[0].prompt
    assert {request.key for request in model.requests} == {API_KEY}
    assert not any("temperature" in request.body for request in model.requests)
    assert report_of(case, "Detector")["tool_calls"][-1]["asked_by_model"]
    # Only the Responses API stores by default, and other servers may not know the key.
    stores = {request.body.get("store") for request in model.requests}
    assert stores == {False if api == "responses" else None}


def test_a_clean_scan_costs_no_model_call(shop, model, cli):
    assert cli.json("respond", code=0)["cases"] == []
    assert model.requests == []


def test_impact_and_fix_are_worked_on_at_the_same_time(drifted, model, cli):
    both_waiting = threading.Barrier(2, timeout=PATIENCE)
    for agent, answer in [
        ("ImpactAssessor", {"assessment": "Bad."}),
        ("FixAuthor", choose("hand_over")),
    ]:
        model.answers[agent] = [lambda request, answer=answer: (both_waiting.wait(), answer)[1]]
    assert cli.respond()["status"] == "reviewed"
    assert not both_waiting.broken


def test_a_rejection_returns_with_its_reasons_and_the_new_fix_is_reviewed(drifted, model, cli):
    model.answers["Reviewer"] = [reject("Writers need the new type."), approve()]
    model.answers["FixAuthor"] = [choose("restore_type"), choose("hand_over")]
    case = cli.respond()
    assert times_asked(model) == [1, 1, 1, 2, 2]
    assert "Writers need the new type." in model.asked("FixAuthor")[1].prompt
    assert "Hand the drift over" in model.asked("Reviewer")[1].prompt
    assert (case["status"], case["plan"]["statements"]) == ("reviewed", [])


def test_the_case_escalates_when_the_rounds_run_out(drifted, model, cli):
    cli.configure("agents", max_rounds=2)
    model.answers["Reviewer"] = [reject()] * 5
    assert cli.respond()["status"] == cli.respond()["status"] == "escalated"
    assert times_asked(model) == [1, 1, 1, 2, 2]


def test_a_veto_stands_and_no_model_is_asked_about_it(drifted, model, database, cli):
    database.run("insert into orders (amount) values ('12,50')")
    case = cli.respond()
    first, second = case["reviews"]
    assert (first["model_asked"], first["approved"], len(model.asked("Reviewer"))) == (0, 0, 1)
    assert model.asked("FixAuthor")[1].offered[:2] == [*second["playbooks"], "hand_over"]
    assert second["playbooks"] == ["quarantine_uncastable"]
    prompt = model.asked("FixAuthor")[1].prompt
    assert "uncastable_values (1 row)" in prompt and "ctid" not in prompt


def test_a_faulty_template_is_stopped_by_the_validator(drifted, model, cli, monkeypatch):
    monkeypatch.setattr(
        "backstay.playbooks.restore_type.alter_columns", lambda *_, **__: "TRUNCATE public.orders"
    )
    cli.configure("agents", max_rounds=1)
    case = cli.respond()
    assert (case["status"], case["incident"]) == ("escalated", None)
    assert "TRUNCATE" in str(case["reviews"]) and not model.asked("Reviewer")


def test_a_call_outside_the_whitelist_is_refused_and_recorded(drifted, model, cli):
    cli.configure("agents", max_tool_calls=3)
    model.tool_calls["Detector"] = [[("render_fix", {"playbook": "restore_type"})]]
    model.tool_calls["FixAuthor"] = [[("write_incident", {}), ("list_playbooks", {"vetoed": ""})]]
    case = cli.respond()
    for agent, count in [("Detector", 1), ("FixAuthor", 2)]:
        calls = [call for call in report_of(case, agent)["tool_calls"] if call["asked_by_model"]]
        assert [call["outcome"] for call in calls] == ["refused"] * count
    assert "render_fix" not in model.requests[0].tools


def test_further_tool_calls_are_bounded_and_a_bad_one_spoils_nothing(drifted, model, cli):
    cli.configure("agents", max_tool_calls=3)
    wrong, right = (
        ("profile_column", {"column": 'x"; drop table orders'}),
        ("profile_column", {"column": "id"}),
    )
    model.tool_calls["ImpactAssessor"] = [[wrong, ("profile_column", {})], [right] * 9, [right]]
    calls = report_of(cli.respond(), "ImpactAssessor")["tool_calls"]
    assert [call["outcome"] for call in calls] == ["ok", "error", "error", "ok"]
    assert calls[-1]["result"] == "id: 11 rows, 0 nulls, 11 distinct"


def test_a_server_that_takes_no_tools_still_serves(drifted, model, cli):
    cli.configure("agents", max_tool_calls=3)
    for agent in AGENTS:
        model.tool_calls[agent] = [Status(400, "does not support tools")]
    outcome = cli("respond", "--json")
    (case,) = outcome.json["cases"]
    error = report_of(case, "Detector")["model_calls"][0]["error"]
    assert error.startswith("it could not call tools") and "does not support tools" in error
    assert case["status"] == "reviewed" and error in outcome.err


def test_a_refusal_fails_the_case_in_the_models_words_and_is_not_asked_again(drifted, model, cli):
    model.answers["Reviewer"] = [Unfinished("refusal", "Not this.")] * 3
    case = cli.respond()
    assert (case["status"], len(model.asked("Reviewer"))) == ("failed", 1)
    assert "it refused: Not this." in str(case["history"][-1])


def test_replies_that_are_all_cut_off_fail_the_case_and_say_so(drifted, model, cli):
    model.answers["Reviewer"] = [Unfinished("length")] * 3
    case = cli.respond()
    assert case["status"] == "failed" and "cut off by the token limit" in str(case["history"][-1])


@pytest.mark.parametrize("allowed", [False, True])
def test_row_values_reach_the_model_only_if_the_settings_allow(allowed, drifted, model, cli):
    cli.configure("agents", max_tool_calls=1, share_row_values=allowed)
    model.tool_calls["ImpactAssessor"] = [[("sample_values", {"column": "note"})]]
    cli.respond()
    assert any("private-note" in request.prompt for request in model.requests) == allowed


def test_figures_come_from_the_queries_and_invented_ones_are_marked(drifted, hub, model, cli):
    model.answers["ImpactAssessor"] = [
        lambda r: {"assessment": "Of 11 rows, 9,999 are lost.", "evidence": [r.id_of("11 rows")]}
    ]
    case = cli.respond()
    (impact,) = case["impact"]
    figures = [impact[key] for key in ("rows", "nulls", "uncastable", "sum_at_stake")]
    assert figures == [11, 1, 0, "82.50"]
    assert report_of(case, "ImpactAssessor")["unsupported_figures"] == ["9,999"]
    assert "9,999" not in hub.get(case["incident"]["urn"], "incidentInfo")["description"]


@pytest.mark.parametrize("malformed", ["not json", "", "[]", choose("drop_table"), {"reason": " "}])
def test_malformed_output_is_asked_for_again(malformed, api, drifted, model, cli):
    model.answers["FixAuthor"] = [malformed]
    case = cli.respond()
    assert case["status"] == "reviewed"
    failed = [bool(call["error"]) for call in report_of(case, "FixAuthor")["model_calls"]]
    assert failed == [True, False]


@pytest.mark.parametrize(
    "fault", ["not json", Status(500), Status(429), Status(401, f"bad {API_KEY}")]
)
def test_a_failed_case_keeps_its_findings_and_resumes_on_the_next_run(fault, drifted, model, cli):
    model.answers["Reviewer"] = [fault] * 9
    outcome = cli("respond", "--json")
    (case,) = outcome.json["cases"]
    assert (outcome.code, case["status"], case["incident"]) == (1, "failed", None)
    assert len(case["findings"]) == 1 and len(model.asked("Reviewer")) <= 3
    assert API_KEY not in outcome.out + outcome.err

    model.answers.clear()
    again = cli.respond()
    assert (again["id"], again["status"]) == (case["id"], "reviewed")
    assert times_asked(model)[:4] == [1, 1, 1, 1]


def test_a_killed_run_resumes_from_its_checkpoint_and_no_two_run_at_once(drifted, hub, model, cli):
    reached, killed = threading.Event(), threading.Event()
    model.answers["Reviewer"] = [
        lambda request: (reached.set(), killed.wait(PATIENCE), Status(None))[2]
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "backstay", "respond"], stderr=subprocess.DEVNULL
    ) as first:
        try:
            assert reached.wait(PATIENCE)
            assert "Another process" in cli("respond").err
        finally:
            first.kill()
            killed.set()
    case = cli.respond()
    assert (case["status"], len(case["agents"])) == ("reviewed", 5)
    assert times_asked(model) == [1, 1, 1, 1, 2]
    assert [aspect for _, aspect in hub.server.writes].count("incidentInfo") == 1


def test_a_drift_reverted_before_the_detector_looks_costs_no_model_call(
    drifted, model, cli, monkeypatch
):
    from backstay.tools.for_agents.drift_tools import DriftTools

    compare = DriftTools.compare_schema
    monkeypatch.setattr(
        DriftTools, "compare_schema", lambda self: drifted.revert() or compare(self)
    )
    assert (cli.respond()["status"], model.requests) == ("resolved", [])


def test_a_dismissal_during_the_investigation_stands(drifted, model, cli):
    cli.json("scan")
    (case,) = cli.json("cases")["cases"]
    dismiss = [
        sys.executable,
        "-m",
        "backstay",
        "cases",
        "dismiss",
        case["id"],
        "--reason",
        "Known.",
    ]
    model.answers["Reviewer"] = [lambda request: (subprocess.check_output(dismiss), approve())[1]]
    cli.json("respond")
    case = cli.json("cases", "show", case["id"])
    assert (case["status"], case["incident"]) == ("dismissed", None)


def test_a_key_in_the_environment_selects_no_model(shop, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert "BACKSTAY_MODEL__NAME" in cli.json("respond", code=2)["error"]


def test_the_providers_key_is_not_sent_to_another_server(drifted, model, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-for-openai-only")
    del cli.sections["model"]["api_key"]
    cli.configure("model", name="llama3.1:8b")
    assert cli.respond()["status"] == "reviewed"
    assert {(r.key, r.body["model"]) for r in model.requests} == {("no-key", "llama3.1:8b")}


@pytest.mark.cold
def test_a_tracing_variable_sends_nothing(drifted, hub, model, cli, monkeypatch):
    from tests.support.gms import FakeGms

    with FakeGms() as listener:
        monkeypatch.setenv("LANGSMITH_TRACING", "true")
        monkeypatch.setenv("LANGSMITH_ENDPOINT", listener.url)
        monkeypatch.setenv("LANGSMITH_API_KEY", "dummy")
        subprocess.run([sys.executable, "-m", "backstay", "respond"], capture_output=True)
    assert (times_asked(model), listener.requests) == ([1] * 5, [])


def test_a_playbook_that_a_person_refused_before_is_marked_among_the_choices(
    pinned, database, model, cli
):
    pinned("create table t(a int)")
    for _ in range(2):
        database.run("alter table t rename a to b")
        cli.json("reject", cli.respond()["plan"]["id"], "--reason", "We want b.", code=0)
        database.run("alter table t rename b to a")
        cli.findings()
    first, second = (r.prompt.partition("Playbooks:")[2] for r in model.asked("FixAuthor"))
    assert "A person refused this" not in first
    assert "rename it back, keeping the data. A person refused this\n" in second
