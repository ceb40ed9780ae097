"""One table: who reads it, its baseline, and what each check has found in it."""

from datetime import UTC, datetime
from functools import partial

import streamlit as st

from backstay.app.ui.parts import Visit, render
from backstay.domain.schema import TableName
from backstay.workflows.reports.table_detail import table_detail


def page(visit: Visit) -> None:
    visit.refresh_on_change()
    source, *name = (st.query_params.get(key, "") for key in ("source", "schema", "name"))
    found = table_detail(visit.workspace, source, TableName(*name))
    render("table", table=found, website=visit.website)
    models = [model.urn for model, _ in found.readers]
    cases = partial(visit.workspace.store.listings.on_table, source, found.name, models=models)
    visit.paged_cases("Cases", cases, "cases")
    render("table_checks", table=found, now=datetime.now(UTC), shows_values=visit.visitor.may_act)
