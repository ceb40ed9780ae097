"""Run the contracts' rules on their tables. This stores nothing and notifies nobody."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from backstay.checks.contracts.conflicts import conflicts
from backstay.checks.contracts.judge import Judge
from backstay.checks.contracts.owners import ContractOwners, disagreement
from backstay.domain.contract import Clause, ContractTable, Move, NoteKind, Query, Rule
from backstay.domain.errors import (
    InputError,
    OutOfTimeError,
    QueryError,
    UnavailableError,
    UnreadableError,
)
from backstay.domain.finding import stable_id
from backstay.domain.kind import Kind
from backstay.domain.result import Result
from backstay.domain.schema import TableName
from backstay.domain.watchdog import ContractProblem, ProblemKind
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_reader
from backstay.tools.rows.reader import Rows
from backstay.tools.rows.rule_check import RuleCheck
from backstay.workflows.contracts.folder import LocatedContract
from backstay.workflows.workspace import Workspace

_BROKEN_COLUMN = (Kind.COLUMN_MISSING, Kind.TYPE_MISMATCH)


@dataclass
class ContractRun:
    """One contract's part in a run of the watchdog."""

    placed: LocatedContract
    contract_owners: ContractOwners | None
    skipped: str | None = None
    results: list[Result] = field(default_factory=list)
    problems: list[ContractProblem] = field(default_factory=list)
    # The clauses that another contract contradicts.
    disputed: set[Clause] = field(default_factory=set)
    # The file that the store knows it by. Empty if that name is now another contract's.
    former_key: str = field(init=False)

    def __post_init__(self) -> None:
        self.former_key = self.placed.key

    @property
    def is_renamed(self) -> bool:
        return self.former_key not in ("", self.placed.key)

    @property
    def memory(self) -> str:
        return self._memory(self.placed.key)

    @property
    def former_memory(self) -> str:
        return self._memory(self.former_key)

    def _memory(self, key: str) -> str:
        return memory_of(self.placed.source.name if self.placed.source else None, key)

    def has(self, kind: ProblemKind) -> bool:
        return any(problem.kind is kind for problem in self.problems)

    def note(self, kind: ProblemKind, clause: Clause, message: str) -> None:
        self.problems.append(ContractProblem(kind, clause, message))

    def note_unchecked(self) -> None:
        """Reports each rule that could not be checked, unless a column's violation explains it."""
        explained = {
            r.finding.place
            for r in self.results
            if r.holds is False and r.finding.kind in _BROKEN_COLUMN
        }
        for result in self.results:
            is_unchecked = result.counts and result.holds is None and result.move is not Move.RECORD
            if result.clause and is_unchecked and result.finding.place not in explained:
                kind, finding = ProblemKind.RULE_UNCHECKED, result.finding
                self.problems.append(ContractProblem(kind, result.clause, str(result), finding.id))


# One contract, and what it says about one table.
Entry = tuple[ContractRun, ContractTable]


def memory_of(source: str | None, key: str) -> str:
    """A contract's key in the store. A run on staging must not clear production's record."""
    return stable_id(source, key)


def run_contracts(workspace: Workspace, runs: Sequence[ContractRun], now: datetime) -> None:
    """Fills in the runs. Raises before it reads a row if a table is missing or unreadable."""
    for run in runs:
        run.skipped = run.placed.skipped or _review(run, now.date())
    for (_, table), entries in _by_table(workspace, [r for r in runs if not r.skipped]).items():
        _note_conflicts(table, entries)
        workspace.say(f"Checking {table}")
        _check(workspace, table, entries, now)


def _review(run: ContractRun, today: date) -> str | None:
    """Notes the problems of the contract itself. Returns the reason, if it must be skipped."""
    contract, owners = run.placed.contract, run.contract_owners
    differs = disagreement(contract, owners, today) if owners else None
    if owners and differs:
        run.note(ProblemKind.OWNERS_DISAGREE, owners.clause, differs)
    if contract.review and contract.review[0] < today:
        due, clause = contract.review
        run.note(ProblemKind.REVIEW_OVERDUE, clause, f"its review was due on {due}")
    for note in contract.notes:
        if note.kind is NoteKind.AMBIGUOUS:
            run.note(ProblemKind.AMBIGUOUS_CLAUSE, note.clause, f"ambiguous: {note.message}")
    has_rules = any(table.rules for table in contract.tables)
    return differs or (None if has_rules else "it has no rule that can be checked")


def _by_table(
    workspace: Workspace, runs: list[ContractRun]
) -> dict[tuple[str, TableName], list[Entry]]:
    entries: dict[tuple[str, TableName], list[Entry]] = defaultdict(list)
    for run in runs:
        source, contract = _source(run), run.placed.contract
        try:
            with open_reader(source, workspace.settings.contracts.timeout_seconds) as reader:
                for governed in filter(lambda table: table.rules, contract.tables):
                    table = reader.readable(governed.table, run.placed.schema).name
                    entries[source.name, table].append((run, governed))
        except (QueryError, UnavailableError) as error:
            raise _unreadable(run, error) from error
    return entries


def _check(workspace: Workspace, table: TableName, entries: list[Entry], now: datetime) -> None:
    """One pass serves all the contracts on a table."""
    settings, source = workspace.settings.contracts, _source(entries[0][0])
    judge, results = Judge(source.name, table, now), dict[Rule, Result]()
    rules = [rule for _, governed in entries for rule in governed.rules]
    keys = next((governed.keys for _, governed in entries if governed.keys), ())
    try:
        with open_reader(source, settings.timeout_seconds) as reader:
            rows = Rows(reader.readable(table.name, table.schema))
            check = RuleCheck(reader, rows, judge, keys, settings.samples)
            queries = [[rule] for rule in rules if isinstance(rule.test, Query)]
            for part in [[rule for rule in rules if not isinstance(rule.test, Query)], *queries]:
                reader.allow(settings.timeout_seconds)
                try:
                    found = [check.query(part[0])] if part in queries else check.run(part, {})
                except OutOfTimeError as error:
                    found = [judge.unchecked(rule, error) for rule in part]
                results |= zip(part, found, strict=True)
    except (UnreadableError, UnavailableError) as error:
        raise _unreadable(entries[0][0], error) from error
    for run, governed in entries:
        run.results += [results[rule] for rule in governed.rules]


def _note_conflicts(table: TableName, entries: list[Entry]) -> None:
    runs = {run.placed.key: run for run, _ in entries}
    rules = [(run.placed.key, rule) for run, governed in entries for rule in governed.rules]
    for (key, ours), (other, theirs) in conflicts(rules):
        runs[key].disputed.add(ours.clause)
        if key < other:
            message = f"{theirs.clause} has another rule for {table}.{', '.join(ours.columns)}"
            runs[key].note(ProblemKind.RULES_CONFLICT, ours.clause, message)


def _source(run: ContractRun) -> DataSource:
    if run.placed.source is None:
        raise InputError(run.placed.homeless)
    return run.placed.source


def _unreadable(run: ContractRun, error: Exception) -> UnavailableError:
    return UnavailableError(
        f"A table of {run.placed.contract.file} is missing or unreadable: {error}. "
        "Restore it, grant SELECT on it, or correct the contract."
    )
