"""Who hears of each violation and of each problem with a contract, and what they are told."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from backstay.domain.case import Case
from backstay.domain.checker import Checker
from backstay.domain.contract import Move
from backstay.domain.errors import InputError, RefusedError
from backstay.domain.finding import stable_id
from backstay.domain.kind import Check
from backstay.domain.notification import Notification
from backstay.domain.protection import Owner
from backstay.domain.watchdog import ContractProblem, ContractReport, Streak, Violation
from backstay.workflows.contracts.run_rules import ContractRun
from backstay.workflows.contracts.table_policy import reachable_owner
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace

Item = Violation | ContractProblem


@dataclass
class ReportDraft:
    """A contract's report in the making, with what is remembered of it."""

    run: ContractRun
    report: ContractReport
    streaks: dict[str, Streak]
    untold: dict[Owner, list[Item]] = field(default_factory=lambda: defaultdict(list))


def address(workspace: Workspace, drafts: Sequence[ReportDraft]) -> None:
    """Notes who has yet to hear of what. Raises if that cannot be done for all of them."""
    settings, committee = workspace.settings, recipients.committee(workspace)
    violated = (each for each in drafts if each.report.violations)
    if ownerless := [each.run.placed.contract for each in violated if not each.report.owner]:
        raise InputError(
            f"The owners file has no owner for {', '.join(each.file for each in ownerless)}, which "
            f"is violated. Add `{ownerless[0].name}:` to it, with an `owner:`."
        )
    for draft in drafts if settings.notifications.fallback else ():
        owner = reachable_owner(workspace, draft.run.contract_owners)
        loud = [each for each in draft.report.violations if each.result.move is not Move.RECORD]
        items: list[Item] = [*loud, *draft.report.problems]
        for item in items:
            is_owners = isinstance(item, Violation) and not item.referral
            people = [owner] if owner and is_owners else committee
            earlier = draft.streaks[item.id].deliveries
            for person in recipients.not_yet_told(workspace, people, earlier):
                draft.untold[person].append(item)
    names = sorted({each.urn: each.name for draft in drafts for each in draft.untold}.values())
    if len(names) > settings.contracts.max_people:
        raise RefusedError(
            f"{len(names):,} people would be notified: {', '.join(names[:30])}. That many "
            "violations usually have one cause, so the run was stopped. To notify them all, raise "
            "max_people under [contracts]."
        )


def post(
    workspace: Workspace, draft: ReportDraft, cases: Mapping[str, str], report_id: str
) -> None:
    """`cases` has the id of each violation's case."""
    checker = Checker(Check.CONTRACT, draft.report.key)
    # People who get the same text are addressed together, so that a shared channel has it once.
    readers: dict[tuple[str, tuple[str, ...]], list[Owner]] = defaultdict(list)
    for person, items in draft.untold.items():
        topics = {item.id: cases.get(item.id) or stable_id(checker.about) for item in items}
        for topic in dict.fromkeys(topics.values()):
            readers[topic, tuple(name for name in topics if topics[name] == topic)].append(person)
    for (topic, ids), people in readers.items():
        about = [item for item in draft.untold[people[0]] if item.id in ids]
        case = workspace.store.cases.get(topic) if topic in cases.values() else None
        notification = _notification(draft.report, about, report_id, case)
        # That the committee is called in is news, even on a channel that knows the fault.
        found_by = checker if _is_for_owner(about) else None
        numbers = recipients.post(workspace, topic, people, notification, found_by=found_by)
        for name in ids:
            streak = draft.streaks[name]
            draft.streaks[name] = replace(streak, deliveries=(*streak.deliveries, *numbers))


def with_recipients(workspace: Workspace, draft: ReportDraft) -> ContractReport:
    """With who has been told of what, by now."""
    told = {name: recipients.told(workspace, s.deliveries) for name, s in draft.streaks.items()}
    violations = tuple(replace(each, told=told[each.id]) for each in draft.report.violations)
    problems = tuple(replace(each, told=told[each.id]) for each in draft.report.problems)
    return replace(draft.report, violations=violations, problems=problems)


def _is_for_owner(items: Sequence[Item]) -> bool:
    return any(isinstance(item, Violation) and not item.referral for item in items)


def _notification(
    contract: ContractReport, items: Sequence[Item], report_id: str, case: Case | None
) -> Notification:
    violations = [item for item in items if isinstance(item, Violation)]
    lines = list(map(_line, items))
    if case:
        others = (each for each in case.all_findings if each.kind.check is not Check.CONTRACT)
        lines += [f"In the same case: {finding.summary}" for finding in others]
        lines += [*case.affected_lines, f"Case: {case.id}"]
    return Notification(
        f"{'Contract violated' if _is_for_owner(items) else 'For the committee'}: {contract.name}",
        (*lines, f"Owner: {contract.owner or 'none'}."),
        any(each.result.move.blocks for each in violations),
        f"report?id={report_id}",
        f"backstay contract report {report_id}",
    )


def _line(item: Item) -> str:
    if isinstance(item, ContractProblem):
        return str(item)
    why = f" The committee is notified because {item.referral}." if item.referral else ""
    return f"{item.result} ({item.result.clause}; move: {item.result.move}).{why}"
