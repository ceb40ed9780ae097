"""The owners file and the suppressions file, and what each does to a contract's results."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import PurePath

from backstay.checks.contracts.document import Value, read_document
from backstay.checks.contracts.options import folded
from backstay.domain.contract import Clause, Contract, Move
from backstay.domain.finding import Severity
from backstay.domain.result import Result, Waiver


@dataclass(frozen=True)
class Keepers:
    clause: Clause
    owner: str | None
    backup: str | None


def read_owners(file: str, text: str) -> dict[str, Keepers]:
    """By a contract's name, id or file, in lower case."""
    root, found = read_document(file, text), dict[str, Keepers]()
    if root and not root.is_mapping:
        raise root.mistake("write each contract's name, and below it `owner:` and `backup:`")
    for name, entry in root.entries.items():
        fields = _fields(entry, ("owner", "backup")) if entry.is_mapping else {"owner": entry}
        people = (
            fields[key].text or None if key in fields else None for key in ("owner", "backup")
        )
        if name.strip().lower() in found:
            raise entry.mistake(f"{name} is given twice")
        found[name.strip().lower()] = Keepers(entry.clause, *people)
    return found


def keepers_of(contract: Contract, owners: dict[str, Keepers]) -> Keepers | None:
    file = PurePath(contract.file).name
    names = (file, file.partition(".")[0], contract.name, contract.id)
    return next((owners[name.lower()] for name in names if name.lower() in owners), None)


def disagreement(contract: Contract, keepers: Keepers | None, today: date) -> str | None:
    """Only where both name someone."""
    for role, listed in [("owner", keepers.owner), ("backup", keepers.backup)] if keepers else ():
        named = [name for member in contract.holders(role, today) for name in member.names]
        if listed and named and not any(_is_same_person(listed, name) for name in named):
            return f"its {role} is {named[0]} in the contract, but {listed} in the owners file"
    return None


def read_waivers(file: str, text: str) -> list[Waiver]:
    waivers = []
    for entry in filter(None, read_document(file, text)):
        needed = ("table", "rule", "reason", "until")
        fields = _fields(entry, (*needed, "column", "action", "batch"))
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
    def same(given: str | None, *names: str | None) -> bool:
        return (given or "").replace('"', "").lower() in ((name or "").lower() for name in names)

    finding = result.finding
    return (
        same(waiver.table, str(finding.table), finding.table.name)
        and (same(waiver.column, finding.column) or waiver.column is None)
        and folded(waiver.rule) in (folded(finding.kind), folded(finding.constraint or ""))
    )


def _fields(entry: Value, known: Collection[str]) -> dict[str, Value]:
    fields: dict[str, Value] = {}
    for key, value in entry.entries.items():
        if (name := key.strip().lower()) not in known or name in fields:
            raise value.mistake(f"{key} is unknown or repeated; the keys are {', '.join(known)}")
        if value.text:
            fields[name] = value
    return fields


def _is_same_person(one: str, other: str) -> bool:
    """A user name and the address that starts with it are one person."""
    one, other = (name.lower().lstrip("@") for name in (one, other))
    return one == other or one.partition("@")[0] == other or other.partition("@")[0] == one
