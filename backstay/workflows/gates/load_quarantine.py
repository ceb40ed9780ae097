"""A rule's `quarantine` move at the gates: its rows leave the load, and the rest is published."""

import secrets
from dataclasses import replace

from psycopg import sql

from backstay.domain.batch import Batch
from backstay.domain.contract import Move
from backstay.domain.errors import BackstayError, QueryError, RefusedError
from backstay.domain.finding import stable_id
from backstay.domain.history import BACKSTAY
from backstay.domain.numbers import percent
from backstay.domain.people import MAX_CHARACTERS
from backstay.domain.plan import Plan
from backstay.domain.quarantine import QuarantinedRows, QuarantinePolicy, RowAction, strictest
from backstay.domain.result import Result
from backstay.playbooks.rows import quarantines_for
from backstay.tools.engines import mover_for, open_reader
from backstay.tools.for_agents.row_situation import QuarantineCriteria, situation_of
from backstay.tools.postgres.source import Source
from backstay.tools.rows.batch_rows import BatchTable
from backstay.tools.rows.mover import prove
from backstay.tools.rows.reader import Reader
from backstay.workflows.actions import row_moves
from backstay.workflows.approval.authority import authorise, live_tiers, require_changeable
from backstay.workflows.contracts.table_policy import governing
from backstay.workflows.gates.four_gates import Gates
from backstay.workflows.workspace import Workspace


def without_bad_rows(workspace: Workspace, batch: Batch, source: Source, gates: Gates) -> Batch:
    """Only if nothing else holds the batch. If its rows cannot move, it stays held."""
    if {(result.move, result.holds) for result in batch.blocking} != {(Move.QUARANTINE, False)}:
        return batch
    try:
        quarantined = _set_aside(workspace, batch, source, gates)
    except (BackstayError, QueryError) as error:
        return replace(batch, notes=(*batch.notes, f"The bad rows were not moved. {error}"))
    reports = tuple(
        replace(
            g,
            results=tuple(_moved(r, quarantined) if r in batch.blocking else r for r in g.results),
        )
        for g in batch.gates
    )
    with open_reader(source, gates.pipeline.timeout_seconds) as reader:
        remainder = remainder_of(reader, gates)
    return replace(batch, gates=reports, quarantine=quarantined.id, remainder=remainder)


def remainder_of(reader: Reader, gates: Gates) -> str | None:
    """Tells a load that is asked about again from one whose rows or rules have changed."""
    query = sql.SQL("SELECT count(*), sum(hashtextextended(CAST(t.* AS text), 0)) FROM {}")
    try:
        found = [reader.fetch(query.format(layer.rows.source)) for layer in gates.layers]
    except QueryError:
        return None
    rules = [(r.clause.text, r.move, r.severity) for layer in gates.layers for r in layer.rules]
    return stable_id(str(found), rules, gates.pipeline.model_dump_json())


def _set_aside(workspace: Workspace, batch: Batch, source: Source, gates: Gates) -> QuarantinedRows:
    last, home = gates.layers[-1], gates.subject.table
    names = dict.fromkeys([home, last.rows.shape.name])
    tiers = [tier for name in names for tier in live_tiers(workspace, source, name)]
    require_changeable(tiers)
    if last.rows.shape.name == home:
        _require_none_reinstated(workspace, batch)
    handling = strictest(
        [g.handling for n in names for _, g in governing(workspace, source.name, n)]
    )
    with open_reader(source, gates.pipeline.timeout_seconds) as reader:
        plan = _plan(reader, batch, last, handling)
    plan = prove(mover_for(source, gates.pipeline.timeout_seconds), plan)
    if plan.hazards and not plan.vetoes:  # Nobody is asked, so nobody can accept one.
        raise RefusedError(str(plan.hazards[0]))
    decision = authorise(tiers, plan.vetoes, plan.hazards, (), BACKSTAY, _authority(batch))
    if plan.rows_moved > handling.max_share * last.profile.rows:
        raise RefusedError(
            f"They are {percent(plan.rows_moved, last.profile.rows)} of the load, and the "
            f"contract's maxShare is {percent(handling.max_share, 1)}."
        )
    return row_moves.set_aside(
        workspace, source, plan, decision, handling, home=home, found_at=batch.at
    )


def _require_none_reinstated(workspace: Workspace, batch: Batch) -> None:
    """They went back into the very table that is judged, and a gate must not overrule that."""
    earlier = map(workspace.store.quarantined_rows.find, batch.earlier_quarantines)
    for quarantined in filter(None, earlier):
        for transfer in quarantined.transfers:
            if transfer.action is RowAction.REINSTATED:
                raise RefusedError(
                    f"{transfer.actor} reinstated rows of this load, from quarantine batch "
                    f"{quarantined.id}. Correct them, or add a suppression for the rule."
                )


def _authority(batch: Batch) -> str:
    """The lines that a person wrote to allow the move, since nobody is asked."""
    gates = [g.gate for g in batch.gates if any(result in batch.blocking for result in g.results)]
    rules = dict.fromkeys(str(result.clause) for result in batch.blocking)
    reason = (
        f"They broke a rule in the load {batch.name}. The move is quarantine at "
        f"{', '.join(rules)}, and [pipelines.{batch.pipeline}] enforces {' and '.join(gates)}."
    )
    return reason[:MAX_CHARACTERS]


def _plan(reader: Reader, batch: Batch, last: BatchTable, handling: QuarantinePolicy) -> Plan:
    """Only the last table's rows can leave: an output has been computed from its input's."""
    findings = {result.finding.id: result.finding for result in batch.blocking}
    rules = {
        findings[own]: rule
        for rule in last.rules
        if (own := last.judge.result(rule, False, "").finding.id) in findings
    }
    criteria = QuarantineCriteria(
        tuple(findings.values()), handling, tuple(rules.items()), (), secrets.token_hex()
    )
    plans = quarantines_for(situation_of(reader, last.rows, criteria))
    if not plans or set(plans[0].findings) != findings.keys():
        raise RefusedError(
            "Backstay quarantines rows only from a load's last table. For duplicates, the "
            "contract must say with `keep` which row stays."
        )
    return plans[0]


def _moved(result: Result, quarantined: QuarantinedRows) -> Result:
    note = (
        f"{result.finding.note}; moved to {quarantined.quarantine_table}, in batch {quarantined.id}"
    )
    return replace(result, finding=replace(result.finding, note=note), move=Move.WARN, query=None)
