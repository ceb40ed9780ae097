"""A real MLflow registry in a SQLite file."""

import os
import shutil
import zlib

from backstay.tools.mlflow.registry import TELEMETRY_OFF

# MLflow reads these when it is first imported.
os.environ.update(TELEMETRY_OFF)

import mlflow.sklearn
import pandas as pd
from mlflow import MlflowClient
from mlflow.data.spark_dataset_source import SparkDatasetSource
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema
from sklearn.linear_model import LogisticRegression


class MlflowRegistry:
    """MLflow's tracking URI is global, so it points here only while a model is being logged."""

    _empty = None

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / "mlflow.db"
        shutil.copy(self._migrated(folder.parent), self.file)
        self.uri = f"sqlite:///{self.file}"
        self.client = MlflowClient(self.uri, self.uri)
        self.experiment = self.client.create_experiment("training", str(folder / "artifacts"))

    @classmethod
    def _migrated(cls, folder):
        """An empty database, made once: the migrations take seconds."""
        if not (cls._empty and cls._empty.exists()):
            cls._empty = folder / "empty-mlflow.db"
            MlflowClient(f"sqlite:///{cls._empty}").search_experiments()
        return cls._empty

    def register(
        self, name, columns, dataset=None, query=None, alias="champion", rows=None, logging=""
    ):
        """Trains and logs a model. Gives its version, as a string. The label comes last in rows."""
        if rows is None:
            rows = pd.DataFrame(dict.fromkeys(columns, (0.0, 1.0, 2.0, 3.0))).assign(y=[0, 0, 1, 1])
        rows, labels = rows[list(columns)], rows.iloc[:, -1]
        mlflow.set_tracking_uri(self.uri)
        try:
            with mlflow.start_run(experiment_id=self.experiment):
                exec(logging, {"mlflow": mlflow, "rows": rows})  # An example from the manual.
                if dataset or query:
                    mlflow.log_input(_dataset(rows, dataset, query), "training")
                logged = mlflow.sklearn.log_model(
                    LogisticRegression().fit(rows, labels),
                    name="model",
                    signature=mlflow.models.infer_signature(rows),
                    registered_model_name=name,
                    serialization_format="cloudpickle",
                    pip_requirements=["scikit-learn"],
                )
        finally:
            mlflow.set_tracking_uri(None)
        version = str(logged.registered_model_version)
        if alias:
            self.client.set_registered_model_alias(name, alias, version)
        return version


def model_file(*columns):
    """The text of an MLmodel file."""
    inputs = Schema([ColSpec("double", column) for column in columns])
    return Model(signature=ModelSignature(inputs)).to_yaml()


def _dataset(rows, name, query):
    if not query:
        return mlflow.data.from_pandas(rows, name=name)
    # MLflow keeps one source for each name and digest, and these rows are always the same.
    digest = f"{zlib.crc32(query.encode()):x}"
    return mlflow.data.from_pandas(rows, SparkDatasetSource(sql=query), name=name, digest=digest)
