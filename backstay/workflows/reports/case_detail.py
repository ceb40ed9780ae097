"""All that a person needs to judge one case. Read from the store alone."""

from dataclasses import dataclass

from backstay.checks.before_and_after import ColumnChange, before_and_after
from backstay.domain.case import Case
from backstay.domain.errors import RefusedError
from backstay.domain.history import OPENED, Status
from backstay.domain.investigation import AgentName, ModelCall, Review, Transcript, transcripts
from backstay.domain.plan import Plan
from backstay.domain.repair import Repair, Stage
from backstay.domain.strategy import Strategy
from backstay.workflows.approval.authority import has_baseline_moved
from backstay.workflows.approval.by_person import rejection, require_runnable
from backstay.workflows.workspace import Workspace

_TAKEN_UP = (Stage.APPROVED, Stage.APPLYING)


@dataclass(frozen=True)
class AgentRun:
    """What the agents have done on a case, so far or in the end."""

    case: Case
    turns: tuple[Transcript, ...]
    # False for a case that `watch` leaves to the digest.
    is_wanted: bool

    @property
    def at_work(self) -> set[AgentName]:
        latest = {turn.agent: turn for turn in self.turns}
        is_running = self.case.status.awaits_agents
        return {agent for agent, turn in latest.items() if is_running and not turn.is_over}

    @property
    def model_calls(self) -> list[ModelCall]:
        return [call for turn in self.turns for call in turn.model_calls]

    @property
    def tokens(self) -> tuple[int, int]:
        calls = self.model_calls
        return sum(c.input_tokens or 0 for c in calls), sum(c.output_tokens or 0 for c in calls)

    @property
    def seconds(self) -> float:
        """While any agent was at work: turns side by side count once, and waits not at all."""
        total, until = 0.0, self.case.opened_at
        for turn in self.turns:
            start, end = max(turn.events[0].at, until), max(turn.events[-1].at, until)
            total, until = total + (end - start).total_seconds(), end
        return total


@dataclass(frozen=True)
class CaseDetail:
    run: AgentRun
    columns: tuple[ColumnChange, ...]
    plan: Plan | None
    # None for a plan that the Reviewer did not approve, or that is only steps for a person.
    repair: Repair | None
    # Why nobody can approve the repair, where that is so.
    obstacle: str | None
    # Who rejected it and why, if an approval would overrule them.
    rejection: str | None
    # The plans that a person can choose from, if there are several.
    choices: tuple[Repair, ...] = ()
    # The other plans of the case that are in effect, and can be undone.
    applied: tuple[Repair, ...] = ()
    # A person has asked to see this plan, in place of the recommended one.
    is_picked: bool = False

    @property
    def case(self) -> Case:
        return self.run.case

    @property
    def review(self) -> Review | None:
        """The Reviewer's verdict on this very plan."""
        reviews = reversed(self.case.investigation.reviews)
        return next(
            (r for r in reviews if self.plan and r.plan == self.plan.id and not r.person), None
        )

    @property
    def why_unreviewed(self) -> str:
        """For a plan that has no verdict of the Reviewer's model."""
        if self.review:
            return "The validator had vetoed this plan, so no language model needed to see it."
        if self.repair and self.repair.is_alternative and self.case.investigation.agents:
            return (
                "The Reviewer judges only the plan that the agents propose, and this is a "
                "different plan."
            )
        history = self.case.history
        if (
            self.repair
            and not self.repair.is_open
            and any(e.action == Status.REVIEWED for e in history)
        ):
            return (
                "The case has moved on since this plan ran, and keeps only the verdicts on what is "
                "left. The history below has what the Reviewer said before."
            )
        return (
            "The Reviewer judges only the plans of the agents, and this one was made without them."
        )


def run_of(workspace: Workspace, case_id: str) -> AgentRun:
    case = workspace.store.cases.get(case_id)
    is_wanted = case.is_worth_agents(workspace.settings.notifications.min_severity)
    return AgentRun(case, tuple(transcripts(workspace.store.cases.events(case.id))), is_wanted)


