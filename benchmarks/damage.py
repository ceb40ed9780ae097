"""What a protected model's watch catches on real data, and what it costs."""

import json
import time
from contextlib import chdir, suppress
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import pandas as pd
import psutil
from sklearn.linear_model import LogisticRegression

from backstay.tools.postgres.server import Server
from benchmarks.contracts import compare_server_cpu
from benchmarks.peers import python_with
from benchmarks.timing import BACKSTAY, Process, row
from benchmarks.warehouse import warehouse
from tests.support import studies
from tests.support.database import Database
from tests.support.studies import LEARNING_DAYS, STUDIES

# Each with what it needs and does not ask for.
_PEERS = {
    "evidently": ("evidently==0.7.23", "pandas<3"),
    "nannyml": ("nannyml==0.13.1", "statsmodels"),
}
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "NML_DISABLE_USAGE_LOGGING": "1"}
_ROWS, _FEATURES = 5_000_000, 50


def studies_beside_peers(server: Server) -> None:
    """Real daily loads, with a fault in every fifth; the targets are 95% caught and 2% of clean."""
    for study in STUDIES:
        Path(study.name).mkdir()
        with warehouse(server, 0) as database, chdir(study.name):
            clean = study.days()
            model = study.trained(clean[:LEARNING_DAYS])
            studies.save_model(model, pd.concat(clean[:3])[study.features], "model")
            days, truth = study.spoiled(clean, model)
            studies.load(database, study, days)
            _backstay(database, "protect", "model", "--reads", "features")()
            seconds = _timed(backtest := _backstay(database, "backtest", "--json"))
            periods = json.loads(backtest.output[backtest.output.index("{") :])["periods"]
            said = {"Backstay": {each["start"][:10]: each for each in periods[LEARNING_DAYS:]}}
            for name, rows in {"clean": clean, "spoiled": days}.items():
                pd.concat(rows)[["day", *study.features]].to_csv(f"{name}.csv", index=False)
            for peer in _PEERS:
                found = _peer(peer, peer, list(said["Backstay"]), study.numbers, study.words)
                for name, own in found.items():
                    said[name] = {day: {"alert": a, "columns": c} for day, (a, c) in own.items()}
        row(
            f"{study.name}: {np.median(list(map(len, days))):,.0f} rows a day",
            f"backtest {seconds:.0f} s",
        )
        for name, own in said.items():
            score = studies.score(truth, own)
            row(
                f"  {name}",
                f"harmful {score.caught}/{score.harmful}",
                f"harmless {score.harmless_alerted}/{score.harmless}",
                f"clean {score.clean_alerted}/{score.clean}",
                "" if score.error is None else f"error {100 * score.error:.1f} points",
            )


def one_large_period(server: Server) -> None:
    """5M rows of 50 features; the targets are 1.5x one query's server CPU, and 10x Evidently."""
    with warehouse(server, 0) as database:
        _fill(database, _FEATURES, 28, 1000, _ROWS)
        _backstay(database, "protect", "model", "--reads", "features", "--time", "at")()
        (ours := _backstay(database, "sense", code=1))()
        figures = ", ".join(f"count(f{n}), avg(f{n})" for n in range(_FEATURES))
        floor = f"select {figures} from features where at >= current_date - 1"
        compare_server_cpu(
            server, {"one query": lambda: database.run(floor), "sense": ours}, runs=3
        )
        assert "multiplied by 100" in ours.output and "predictions changed" in ours.output
        row("sense, with the model's process: peak memory", f"{_megabytes(ours):,.0f} MB")
    row(
        "Evidently, once",
        _peer("evidently", "evidently_on_a_large_period", _ROWS, _FEATURES),
    )


def many_features(server: Server) -> None:
    """180 days of 1,000 rows; the target is a backtest in a minute."""
    for features in (50, 1000):
        Path(str(features)).mkdir()
        with warehouse(server, 0) as database, chdir(str(features)):
            _fill(
                database,
                features,
                179,
                1000 if features < 100 else 200,
                1000 if features < 100 else 200,
            )
            _backstay(database, "protect", "model", "--reads", "features")()
            for label, words, code in (
                ("backtest", "backtest", 0),
                ("the first sense", "sense", 1),
                ("a later sense", "sense", 1),
            ):
                seconds = _timed(_backstay(database, words, code=code))
                row(
                    f"{features:,} features: {label}",
                    f"{seconds:.0f} s",
                )


def _fill(database: Database, features: int, days: int, rows: int, last_rows: int) -> None:
    """A model, and a table in which yesterday's first feature is in cents."""
    names = [f"f{n}" for n in range(features)]
    training = pd.DataFrame(np.random.default_rng(0).random((2000, features)), columns=names)
    studies.save_model(LogisticRegression().fit(training, training.f0 > 0.5), training, "model")
    values = ", ".join(["random()"] * (features - 1))
    database.run(
        f"""create unlogged table features
          (id bigserial, at timestamptz not null, {", ".join(f"{n} float4" for n in names)});
        insert into features (at, {", ".join(names)})
        select current_date - day + time '12:00', random() * case day when 1 then 100 else 1 end,
          {values}
        from generate_series({days + 1}, 1, -1) day,
          generate_series(1, case day when 1 then {last_rows} else {rows} end);
        alter table features add primary key (id); vacuum analyze features"""
    )


def _backstay(database: Database, *words: str, code: int = 0) -> Process:
    return Process([BACKSTAY, *words, "--source", database.url()], code)


def _peer(peer: str, function: str, *arguments: object):
    program = str(Path(__file__).with_name("drift_monitors.py"))
    command = [
        python_with(*_PEERS[peer]),
        "-P",
        program,
        function,
        json.dumps(arguments),
    ]
    (process := Process(command, environment=_NO_TELEMETRY))()
    return json.loads(process.output.splitlines()[-1])


def _timed(process: Process) -> float:
    started = time.perf_counter()
    process()
    return time.perf_counter() - started


def _megabytes(process: Process) -> float:
    """With all that it starts. The kernel's own peak would be that of this larger process."""
    peak = 0
    with psutil.Popen(process.command, stdout=DEVNULL, stderr=DEVNULL) as running:
        while running.poll() is None:
            with suppress(psutil.Error):
                family = [running, *running.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.02)
    return peak / 1e6
