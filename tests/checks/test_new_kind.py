"""A kind of drift is one file, and everything after the comparison works with no other edit."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from backstay.checks.drift.kinds import rules
from backstay.domain.kind import Kind
from backstay.tools.system.documents import from_json, to_json
from tests.support import contracts
from tests.support.command import Outcome

COLUMN_RULE = """
from backstay.checks.drift.rule import ColumnRule
from backstay.domain.finding import Severity

def compare(old, new, known):
    if new.has_own_storage and not old.has_own_storage:
        return Severity.HIGH, "usual", "custom"

RULE = ColumnRule("It is stored differently.", compare, advice="Reset its storage.")
"""
TABLE_RULE = """
from backstay.checks.drift.rule import TableRule
from backstay.domain.finding import Severity

def compare(pinned, live, known):
    if pinned.parents and not live.parents:
        return Severity.HIGH, "a child", "alone"

RULE = TableRule("It leaves its parent.", compare, advice="Make it inherit again.")
"""
# In a process of its own, so that the kind is unknown to all other tests.
BACKSTAY_WITH_THE_FILE = """
from backstay.checks.drift import kinds
kinds.__path__.append("more_kinds")
from backstay.app.cli import main
main()
"""


def backstay(*arguments, code):
    command = [sys.executable, "-c", BACKSTAY_WITH_THE_FILE, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stdout + done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)


def add_kind(name, source):
    Path("more_kinds").mkdir()
    Path(f"more_kinds/{name}.py").write_text(source)


def places(findings):
    return [(each["kind"], each["table"], each["column"]) for each in findings]


def test_a_new_kind_is_scanned_stored_announced_suppressed_and_accepted(
    pinned, database, model, webhook
):
    add_kind("storage_changed", COLUMN_RULE)
    pinned("create table t(a text, b text)")
    database.run("alter table t alter a set storage external")
    expected = [("storage_changed", "t", "a")]
    assert "public.t.a: storage changed from usual to custom" in backstay("scan", code=1).out
    (stored,) = backstay("cases", "--json", code=0).json["cases"]
    assert places(stored["findings"]) == expected

    (plan,) = backstay("plan", "--json", code=1).json["plans"]
    assert plan["playbooks"] == ["hand_over"] and "Reset its storage." in json.dumps(plan)
    backstay("respond", code=1)
    ((_, message),) = webhook.received
    assert "public.t.a: storage changed" in message["title"]

    entry = "- {table: public.t, rule: storage_changed, reason: Known., until: 2999-01-01}"
    contracts.write("suppressions.yaml", entry)
    (suppression,) = backstay("scan", "--json", code=0).json["suppressions"]
    assert (suppression["state"], places(suppression["findings"])) == ("active", expected)

    Path("contracts/suppressions.yaml").unlink()
    assert places(backstay("scan", "--json", code=1).json["findings"]) == expected
    backstay("accept", "public.t", "--reason", "It was meant.", code=0)
    assert backstay("scan", "--json", code=0).json["findings"] == []


def test_a_new_kind_for_a_table_reaches_code_review_and_the_settings(pinned, database):
    add_kind("parent_left", TABLE_RULE)
    pinned("create table parent(a int); create table t() inherits (parent)")
    Path("leave.sql").write_text(migration := "alter table t no inherit parent;")
    (run,) = backstay("check-migration", "leave.sql", "--format", "sarif", code=1).json["runs"]
    (rule,) = run["tool"]["driver"]["rules"]
    assert (rule["id"], rule["fullDescription"]["text"]) == ("parent_left", "It leaves its parent.")

    database.run(migration)
    settings = Path("backstay.toml")
    suppressing = settings.read_text() + (
        "[[sources.shop.suppressions]]\n"
        "table = 'public.t'\nkind = 'parent_left'\nreason = 'Known.'\nuntil = 2999-01-01\n"
    )
    settings.write_text(suppressing + "column = 'a'\n")
    assert "parent_left takes no column" in backstay("scan", code=2).err
    settings.write_text(suppressing)
    (suppression,) = backstay("scan", "--json", code=0).json["suppressions"]
    assert places(suppression["findings"]) == [("parent_left", "t", None)]


def test_every_kind_of_drift_has_a_rule_and_no_rule_takes_another_checks_name():
    assert {kind for kind in Kind if kind.is_drift} == rules().keys()


def test_a_kind_is_one_object_however_it_is_reached():
    kind = Kind.TYPE_CHANGED
    assert to_json(kind) == '"type_changed"'
    assert Kind("type_changed") is from_json(Kind, '"type_changed"') is kind
    assert copy.deepcopy(kind) is pickle.loads(pickle.dumps(kind)) is kind
    with pytest.raises(ValueError, match="'type_changed'"):
        Kind("type_chnaged")
