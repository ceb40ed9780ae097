"""The first visit: from a connection to a first backtest."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import streamlit as st

from backstay.app.ui import home, model
from backstay.app.ui.clicks import Outcome
from backstay.app.ui.form import Confirmation, Form
from backstay.app.ui.parts import Visit, notice, render
from backstay.domain.errors import InputError, RefusedError
from backstay.domain.protection import Level
from backstay.settings import settings_path
from backstay.workflows.lineage.protect import ProtectRequest
from backstay.workflows.reports.model_detail import model_detail
from backstay.workflows.reports.overview import ModelStanding, overview
from backstay.workflows.setup.init_settings import InitOptions
from backstay.workflows.workspace import Workspace

_MOST_MODELS = 5


@dataclass
class Setup:
    """What the server works with. The first connection replaces its workspace."""

    workspace: Workspace
    # Whoever names a registry or a folder chooses code that is run. Without sign-in, the page is
    # open to every user of the machine, so that takes this code, which only the terminal shows.
    code: str = field(default_factory=lambda: secrets.token_hex(8))
    to_do: list[str] = field(default_factory=list)

    def require_code(self, given: str) -> None:
        if not secrets.compare_digest(given.strip().encode(), self.code.encode()):
            raise RefusedError("That is not the set-up code, which `backstay ui` has printed.")


def page(visit: Visit, setup: Setup) -> None:
    visit.refresh_on_change()
    workspace, models = visit.workspace, overview(visit.workspace).models
    allowed = workspace.store.allowed_models.all()
    chosen = next((each.model for each in models if each.model.name in allowed), None)
    found = chosen and model_detail(workspace, chosen.name, chosen.version)
    is_done = [bool(workspace.configured), bool(found), bool(found and found.backtests)]
    render("start", is_done=is_done, model=chosen)
    with st.container():
        for text in setup.to_do:
            notice(text, "warn")
    if found:
        model.backtests(visit, found)
    elif workspace.configured:
        _choose_model(visit, setup, list(models))
    else:
        _connect(visit, setup)


def _connect(visit: Visit, setup: Setup) -> None:
    form = Form(visit, "connect")
    example = "postgresql://backstay@localhost:5432/warehouse"
    source = form.field(
        st.text_input, "The URL of your database", placeholder=example, type="password"
    )
    mlflow = form.field(st.text_input, "MLflow's tracking URI, if you have one")
    datahub = form.field(st.text_input, "DataHub's URL, if you have one")
    require_code = _code(form, setup)

    def run() -> Outcome:
        from backstay.workflows.setup.first_connection import connect

        require_code()
        given = InitOptions(*(each.strip() or None for each in (datahub, mlflow, source)))
        setup.workspace, setup.to_do = connect(setup.workspace, settings_path(), given)
        return f"Backstay is connected, and has written {settings_path()}.", "good"

    form.button("Connect", run, type="primary")


def _choose_model(visit: Visit, setup: Setup, models: list[ModelStanding]) -> None:
    runnable = [each.model.name for each in models if each.level not in (None, Level.CATALOG)]
    render("choose_model", total=len(models), has_catalog=visit.workspace.has_catalog)
    if models:
        home.model_rows(visit, sorted(models, key=lambda e: e.level is None)[:_MOST_MODELS])
    if runnable:
        name = st.selectbox("The model to start with", list(dict.fromkeys(runnable)))
        model.allowing(visit, name)
    elif visit.workspace.has_catalog:
        visit.button("Rediscover", partial(home.rediscover, visit))
    with st.expander("A model that is in no registry", expanded=not models):
        _from_folder(visit, setup)


def _from_folder(visit: Visit, setup: Setup) -> None:
    form = Form(visit, "folder")
    folder = form.field(st.text_input, "The folder that MLflow saved the model in").strip()
    hint = "SCHEMA.TABLE"
    table = form.field(st.text_input, "The table or view with its features", placeholder=hint)
    require_code = _code(form, setup)

    def ask() -> Confirmation:
        require_code()
        if not (folder and table.strip()):
            raise InputError("Give both the model's folder and its table.")
        request = ProtectRequest(folder, visit.visitor.name, table.strip())
        effect = f"Loading {folder} runs its code on this machine. Allow that only if you trust it."
        return Confirmation(effect, "Yes, load it", partial(model.protected, visit, request))

    form.asking_button("Protect this model", ask)
    form.question()


def _code(form: Form, setup: Setup) -> Callable[[], None]:
    given = st.query_params.get("code", "")
    if not secrets.compare_digest(given.encode(), setup.code.encode()):
        given = form.field(st.text_input, "The code at the end of the address in the terminal")
    return partial(setup.require_code, given)
