"""The demo in a browser: the real service and control plane, and buttons that cause drift."""

import sys
from functools import partial
from pathlib import Path

from backstay.app.demo import Drift, database
from backstay.app.demo.database import Cluster
from backstay.app.demo.stage import chapter, stage
from backstay.app.output.terminal import progress, show
from backstay.app.ui import require_ui, serve
from backstay.settings import Settings
from backstay.tools.llm import open_model
from backstay.workflows.service.watch import running_loops, watch_loops

_HOST = "127.0.0.1"
_LABELS = {
    Drift.RETYPE: "Retype amount to varchar",
    Drift.RENAME: "Rename country under its view",
    Drift.NULLABLE: "Allow a null category",
    Drift.ADD: "Add a harmless column",
}


def open_page(user_settings: Settings, keep: Path | None, port: int) -> None:
    require_ui(user_settings.ui, _HOST, port)
    with stage(user_settings, keep) as (workspace, cluster):
        chapter("The control plane")
        with open_model(workspace.settings.model, progress):
            show("The model is ready. Inject a drift on the page, and watch it under Live.")
        with running_loops(workspace, watch_loops(workspace)):
            toolbar = partial(_toolbar, cluster)
            serve(workspace, _HOST, port, toolbar=toolbar, opens_browser=sys.stdout.isatty())


def _toolbar(cluster: Cluster) -> None:
    import streamlit as st

    from backstay.app.ui.clicks import Outcome, act

    def inject(drift: Drift) -> Outcome:
        statement = database.migrate(cluster, drift).strip().splitlines()[-1]
        return f"The role {database.ETL_ROLE} ran: {statement}", "info"

    with st.container(horizontal=True, vertical_alignment="center", key="demo"):
        st.caption("Demo. Inject a drift:", width="content")
        for drift, label in _LABELS.items():
            if st.button(label):
                act(partial(inject, drift))
