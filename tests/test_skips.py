"""Which skips CI allows. Each test runs pytest, with the real hooks, as CI would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from backstay.domain.errors import UnavailableError
from backstay.tools.llm.local import _download
from tests.support import ROOT
from tests.support.http_server import LoopbackServer
from tests.support.model_hub import skip_if_not_served

REAL_MODEL_TEST = "test_the_whole_graph_runs_on_a_real_model_and_leaves_no_process"


class ModelHub(LoopbackServer):
    def __init__(self, status):
        self._status = status

    def handle(self, method, path, headers, body):
        return self._status, {"error": "scripted"}


def run_in_ci(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rsf", "-p", "no:cacheprovider", *arguments],
        env=os.environ | {"CI": "true", "PYTHONPATH": str(ROOT)} | variables,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("status", "skips"), [(403, True), (404, True), (401, False), (400, False)]
)
def test_only_a_model_that_is_not_served_skips(status, skips, tmp_path, monkeypatch):
    with ModelHub(status) as hub:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        with pytest.raises(UnavailableError, match="owner/name") as failure:
            _download("owner/name", tmp_path / "download", print)
    try:
        skip_if_not_served(str(failure.value))
    except pytest.skip.Exception as skip:
        assert skips and f"it answered {status}" in skip.msg
    else:
        assert not skips


def test_ci_lets_the_real_models_test_skip_if_it_is_not_served():
    # Under another name, since a model that is in the cache needs no hub. And in the story that
    # comes to the model soonest.
    Path("test_it.py").write_text(
        f"from tests.app import test_demo\ntest_demo.SMALL_MODEL = 'local:owner/name'\n"
        "def test_it(cli):\n"
        "    demo = lambda *words: cli(*words, '--scenario', 'duplicate-surge')\n"
        f"    test_demo.{REAL_MODEL_TEST}(demo)\n"
    )
    with ModelHub(404) as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        exit_code, output = run_in_ci("-p", "tests.conftest", "test_it.py", **variables)
    assert exit_code == 0 and "it answered 404" in output, output


def test_ci_fails_on_any_other_skip():
    Path("test_it.py").write_text("import pytest\ndef test_it(): pytest.skip('it answered 404')\n")
    code, output = run_in_ci("-p", "tests.conftest", "test_it.py")
    assert code == 1 and "CI allows no such skip" in output
