"""Each case in data/*repair.toml: planned, applied and undone on a real server."""

import json
import tomllib

import pytest

from tests.support import DATA

CASES = [
    case
    for file in sorted(DATA.glob("*repair.toml"))
    for case in tomllib.loads(file.read_text())["case"]
]


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_a_plan_restores_accepts_or_holds(case, pinned, database, cli):
    def state():
        return database.run(case["probe"]) if "probe" in case else database.dump()

    pinned(case["setup"])
    healthy = state()
    database.run(case["change"])
    drifted, findings = database.dump(), cli.findings()
    (plan,) = cli.json("plan")["plans"]
    assert database.dump() == drifted
    outcome = cli.json("apply", plan["id"], "--yes")
    assert outcome["applied"] == (case["outcome"] != "held"), outcome["reason"]

    if case["outcome"] == "held":
        assert (database.dump(), cli.findings()) == (drifted, findings)
        if "says" in case or "hazard" not in case:
            assert case["says"] in json.dumps(plan), plan["steps"]
        assert plan["status"] == ("hazardous" if "hazard" in case else "manual")
        if "hazard" in case:
            (hazard,) = (h for h in plan["hazards"] if h["kind"] == case["hazard"])
            assert hazard["rows"] == case.get("rows")
            assert len(set(hazard["keys"])) == min(case.get("rows", 0), 10)
        if "keys" in case:
            assert hazard["keys"] == case["keys"]
        if case.get("accepted"):
            cli.json("apply", plan["id"], "--yes", "--accept", case["hazard"], code=0)
            assert state() == healthy
            cli.json("undo", plan["id"], "--yes", code=0)
            assert database.dump() == drifted
        return

    assert cli.json("plan", code=0)["plans"] == []
    if case["outcome"] == "restored":
        assert state() == healthy
        database.run(case.get("then", ""))
    else:
        assert database.dump() == drifted
    assert cli.json("undo", plan["id"], "--yes", code=0)["undone"]
    assert (database.dump(), cli.findings()) == (drifted, findings)
    assert [case["status"] for case in cli.json("cases", "--all")["cases"]] == ["escalated"]
