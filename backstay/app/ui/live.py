"""The agents at work. A past run is drawn from the same stored events."""

from collections.abc import Sequence

import streamlit as st

from backstay.app.ui.parts import Visit, errors_shown, render
from backstay.domain.investigation import AgentName, Transcript
from backstay.workflows.reports.case_detail import current_run, run_of

_PAIR = (AgentName.IMPACT_ASSESSOR, AgentName.FIX_AUTHOR)
_STAGES = ((AgentName.DETECTOR,), (AgentName.ROOT_CAUSE_ANALYST,), _PAIR, (AgentName.REVIEWER,))


def page(visit: Visit) -> None:
    follow(visit, st.query_params.get("id"))


def follow(
    visit: Visit, case_id: str | None, *, is_live: bool = True, is_within_case: bool = False
) -> None:
    @st.fragment(run_every=0.4 if is_live else None)
    def drawn() -> None:
        with errors_shown():
            run = run_of(visit.workspace, case_id) if case_id else current_run(visit.workspace)
            shared = {"least": visit.least_severity, "website": visit.website, "stages": _STAGES}
            rows, has_model = _rows(run.turns) if run else [], visit.workspace.settings.model.name
            render(
                "live",
                run=run,
                rows=rows,
                is_within_case=is_within_case,
                has_model=has_model,
                **shared,
            )

    drawn()


def _rows(turns: Sequence[Transcript]) -> list[list[Transcript]]:
    """One turn to a row, but the parallel pair together."""
    rows: list[list[Transcript]] = []
    for turn in turns:
        if rows and len(rows[-1]) == 1 and {rows[-1][0].agent, turn.agent} == set(_PAIR):
            rows[-1] = sorted([*rows[-1], turn], key=lambda each: _PAIR.index(each.agent))
        else:
            rows.append([turn])
    return rows
