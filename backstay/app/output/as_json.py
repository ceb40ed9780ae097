"""The JSON that commands print. Scripts depend on these keys: add to them, never rename."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from backstay.domain.baseline import BaselineVersion
from backstay.domain.case import Case
from backstay.domain.damage import Damage, worst_of
from backstay.domain.finding import AffectedModel, Finding, Suppressed, Unchecked
from backstay.domain.investigation import AgentName, Review
from backstay.domain.origin import Origin
from backstay.domain.plan import Plan
from backstay.domain.protection import Uncovered
from backstay.domain.repair import Repair
from backstay.domain.schema import TableName
from backstay.tools.system.documents import to_plain
from backstay.workflows.drift.scan import ScanReport
from backstay.workflows.publishing.to_datahub import WriteBack

if TYPE_CHECKING:
    from backstay.domain.migration import MigrationReport, Prediction

Document = dict[str, Any]


def place(source: str, table: TableName) -> Document:
    return {"source": source, "schema": table.schema, "table": table.name}


def finding(item: Finding) -> Document:
    return {
        "id": item.id,
        "kind": item.kind,
        "severity": item.severity,
        **place(item.source, item.table),
        "column": item.column,
        "constraint": item.constraint,
        "before": item.before,
        "after": item.after,
        "note": item.note,
        "diff": item.diff,
        "effects": [
            {
                "schema": e.table.schema,
                "table": e.table.name,
                "column": e.column,
                "change": e.change,
                "absorbs": e.absorbs,
            }
            for e in item.effects
        ],
        "models": list(map(_model, item.models)),
        "looks_natural": item.is_natural,
        "damage": (worst := worst_of(item.damage)) and _damage(worst),
        "damage_by_model": list(map(_damage, item.damage)),
        "origin": item.origin and _origin(item.origin),
    }


def _origin(item: Origin) -> Document:
    return {
        "schema": item.table.schema,
        "table": item.table.name,
        "column": item.column,
        "segment": item.segment or None,
        "share": item.share,
        "since": item.since,
        "since_is_exact": bool(item.since and item.is_dated),
        "change": item.change,
        "path": item.path,
        "diff": item.diff,
        "clues": to_plain(item.clues),
        "gaps": item.gaps,
    }


def _damage(item: Damage) -> Document:
    is_measured = item.changed is not None
    return {
        "model": item.model,
        "changed": item.changed,
        "interval": [item.low, item.high] if is_measured else None,
        "rows": item.rows,
        "errors": item.errors if is_measured else None,
        "shift": item.shift,
        "columns": item.parts,
        "reason": item.reason or None,
    }


def unchecked(item: Unchecked) -> Document:
    return {
        **place(item.source, item.table),
        "reason": item.reason,
    }


def scan(report: ScanReport) -> Document:
    return {
        "status": report.status,
        "checked": len(report.scan.checked),
        "catalog_seen_at": report.scan.catalog_seen_at,
        "findings": list(map(finding, report.scan.findings)),
        "unchecked": list(map(unchecked, report.scan.unchecked)),
        "suppressions": list(map(_suppressed, report.scan.suppressed)),
        "uncovered": list(map(uncovered, report.uncovered)),
        "lost": to_plain(report.lost),
        "resolved": [item.id for item in report.resolved],
        "adaptations": [_adaptation(each) for each in report.followed if each.debt],
        "partly_done": [each.id for each in report.followed if each.is_partly_done],
    }


def _adaptation(item: Repair) -> Document:
    assert item.debt and item.plan.adaptation
    return {
        "plan": item.whole_id,
        **place(item.source, item.plan.adaptation.table),
        "columns": item.plan.adaptation.columns,
        "state": item.debt.state,
        "owner": item.debt.owner,
        "since": item.debt.since,
        "null_rows": None if item.debt.problem else item.debt.null_rows,
    }


def migration(report: MigrationReport) -> Document:
    failure = report.failure
    return {
        "status": report.status,
        "verdict": report.verdict,
        "fail_on": report.fail_on,
        "files": report.files,
        "checked": report.checked,
        "findings": list(map(_prediction, report.predictions)),
        "failure": failure
        and to_plain(failure.place)
        | {"error": failure.error, "advice": failure.advice, "certain": failure.is_certain},
        "unchecked": list(map(unchecked, report.unchecked)),
        "suppressions": list(map(_suppressed, report.suppressed)),
        "notes": report.notes,
        "adaptation": report.adaptation
        and {key: getattr(report.adaptation, key) for key in ("sql", "patch", "notes")},
        "damage": list(map(_damage, report.damage)),
        "damage_left": list(map(_damage, report.damage_left)),
    }


def written(result: WriteBack) -> Document:
    datahub = {"done": result.done, "errors": result.errors}
    return {"datahub": datahub, "notifications": to_plain(result.notified)}


def case(item: Case) -> Document:
    found, incident = item.investigation, item.incident
    return {
        "id": item.id,
        "status": item.status,
        "severity": item.severity,
        **place(item.source, item.table),
        "check": item.check,
        "about": item.about or None,
        "opened_at": item.opened_at,
        "findings": list(map(finding, item.all_findings)),
        "suppressions": list(map(_suppressed, item.suppressed)),
        "models": list(map(_model, item.affected)),
        "damage": list(map(_damage, item.damage)),
        "damage_left": list(map(_damage, item.damage_left)),
        "origins": list(map(_origin, item.origins)),
        "evidence": to_plain(found.evidence),
        "agents": to_plain(found.agents),
        "disputes": found.disputes,
        "answers": to_plain(item.answers),
        "cause": found.cause and to_plain(found.cause),
        "impact": to_plain(found.impact),
        "plan": found.plan and _plan(found.plan),
        "reviews": list(map(_review, found.reviews)),
        "incident": incident
        and {
            "urn": incident.urn,
            "state": incident.state,
            "pending": incident.pending,
            "on_models": incident.on_models,
        },
        "quarantine_log": item.moves,
        "rebuild": [str(each.table) for each in item.rebuilds],
        "data_lost": item.data_lost,
        "history": to_plain(item.history),
    }


def _model(item: AffectedModel) -> Document:
    return {"urn": item.urn, "name": item.name, "certainty": item.certainty}


def _review(item: Review) -> Document:
    return {
        "plan": item.plan,
        "playbooks": item.playbooks,
        "approved": item.approved,
        "model_approved": item.model_approved,
        "model_asked": item.was_asked,
        "by": item.person or AgentName.REVIEWER,
        "vetoes": to_plain(item.violations),
        "reasoning": item.reasoning,
    }


def _prediction(item: Prediction) -> Document:
    models = [_model(r.model) | {"owners": to_plain(r.owners), "path": r.path} for r in item.reach]
    more: Document = {"models": models, "owners": to_plain(item.table_owners), "safer": item.safer}
    more["adaptation"] = item.adaptation and {
        "is_possible": item.is_adapted,
        "text": item.adaptation,
    }
    return finding(item.finding) | {"file": item.place.file, "line": item.place.line} | more


def _suppressed(item: Suppressed) -> Document:
    findings = list(map(finding, item.findings))
    return {**to_plain(item.suppression), "state": item.state, "findings": findings}


def uncovered(item: Uncovered) -> Document:
    return {"model": item.model, "dataset": item.dataset, "reason": item.reason}


def _plan(plan: Plan) -> Document:
    return {
        "id": plan.id,
        "playbooks": plan.playbooks,
        "strategy": plan.strategy,
        "status": plan.status,
        "tables": [str(each.scope.table) for each in (plan, *plan.parts)],
        "cost": plan.cost or None,
        "restores": plan.restores or None,
        "stages": plan.stages and plan.stages.statements,
        "patch": plan.patch and plan.patch.diff,
        "summary": plan.summary,
        "statements": plan.statements,
        "quarantine": plan.selection
        and {key: getattr(plan.selection, key) for key in ("rows", "total", "confidence", "query")},
        "steps": plan.steps,
        "hazards": to_plain(plan.hazards),
        "warnings": plan.warnings,
        "vetoes": to_plain(plan.vetoes),
        "rehearsal": plan.rehearsal,
        "damage_left": list(map(_damage, plan.damage_left)),
        "undo": plan.undo and {"summary": plan.undo_note, "statements": plan.undo.statements},
    }


def repair(item: Repair) -> Document:
    return _plan(item.plan) | {
        "case": item.case,
        **place(item.source, item.table),
        "stage": item.stage,
        "decisions": to_plain(item.decisions),
    }


def baseline_version(version: BaselineVersion) -> Document:
    return {
        "version": version.number,
        "at": version.at,
        "actor": version.actor,
        "reason": version.reason,
        "accepted": version.accepted,
        "columns": version.relation
        and [
            {"name": column.name, "type": column.type, "nullable": column.nullable}
            for column in version.relation.columns
        ],
    }
