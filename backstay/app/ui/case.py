"""One case: the evidence on one side, and the fix and the decision on the other."""

from dataclasses import dataclass, field

import streamlit as st

from backstay.app.ui import decisions
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.form import Form
from backstay.app.ui.parts import Visit, render
from backstay.domain.case import Case
from backstay.domain.finding import AffectedModel
from backstay.workflows.publishing.case_markdown import formatted_sql
from backstay.workflows.reports.case_detail import detail

_MAX_MODELS = 15


@dataclass
class Node:
    """A step on the way from the table to its models."""

    children: dict[str, "Node"] = field(default_factory=dict)
    models: list[AffectedModel] = field(default_factory=list)


def page(visit: Visit) -> None:
    visit.refresh_on_change()
    found = detail(visit.workspace, st.query_params.get("id", ""), st.query_params.get("plan"))
    case, plan = found.case, found.plan
    render("case_heading", case=case, tab="case", website=visit.website)
    # It is always there. If the columns moved down, they would lose what is being typed in them.
    with st.container():
        if found.choices:
            render("strategies", choices=found.choices, case=case, shown=plan)
    evidence, fix = st.columns([7, 5], gap="large")
    with evidence:
        render(
            "evidence",
            detail=found,
            case=case,
            lineage=_lineage(case),
            shown=_MAX_MODELS,
            shows_values=visit.visitor.may_act,
            website=visit.website,
        )
        _follow_up(visit, case)
        if plan and plan.has_sql:
            render("sql")
            shown = str if visit.visitor.may_act else plan.without_row_values
            if plan.statements or plan.selection:
                st.code(shown(formatted_sql(plan)), language="sql", wrap_lines=True)
            if plan.patch:
                st.code(shown(plan.patch.diff), language="diff", wrap_lines=True)
    with fix:
        render("fix", detail=found, case=case, plan=plan, repair=found.repair)
        decisions.draw(visit, found)
        render("record", run=found.run, case=case)


def _follow_up(visit: Visit, case: Case) -> None:
    if not visit.workspace.settings.model.name:
        return
    form = Form(visit, f"ask {case.id}")
    question = form.field(st.text_input, "Question for the agents")

    def answer() -> Outcome:
        from backstay.workflows.response.ask import ask

        ask(visit.workspace, case.id, question, actor=visit.visitor.name)
        return "The agents have answered, at the end of the evidence.", "good"

    form.button("Ask", answer)


def _lineage(case: Case) -> Node:
    """Paths that begin alike share their nodes."""
    paths = {route.model: route.path for route in (case.dataset.routes if case.dataset else ())}
    root = Node()
    for model in case.affected[:_MAX_MODELS]:
        node = root
        for step in paths.get(model.urn, ())[1:-1]:
            node = node.children.setdefault(step, Node())
        node.models.append(model)
    return root
