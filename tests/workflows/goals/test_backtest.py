"""Real loads, some of them broken, replayed past a real model."""

import re
from pathlib import Path

import pandas as pd
import pytest

from tests.support import studies, workspace
from tests.support.studies import BOOKINGS, FLIGHTS, LEARNING_DAYS


def protected(study, database, cli, count):
    clean = study.days(count)
    model = study.trained(clean[:LEARNING_DAYS])
    studies.save_model(model, pd.concat(clean[:3])[study.features], "model")
    days, truth = study.spoiled(clean, model)
    studies.load(database, study, days)
    cli.configure("sources.shop", url=database.url())
    cli.json("protect", "model", "--reads", "public.features", code=0)
    return truth


@pytest.mark.parametrize("study", [FLIGHTS, BOOKINGS], ids=lambda study: study.name)
def test_harmful_faults_alert_with_their_damage_and_clean_days_do_not(study, database, cli):
    truth = protected(study, database, cli, LEARNING_DAYS + 61)
    periods = cli.json("backtest", "--html", "report.html", code=0)["periods"]
    score = studies.score(truth, {each["start"][:10]: each for each in periods[LEARNING_DAYS:]})
    assert score.harmful >= 6 and score.caught >= 0.9 * score.harmful
    assert score.harmless_alerted + score.clean_alerted <= 1 and score.error < 0.05
    assert workspace().store.cases.open() == []

    report = Path("report.html").read_text()
    assert report.count("<svg") == 2 + len(study.features) and "multiplied by" in report
    assert not re.search(r"<script|https?:|src=", report)

    # The same fault is in the table's past too, and has not been learned as normal.
    (alert,) = (f for f in cli.json("sense", code=1)["findings"] if f["severity"] != "low")
    assert [alert["column"]] == periods[-1]["columns"]
    assert alert["damage"]["changed"] == pytest.approx(periods[-1]["changed"], abs=0.03)
    assert (alert["damage"]["shift"] is not None) == study.is_regression


def test_old_history_is_replayed_for_a_contract_and_no_period_sees_a_later_one(database, cli):
    from tests.support import contracts

    days = [rows.assign(day=rows.day - pd.Timedelta(days=900)) for rows in BOOKINGS.days(40)]
    days[30] = days[30].assign(lead_time=None)
    studies.load(database, BOOKINGS, days, "t")
    cli.configure("sources.shop", url=database.url())
    goals = "[{goal: completeness, column: lead_time}]"
    contracts.contract("{name: id}", on_table=contracts.custom(goals=goals, timeColumn="loaded_at"))

    whole = cli.json("backtest", code=0)["periods"]
    assert [number for number, each in enumerate(whole) if each["alert"]] == [30]
    assert "1 of 40 days would have alerted" in cli("backtest").out
    database.run(f"delete from t where loaded_at > '{days[33].day.iloc[0]:%F}'")
    assert cli.json("backtest", code=0)["periods"] == whole[:33]
