"""Contracts, reports and batches as a person reads them in a terminal."""

import textwrap
from collections.abc import Sequence

from backstay.app.output.terminal import count, show
from backstay.domain.batch import Batch, BatchVerdict
from backstay.domain.contract import Clause, Contract, Move, NoteKind
from backstay.domain.notification import DeliveryRecord
from backstay.domain.result import Grade, Result
from backstay.domain.watchdog import ContractReport, ContractStanding, Report

_COLORS: dict[str, str] = {
    **dict.fromkeys((Grade.PASS, ContractStanding.CLEAN, BatchVerdict.RELEASED), "green"),
    **dict.fromkeys(
        (Grade.FAIL, ContractStanding.VIOLATED, BatchVerdict.QUARANTINED, NoteKind.MISTAKE), "red"
    ),
}


def linted(contracts: Sequence[Contract]) -> None:
    for contract in contracts:
        for note in contract.notes:
            show(str(note), _color(note.kind))
        rules = sum(len(table.rules) for table in contract.tables)
        valid = f"valid, with {count(rules, 'rule')}" if contract.name else "valid"
        valid += (
            "" if contract.is_in_force else f"; not checked while its status is {contract.status}"
        )
        show(f"{contract.file}: {'not valid' if contract.mistakes else valid}.", bold=True)


def report(found: Report) -> None:
    show(found.headline, "red" if found.stop else None, bold=True)
    for contract in sorted(
        found.contracts, key=lambda each: list(ContractStanding).index(each.standing)
    ):
        _contract(contract)
    for note in found.notes:
        show(f"note: {note}")


def batch(found: Batch) -> None:
    show(found.headline, _color(found.verdict), bold=True)
    for gate in found.gates:
        advisory = f"; advisory, as {gate.advisory}" if gate.advisory else ""
        facts = f"{gate.severity}, evidence {gate.evidence}{advisory}"
        show(f"{gate.gate:<15} {gate.grade} ({facts})", _color(gate.grade))
        for result in [*gate.open, *(each for each in gate.results if each.is_suppressed)]:
            _result(result)
    if explanation := found.explanation:
        show(f"The model {explanation.model} says: {explanation.text}")
        _lines(*(f"It cites {line}" for line in explanation.evidence))
        if explanation.unsupported_figures:
            _lines(
                f"These figures come from no query: {', '.join(explanation.unsupported_figures)}"
            )
    if found.told:
        show(_notified(found.told))
    for note in found.notes:
        show(f"note: {note}")


def _contract(contract: ContractReport) -> None:
    why = contract.skipped or count(len(contract.results), "rule")
    why += f", {len(contract.unchecked):,} not checked" if contract.unchecked else ""
    owner = f"; owner {contract.owner}" if contract.owner else ""
    show(f"{contract.key}: {contract.standing} ({why}{owner})", _color(contract.standing))
    for violation in contract.violations:
        _result(violation.result)
        _lines(
            violation.referral and f"Referred to the committee, because {violation.referral}.",
            _notified(violation.told),
            f"In the last report: {'yes' if violation.was_in_last_report else 'no'}.",
            violation.duration,
        )
    for result in contract.set_aside:
        _result(result)
    for problem in contract.problems:
        show(f"  for the committee: {problem.message}", "yellow")
        _clause(problem.clause)
        _lines(_notified(problem.told))


def _result(result: Result) -> None:
    if result.is_suppressed:
        show(f"  suppressed: {result}")
    elif result.holds is None:
        show(f"  {result}", None if result.move is Move.RECORD else "yellow")
    else:
        show(f"  {result.finding.severity}, {result.move}: {result}", _color(result.grade))
    if result.is_violation and result.clause and result.clause.text:
        _clause(result.clause)
    _lines(
        result.suppression, *(f"e.g. {sample}" for sample in result.samples if result.is_violation)
    )
    if result.is_violation and result.move is Move.QUARANTINE:
        _lines(result.query and f"To list all the failing rows: {result.query}")


def _clause(clause: Clause) -> None:
    show(textwrap.indent(f"{clause}\n{textwrap.indent(clause.text, '| ')}", "    "))


def _notified(told: Sequence[DeliveryRecord]) -> str:
    return f"Notified: {'; '.join(map(str, told)) or 'nobody'}."


def _lines(*lines: str | None) -> None:
    for line in filter(None, lines):
        show(f"    {line}")


def _color(word: str) -> str:
    return _COLORS.get(word, "yellow")
