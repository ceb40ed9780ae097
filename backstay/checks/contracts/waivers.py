"""The suppressions file, and what it does to a contract's results."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date

from backstay.checks.contracts.document import read_document
from backstay.checks.contracts.options import folded
from backstay.checks.contracts.standard import nearest
from backstay.domain.contract import Contract, Move, Note, NoteKind
from backstay.domain.finding import Kind, Severity
from backstay.domain.result import Result, Waiver

_MAX_HINTS = 20
_KINDS = {folded(kind): kind for kind in Kind}
_SUPPRESSIBLE = [name for name, kind in _KINDS.items() if not (kind.is_drift or kind.is_goal)]


def read_waivers(file: str, text: str) -> list[Waiver]:
    waivers = []
    for entry in filter(None, read_document(file, text)):
        needed = ("table", "rule", "reason", "until")
        fields = entry.fields((*needed, "column", "action", "batch"))
        if missing := [key for key in needed if key not in fields]:
            raise entry.mistake(f"a suppression needs {' and '.join(missing)} as well")
        words = {key: value.text for key, value in fields.items()}
        if "," in words["table"]:
            raise fields["table"].mistake("table takes one name; write an entry for each table")
        lowers = "action" in fields and fields["action"].one_of({"suppress": False, "lower": True})
        place = words["table"], words.get("column"), words["rule"]
        until = fields["until"].day
        waivers.append(
            Waiver(entry.clause, *place, words["reason"], until, lowers, words.get("batch"))
        )
    return waivers


def unknown_rules(waivers: Sequence[Waiver], contracts: Iterable[Contract]) -> Iterator[Note]:
    """Only a misspelt kind is a mistake. Another name may be a gate's, or a removed rule's."""
    tables = (table for contract in contracts for table in contract.tables)
    names = {folded(rule.name): rule.name for table in tables for rule in table.rules}
    unknown = (each for each in waivers if folded(each.rule) not in names)
    for number, waiver in enumerate(unknown):
        name, rule = folded(waiver.rule), f"{waiver.rule:.60}"
        kind, note = _KINDS.get(name), NoteKind.UNENFORCED
        if kind and kind.is_drift:
            message = f"{kind} is drift, which is suppressed under its source in the settings"
        elif kind and kind.is_goal:
            message = f"{kind} is a goal, which cannot be suppressed; dismiss its case instead"
        elif kind:
            continue
        elif close := difflib.get_close_matches(name, _SUPPRESSIBLE, 1, 0.85):
            note = NoteKind.MISTAKE
            message = f"there is no rule {rule}; did you mean {_KINDS[close[0]]}?"
        elif "," in name and all(part in _KINDS or part in names for part in name.split(",")):
            note, message = NoteKind.MISTAKE, "rule takes one name; write an entry for each rule"
        else:
            # A search through all the names is too slow to repeat for each of thousands.
            hint = nearest(rule, names.values()) if number < _MAX_HINTS else ""
            message = f"{rule} is no kind of finding, and no contract here has such a rule{hint}"
        yield Note(note, waiver.clause, message)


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
