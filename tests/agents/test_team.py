"""The agents build on one record of evidence, and code checks what they say against it."""

import json

import pytest

from backstay.workflows.publishing.case_markdown import case_report, incident_content
from tests.support import workspace
from tests.support.pipeline import IN_CENTS, commit
from tests.support.scripted_model import Unfinished, analyse, choose

ANALYST = "RootCauseAnalyst"
TOTAL = {"table": "raw.charges", "column": "total"}


@pytest.fixture
def broken(pipeline, model, database, cli):
    commit("etl", "Send total in cents, as agreed", hours_before=5)
    database.run(IN_CENTS)
    cli.json("sense", code=1)


def report_of(case, agent):
    return next(report for report in case["agents"] if report["name"] == agent)


def test_each_agent_reads_what_those_before_it_found(broken, model, cli):
    def meant(request):
        found = {"hypothesis": "The app moved to cents.", "nature": "intended"}
        return analyse(request) | found | {"evidence": [request.id_of("as agreed")]}

    model.answers[ANALYST], model.answers["FixAuthor"] = [meant], [choose("keep_change")]
    case = cli.respond()
    assert (case["status"], case["plan"]["playbooks"]) == ("reviewed", ["keep_change"])
    for agent in ("ImpactAssessor", "FixAuthor", "Reviewer"):
        prompt = model.asked(agent)[0].prompt
        assert "It starts at raw.charges.total" in prompt and "as agreed" in prompt
        assert "RootCauseAnalyst: The app moved to cents." in prompt
    assert len({each["id"] for each in case["evidence"]}) == len(case["evidence"])
    assert "as agreed" in case["cause"]["evidence"][-1]
    assert case["disputes"] == [
        "The language model chose keep_change. Without it, Backstay would propose hand_over."
    ]
    assert not any("ios-9" in json.dumps(request.body) for request in model.requests)


def test_a_segments_values_may_reach_the_model_and_never_the_incident(broken, model, cli):
    cli.configure("agents", share_row_values=True)
    model.answers[ANALYST] = [lambda r: analyse(r) | {"evidence": [r.id_of("client is 'ios-9'")]}]
    case = workspace().store.cases.get(cli.respond()["id"])
    assert "ios-9" in case.investigation.cause.evidence[-1]
    assert "ios-9" not in incident_content(case).description + case_report(case, with_values=False)


def test_a_weak_model_takes_nothing_away_and_the_case_shows_both(broken, model, webhook, cli):
    def wrong(request):
        other = {"cause": "A unit.", "refuted_if": "No factor fits.", "is_refuted": True}
        found = {"origin": "marts.features.amount", "nature": "real_event", "alternatives": [other]}
        return analyse(request) | found | {"hypothesis": "Sales rose 777%.", "evidence": ["Z9"]}

    before = cli.json("cases")["cases"][0]
    model.answers[ANALYST], model.answers["FixAuthor"] = [wrong], [choose("do_nothing")]
    case = cli.respond()
    assert (case["severity"], case["origins"]) == (before["severity"], before["origins"])
    report = report_of(case, ANALYST)
    assert (report["citations"], report["unknown_citations"]) == ([], ["Z9"])
    assert report["unsupported_figures"] == ["777"]
    assert case["cause"]["alternatives"] == [
        "A unit. This is not ruled out. It would be if: No factor fits."
    ]
    shown = cli("cases", "show", case["id"], "--markdown").out, webhook.received[-1][1]["message"]
    for text in shown:
        assert "but Backstay traced it to raw.charges.total" in text
        assert "the evidence shows a change in the feed" in text and "would propose hand" in text


def test_a_figure_must_be_in_the_evidence_that_is_cited(broken, model, cli):
    def citing(words):
        return lambda r: {"summary": "It is 100 times too high.", "evidence": [r.id_of(words)]}

    model.answers["Detector"] = [citing("It starts at")]
    model.answers["ImpactAssessor"] = [
        lambda r: {"assessment": "It is 100 times too high.", "evidence": [r.id_of("Model fraud")]}
    ]
    case = cli.respond()
    figures = [report_of(case, a)["unsupported_figures"] for a in ("Detector", "ImpactAssessor")]
    assert figures == [[], ["100"]]


