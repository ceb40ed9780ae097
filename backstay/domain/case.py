"""The findings on one table that have one cause, and all that was said and done about them."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from backstay.domain.check_traits import TRAITS, CheckTraits
from backstay.domain.checker import Checker, Symptoms
from backstay.domain.damage import Damage, worst_of
from backstay.domain.finding import (
    AffectedModel,
    Certainty,
    Finding,
    Severity,
    Suppressed,
    stable_id,
)
from backstay.domain.history import (
    BACKSTAY,
    NOT_APPLIED,
    OPENED,
    OVERRULED,
    WIDESPREAD,
    Entry,
    Status,
)
from backstay.domain.incident import Incident
from backstay.domain.investigation import AgentName, Answer, Investigation
from backstay.domain.kind import Check
from backstay.domain.origin import Origin
from backstay.domain.protection import Model, Owner, ProtectedTable
from backstay.domain.quarantine import RowAction
from backstay.domain.rebuild import Rebuild, what_to_rebuild
from backstay.domain.schema import TableName

# This many cases at once are taken to have one cause.
WIDESPREAD_TABLES = 10


@dataclass(frozen=True)
class Case:
    id: str
    source: str
    table: TableName
    opened_at: datetime
    # Those of its own check, which the agents and the plans answer.
    findings: tuple[Finding, ...]
    status: Status = Status.INVESTIGATING
    # Copied from the protection map, so that the case reads the same after the map has changed.
    dataset: ProtectedTable | None = None
    models: tuple[Model, ...] = ()
    investigation: Investigation = field(default_factory=Investigation)
    incident: Incident | None = None
    history: tuple[Entry, ...] = ()
    # False once a scan has seen the drift gone. Until then even a closed case answers for its
    # findings, so that the same drift opens no second case.
    current: bool = True
    suppressed: tuple[Suppressed, ...] = ()
    # While this is set, only a person resolves the case.
    data_lost: bool = False
    # The same drift was repaired before.
    returned: bool = False
    check: Check = Check.SCHEMA
    # The contract or the batch.
    about: str = ""
    # What has been done with rows in quarantine.
    moves: tuple[str, ...] = ()
    # While there are any, the case stays open. Each comes after those that it is built from.
    rebuilds: tuple[Rebuild, ...] = ()
    # The transaction that made the drift, for a table that others are built from.
    drifted_in: str | None = None
    symptoms: tuple[Symptoms, ...] = ()
    # Its own findings are gone, and it is open until the checks behind its symptoms run again.
    awaits_checks: bool = False
    # For drift: each model's damage, and what was left of it after the repair.
    drift_damage: tuple[Damage, ...] = ()
    damage_left: tuple[Damage, ...] = ()
    drift_origin: Origin | None = None
    # What people have asked the agents since.
    answers: tuple[Answer, ...] = ()
    # What a person has yet to do before the adaptation that was applied takes effect.
    left_to_do: str = ""

    @property
    def origins(self) -> list[Origin]:
        """Each place once, the most harmful first."""
        worst_first = sorted(self.all_findings, key=lambda finding: finding.harm, reverse=True)
        found: dict[str, Origin] = {}
        for origin in filter(None, [self.drift_origin, *(each.origin for each in worst_first)]):
            found.setdefault(origin.place, origin)
        return list(found.values())

    def origin_lines(self, *, with_values: bool) -> list[str]:
        """Of the most harmful. A finding of drift already names its own place."""
        leading = () if self.is_drift else self.origins[:1]
        return [line for origin in leading for line in origin.summary(with_values=with_values)]

    @property
    def damage(self) -> tuple[Damage, ...]:
        """Each model's worst, the most damaged first. Faults come before real events."""
        faults = [d for f in self.all_findings if not f.is_natural for d in f.damage]
        found = [*self.drift_damage, *faults] or [d for f in self.all_findings for d in f.damage]
        models = dict.fromkeys(each.model for each in found)
        own = (tuple(each for each in found if each.model == model) for model in models)
        return tuple(sorted(filter(None, map(worst_of, own)), key=lambda d: -(d.changed or 0)))

    @property
    def damage_lines(self) -> list[str]:
        return [*map(str, self.damage), *(f"After the repair: {d}" for d in self.damage_left)]

    @property
    def affected_lines(self) -> list[str]:
        return [f"{model.name} is {model.certainty.adverb} affected." for model in self.affected]

    @property
    def found_by(self) -> Checker:
        return Checker(self.check, self.about)

    @property
    def checkers(self) -> list[Checker]:
        """Its own first, and then those that still see symptoms."""
        return [self.found_by, *self.open_symptoms]

    @property
    def traits(self) -> CheckTraits:
        return TRAITS[self.check]

    @property
    def is_drift(self) -> bool:
        """Otherwise it is about rows."""
        return self.check is Check.SCHEMA

    @property
    def is_in_effect(self) -> bool:
        """Open, or closed with its drift still there. A batch that was given up does not count."""
        return self.status.is_open or (self.current and self.is_drift)

    @property
    def decisions(self) -> dict[int, Entry]:
        """Those of people, by their place in the history."""
        # An approval is one decision, though the history also credits its effects to the approver.
        effects = {Status.APPLIED, Status.INVESTIGATING, OVERRULED, *RowAction}
        machines, entries = {BACKSTAY, *AgentName}, enumerate(self.history)
        return {n: e for n, e in entries if e.actor not in machines and e.action not in effects}

    @property
    def is_waiting(self) -> bool:
        """Its own findings are gone, and it is open until a rebuild or another check."""
        return bool(self.rebuilds) or self.awaits_checks

    @property
    def open_symptoms(self) -> dict[Checker, tuple[Finding, ...]]:
        return {each.found_by: each.findings for each in self.symptoms if each.is_open}

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return self.findings + tuple(f for each in self.symptoms for f in each.findings)

    def answers_for(self, checker: Checker) -> bool:
        return checker in self.checkers

    def findings_of(self, checker: Checker) -> tuple[Finding, ...]:
        """Those that this check has not seen gone."""
        if checker == self.found_by and not self.awaits_checks:
            return self.findings
        return self.open_symptoms.get(checker, ())

    @property
    def signature(self) -> str:
        return stable_id(*sorted(finding.signature for finding in self.findings))

    @property
    def severity(self) -> Severity:
        return max((finding.severity for finding in self.all_findings), key=lambda s: s.rank)

    @property
    def is_minor(self) -> bool:
        """Its features have moved harmlessly or for a natural reason, so it raises no incident."""
        is_explained = all(f.is_natural is not None or f.damage for f in self.findings)
        return is_explained and self.severity is Severity.LOW and not self.incident

    @property
    def worst(self) -> Finding:
        return max(self.findings, key=lambda finding: finding.severity.rank)

    @property
    def title(self) -> str:
        others = len(self.all_findings) - 1
        return self.worst.headline + (f", and {others} more" if others else "")

    @property
    def diffs(self) -> tuple[str, ...]:
        """The findings of one edit of a view share theirs."""
        return tuple(dict.fromkeys(finding.diff for finding in self.findings if finding.diff))

    @property
    def affected(self) -> tuple[AffectedModel, ...]:
        """Each model once, the certainly affected first."""
        models = [model for finding in self.all_findings for model in finding.models]
        models.sort(key=lambda model: (model.certainty is not Certainty.CERTAIN, model.name))
        first_seen: dict[str, AffectedModel] = {}
        for model in models:
            first_seen.setdefault(model.urn, model)
        return tuple(first_seen.values())

    @property
    def owners(self) -> tuple[Owner, ...]:
        """The table's, and those of the certainly affected models; of all, if none is certain."""
        certain = {model.urn for model in self.affected if model.certainty is Certainty.CERTAIN}
        models = [model for model in self.models if not certain or model.urn in certain]
        owners = [*(self.dataset.owners if self.dataset else ())]
        owners += [owner for model in models for owner in model.owners]
        return tuple({owner.urn: owner for owner in owners}.values())

    @property
    def is_public(self) -> bool:
        """A reviewed case may only now have come onto a lineage path."""
        return bool(self.incident or (self.status is Status.REVIEWED and self.dataset))

    @property
    def last_move(self) -> Entry:
        """The entry that gave the case its status."""
        return next(e for e in reversed(self.history) if e.action in (self.status, OPENED))

    @property
    def drifted_at(self) -> datetime:
        """When a check last found something new in it."""
        news = (OPENED, Status.INVESTIGATING)
        times = (e.at for e in self.history if e.action in news and e.actor == BACKSTAY)
        return max(times, default=self.opened_at)

    @property
    def is_widespread(self) -> bool:
        """Many other tables changed in the same way at that time."""
        times = [entry.at for entry in self.history if entry.action == WIDESPREAD]
        return bool(times) and times[-1] >= self.drifted_at

    @property
    def setback(self) -> Entry | None:
        """Why an approved plan did not take effect, until anything else happens."""
        return self.history[-1] if self.history[-1].action == NOT_APPLIED else None

    @property
    def quarantines(self) -> int:
        """After each, the agents start afresh."""
        return sum(entry.action == RowAction.QUARANTINED for entry in self.history)

    @property
    def next_step(self) -> str:
        if self.left_to_do:
            return self.left_to_do
        if self.awaits_checks:
            checks = " and ".join(map(str, self.open_symptoms))
            commands = dict.fromkeys(TRAITS[each.check].command for each in self.open_symptoms)
            return (
                f"The cause is gone. The case closes at the next check of {checks}. To check now, "
                f"run {' and '.join(commands)}."
            )
        if self.rebuilds:
            return what_to_rebuild(self.id, self.table, self.rebuilds)
        return self.traits.next_step.format(about=self.about)

    def awaiting(self, rebuilds: tuple[Rebuild, ...]) -> "Case":
        """People are told once, and the incident follows as the list shrinks."""
        case = replace(self, rebuilds=rebuilds)
        if not self.rebuilds:
            return case.moved(Status.ESCALATED, BACKSTAY, case.next_step)
        return case.republished() if case != self else case

    def is_worth_agents(self, least: Severity) -> bool:
        """One that has become milder still needs them, to keep its incident true."""
        return self.severity.rank >= least.rank or self.incident is not None

    def noting(self, actor: str, action: str, reason: str) -> "Case":
        entry = Entry(datetime.now(UTC), actor, action, reason)
        return replace(self, history=(*self.history, entry))

    def not_applied(self, reason: str) -> "Case":
        """The same failure again adds nothing to the history."""
        is_known = self.setback and self.setback.reason == reason
        return self if is_known else self.noting(BACKSTAY, NOT_APPLIED, reason)

    def moved(self, status: Status, actor: str, reason: str) -> "Case":
        """Change the status. A published incident then waits to be brought up to date."""
        incident = self.incident and replace(self.incident, pending=True)
        rebuilds = self.rebuilds if status is Status.ESCALATED else ()
        case = replace(self, status=status, incident=incident, rebuilds=rebuilds)
        return replace(case, awaits_checks=False, left_to_do="").noting(actor, status, reason)

    def with_findings_gone(self, reason: str) -> "Case":
        """Resolved, unless another check has yet to see its symptoms gone."""
        if not self.open_symptoms:
            return replace(self, current=False).moved(Status.RESOLVED, BACKSTAY, reason)
        waiting = replace(self, awaits_checks=True, rebuilds=())
        if self.awaits_checks or self.status is Status.APPLIED:
            return waiting
        moved = waiting.moved(Status.ESCALATED, BACKSTAY, f"{reason} {waiting.next_step}")
        return replace(moved, awaits_checks=True)

    def with_findings_waived(self, reason: str) -> "Case":
        """Dismissed, unless another check has findings in it. The case is then that check's."""
        if not (heir := next((each for each in self.symptoms if each.is_open), None)):
            return replace(self, current=False).moved(Status.DISMISSED, BACKSTAY, reason)
        case = replace(
            self,
            check=heir.found_by.check,
            about=heir.found_by.about,
            findings=heir.findings,
            symptoms=tuple(each for each in self.symptoms if each is not heir),
            investigation=Investigation(),
            drift_damage=(),
            drift_origin=None,
            rebuilds=(),
        )
        still = f"The findings of {heir.found_by} are still open."
        return case.moved(Status.ESCALATED, BACKSTAY, f"{reason} {still} {case.next_step}")

    def republished(self) -> "Case":
        """Brings its incident up to date, if it has one."""
        return self.published() if self.incident else self

    def published(self) -> "Case":
        """Raises its incident or brings that up to date, if the catalog knows its table."""
        if not (self.dataset and self.dataset.is_catalogued):
            return self
        incident = self.incident or Incident(f"urn:li:incident:backstay-{self.id}")
        return replace(self, incident=replace(incident, pending=True))
