"""Scan, have the agents investigate, write the incidents, and apply what was approved."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from backstay.domain.case import Case
from backstay.domain.errors import CommittedError, RefusedError, UnavailableError
from backstay.domain.history import Status
from backstay.domain.repair import Repair, Stage
from backstay.tools.data_source import DataSource
from backstay.tools.llm import require_model
from backstay.workflows.actions.plans import settle_plans
from backstay.workflows.approval.by_tier import approve_by_tier
from backstay.workflows.drift.scan import ScanReport, check_drift
from backstay.workflows.publishing.slow_cases import telling_of_delays
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.repairs.apply import ApplyResult, apply, note_setback
from backstay.workflows.repairs.compare_strategies import compare_strategies
from backstay.workflows.response import investigate
from backstay.workflows.response.investigate import WAITING, Watcher, model_on_demand, take
from backstay.workflows.workspace import Workspace

if TYPE_CHECKING:
    from backstay.tools.llm.chat import LanguageModel

# A table that changes under the Detector gets one more try in the same run.
_PASSES = 2


@dataclass
class Repairs:
    done: list[ApplyResult] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def __add__(self, other: "Repairs") -> "Repairs":
        return Repairs(self.done + other.done, self.refused + other.refused)


@dataclass(frozen=True)
class Response:
    report: ScanReport
    cases: tuple[Case, ...]
    repairs: Repairs

    @property
    def exit_code(self) -> int:
        """A scan does not see the rows that are the agents' to look into."""
        has_rows = any(
            case.status.is_open and (case.investigation.agents or case.status is Status.FAILED)
            for case in self.cases
        )
        return 1 if has_rows or self.repairs.refused else self.report.exit_code


def respond(
    workspace: Workspace, source: str | None = None, watcher: Watcher = lambda case, event: None
) -> Response:
    require_model(workspace.settings.model)
    sources = {each.name: each for each in workspace.scanned(source)}
    store, tried = workspace.store, set()
    resolved: tuple[Case, ...] = ()
    written = WriteBack()
    for each in sources.values():
        settle_plans(workspace, each)  # A source with no baselines gets no scan.
    with telling_of_delays(workspace, sources) as meanwhile, model_on_demand(workspace) as model:
        for _ in range(_PASSES):
            report = check_drift(workspace, list(sources.values()), discovers=source is None)
            resolved += report.resolved
            waiting = [
                case
                for case in store.cases.with_status(WAITING)
                if case.source in sources
                and (not case.is_drift or (case.source, case.table) in report.scan.checked)
                and (case.id, case.signature) not in tried
            ]
            if any(case.is_widespread for case in waiting):  # Their message waits for no verdict.
                written += write_back(workspace, to_datahub=False)
            was_superseded = False
            waiting.sort(key=lambda case: (-case.severity.rank, case.status is Status.FAILED))
            for case in waiting:
                tried.add((case.id, case.signature))
                was_superseded |= take(workspace, case.id, sources[case.source], model, watcher)
                # The worst case's incident does not wait for the rest.
                written += write_back(workspace, to_datahub=not written.errors)
            if not was_superseded:
                break
        for case_id in dict.fromkeys(case_id for case_id, _ in tried):
            source_of_case = sources[store.cases.get(case_id).source]
            compare_strategies(workspace, case_id, source_of_case)
        repairs = Repairs()
        for each in sources.values():
            repairs += follow_decisions(workspace, each, store.repairs.awaited(each.name), model)
    written = report.written + WriteBack(notified=meanwhile) + written
    if repairs.done:
        report = check_drift(workspace, list(sources.values()), discovers=source is None)
        resolved += tuple(case for done in repairs.done for case in done.report.resolved)
        resolved += report.resolved
        written = sum((done.report.written for done in repairs.done), written)
    elif not tried:
        written += write_back(workspace)
    cases = [case for case in store.cases.open() if case.source in sources]
    cases += [store.cases.get(case.id) for case in resolved]
    return Response(replace(report, resolved=resolved, written=written), tuple(cases), repairs)


def follow_decisions(
    workspace: Workspace,
    source: DataSource,
    awaited: Iterable[Repair],
    model: Callable[[], "LanguageModel"],
) -> Repairs:
    """Apply the plans that a person or a tier has approved, and release their paused graphs."""
    store, repairs = workspace.store, Repairs()
    for repair in awaited:
        try:
            if repair.stage is Stage.PROPOSED:
                repair = approve_by_tier(workspace, source, repair)
            if repair.thread:
                investigate.end_pause(workspace, source, repair, model)
            if repair.stage is Stage.APPROVED and store.cases.get(repair.case).status.is_open:
                workspace.say(f"Applying plan {repair.id} to {repair.table}")
                repairs.done.append(apply(workspace, repair.id, source))
        except CommittedError as error:
            workspace.say(str(error))
        except (RefusedError, UnavailableError) as error:
            note_setback(workspace, source, repair.id, error)
            repairs.refused.append(f"Plan {repair.id} was not applied. {error}")
    return repairs
