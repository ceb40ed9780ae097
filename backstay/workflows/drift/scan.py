"""Check the sources, and bring the cases into line with what was found. Needs no LLM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from backstay.domain.adaptation import DebtState
from backstay.domain.case import Case
from backstay.domain.errors import InputError, UnavailableError
from backstay.domain.finding import Finding, Scan, Unchecked
from backstay.domain.history import Status
from backstay.domain.kind import Kind
from backstay.domain.protection import Level, LostCover, ProtectionMap, Uncovered
from backstay.domain.repair import Repair
from backstay.tools.contract_files import suppressions_if_readable
from backstay.tools.data_source import DataSource
from backstay.tools.datahub.source import DATAHUB
from backstay.tools.iceberg.lake import Lake
from backstay.tools.postgres.source import Source, is_address
from backstay.workflows.cases.drift_cases import reconcile_scan
from backstay.workflows.cases.rebuilds import built_during_drift, follow_rebuilds, note_drift
from backstay.workflows.lineage.current_map import current_map
from backstay.workflows.publishing.to_datahub import WriteBack, write_back
from backstay.workflows.workspace import Workspace


@dataclass(frozen=True)
class ScanReport:
    scan: Scan
    uncovered: tuple[Uncovered, ...] = ()
    resolved: tuple[Case, ...] = ()
    written: WriteBack = field(default_factory=WriteBack)
    # There was no schema to look at, and none was expected.
    is_skipped: bool = False
    # The cases that wait for a table downstream to be rebuilt.
    awaiting: tuple[Case, ...] = ()
    lost: tuple[LostCover, ...] = ()
    # The adaptations that are in place, and the online repairs that are partly done.
    followed: tuple[Repair, ...] = ()

    @property
    def status(self) -> str:
        if self.scan.findings:
            return "drift"
        is_empty = not (self.scan.checked or self.is_skipped)
        return "incomplete" if self.scan.unchecked or is_empty else "clean"

    @property
    def exit_code(self) -> int:
        if self.scan.findings:
            return 1
        return 0 if self.status == "clean" and not self.written.problems else 3


def scan(workspace: Workspace, source: str | None = None) -> ScanReport:
    sources = workspace.scanned(source)
    report = check(workspace, sources, discovers=source is None)
    if any(finding.models for finding in report.scan.findings):
        report = _explained(workspace, sources, report)
    return replace(report, written=report.written + write_back(workspace))


def _explained(workspace: Workspace, sources: list[DataSource], report: ScanReport) -> ScanReport:
    """Each finding that reaches a model gets its damage and its origin."""
    from backstay.workflows.cause.find_origins import with_drift_origin
    from backstay.workflows.damage.drift_damage import with_damage

    cases: dict[str, Case] = {}
    for source in sources:
        for case in workspace.store.cases.current(source.name).values():
            if case.affected and case.status.is_open and case.status is not Status.APPLIED:
                case = with_drift_origin(workspace, source, with_damage(workspace, source, case))
                cases |= dict.fromkeys((finding.id for finding in case.findings), case)

    def explained(finding: Finding) -> Finding:
        if not (finding.models and (case := cases.get(finding.id)) and case.drift_origin):
            return finding
        origin = replace(case.drift_origin, column=finding.column)
        return replace(finding, damage=case.drift_damage, origin=origin)

    findings = tuple(map(explained, report.scan.findings))
    return replace(report, scan=replace(report.scan, findings=findings))


def check(workspace: Workspace, sources: list[DataSource], *, discovers: bool) -> ScanReport:
    """A scan that writes nothing to DataHub."""
    protection, total, datahub = workspace.store.protection_map(), Scan(), WriteBack()
    resolved: list[Case] = []
    suppressions_if_readable(workspace.settings.contracts, workspace.say)
    if discovers:
        try:
            protection = current_map(workspace)
        except UnavailableError as error:
            if not workspace.store.baselines.sources():
                raise
            datahub.errors.append(f"{error} The scan went on with the last protection map.")
        total = left_behind(workspace, protection)
    for source in sources:
        report = check_source(workspace, source, protection)
        resolved += report.resolved
        total += report.scan
    if not total.checked and not total.unchecked and not (protection and discovers):
        pinned = ", ".join(workspace.store.baselines.sources())
        raise InputError(
            f"Nothing is watched in {', '.join(source.name for source in sources)}. Run "
            "`backstay pin --source URL`, in which a source's or a lake's name may stand for the "
            "URL, or set MLflow or DataHub and run `backstay discover`."
            + (f" Baselines exist for: {pinned}." if pinned else "")
        )
    names = {source.name for source in sources}
    escalated = workspace.store.cases.with_status([Status.ESCALATED])
    awaiting = tuple(case for case in escalated if case.rebuilds and case.source in names)
    uncovered, lost = (
        (protection.uncovered, protection.lost) if protection and discovers else ((), ())
    )
    followed = tuple(each for name in names for each in workspace.store.repairs.followed(name))
    followed = tuple(_as_found(each, total) for each in followed)
    total += Scan(unchecked=tuple(_unwatched_corrections(followed)))
    return ScanReport(
        total, uncovered, tuple(resolved), datahub, awaiting=awaiting, lost=lost, followed=followed
    )


def _as_found(repair: Repair, found: Scan) -> Repair:
    """That a table has its old shape again is found by each scan, and is not kept with the debt."""
    own = (
        f for f in found.findings if f.kind is Kind.ADAPTATION_OUTDATED and f.table == repair.table
    )
    if repair.debt and any(repair.whole_id in (finding.note or "") for finding in own):
        return replace(repair, debt=replace(repair.debt, state=DebtState.OUTDATED))
    return repair


def _unwatched_corrections(followed: Sequence[Repair]) -> Iterator[Unchecked]:
    """Values may be corrected twice by now."""
    for repair in followed:
        adaptation, debt = repair.plan.adaptation, repair.debt
        if adaptation and adaptation.correction and debt and debt.problem:
            reason = f"the rows that plan {repair.id} corrects could not be read. {debt.problem}"
            yield Unchecked(repair.source, repair.table, reason)


def check_drift(workspace: Workspace, sources: list[DataSource], *, discovers: bool) -> ScanReport:
    """For commands that may check only rows, where having no baseline is not an error."""
    is_pinned = set(workspace.store.baselines.sources()) & {source.name for source in sources}
    has_map = discovers and workspace.has_catalog
    has_contracts = workspace.settings.contracts.folder.is_dir()
    is_for_rows = has_contracts or all(isinstance(source, Lake) for source in sources)
    if is_pinned or has_map or not is_for_rows:
        return check(workspace, sources, discovers=discovers)
    return ScanReport(Scan(), is_skipped=True)


def check_source(
    workspace: Workspace,
    source: DataSource,
    protection: ProtectionMap | None,
    patience: timedelta = timedelta(0),
) -> ScanReport:
    if workspace.store.repairs.in_flight(source.name):
        from backstay.workflows.actions.plans import settle_plans

        settle_plans(workspace, source)
    if isinstance(source, Source) and workspace.store.repairs.followed(source.name):
        from backstay.workflows.adaptations.follow import follow_adaptations

        follow_adaptations(workspace, source)
    started = datetime.now(UTC)
    found = workspace.scans.scan(source, protection, is_patient=bool(patience))
    if source.level is Level.CATALOG and found == Scan():
        return ScanReport(found)  # Nothing depends on DataHub alone, so this was no scan.
    # Only PostgreSQL shows which tables were written while the drift lasted.
    traced = source if protection and isinstance(source, Source) else None
    built = built_during_drift(workspace, traced, found) if traced else {}
    resolved = reconcile_scan(
        workspace.store, source.name, found, protection, started, patience, built
    )
    if traced:
        note_drift(workspace, traced, found)
        resolved += follow_rebuilds(workspace, traced)
    return ScanReport(found, resolved=tuple(resolved))


def left_behind(workspace: Workspace, protection: ProtectionMap | None) -> Scan:
    """State is kept under a source's name, so a source that is renamed would lose it unnoticed."""
    configured = {*workspace.settings.sources, *workspace.settings.lakes}
    pinned = set(workspace.store.baselines.sources()) - {DATAHUB}
    gone = {name for name in pinned - configured if not is_address(name)}
    in_use = {table.source for table in protection.tables} if gone and protection else set()
    if gone and (new := (configured - pinned) & in_use):
        raise InputError(
            f"Baselines exist for the source {min(gone)}, which the settings no longer name, and "
            f"none for {min(new)}. If it is the same database, give it its old name back. If it is "
            "another, run `backstay pin` once."
        )
    reason = "its source is no longer in the settings; put it back, or dismiss case"
    cases = [case for case in workspace.store.cases.open() if case.source in gone] if gone else []
    return Scan(unchecked=tuple(Unchecked(c.source, c.table, f"{reason} {c.id}") for c in cases))
