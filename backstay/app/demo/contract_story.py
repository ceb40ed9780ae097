"""The story of contracts and gates, told through the workflows that production uses."""

import shutil
import textwrap
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path

from backstay.app.demo import database
from backstay.app.demo.database import Cluster
from backstay.app.demo.inbox import Inbox
from backstay.app.demo.stage import chapter, show_script, stage
from backstay.app.output import as_text, contract_text
from backstay.app.output.terminal import show
from backstay.domain.batch import Batch, BatchVerdict
from backstay.domain.case import Case
from backstay.domain.gate import Gate
from backstay.domain.watchdog import Report
from backstay.settings import ContractSettings, NotificationSettings, PipelineSettings, Settings
from backstay.workflows.contracts.watchdog import watchdog
from backstay.workflows.gates.gate import gate
from backstay.workflows.publishing.to_datahub import WriteBack
from backstay.workflows.workspace import Workspace

_HERE = Path(__file__).parent
_PEOPLE = ("data-platform", "partnerships", "risk", "committee")
_PIPELINE = {
    "input": "staging.landed",
    "output": "staging.priced",
    "serves": "raw.payments",
    "incremental": True,
    "keys": ["id"],
    "critical_columns": ["id", "customer_id"],
    "sums": ["amount"],
    "watermark": "paid_at",
    "sql": ["nightly_load.sql"],
    "kpis": [
        {
            "name": "fees",
            "report": "SELECT sum(fee) FROM {output}",
            "source": "SELECT sum(amount) * 0.02 FROM {input}",
        }
    ],
    "enforce": list(Gate),
    "waiting": ["risk"],
}
_OVERNIGHT = """\
UPDATE raw.payments SET amount = -amount WHERE id % 30000 = 7 AND amount > 0;
UPDATE raw.merchants SET category = 'Unknown' WHERE id IN (11, 12);"""
_CORRECTION = """\
UPDATE raw.payments SET amount = -amount WHERE amount < 0;
UPDATE raw.merchants SET category = 'travel' WHERE category = 'Unknown';"""
_SECOND_FEE = "INSERT INTO staging.fees SELECT id, 0.03 FROM raw.merchants WHERE id <= 20;"
_PUBLISH = (
    "INSERT INTO raw.payments SELECT id, customer_id, merchant_id, amount, paid_at "
    "FROM staging.priced"
)


@dataclass
class Story:
    workspace: Workspace
    cluster: Cluster
    inbox: Inbox
    reports: list[Report] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)

    def play(self) -> None:
        chapter("A clean morning")
        self._run_watchdog()
        chapter("A morning with violations")
        self._run("Overnight, a job and a supplier's file do this:", _OVERNIGHT)
        self._run_watchdog()
        chapter("The owners correct their rows")
        self._run("Backstay has changed nothing. The owners run:", _CORRECTION)
        self._run_watchdog()
        chapter("Four good loads")
        for night in range(1, 5):
            self._load(f"night-{night}", is_shown=night == 4)
        chapter("A bad load")
        self._run("Someone gives some merchants a second fee, and leaves the first:", _SECOND_FEE)
        self._load("night-5", is_shown=True)
        self.cases = self.workspace.store.cases.open()

    def _run(self, introduction: str, script: str) -> None:
        show_script(introduction, script)
        database.run(self.cluster, script)

    def _run_watchdog(self) -> None:
        report, written = watchdog(self.workspace)
        self.reports.append(report)
        contract_text.report(report)
        self._show_messages(written)

    def _load(self, name: str, *, is_shown: bool) -> None:
        database.run(self.cluster, Path("nightly_load.sql").read_text())
        batch, written = gate(self.workspace, "payments", name)
        self.batches.append(batch)
        if is_shown:
            contract_text.batch(batch)
        else:
            show(batch.headline)
        self._show_messages(written)
        if batch.verdict is BatchVerdict.RELEASED:
            database.run(self.cluster, _PUBLISH)
        outcome = "is published" if batch.verdict is BatchVerdict.RELEASED else "stays in staging"
        show(f"It {outcome}, and raw.payments has {database.count_payments(self.cluster):,} rows.")

    def _show_messages(self, written: WriteBack) -> None:
        as_text.written(replace(written, notified=replace(written.notified, done=[])))
        while self.inbox.messages:
            recipient, text = self.inbox.messages.pop(0)
            show(f"Message to {recipient}:\n{textwrap.indent(text, '  > ')}", "magenta")


def tell(user_settings: Settings, keep: Path | None = None) -> Story:
    with Inbox() as inbox, stage(user_settings, keep, needs_model=False) as (staged, cluster):
        if not user_settings.model.name:
            show("No language model is set, and none is needed: code gives every verdict here.")
        routes = {name: inbox.channel(name) for name in _PEOPLE}
        channels = {"fallback": inbox.channel("fallback"), "routes": routes}
        own = {
            "notifications": NotificationSettings.model_validate(channels),
            "contracts": ContractSettings(),
            "pipelines": {"payments": PipelineSettings.model_validate(_PIPELINE)},
        }
        workspace = Workspace(staged.settings.model_copy(update=own), lambda _: None)
        story = Story(workspace, cluster, inbox)
        shutil.copytree(_HERE / "contracts", staged.settings.home / "contracts")
        shutil.copy(_HERE / "nightly_load.sql", staged.settings.home)
        with chdir(staged.settings.home):
            story.play()
    show("\nDone. Everything that was started has stopped.")
    if keep:
        show(f"To see it in the control plane: BACKSTAY_HOME={keep} backstay ui")
    return story
