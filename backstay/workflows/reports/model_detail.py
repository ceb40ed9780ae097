"""All that there is to know about one production model. Read from the store alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property

from backstay.checks.lineage_graph import Graph, Place, lineage_graph
from backstay.domain.backtest import BacktestRecord
from backstay.domain.case import Case
from backstay.domain.errors import InputError
from backstay.domain.history import Status
from backstay.domain.protection import AllowedModel, Model, ProtectedTable, ProtectionMap
from backstay.workflows.reports.feature_trends import TableHistory, learned_of
from backstay.workflows.reports.overview import ModelStanding, overview
from backstay.workflows.workspace import Workspace

SHOWN_PAST = timedelta(days=70)


class MilestoneKind(StrEnum):
    PROMOTION = "promotion"
    CHANGE = "change"
    REPAIR = "repair"


@dataclass(frozen=True)
class Milestone:
    at: datetime
    kind: MilestoneKind
    text: str
    case: str | None = None


@dataclass(frozen=True)
class Feature:
    table: ProtectedTable
    name: str
    learned: TableHistory | None

    @property
    def standing(self) -> str:
        found = {each.standing for each in self.learned.goals_of(self.name)} if self.learned else ()
        order = ("missed", "minor", "suppressed", "unchecked", "learning", "met")
        return next((each for each in order if each in found), "unchecked")


@dataclass(frozen=True)
class ModelDetail:
    workspace: Workspace
    protection: ProtectionMap
    item: ModelStanding
    allowed: AllowedModel | None
    # The newest, and the most severe of those that still reach it.
    cases: tuple[Case, ...]

    @property
    def model(self) -> Model:
        return self.item.model

    @property
    def other_versions(self) -> list[Model]:
        return [m for m in self.protection.models if m.name == self.model.name and m != self.model]

    @cached_property
    def feature_tables(self) -> list[tuple[ProtectedTable, tuple[str, ...]]]:
        direct = (t for t, route in self.protection.tables_of(self.model.urn) if route.is_direct)
        found = ((table, self.protection.features_in(table).get(self.model)) for table in direct)
        return [(table, columns) for table, columns in found if columns]

    @cached_property
    def features(self) -> list[Feature]:
        """Those in trouble first."""
        found = []
        for table, columns in self.feature_tables:
            learned = learned_of(self.workspace, table.source, table.name)
            found += [Feature(table, name, learned) for name in columns]
        return sorted(found, key=lambda each: {"missed": 0, "minor": 1}.get(each.standing, 2))

    @cached_property
    def backtests(self) -> list[BacktestRecord]:
        goals = self.workspace.store.goals
        return list(
            filter(None, (goals.backtest(t.source, t.name) for t, _ in self.feature_tables))
        )

    def graph(self, *, folds: bool) -> Graph:
        harmful = (case for case in self.cases if case.is_in_effect and not case.is_minor)
        return lineage_graph(self.protection, [self.model], starts_of(harmful), folds=folds)

    @cached_property
    def damage(self) -> dict[datetime, float]:
        """By the start of a period or of a drift: the share of predictions that changed."""
        found: dict[datetime, float] = {}
        learned = {each.table.urn: each.learned for each in self.features if each.learned}
        points = (point for each in learned.values() for point in each.series.points)
        shares = [(point.start, point.damage.get(self.model.name)) for point in points]
        for case in self.cases:
            own = [each.changed for each in case.damage if each.model == self.model.name]
            is_in_periods = any(at >= _began(case) - timedelta(days=1) and s for at, s in shares)
            if own and (case.is_drift or not is_in_periods):
                shares.append((_began(case), own[0]))
        for at, share in shares:
            if share and at > datetime.now(UTC) - SHOWN_PAST:
                found[at] = max(found.get(at, 0), share)
        return dict(sorted(found.items()))

    @cached_property
    def milestones(self) -> list[Milestone]:
        since = datetime.now(UTC) - SHOWN_PAST
        return sorted((each for each in self._milestones() if each.at > since), key=lambda m: m.at)

    def _milestones(self) -> Iterator[Milestone]:
        for version, at in self.model.promotions:
            yield Milestone(at, MilestoneKind.PROMOTION, f"Version {version} went into production")
        for case in (each for each in self.cases if not each.is_minor):
            yield Milestone(_began(case), MilestoneKind.CHANGE, case.title, case.id)
            for entry in case.history:
                if entry.action == Status.APPLIED:
                    yield Milestone(entry.at, MilestoneKind.REPAIR, entry.reason, case.id)


def model_detail(workspace: Workspace, name: str, version: str | None = None) -> ModelDetail:
    store, protection = workspace.store, workspace.store.protection_map()
    named = [model for model in protection.models if model.name == name] if protection else []
    if not (protection and named):
        raise InputError(
            f"No model in production is called {name!r}. The page Models lists them, and its "
            "button Rediscover finds new ones."
        )
    model = next((each for each in named if each.version == version), named[0])
    (item,) = overview(workspace, [model]).models
    listings = store.listings
    ids = [
        each.id for each in (*listings.reaching([model.urn]).cases, *listings.of_model(name).cases)
    ]
    cases = tuple(map(store.cases.get, dict.fromkeys(ids)))
    return ModelDetail(workspace, protection, item, store.allowed_models.all().get(name), cases)


def starts_of(cases: Iterable[Case]) -> dict[Place, str]:
    """The id of a case for each table in which its change starts."""
    return {
        (case.source, table): case.id
        for case in cases
        for table in [each.table for each in case.origins] or [case.table]
    }


def _began(case: Case) -> datetime:
    return min([case.opened_at, *(each.since for each in case.origins if each.since)])
