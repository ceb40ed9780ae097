"""The four gates, apart from the batch so that the settings import little."""

from enum import StrEnum


class Gate(StrEnum):
    """In the order in which they run."""

    INTAKE = "intake"
    TRANSFORMATION = "transformation"
    RECONCILIATION = "reconciliation"
    KPI = "kpi"
