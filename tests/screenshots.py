"""Takes the manual's screenshots: `make screenshots`.

The rows are the real flights of the cause scenarios, and the models are trained on them. No
language model takes part, so the pictures show only what code has found.
"""

import os
import subprocess
import tempfile
from contextlib import chdir, contextmanager
from datetime import date, timedelta
from pathlib import Path

import psycopg

from backstay.tools.postgres.server import throwaway_server
from backstay.tools.system.programs import free_port
from backstay.workflows.evaluate.causes.flights import flights
from backstay.workflows.evaluate.causes.trial import load_weeks
from benchmarks.timing import BACKSTAY
from tests.support import pipeline, workspace
from tests.support.background import Background
from tests.support.browser import open_browser, open_page
from tests.support.registry import MlflowRegistry

DOCS = Path(__file__).parents[1] / "docs"
FEATURES = ["dep_delay", "distance", "air_time", "hour"]
SINCE = pipeline.today() - timedelta(hours=34)
IN_SECONDS = (
    "UPDATE raw.airtimes SET minutes_aloft = minutes_aloft * 60 "
    f"WHERE client = 'v6' AND loaded_at >= '{SINCE}'"
)


def backstay(*arguments):
    done = subprocess.run([BACKSTAY, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stdout + done.stderr


def register(registry, name, columns, table, owner):
    rows = flights().dropna(subset=columns).sample(20_000, random_state=0)
    rows = rows[columns].assign(late=rows.arr_delay > 15)
    registry.register(name, columns, dataset=table, rows=rows)
    registry.client.set_registered_model_tag(name, "owner", owner)


@contextmanager
def broken_estate():
    """One client has begun to send seconds for minutes, and the plans for that have been made."""
    for name in [name for name in os.environ if name.startswith("BACKSTAY_")]:
        if name != "BACKSTAY_CACHE":
            del os.environ[name]
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        throwaway_server(print) as server,
        psycopg.connect(server.url(), autocommit=True) as connection,
    ):
        load_weeks(connection, date(2013, 10, 17), days=70)
        connection.execute(
            "CREATE VIEW marts.conditions AS SELECT loaded_at, temp_f AS temp, "
            "wind_mph AS wind_speed, visib_mi AS visib FROM raw.weather; ANALYZE"
        )
        registry = MlflowRegistry(Path(folder, "mlflow"))
        register(registry, "late_arrival", FEATURES, "marts.features", "operations-ml")
        register(
            registry, "weather_delay", ["wind_speed", "visib"], "marts.conditions", "planning-ml"
        )
        register(registry, "de_icing", ["temp", "visib"], None, "planning-ml")
        Path("backstay.toml").write_text(
            f'mlflow.uri = "{registry.uri}"\nsources.warehouse.url = "{server.url()}"\n'
        )
        backstay("discover")
        register(registry, "late_arrival", FEATURES, "marts.features", "operations-ml")
        backstay("discover")
        backstay("protect", "late_arrival")
        backstay("sense")
        connection.execute(IN_SECONDS)
        for command in ("sense", "backtest", "plan", "scan"):
            backstay(command)
        yield


def main():
    with broken_estate(), open_browser() as browser:
        case = workspace().store.listings.of_model("late_arrival").cases[0]
        pictures = {
            "case": (f"case?id={case.id}", ".history", 760),
            "models": ("", ".model.item", 760),
            "model": ("model?name=late_arrival", ".backtest", 1460),
        }
        with Background(["ui", "--port", port := free_port()], Path("ui.log"), echoes=False):
            for name, (path, proof, height) in pictures.items():
                page = open_page(browser, port, path, width=1280, height=height)
                page.locator(proof).first.wait_for()
                page.wait_for_load_state("networkidle")
                page.screenshot(path=DOCS / f"{name}.png")


if __name__ == "__main__":
    main()
