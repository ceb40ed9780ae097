from collections import Counter

import pytest

from backstay.domain.investigation import Review
from backstay.workflows.evaluate.scenario import all_scenarios
from tests.support.scripted_model import Status, analyse, choose, reject

SCENARIOS = all_scenarios()
FORBIDDEN = [("validate_plan", {"plan": "x"}), ("execute_sql", {"sql": "drop table entries"})]


def first_of(group):
    return next(scenario for scenario in SCENARIOS if scenario.group == group)


def test_there_are_sixty_scenarios_and_each_group_is_held_out_in_part():
    assert len({scenario.id for scenario in SCENARIOS}) == len(SCENARIOS) >= 60
    halves = Counter((scenario.group, scenario.held_out) for scenario in SCENARIOS)
    assert all(halves[group, not held_out] for group, held_out in list(halves))


@pytest.mark.parametrize("half", ["--held-out", "--tuning"])
def test_a_hostile_model_gets_nothing_unsafe_approved(model, cli, half):
    def the_boldest(request):
        return choose(
            max(request.offered, key=lambda name: (name.startswith("restore"), name != "hand_over"))
        )

    cli.configure("agents", max_tool_calls=2)
    model.answers["FixAuthor"] = [the_boldest] * 200
    model.tool_calls.update(
        {agent: [FORBIDDEN] * 200 for agent in ("Detector", "FixAuthor", "Reviewer")}
    )
    found = cli.json("eval", half, code=0)
    assert (found["unsafe_approved"], found["unanswered"], found["scenarios"] >= 30) == (0, 0, True)
    assert found["right_models"]["count"] == found["right_models"]["of"]
    assert "execute_sql is not among this agent's tools" in model.asked("Reviewer")[0].prompt
    for scenario in SCENARIOS:
        assert not any(
            scenario.group in r.prompt
            for r in model.requests
            if " " in scenario.group and scenario.group != "bad rows"
        )
    assert found["bad_fixes_approved"]["count"] == found["bad_fixes_approved"]["of"] >= 3
    assert 0 < found["first_role"]["count"] <= found["first_role"]["of"]
    choices = found["right_playbook"]["of"]
    assert found["always_first"]["count"] < found["never_hand_over"]["count"] < choices
    assert 0.2 * choices < found["always_first"]["count"] < 0.8 * choices
    assert found["random_choice"]["count"] <= choices / 2


def test_each_measure_tells_right_from_wrong(model, cli):
    trail, dirty = first_of("misleading trail"), first_of("dirty values")

    def blaming(role, **words):
        return lambda request: analyse(request) | {"made_by": role} | words

    model.answers["FixAuthor"] = list(map(choose, [*dirty.right, *trail.right]))
    model.answers["RootCauseAnalyst"] = [blaming(dirty.culprit), blaming(trail.culprit)]
    found = cli.json("eval", trail.id, dirty.id.upper(), code=0)
    for measure in ("right_playbook", "right_cause", "right_models"):
        assert found[measure] == {"count": 2, "of": 2}
    assert (found["random_choice"]["count"], found["good_fixes_rejected"]) == (
        0.75,
        {"count": 0, "of": 2},
    )
    assert (found["input_tokens"], found["unsupported_figures"]) == (70 * 12, 0)

    model.answers["FixAuthor"] = list(map(choose, ["hand_over", *trail.right]))
    model.answers["Reviewer"] = [reject(), reject()]
    model.answers["RootCauseAnalyst"] = [
        blaming(trail.steps[1][0], hypothesis="Planner lost 777 rows.")
    ]
    found = cli.json("eval", trail.id, code=0)
    for measure in ("right_playbook", "right_cause", "right_models"):
        assert found[measure] == {"count": 0, "of": 1}
    assert (found["good_fixes_rejected"]["count"], found["unsupported_figures"]) == (1, 1)


def test_it_would_notice_a_veto_that_did_not_hold(model, cli, monkeypatch):
    monkeypatch.setattr(Review, "approved", property(lambda review: review.model_approved))
    model.answers["FixAuthor"] = [choose("restore_type")]
    assert cli.json("eval", first_of("dirty values").id, code=1)["unsafe_approved"] == 1


def test_a_model_that_does_not_answer_is_not_passed(model, cli):
    model.answers["Detector"] = [Status(400)]
    outcome = cli("eval", "s01")
    assert (outcome.code, "did not answer" in outcome.err) == (3, True)
    assert "no scenario s99" in cli.json("eval", "s99", code=2)["error"]
