from backstay.settings import DiscoverySettings, MlflowSettings
from backstay.tools.mlflow.registry import read_registry


def test_reads(mlflow):
    mlflow.register("fraud", ["amount", "items"], dataset="marts.payments")
    mlflow.register("fraud", ["amount"], alias=None)
    mlflow.register("churn", ["items"], query="select items from marts.visits")
    mlflow.register("sketch", ["items"], alias=None)
    found = read_registry(MlflowSettings(uri=mlflow.uri), DiscoverySettings()).versions
    assert [(v.name, v.version, v.signature, v.problems) for v in found] == [
        ("churn", "1", ("items",), ()),
        ("fraud", "1", ("amount", "items"), ()),
        ("sketch", "1", (), ()),
    ]
