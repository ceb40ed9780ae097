"""One case: what happened and why, the fix and the decision, and then the agents' work."""

import streamlit as st

from backstay.app.ui import decisions, live
from backstay.app.ui.addresses import names_in
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.form import Form
from backstay.app.ui.parts import Visit, render
from backstay.checks.goals.trends import Trend
from backstay.checks.lineage_graph import Graph, lineage_graph
from backstay.domain.case import Case
from backstay.domain.protection import ProtectionMap
from backstay.workflows.publishing.case_markdown import formatted_sql
from backstay.workflows.reports.case_brief import brief_of
from backstay.workflows.reports.case_detail import CaseDetail, detail
from backstay.workflows.reports.feature_trends import learned_of, trends_of
from backstay.workflows.reports.model_detail import starts_of

_MOST_MODELS, _MOST_CHARTS = 8, 2


def page(visit: Visit) -> None:
    visit.refresh_on_change()
    found = detail(visit.workspace, st.query_params.get("id", ""), st.query_params.get("plan"))
    case, shows_values = found.case, visit.visitor.may_act
    names = names_in(case, graph := _graph(visit, case))
    shared = {"detail": found, "case": case, "names": names, "shows_values": shows_values}
    render("case_heading", case=case, least=visit.least_severity, website=visit.website)
    has_agents = bool(visit.workspace.settings.model.name)
    render(
        "brief", brief=brief_of(found, with_values=shows_values, has_agents=has_agents), **shared
    )
    render("evidence", trends=_trends(visit, case), **shared)
    if graph and graph.edges:
        render("lineage", graph=graph, everything=None, case=case)
    render("strategies", choices=found.choices, case=case, shown=found.plan, names=names)
    fix, decision = st.columns([7, 5], gap="large")
    with fix:
        render("fix", plan=found.plan, repair=found.repair, **shared)
        _sql(visit, found)
    with decision:
        decisions.draw(visit, found)
        render("record", run=found.run, case=case)
    if found.run.turns or case.status.awaits_agents or case.investigation.agents:
        live.follow(visit, case.id, is_live=case.status.awaits_agents, is_within_case=True)
    _follow_up(visit, case)


def _trends(visit: Visit, case: Case) -> list[Trend]:
    worst_first = sorted(case.all_findings, key=lambda finding: finding.harm, reverse=True)
    columns = list(dict.fromkeys(each.column for each in worst_first if each.column))
    learned = learned_of(visit.workspace, case.source, case.table)
    return trends_of(visit.workspace, learned, columns[:_MOST_CHARTS]) if learned else []


def _graph(visit: Visit, case: Case) -> Graph | None:
    """By today's map, or else by what the case itself remembers of it."""
    protection = visit.workspace.store.protection_map()
    names = [model.name for model in case.affected[:_MOST_MODELS]]
    if not (protection and protection.table(case.source, case.table)):
        protection = ProtectionMap(case.opened_at, case.models, tuple(filter(None, [case.dataset])))
    models = [model for model in protection.models if model.name in names]
    starts = {(case.source, case.table): ""} | starts_of([case])
    return lineage_graph(protection, models, starts, only_broken=True) if models else None


def _sql(visit: Visit, found: CaseDetail) -> None:
    if not ((plan := found.plan) and plan.has_sql):
        return
    shown = str if visit.visitor.may_act else plan.without_row_values
    script = shown(formatted_sql(plan)) if plan.own_sql else ""
    render("sql", script=script, diff=shown(plan.patch.diff) if plan.patch else "")


def _follow_up(visit: Visit, case: Case) -> None:
    has_model = bool(visit.workspace.settings.model.name)
    render("answers", case=case, has_model=has_model, shows_values=visit.visitor.may_act)
    if not has_model:
        return
    form = Form(visit, f"ask {case.id}")
    question = form.field(st.text_input, "Question for the agents")

    def answer() -> Outcome:
        from backstay.workflows.response.ask import ask

        ask(visit.workspace, case.id, question, actor=visit.visitor.name)
        return "The agents have answered, above the box for your question.", "good"

    form.button("Ask", answer)
