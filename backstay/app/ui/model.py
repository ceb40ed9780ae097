"""One model: its lineage, its damage over time, its features and its backtest."""

from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import groupby

import streamlit as st

from backstay.app.ui import home
from backstay.app.ui.addresses import model_address
from backstay.app.ui.charts import Axis, damage_chart
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.form import Confirmation, Form
from backstay.app.ui.parts import Visit, on_page, paged, render
from backstay.checks.goals.trends import Trend
from backstay.workflows.drift.scan import scan
from backstay.workflows.lineage.protect import ProtectRequest
from backstay.workflows.reports.feature_trends import trends_of
from backstay.workflows.reports.model_detail import Feature, ModelDetail, model_detail

_CHARTS_A_PAGE = 12
_LEAST_PAST = timedelta(days=14)


def page(visit: Visit) -> None:
    visit.refresh_on_change()
    query = st.query_params
    found = model_detail(visit.workspace, query.get("name", ""), query.get("version"))
    model, shows_all = found.model, query.get("lineage") == "all"
    render("model", detail=found, item=found.item, model=model, website=visit.website)
    with st.container():
        home.suggestions(visit, found.item)
        if found.feature_tables and not found.allowed:
            allowing(visit, model.name)
    everything = model_address(model.name, model.version, lineage="all")
    render("lineage", graph=found.graph(folds=not shows_all), everything=everything, case=None)
    if found.item.level:
        _damage(found)
        _features(visit, found)
        backtests(visit, found)
    visit.paged_cases(
        "Cases", partial(visit.workspace.store.listings.of_model, model.name), "cases"
    )


def allowing(visit: Visit, name: str) -> None:
    form = Form(visit, f"allow {name}")

    def ask() -> Confirmation:
        effect = (
            f"Loading {name} runs its code on this machine, in a process of its own that has no "
            "credentials. Later versions are run too. Allow that only if you trust the model."
        )
        request = ProtectRequest(name, visit.visitor.name)
        return Confirmation(effect, "Yes, run it", partial(protected, visit, request))

    form.asking_button("Let Backstay run this model", ask, type="primary")
    form.question()


def protected(visit: Visit, request: ProtectRequest) -> Outcome:
    from backstay.workflows.setup.protect_model import protect

    done = protect(visit.workspace, request)
    scan(visit.workspace, done.health.source)  # Until then, it would count as uncovered.
    if problem := (done.problem or "").rstrip("."):
        return f"{done.model.name} cannot be run, so only statistics watch it: {problem}.", "warn"
    return f"{done.model.name} is protected.", "good"


def backtests(visit: Visit, found: ModelDetail) -> None:
    name, records = found.model.name, found.backtests
    shares = ({p.start: p.damage[name] for p in r.periods if name in p.damage} for r in records)
    charts = [damage_chart(s, Axis(r.first, r.last)) for r, s in zip(records, shares, strict=True)]
    render("backtest", detail=found, charts=charts)

    def run() -> Outcome:
        from backstay.workflows.goals.backtest import backtest

        done = [backtest(visit.workspace, t.source, str(t.name)) for t, _ in found.feature_tables]
        problems = [problem for each in done for problem in each.problems]
        return (" ".join(problems), "warn") if problems else ("The backtest is done.", "good")

    if found.feature_tables:
        visit.button("Run the backtest", run, type="secondary" if records else "primary")


def _damage(found: ModelDetail) -> None:
    now, moments = datetime.now(UTC), [*found.damage, *(each.at for each in found.milestones)]
    axis = Axis(min([now - _LEAST_PAST, *moments]) - timedelta(days=1), now)
    render("damage", detail=found, axis=axis, chart=damage_chart(found.damage, axis))


def _features(visit: Visit, found: ModelDetail) -> None:
    def table_of(feature: Feature) -> str:
        return feature.table.urn

    with paged(len(found.features), "features", _CHARTS_A_PAGE) as number:
        shown = on_page(found.features, number, _CHARTS_A_PAGE)
        trends: dict[tuple[str, str], Trend] = {}
        for urn, group in groupby(sorted(shown, key=table_of), table_of):
            if learned := (own := list(group))[0].learned:
                drawn = trends_of(visit.workspace, learned, [each.name for each in own])
                trends |= {(urn, trend.column): trend for trend in drawn}
        render("features", detail=found, features=shown, trends=trends)
