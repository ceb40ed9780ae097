"""Each case in data/*drift.toml, on a real server."""

from contextlib import nullcontext

import pytest

from backstay.settings import Settings
from backstay.workflows.drift.scan import scan
from backstay.workflows.workspace import Workspace
from tests.support.drift_cases import CASES


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_findings_are_exactly_those_expected(case, database, cli):
    source = ("--source", database.url(case.get("as", "postgres")))
    database.run(case["setup"])
    cli.json("pin", *source, code=0)
    # By its third scan, a running process takes the shortcut for an unchanged catalog.
    running = Workspace(Settings())
    assert [scan(running, source[1]).status for _ in range(3)] == ["clean"] * 3
    database.run(case["change"])
    if case.get("restore"):
        database.restore_from_dump()

    with database.in_transaction(case["hold"]) if "hold" in case else nullcontext():
        in_process = scan(running, source[1]).scan.findings
        report = cli.json("scan", *source, code=1 if case["expect"] else 0)

    found = sorted([f["kind"], f["table"], f["column"], f["schema"]] for f in report["findings"])
    expected = sorted(case["expect"])
    assert len(found) == len(expected), found
    assert [
        actual[: len(wanted)] for actual, wanted in zip(found, expected, strict=True)
    ] == expected
    assert [finding.id for finding in in_process] == [f["id"] for f in report["findings"]]
    if "severity" in case:
        assert {finding["severity"] for finding in report["findings"]} == {case["severity"]}
    if "effects" in case:
        effects = {
            effect["table"] for finding in report["findings"] for effect in finding["effects"]
        }
        assert effects == set(case["effects"])
