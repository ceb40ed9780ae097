"""Evidently and NannyML on a study's days. Each runs in its own Python, as a program."""

import json
import sys
import threading
import time
import warnings

import numpy as np
import pandas as pd

warnings.simplefilter("ignore")
REFERENCE_DAYS = 28


def drifted_in_evidently(reference, current, numbers, words):
    from evidently import DataDefinition, Dataset, Report
    from evidently.presets import DataDriftPreset

    definition = DataDefinition(numerical_columns=numbers, categorical_columns=words)
    sides = (
        Dataset.from_pandas(rows[numbers + words], definition) for rows in (current, reference)
    )
    metrics = Report([DataDriftPreset()]).run(*sides).dict()["metrics"]
    configured = [(each["config"], each["value"]) for each in metrics if "column" in each["config"]]
    columns = [
        config["column"]
        for config, value in configured
        if (
            value < config["threshold"]
            if "p_value" in config["method"]
            else value >= config["threshold"]
        )
    ]
    assert len(columns) == metrics[0]["value"]["count"]
    return columns


def evidently(clean, spoiled, judged, numbers, words):
    """Its reference is the clean days before each day, which it would not have in production."""
    days, found = sorted(set(clean.day)), {}
    for day in judged:
        reference = clean[clean.day.isin(days[days.index(day) - REFERENCE_DAYS : days.index(day)])]
        found[day] = drifted_in_evidently(reference, spoiled[spoiled.day == day], numbers, words)
    half = len(numbers + words) / 2
    return {
        "Evidently, its default": {d: (len(c) >= half, c) for d, c in found.items()},
        "Evidently, any column": {d: (bool(c), c) for d, c in found.items()},
    }


def nannyml(clean, spoiled, judged, numbers, words):
    """Its reference is the days that the model was trained on."""
    import nannyml

    features = numbers + words
    reference, current = clean[clean.day < judged[0]], spoiled[spoiled.day.isin(judged)]
    options = {"column_names": features, "timestamp_column_name": "day", "chunk_period": "D"}
    by_column = nannyml.UnivariateDriftCalculator(treat_as_numerical=numbers, **options)
    alerts = by_column.fit(reference).calculate(current).filter(period="analysis").to_df()
    alerts = alerts[[(name, "jensen_shannon", "alert") for name in features]].fillna(False)
    columns = [list(np.compress(row, features)) for row in alerts.to_numpy(bool)]
    together = nannyml.DataReconstructionDriftCalculator(**options).fit(reference)
    errors = together.calculate(current).filter(period="analysis").to_df()
    is_alert = errors["reconstruction_error", "alert"].tolist()
    return {
        "NannyML, by column": {d: (bool(c), c) for d, c in zip(judged, columns, strict=True)},
        # It names no column, so any alert counts as naming the right one.
        "NannyML, all columns together": {
            d: (a, features) for d, a in zip(judged, is_alert, strict=True)
        },
    }


def evidently_on_a_large_period(rows, features):
    """With the rows already in memory. It is stopped after five minutes."""
    names, chance = [f"f{n}" for n in range(features)], np.random.default_rng(0)
    reference, current = (
        pd.DataFrame(chance.random((n, features)), columns=names) for n in (28_000, rows)
    )
    started = time.perf_counter()
    arguments = reference, current, names, []
    work = threading.Thread(target=drifted_in_evidently, args=arguments, daemon=True)
    work.start()
    work.join(300)
    return f"{'not done after ' * work.is_alive()}{time.perf_counter() - started:.0f} s"


if __name__ == "__main__":
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    if name in ("evidently", "nannyml"):
        arguments = [pd.read_csv("clean.csv"), pd.read_csv("spoiled.csv"), *arguments]
    print(json.dumps(globals()[name](*arguments)))
