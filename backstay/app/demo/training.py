"""The demo's data scientists: they train models, register them in MLflow and promote them.

It runs as a program of its own, as their code would, and knows nothing of Backstay.
"""

import os
import sys

import mlflow.data.pandas_dataset
import mlflow.sklearn
import numpy as np
import pandas as pd
import psycopg
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sqlalchemy import create_engine

_MODELS = {
    "fraud_detector": ("features.fraud_features", "category, country, largest_amount", "risk-ml"),
    "churn_predictor": ("features.churn_features", "payments, tickets", "growth-ml"),
}
_LAKE_MODELS = {"order_review": ("sales.orders", "channel, amount", "risk-ml")}
_SOURCE = os.environ.get("DEMO_SOURCE", "")
_IS_LAKE = _SOURCE.startswith("trino")


def train(name: str, table: str, columns: str, team: str, *, with_stage: bool) -> None:
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(_SOURCE))
    with (create_engine(_SOURCE) if _IS_LAKE else engine).connect() as connection:
        found = connection.exec_driver_sql(f"SELECT {columns} FROM {table}").fetchall()
    rows = pd.DataFrame(found, columns=columns.split(", ")).dropna()
    # The outcomes are generated, like the payments: the last column makes one more likely.
    rank = rows.iloc[:, -1].rank(pct=True)
    outcomes = np.random.default_rng(0).random(len(rows)) < rank**4
    numbers = make_column_selector(dtype_include="number")
    columns_step = make_column_transformer((StandardScaler(), numbers), remainder=OneHotEncoder())
    model = make_pipeline(columns_step, LogisticRegression()).fit(rows, outcomes)
    with mlflow.start_run():
        mlflow.log_input(mlflow.data.pandas_dataset.from_pandas(rows, name=table), "training")
        logged = mlflow.sklearn.log_model(
            model,
            name="model",
            signature=mlflow.models.infer_signature(rows),
            registered_model_name=name,
            serialization_format="cloudpickle",
            pip_requirements=["scikit-learn"],
        )
    client, version = mlflow.MlflowClient(), str(logged.registered_model_version)
    client.set_registered_model_tag(name, "owner", team)
    client.set_registered_model_alias(name, "champion", version)
    if with_stage:
        client.transition_model_version_stage(name, version, "Production")
    print(f"Trained {name} on {len(rows):,} rows of {table}; version {version} is @champion.")


if __name__ == "__main__":
    for model_name, given in (_LAKE_MODELS if _IS_LAKE else _MODELS).items():
        train(model_name, *given, with_stage="--stage" in sys.argv)
