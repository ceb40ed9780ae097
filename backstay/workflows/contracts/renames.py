"""The store knows a contract by its file. This follows the contract when its file is renamed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from backstay.domain.checker import Checker
from backstay.domain.kind import Check
from backstay.domain.watchdog import Report
from backstay.workflows.contracts.run_rules import ContractRun, memory_of
from backstay.workflows.workspace import Workspace


@dataclass
class _Known:
    """A contract as the store last saw it."""

    # Empty where the store does not have it.
    id: str = ""
    name: str = ""
    findings: set[str] = field(default_factory=set)


def recognise(workspace: Workspace, runs: Sequence[ContractRun], last: Report | None) -> None:
    """Gives each run the file under which its contract is remembered."""
    known: dict[str, _Known] = defaultdict(_Known)
    for each in last.contracts if last else ():
        known[each.key] = _Known(each.id, each.name, {r.finding.id for r in each.results})
    for case in workspace.store.cases.open():
        for checker in case.checkers:
            if checker.check is Check.CONTRACT:
                known[checker.about].findings |= {f.id for f in case.findings_of(checker)}
    former = _by_id(runs, known)
    former |= _by_likeness(runs, known, former)
    taken = set(former.values())
    for run in runs:
        key = run.placed.key
        run.former_key = former.get(key, "" if key in taken else key)


def carry_over(workspace: Workspace, runs: Sequence[ContractRun]) -> None:
    """On every source, and all read before any is written, since two files may swap names."""
    store = workspace.store
    renamed = {run.former_key: run.placed.key for run in runs if run.is_renamed}
    checkers = {
        Checker(Check.CONTRACT, old): Checker(Check.CONTRACT, new) for old, new in renamed.items()
    }
    cases = {c.id: c for old in checkers for c in store.cases.current_about(old)}.values()
    sources = {None, *(source.name for source in workspace.configured)}
    sources |= {case.source for case in cases}
    sources |= {run.placed.source.name for run in runs if run.placed.source}
    streaks = {
        (source, old): store.reports.streaks(memory_of(source, old))
        for source in sources
        for old in renamed
    }
    for source, old in streaks:
        store.reports.keep_streaks(memory_of(source, old), {})
    for (source, old), standing in streaks.items():
        store.reports.keep_streaks(memory_of(source, renamed[old]), standing)
    for case in cases:
        store.cases.save(replace(case, current=False))
    for case in cases:
        symptoms = (
            replace(s, found_by=checkers.get(s.found_by, s.found_by)) for s in case.symptoms
        )
        own = checkers.get(case.found_by, case.found_by)
        moved = replace(case, about=own.about, symptoms=tuple(symptoms))
        for other in store.cases.current_on(case.source, case.table):
            if other.found_by == own:
                # It is about an earlier contract that had this file's name.
                store.cases.save(replace(other, current=False))
        store.cases.save(moved.republished())


def _by_id(runs: Sequence[ContractRun], known: dict[str, _Known]) -> dict[str, str]:
    """An id that several contracts share, as copies do, tells nothing."""
    now, then = Counter(r.placed.contract.id for r in runs), Counter(k.id for k in known.values())
    keys = {each.id: key for key, each in known.items() if each.id and then[each.id] == 1}
    return {
        run.placed.key: keys[own]
        for run in runs
        if now[own := run.placed.contract.id] == 1 and own in keys
    }


def _by_likeness(
    runs: Sequence[ContractRun], known: dict[str, _Known], former: dict[str, str]
) -> dict[str, str]:
    """Pairs a file that is gone with the new one that has most of its rules, or else its name."""
    gone = known.keys() - {run.placed.key for run in runs} - set(former.values())
    pairs = []
    for run in runs:
        key, contract = run.placed.key, run.placed.contract
        own = {result.finding.id for result in run.results}
        for old in gone if key not in known and key not in former else ():
            other = known[old]
            shared = len(own & other.findings) / (len(own | other.findings) or 1)
            is_namesake = contract.name == other.name
            if other.id in ("", contract.id) and (shared or is_namesake):
                pairs.append((shared, is_namesake, key, old))
    found: dict[str, str] = {}
    for *_, key, old in sorted(pairs, reverse=True):
        if key not in found and old in gone:
            found[key] = old
            gone.remove(old)
    return found
