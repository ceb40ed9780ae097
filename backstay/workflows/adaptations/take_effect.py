"""When an adaptation takes effect, the baselines move, so that scans are clean while it holds."""

import shlex
from collections.abc import Collection
from dataclasses import replace

from backstay.checks.outputs import lost_outputs
from backstay.domain.adaptation import Adaptation, DebtState
from backstay.domain.errors import InputError
from backstay.domain.plan import Plan
from backstay.domain.repair import Repair
from backstay.domain.schema import Relation, TableName
from backstay.playbooks.dbt_patch import begin_of
from backstay.tools.dbt.project import nodes_of
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.source import Source
from backstay.tools.store.baselines import Pin
from backstay.workflows.adaptations.pull_request import AFTER_THE_MERGE, patch_file
from backstay.workflows.baselines.accept import Acceptance, acceptance_by_plan
from backstay.workflows.workspace import Workspace


def is_in_effect(workspace: Workspace, source: Source, adaptation: Adaptation) -> bool:
    """Whether dbt has built the patched models, and the ML models read the compatibility view."""
    protection = workspace.store.protection_map()
    table = protection and protection.table(source.name, adaptation.table)
    if table and protection:
        reading = {protection.model(route.model).name for route in table.routes if route.is_direct}
        if reading.intersection(adaptation.to_repoint):
            return False
    return not adaptation.patched or _is_built(workspace, source, adaptation)


def in_effect(workspace: Workspace, repair: Repair) -> Repair:
    """Ends any adaptation that this one replaces. One that only does that leaves no debt."""
    adaptation, repairs = repair.plan.adaptation, workspace.store.repairs
    assert adaptation and repair.debt
    for earlier in map(repairs.get, adaptation.replaces):
        assert earlier.debt
        repairs.save(replace(earlier, debt=replace(earlier.debt, state=DebtState.ENDED)))
    state = DebtState.HOLDING if adaptation.mark else DebtState.ENDED
    return replace(repair, debt=replace(repair.debt, state=state))


def left_to_do(workspace: Workspace, plan: Plan, adaptation: Adaptation) -> str:
    """For a person, once the plan has run."""
    steps = []
    if adaptation.patched and plan.patch:
        file = patch_file(workspace.settings.home, plan)
        steps.append(
            f"In the dbt project's folder, run `git apply {shlex.quote(str(file))}`. A description "
            f"for the pull request is in {file.with_suffix('.md')}. {AFTER_THE_MERGE}"
        )
    if models := ", ".join(adaptation.to_repoint):
        view = adaptation.compatibility_view or "the compatibility view"
        steps.append(
            f"Point {models} at {view} instead of {adaptation.table}. The case "
            "closes once `backstay discover` or `backstay protect --reads` shows that."
        )
    return " ".join(steps)


def table_as_it_is(workspace: Workspace, source: Source, repair: Repair) -> Acceptance:
    """What was built from it during the drift keeps its baseline, since that is still wrong."""
    assert repair.plan.adaptation
    change = acceptance_by_plan(workspace, source, repair)
    own = repair.table, repair.plan.adaptation.table
    return replace(change, pins=tuple(pin for pin in change.pins if pin.name in own))


def views_as_they_are(source: Source, names: Collection[TableName]) -> dict[TableName, Relation]:
    with source.reading() as connection:
        found = {name: read_relation(connection, name) for name in names}
    return {name: each for name, each in found.items() if each and each.view}


def pins_of(workspace: Workspace, repair: Repair, views: dict[TableName, Relation]) -> list[Pin]:
    assert repair.plan.adaptation
    known = {*workspace.store.baselines.markers(repair.source)}
    known.add(repair.plan.adaptation.compatibility_view or repair.table)
    return [Pin(name, view) for name, view in views.items() if name in known]


def _is_built(workspace: Workspace, source: Source, adaptation: Adaptation) -> bool:
    try:
        nodes = nodes_of(source)
    except InputError:
        return False  # dbt may be writing it just now.
    pinned = workspace.store.baselines.relations(source.name, adaptation.patched)
    with source.reading() as connection:
        for name in adaptation.patched:
            code = nodes[name].code if name in nodes else ""
            is_in = not adaptation.mark or begin_of(adaptation.mark) in code
            is_out = all(begin_of(mark) not in code for mark in adaptation.replaced_marks)
            if not (is_in and is_out):
                return False
            before, now = pinned.get(name), read_relation(connection, name)
            # `dbt compile` writes the manifest too, and builds nothing.
            is_old = (
                before and now and before.view and now.view and before.view.text == now.view.text
            )
            if now is None or (before and (is_old or any(lost_outputs(before, now)))):
                return False
    return True
