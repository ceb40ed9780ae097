"""The suppressions file, and what it does to a contract's results."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from backstay.checks.contracts.document import read_document
from backstay.checks.contracts.options import folded
from backstay.domain.contract import Move
from backstay.domain.finding import Severity
from backstay.domain.result import Result, Waiver


def read_waivers(file: str, text: str) -> list[Waiver]:
    waivers = []
    for entry in filter(None, read_document(file, text)):
        needed = ("table", "rule", "reason", "until")
        fields = entry.fields((*needed, "column", "action", "batch"))
        if missing := [key for key in needed if key not in fields]:
            raise entry.mistake(f"a suppression needs {' and '.join(missing)} as well")
        words = {key: value.text for key, value in fields.items()}
        lowers = "action" in fields and fields["action"].one_of({"suppress": False, "lower": True})
        place = words["table"], words.get("column"), words["rule"]
        until = fields["until"].day
        waivers.append(
            Waiver(entry.clause, *place, words["reason"], until, lowers, words.get("batch"))
        )
    return waivers


def waived(
    result: Result, waivers: Sequence[Waiver], today: date, batch: str | None = None
) -> Result:
    if result.holds:
        return result
    fitting = [each for each in waivers if _names(each, result) and each.batch in (None, batch)]
    waiver = max(
        fitting, key=lambda w: (w.until >= today, not w.only_lowers, w.until), default=None
    )
    if waiver is None:
        return result
    severity, why = result.finding.severity, f"until {waiver.until}: {waiver.reason}"
    if waiver.until < today:
        return replace(result, waiver=f"Its suppression expired on {waiver.until}.")
    if severity is Severity.CRITICAL:
        return replace(result, waiver="Its suppression has no effect, because it is critical.")
    if not waiver.only_lowers:
        return replace(result, waiver=f"Suppressed {why}", is_suppressed=True)
    if severity is not Severity.HIGH:
        return result
    return replace(
        result,
        finding=replace(result.finding, severity=Severity.MEDIUM),
        # Only a gate acts on a move, and the watchdog never overrides one.
        move=Move.REVIEW if result.move.blocks and batch is not None else result.move,
        waiver=f"Lowered from high {why}",
    )


def idle_waivers(waivers: Sequence[Waiver], results: Sequence[Result], today: date) -> list[str]:
    """So that none is forgotten."""
    notes = []
    for waiver in waivers:
        named = [result for result in results if _names(waiver, result)]
        if waiver.until < today:
            notes.append(f"{waiver.clause}: the suppression expired on {waiver.until}.")
        elif not waiver.batch and all(result.holds for result in named):
            notes.append(f"{waiver.clause}: the suppression matches no violation in this run.")
    return notes


def _names(waiver: Waiver, result: Result) -> bool:
    finding, column = result.finding, (waiver.column or "").replace('"', "").lower()
    return (
        finding.table.is_called(waiver.table)
        and column in ("", (finding.column or "").lower())
        and folded(waiver.rule) in (folded(finding.kind), folded(finding.constraint or ""))
    )
