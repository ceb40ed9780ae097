"""The stories of a changed type: by itself, and with values that no longer cast."""

from pathlib import Path

from backstay.app.demo import database, steps
from backstay.app.demo.database import Cluster
from backstay.app.demo.stage import chapter, show_script, stage
from backstay.app.output import as_text, goal_text
from backstay.app.output.terminal import show
from backstay.domain.case import Case
from backstay.domain.incident import IncidentState
from backstay.settings import Settings
from backstay.workflows.drift.scan import scan
from backstay.workflows.quarantine import review_rows
from backstay.workflows.repairs.apply import apply
from backstay.workflows.workspace import Workspace

_DIRTY_ROWS = """\
INSERT INTO raw.payments
SELECT 200000 + n, n, n, CASE WHEN n <= 30 THEN n || ',50' ELSE 'N/A' END, now()
FROM generate_series(1, 42) AS n;"""
_CORRECTION = "UPDATE payments SET amount = replace(amount, ',', '.');"


def type_drift(user_settings: Settings, keep: Path | None = None) -> Case:
    with stage(user_settings, keep) as (workspace, cluster):
        _migrate(cluster)
        as_text.scan(scan(workspace))
        return _repair(workspace, cluster, steps.investigate(workspace))


def dirty_values(user_settings: Settings, keep: Path | None = None) -> Case:
    with stage(user_settings, keep) as (workspace, cluster):
        _migrate(cluster)
        show_script("Then a partner's feed sends values that the old type refused:", _DIRTY_ROWS)
        database.run(cluster, _DIRTY_ROWS)
        case = steps.investigate(workspace)

        chapter("The quarantine")
        if not (repair := steps.approved_plan(workspace, case, quarantines=True)):
            return workspace.store.cases.get(case.id)
        before, done = database.count_payments(cluster), apply(workspace, repair.id)
        show(as_text.outcome(done), "green")
        show(f"raw.payments had {before:,} rows, and has {database.count_payments(cluster):,}.")
        case = _repair(workspace, cluster, done.case)
        if not case.status.is_open:
            _correct(workspace, repair.id)
        return workspace.store.cases.get(case.id)


def _migrate(cluster: Cluster) -> None:
    chapter("A migration goes out")
    before = database.largest_amount(cluster)
    script = database.migrate(cluster)
    show_script(f"The role {database.ETL_ROLE} runs this, and creates the two views again:", script)
    after = database.largest_amount(cluster)
    show(f"Nothing fails. But the largest payment that the fraud model sees was {before},")
    show(f"and is now {after!r}: amounts are compared as text.")


def _repair(workspace: Workspace, cluster: Cluster, case: Case) -> Case:
    chapter("Rehearsal and approval")
    if not (repair := steps.approved_plan(workspace, case)):
        return workspace.store.cases.get(case.id)
    chapter("The repair")
    show(f"The executor connects as the table's owner, {database.ETL_ROLE}, for one transaction.")
    done = apply(workspace, repair.id)
    as_text.done(done)
    largest = database.largest_amount(cluster)
    show(f"The largest payment that the fraud model sees is {largest} again.")
    steps.require_incident(done.case, IncidentState.RESOLVED)
    return done.case


def _correct(workspace: Workspace, batch: str) -> None:
    chapter("A person reviews the rows")
    quarantined = workspace.store.quarantined_rows.get(batch)
    rows = review_rows.held_rows(workspace, quarantined, None, quarantined.held)
    commas = ",".join(str(row.number) for row in rows if "," in (row.values["amount"] or ""))
    show_script("Most only have a decimal comma. They are corrected and put back:", _CORRECTION)
    why = "Decimal commas."
    quarantined = review_rows.reinstate(
        workspace, batch, rows=commas, correction=_CORRECTION, actor=steps.OPERATOR, reason=why
    )
    goal_text.quarantined(quarantined, review_rows.held_rows(workspace, quarantined, None, 3), None)
