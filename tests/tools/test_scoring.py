"""Real models of each library, and models that misbehave."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from backstay.domain.errors import NotScoredError
from backstay.settings import ScoringSettings, Settings
from backstay.tools.scoring.endpoint import Endpoint
from backstay.tools.scoring.process import ModelProcess
from tests.support.http_server import LoopbackServer
from tests.support.registry import mlflow

ROWS = pd.DataFrame({"age": np.arange(200), "spend": np.arange(200) % 7 * 1.5})
LABELS = (ROWS.age + 10 * ROWS.spend > 140).astype(int)
COLUMNS = {name: ROWS[name].to_numpy(float) for name in ROWS}
OPTIONS = {"pip_requirements": []}


def process(python=None, **limits):
    settings = Settings(scoring=ScoringSettings(**limits))
    return closing(ModelProcess("m", {name: name for name in ROWS}, "model", python, settings))


def xgboost():
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=5, n_jobs=1).fit(ROWS, LABELS)
    mlflow.xgboost.save_model(
        model, "model", signature=mlflow.models.infer_signature(ROWS), **OPTIONS
    )
    return list(map(str, model.predict(ROWS)))


def lightgbm():
    import lightgbm

    classes = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    model = lightgbm.train(classes, lightgbm.Dataset(ROWS, ROWS.age // 70), 5)
    mlflow.lightgbm.save_model(model, "model", **OPTIONS)
    return list(map(str, model.predict(ROWS).argmax(axis=1)))


def onnx():
    from skl2onnx import to_onnx
    from sklearn.tree import DecisionTreeClassifier

    values = ROWS.to_numpy(np.float32)
    model = DecisionTreeClassifier().fit(values, LABELS)
    converted = to_onnx(model, values[:1], options={"zipmap": False}, target_opset=17)
    mlflow.onnx.save_model(
        converted, "model", signature=mlflow.models.infer_signature(values), **OPTIONS
    )
    return list(map(str, model.predict(values)))


def scikit_learn():
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(ROWS, ROWS.age * ROWS.spend)
    signature = mlflow.models.infer_signature(ROWS)
    mlflow.sklearn.save_model(
        model, "model", signature=signature, serialization_format="cloudpickle", **OPTIONS
    )
    return pytest.approx(model.predict(ROWS).tolist())


def scripted(body, top=""):
    """A model whose code is this."""
    Path("model.py").write_text(
        f"import os, time, mlflow\n{top}\n"
        "class Model(mlflow.pyfunc.PythonModel):\n"
        f"    def predict(self, context, model_input, params=None):\n"
        f"        rows = model_input\n        {body}\n"
        "mlflow.models.set_model(Model())\n"
    )
    mlflow.pyfunc.save_model("model", python_model="model.py", **OPTIONS)


pytestmark = pytest.mark.filterwarnings("ignore")  # The libraries warn of each other as they save.


@pytest.mark.parametrize("saved", [xgboost, lightgbm, onnx, scikit_learn])
def test_each_library_predicts_as_it_does_by_itself(saved):
    expected = saved()
    with process() as model:
        assert model.predict(COLUMNS) == expected


def test_a_model_sees_no_credentials_may_print_and_leaves_no_process(monkeypatch):
    scripted("print('hello'); return [str([*os.environ.values(), os.getcwd()])] * len(rows)")
    for name in ("PGPASSWORD", "MLFLOW_TRACKING_TOKEN", "BACKSTAY_MODEL__API_KEY", "ANY_OTHER"):
        monkeypatch.setenv(name, "hunter2")
    before = set(psutil.Process().children(recursive=True))
    Path("python").symlink_to(wrapper := Path("wrapper").absolute())
    wrapper.write_text(f'#!/bin/sh\nOWN=its-own-python exec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    with process(str(wrapper)) as model:
        (seen,) = set(model.predict(COLUMNS))
    assert "its-own-python" in seen and "hunter2" not in seen and f"'{Path.cwd()}'" not in seen
    assert set(psutil.Process().children(recursive=True)) == before


@pytest.mark.cold
@pytest.mark.parametrize(
    ("body", "limits", "reason"),
    [
        ("time.sleep(600)", {"timeout_seconds": 3}, "took more than 3 seconds"),
        ("return bytearray(3 * 2**30)", {"memory_megabytes": 2000}, "ran out of memory"),
        ("os.abort()", {}, "its process ended"),
        ("return [1]", {}, "gave 1 predictions for 200 rows"),
    ],
)
def test_a_model_that_misbehaves_is_stopped_and_not_started_again(body, limits, reason):
    scripted(body)
    with process(**limits) as model:
        for _ in range(2):
            with pytest.raises(NotScoredError, match=reason):
                model.predict(COLUMNS)


def test_a_library_that_is_missing_is_named():
    scripted("return rows.age", "if 'PYTEST_VERSION' not in os.environ: import torchy")
    with process() as model, pytest.raises(NotScoredError, match=r"torchy.*--python"):
        model.predict(COLUMNS)


class ScoringServer(LoopbackServer):
    """Answers as `mlflow models serve` does."""

    status = 200

    def handle(self, method, path, headers, body):
        ages = [row[0] for row in body["dataframe_split"]["data"]]
        if headers["Authorization"] != "Bearer key":
            return 401, {}
        if any(age % 50 == 7 for age in ages):
            return 400, {"error_code": "BAD_REQUEST"}
        return self.status, {"predictions": [{"score": 0.5, "label": age > 99} for age in ages]}


def test_an_endpoint_is_asked_again_until_the_rows_that_fail_are_known():
    def endpoint(**settings):
        return Endpoint("m", {name: name for name in ROWS}, server.url, ScoringSettings(**settings))

    with ScoringServer() as server:
        expected = [None if age % 50 == 7 else str(age > 99) for age in ROWS.age]
        assert endpoint(token="key").predict(COLUMNS) == expected
        with pytest.raises(NotScoredError, match=r"HTTP 401; set scoring\.token"):
            endpoint().predict(COLUMNS)
        server.is_down = True
        with pytest.raises(NotScoredError, match="did not answer"):
            endpoint(token="key").predict(COLUMNS)


@pytest.mark.parametrize(
    ("output", "prediction"),
    [
        ({"model_version": "v3", "request": 17, "score": 0.93}, 0.93),
        ({"score": 0.93, "is_fraud": True}, "True"),
        ({"no": 0.2, "yes": 0.8}, "1"),
        ({"id": 5, "probabilities": [0.7, 0.3]}, "0"),
        ([12.5], 12.5),
    ],
)
def test_an_endpoint_gets_booleans_and_its_main_output_counts(output, prediction):
    class Server(LoopbackServer):
        def handle(self, method, path, headers, body):
            assert body["dataframe_split"]["data"] == [[False], [None]]
            return 200, {"predictions": [output] * 2}

    with Server() as server:
        endpoint = Endpoint("m", {"flag": "flag"}, server.url, ScoringSettings())
        assert endpoint.predict({"flag": np.array(["false", None])}) == [prediction] * 2
