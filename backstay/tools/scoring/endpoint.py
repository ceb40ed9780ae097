"""A model behind an HTTP endpoint that speaks MLflow's scoring protocol."""

import json
from collections.abc import Mapping
from typing import Any

import requests

from backstay.domain.errors import NotScoredError
from backstay.settings import ScoringSettings
from backstay.tools.scoring.scorer import ModelScorer, RefusedRowsError

# How servers say that the model refused the rows. Any other status is trouble of their own.
_REFUSALS = (400, 422, 500)


class Endpoint(ModelScorer):
    def __init__(
        self, name: str, inputs: Mapping[str, str], url: str, settings: ScoringSettings
    ) -> None:
        super().__init__(name, inputs)
        self._url, self._settings = url, settings

    @property
    def version(self) -> str:
        return self._url

    def _call(self, columns: dict[str, list[Any]]) -> list[Any]:
        # A server that enforces a signature takes 3 for a float, but not 3.0 for an integer.
        rows = [
            [int(v) if isinstance(v, float) and v.is_integer() else v for v in row]
            for row in zip(*columns.values(), strict=True)
        ]
        body = json.dumps({"dataframe_split": {"columns": list(columns), "data": rows}})
        headers, seconds = {"Content-Type": "application/json"}, self._settings.timeout_seconds
        if token := self._settings.token:
            headers["Authorization"] = f"Bearer {token.get_secret_value()}"
        try:
            response = requests.post(
                self._url, body, headers=headers, timeout=seconds, allow_redirects=False
            )
            status = response.status_code
            if status in _REFUSALS:
                raise RefusedRowsError(f"HTTP {status}: {response.text[:2000]}")
            if status != 200:
                advice = "; set scoring.token" if status in (401, 403) else ""
                raise NotScoredError(f"its endpoint answered with HTTP {status}{advice}")
            predictions = response.json()["predictions"]
        except (requests.JSONDecodeError, KeyError, TypeError):
            predictions = None
        except requests.RequestException as error:
            raise NotScoredError(f"its endpoint did not answer ({type(error).__name__})") from None
        if not isinstance(predictions, list):
            raise NotScoredError('its endpoint did not answer with {"predictions": [...]}')
        return predictions
