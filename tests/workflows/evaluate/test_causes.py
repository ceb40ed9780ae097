"""The scenarios about causes can tell a model that reads from a rule that does not."""

from collections import Counter

from backstay.workflows.evaluate import chosen_scenarios
from backstay.workflows.evaluate.causes.scenario import cause_scenarios
from tests.support.scripted_model import choose

SCENARIOS = cause_scenarios()


def test_each_change_is_once_a_fault_and_once_meant():
    assert len(SCENARIOS) >= 60
    decisions = Counter(scenario.decision for scenario in SCENARIOS)
    assert decisions["hand_over"] == decisions["keep_change"] > decisions["do_nothing"] > 0
    halves = {(scenario.change.group, scenario.held_out) for scenario in SCENARIOS}
    assert all((group, not held_out) in halves for group, held_out in halves)


def test_a_half_has_scenarios_of_both_kinds():
    chosen = chosen_scenarios((), print, held_out=True)
    assert {(each.id[0], each.held_out) for each in chosen} == {("c", True), ("s", True)}


def test_only_a_model_that_reads_gets_both_of_a_pair_right(model, cli):
    def reading(request):
        return choose("keep_change" if "signed this off" in request.prompt else "hand_over")

    model.answers["FixAuthor"] = [reading] * 2
    found = cli.json("eval", "c01", "c02", code=0)["causes"]
    right = {who: [own["count"] for own in found[who].values()] for who in ("code", "model")}
    assert right == {"code": [2, 2, 2, 1], "model": [2, 2, 2, 2]}
    assert found["best_rule"] == {"count": 1, "of": 2}
    assert found["naive"]["start"] == {"count": 1, "of": 2}