def current_run(workspace: Workspace) -> AgentRun | None:
    """The one in progress, else the next, else the last."""
    store = workspace.store
    waiting = store.listings.awaiting_agents(workspace.settings.notifications.min_severity)
    last = store.cases.last_with_event()
    run = run_of(workspace, last) if last else None
    upcoming = next((case for case in waiting if case.status is Status.INVESTIGATING), None)
    return run_of(workspace, upcoming.id) if upcoming and not (run and run.at_work) else run


def detail(workspace: Workspace, case_id: str, plan_id: str | None = None) -> CaseDetail:
    """`plan_id` picks a choice or an applied plan, in place of the recommended one."""
    store, run = workspace.store, run_of(workspace, case_id)
    case = run.case
    seen = next(e.at for e in reversed(case.history) if e.action in (OPENED, Status.INVESTIGATING))
    versions = [v for v in store.baselines.history(case.source, case.table) if v.at <= seen]
    pinned = versions[-1].relation if versions else None
    columns = before_and_after(pinned, case.findings) if case.is_drift else []
    latest, obstacle = _latest_repair(workspace, case), None
    choices = _choices(workspace, case) if not latest or latest.is_open else ()
    done = (each for each in store.repairs.of_case(case.id) if each.stage is Stage.APPLIED)
    applied = [store.repairs.get(each.whole_id) for each in done]
    recommended, proposed = latest, latest.plan if latest else case.investigation.plan
    if not proposed or (proposed.is_manual and not (proposed.violations or case.is_drift)):
        # The agents are not offered an inferred correction, and it may be the only fix there is.
        recommended = next((c for c in choices if c.plan.strategy is Strategy.ADAPT), latest)
    repair = next((each for each in (*choices, *applied) if each.id == plan_id), recommended)
    if repair and repair.is_open:
        try:
            require_runnable(workspace, repair, case)
        except RefusedError as error:
            obstacle = str(error)
    plan = repair.plan if repair else case.investigation.plan
    rejected = rejection(workspace, repair, case) if repair and repair.is_open else None
    others = tuple(each for each in applied if not repair or each.id != repair.id)
    is_picked = bool(repair and not (recommended and repair.id == recommended.id))
    parts = plan, repair, obstacle, rejected, choices, others, is_picked
    return CaseDetail(run, tuple(columns), *parts)


def _choices(workspace: Workspace, case: Case) -> tuple[Repair, ...]:
    """The latest plan of each kind, for the findings as they are now."""
    repairs, signatures = workspace.store.repairs, {each.signature for each in case.findings}
    found = {}
    for own in (*repairs.of_case(case.id), *repairs.alternatives(case.id)):
        is_current = {finding.signature for finding in own.findings} == signatures
        if is_current and own.is_open and not has_baseline_moved(workspace, own):
            whole = repairs.get(own.plan.part_of) if own.plan.part_of else own
            found[whole.plan.playbooks, len(whole.tables)] = whole
    choices = tuple(each for each in found.values() if not each.plan.is_manual)
    has_choice = case.status.is_open and any(each.is_alternative for each in choices)
    return choices if has_choice else ()


def _latest_repair(workspace: Workspace, case: Case) -> Repair | None:
    """Leaving out those made for a drift that has changed since, or rejected and replaced."""
    proposed, signatures = case.investigation.plan, {f.signature for f in case.findings}
    repairs = workspace.store.repairs
    # Whichever plan a person has approved comes before any that was only proposed later.
    for repair in sorted(repairs.of_case(case.id), key=lambda r: r.stage in _TAKEN_UP)[::-1]:
        is_current = {finding.signature for finding in repair.findings} == signatures
        is_replaced = repair.stage is Stage.REJECTED and proposed and proposed.id != repair.id
        has_run = not repair.is_open and not case.status.awaits_agents and not proposed
        if (is_current and not is_replaced) or has_run or (proposed and proposed.id == repair.id):
            return repairs.get(repair.plan.part_of) if repair.plan.part_of else repair
    return None
