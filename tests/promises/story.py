"""One story through every command that prints JSON. It leaves a row in each table of the store."""

import json
import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from tests.support import contracts
from tests.support.scripted_model import reject

_WHY = "--reason", "It was agreed.", "--by", "ana"
_ROWS = """
create table t as select n as id, n - 3 as amount, current_date - n % 30 as at
from generate_series(1, 200) n;
create table landed as table t;
grant select on t, landed to monitor;
"""
# Their keys are the user's own names.
_OPEN_ENDED = re.compile(r"\.(arguments|key|values|duties)\.")


def key_paths(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            if not _OPEN_ENDED.search(own := f"{path}.{key}"):
                yield own[1:]
                yield from key_paths(inner, own)
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, path)


class Story:
    def __init__(self, cli):
        self._cli, self.keys = cli, defaultdict(set)

    def run(self, command, *arguments):
        outcome = self._cli(*command.split(), *arguments, "--json")
        assert outcome.code != 2 and "error" not in outcome.json, f"{command}: {outcome.err}"
        self.keys[command] |= set(key_paths(outcome.json))
        return outcome.json

    def play(self, shop, hub, database, model):
        self._cli.configure("sources.shop", repair_url=database.url())
        self.run("audit install", "--source", database.url(), "--reader", "monitor")
        self.run("link", hub.model("alone"), "public.orders")
        for command in ("doctor", "discover", "pin", "export-map"):
            self.run(command)
        self._drift(shop, database, model)
        self._rows(database)
        self._what_is_left_waiting(hub, database)
        for command in ("cases list", "batches list", "quarantine list", "contract report"):
            self.run(command)
        self.run("report")
        self.run("notify")
        self.run("eval", "s01")
        self.run("audit uninstall", "--source", database.url())

    def save_store(self, folder):
        """The store that the story left, and what the commands that only read show of it."""
        for name in ("state.db", "checkpoints.db"):
            (folder / name).unlink(missing_ok=True)
            with closing(sqlite3.connect(Path(".backstay", name))) as connection:
                connection.execute("vacuum into ?", [str(folder / name)])
        cases = self._cli.json("cases", "list", "--all")["cases"]
        reads = [
            "batches list",
            "contract report",
            "quarantine list --all",
            "history public.orders",
        ]
        reads += [f"cases show {case['id']}" for case in cases]
        shown = {line: self._cli.json(*line.split()) for line in reads}
        (folder / "shown.json").write_text(json.dumps(shown) + "\n")

    def _drift(self, shop, database, model):
        Path("change.sql").write_text("alter table public.orders rename amount to total;")
        self.run("check-migration", "change.sql", "--source", database.url())
        Path("change.sql").write_text("drop table public.orders;")
        self.run("validate", "change.sql", "--table", "public.orders")
        self.run("check-migration", "change.sql", "--source", database.url())
        shop.retype()
        self.run("scan")
        model.answers["Reviewer"] = [reject()]
        (case,) = self.run("respond")["cases"]
        self.run("cases show", case["id"])
        plan = case["plan"]["id"]
        self.run("export", plan)
        self.run("approve", plan, *_WHY)
        self.run("apply", plan, *_WHY)
        self.run("undo", plan, "--yes", *_WHY)
        (again,) = self.run("plan")["plans"]
        self.run("reject", again["id"], *_WHY)
        self.run("cases publish", case["id"], *_WHY)
        self.run("cases dismiss", case["id"], *_WHY)
        self.run("accept", "public.orders", *_WHY)
        self.run("history", "public.orders")

    def _rows(self, database):
        database.run(_ROWS)
        self.run("contract draft", "public.t")
        contracts.write("owners.yaml", "orders: {owner: ana}")
        rule = f"logicalTypeOptions: {{minimum: 0}}, {contracts.custom(move='quarantine')}"
        goals = contracts.custom(goals="[{goal: uniqueness, column: id}]", timeColumn="at")
        vague = "quality: [{type: text, description: Fresh}]"
        contracts.contract(f"{{name: id, {vague}}}", f"{{name: amount, {rule}}}", on_table=goals)
        self.run("contract lint", "contracts")
        self.run("watchdog")
        (plan,) = self.run("plan")["plans"]
        self.run("apply", plan["id"], "--yes", *_WHY)
        self.run("quarantine show", plan["id"])
        self.run("quarantine dispose", plan["id"], "--rows", "1", "--yes", *_WHY)
        added = self.run("quarantine add", "public.t", "--partition", "id=9", "--yes", *_WHY)
        self.run("quarantine reinstate", added["id"], "--yes", *_WHY)
        database.run("insert into t select id, -9, current_date - 1 from t where id > 150")
        (table,) = self.run("sense")["tables"]
        self.run("cases resolve", table["case"], *_WHY)
        self.run("escaped", "public.t", *_WHY)
        self._cli.configure("pipelines.p", input="landed", enforce=["intake"], waiting=["cy"])
        for batch in "123":
            self.run("gate", "p", batch)
        database.run("delete from landed where id > 10")
        self.run("gate", "p", "4")
        self.run("batches release", "p", "4", *_WHY)
        self.run("batches show", "p", "4")

    def _what_is_left_waiting(self, hub, database):
        hub.table("public.t")
        database.send("alter table orders rename note to remark")
        self.run("respond")
        hub.server.handle = lambda *request: (403, {"message": "Not now."})
        database.send("alter table orders add extra int")
        self.run("accept", "public.orders", "--column", "extra", *_WHY)
        self.run("watchdog")
