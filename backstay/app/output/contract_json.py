"""Contracts, reports and batches as JSON. Add to these keys, and never rename one."""

from collections.abc import Sequence

from backstay.app.output.as_json import Document, finding
from backstay.domain.batch import Batch, GateReport
from backstay.domain.contract import Contract
from backstay.domain.notification import DeliveryRecord
from backstay.domain.result import Result
from backstay.domain.watchdog import ContractReport, ContractStanding, Report, Violation
from backstay.tools.system.documents import to_plain


def linted(contract: Contract) -> Document:
    return {
        "file": contract.file,
        "valid": not contract.mistakes,
        "rules": sum(len(table.rules) for table in contract.tables),
        "notes": [
            {"line": n.clause.line, "kind": n.kind, "message": n.message, "clause": n.clause.text}
            for n in contract.notes
        ],
    }


def report(found: Report) -> Document:
    return {
        "id": found.id,
        "at": found.at,
        "summary": found.headline,
        "stopped": found.stop and found.stop.reason,
        "checked": len(found.contracts),
        **{standing.value: found.count(standing) for standing in ContractStanding},
        "contracts": list(map(_contract, found.contracts)),
        "notes": found.notes,
    }


def batch(found: Batch) -> Document:
    return {
        "pipeline": found.pipeline,
        "batch": found.id,
        "verdict": found.verdict,
        "verdict_if_enforced": found.verdict_if_enforced,
        "retry": found.wants_retry,
        "at": found.at,
        "runs": found.runs,
        "gates": list(map(_gate, found.gates)),
        "explanation": found.explanation and to_plain(found.explanation),
        "release": found.release and to_plain(found.release),
        "notified": _told(found.told),
        "case": found.case,
        "quarantine_id": found.quarantine,
        "notes": found.notes,
    }


def _gate(gate: GateReport) -> Document:
    return {
        "gate": gate.gate,
        "status": gate.grade,
        "severity": gate.severity,
        "evidence": gate.evidence,
        "advisory": gate.advisory,
        "timed_out": gate.has_timed_out,
        "results": list(map(_result, gate.results)),
    }


def _contract(contract: ContractReport) -> Document:
    return {
        "file": contract.key,
        "name": contract.name,
        "owner": contract.owner,
        "status": contract.standing,
        "skipped": contract.skipped,
        "rules": len(contract.results),
        "violations": list(map(_violation, contract.violations)),
        "suppressions": [_result(each) for each in contract.others if each.is_suppressed],
        "unchecked": list(map(_result, contract.unchecked)),
        "for_committee": [
            {
                "kind": each.kind,
                "message": each.message,
                "clause": to_plain(each.clause),
                "notified": _told(each.told),
            }
            for each in contract.problems
        ],
    }


def _violation(violation: Violation) -> Document:
    return _result(violation.result) | {
        "in_last_report": violation.was_in_last_report,
        "runs": violation.runs,
        "since": violation.since,
        "referral": violation.referral,
        "notified": _told(violation.told),
        "case": violation.case,
    }


def _told(told: Sequence[DeliveryRecord]) -> list[Document]:
    return [{"to": t.who, "channel": t.where, "at": t.at, "sent": t.is_sent} for t in told]


def _result(result: Result) -> Document:
    return finding(result.finding) | {
        "rule": result.finding.constraint,
        "status": result.grade,
        "move": result.move,
        "clause": result.clause and to_plain(result.clause),
        "rows": result.rows,
        "total": result.total,
        "share": result.share,
        "samples": to_plain(result.samples),
        "query": result.query,
        "suppression": result.suppression,
        "suppressed": result.is_suppressed,
    }