def test_the_tool_loop_keeps_its_history_in_each_providers_shape(api, broken, model, cli):
    cli.configure("agents", max_tool_calls=6)
    wrong = [
        ("examine_column", TOTAL | {"column": "price"}),
        ("examine_column", TOTAL | {"table": "pg_authid"}),
        ("nearby_changes", {"hours": "many"}),
    ]
    right = [("examine_column", TOTAL), ("check_joins", {"table": "SALES"})]
    model.tool_calls[ANALYST] = [wrong, right, [("list_inputs", TOTAL), ("read_intent", {})]]
    calls = [c for c in report_of(cli.respond(), ANALYST)["tool_calls"] if c["asked_by_model"]]
    assert [call["outcome"] for call in calls] == [*["error"] * 3, "ok", "ok", "no_data"]
    *loop, last = [request for request in model.requests if request.agent == ANALYST]
    assert len(loop) == 3 and last.schema and not last.tools
    second, third = (json.dumps(request.history) for request in loop[1:])
    assert "It has: order_ref, loaded_at, client, total" in second
    assert "is none of these tables: marts.features" in second and "valid integer" in second
    assert all(second.count(f'"c{number}"') == 2 for number in range(3))
    assert (
        '"signature": "s"' in second if api == "messages" else "tool" in second or "call" in second
    )
    result = "examine_column(table=raw.charges, column=total): raw.charges.total has changed"
    assert result in third and result in last.prompt and "find no partner" in last.prompt


@pytest.mark.parametrize("api", ["chat/completions", "responses"], indirect=True)
def test_arguments_that_are_not_json_get_an_error_and_another_try(api, broken, model, cli):
    cli.configure("agents", max_tool_calls=2)
    model.tool_calls[ANALYST] = [[("examine_column", "{table: ")], [("examine_column", TOTAL)]]
    calls = report_of(cli.respond(), ANALYST)["tool_calls"][-2:]
    assert [call["outcome"] for call in calls] == ["error", "ok"]
    assert "they are not JSON" in calls[0]["result"]


def test_a_refusal_in_the_loop_still_leaves_the_answer(api, broken, model, cli):
    cli.configure("agents", max_tool_calls=2)
    model.tool_calls[ANALYST] = [Unfinished("refusal", "No tools.")]
    case = cli.respond()
    assert case["status"] == "reviewed"
    assert "No tools." in report_of(case, ANALYST)["model_calls"][0]["error"]


def test_the_reviewer_sees_the_sql_the_rehearsal_and_the_cause(shop, model, cli):
    shop.retype()
    model.answers["Detector"] = [{"summary": "Long. " * 300}]
    case = cli.respond()
    prompt = model.asked("Reviewer")[0].prompt
    assert all(" ".join(each.split()) in prompt for each in case["plan"]["statements"])
    assert case["plan"]["rehearsal"] in prompt and "A migration changed it." in prompt
    assert report_of(case, "Detector")["reasoning"].count("Long.") == 300


def test_a_person_asks_a_question_and_the_answer_stays_with_the_case(broken, model, cli):
    before = cli.respond()
    cli.configure("agents", max_tool_calls=1)
    model.tool_calls[ANALYST] = [[("examine_column", {"table": "raw.orders", "column": "items"})]]
    model.answers[ANALYST] = [
        lambda r: {"answer": "No.", "evidence": [r.id_of("raw.orders.items")]}
    ]
    outcome = cli("cases", "ask", before["id"], "Did items\nchange too?", "--by", "ana")
    assert outcome.out.startswith("No. [C") and "differs no more than one period" in outcome.out
    assert model.requests[-1].prompt.endswith("Question: Did items change too?")
    case = cli.json("cases", "show", before["id"])
    assert [(a["asked_by"], a["report"]["reasoning"]) for a in case["answers"]] == [("ana", "No.")]
    assert (case["status"], case["history"]) == (before["status"], before["history"])
    assert "question is empty" in cli.json("cases", "ask", before["id"], " ", code=2)["error"]
