"""The kinds of finding, each with the check that finds it."""

from collections.abc import Iterator
from enum import StrEnum
from importlib import import_module
from typing import Any


class Check(StrEnum):
    """What makes findings."""

    SCHEMA = "schema"
    CONTRACT = "contract"
    GATE = "gate"
    GOAL = "goal"


_KINDS: dict[str, "Kind"] = {}


def _intern(kind_class: type["Kind"], name: str, check: Check | None) -> "Kind":
    kind = str.__new__(kind_class, name)
    kind.check = check
    return _KINDS.setdefault(name, kind)


def _drift_rules() -> Any:
    """By kind. They are plug-ins from the layer above, so they are imported only on first use."""
    return import_module("backstay.checks.drift.kinds").rules()


class _Constant:
    """A kind that code refers to as `Kind.NAME`. Its value is that name in lower case."""

    def __init__(self, check: Check | None) -> None:
        self._check = check

    def __set_name__(self, owner: type["Kind"], name: str) -> None:
        self._kind = _intern(owner, name.lower(), self._check)

    def __get__(self, instance: object, owner: object) -> "Kind":
        return self._kind


class _KindSet(type):
    def __iter__(cls) -> Iterator["Kind"]:
        return map(Kind, _KINDS | _drift_rules())


class Kind(str, metaclass=_KindSet):
    """Like a string enum, but each file in `checks/drift/kinds/` is a member without a constant."""

    # The check that finds it.
    check: Check | None

    def __new__(cls, name: str) -> "Kind":
        if name in _KINDS:
            return _KINDS[name]
        if name in _drift_rules():
            return _intern(cls, name, Check.SCHEMA)
        *others, last = map(repr, cls)
        raise ValueError(f"Input should be {', '.join(others)} or {last}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())

    # The rules of drift run in this order, followed by those that have no constant.
    NULLABILITY_CHANGED = _Constant(Check.SCHEMA)
    TYPE_CHANGED = _Constant(Check.SCHEMA)
    COLLATION_CHANGED = _Constant(Check.SCHEMA)
    ENUM_CHANGED = _Constant(Check.SCHEMA)
    DOMAIN_CHANGED = _Constant(Check.SCHEMA)
    COLUMN_DROPPED = _Constant(Check.SCHEMA)
    COLUMN_ADDED = _Constant(Check.SCHEMA)
    COLUMN_RENAMED = _Constant(Check.SCHEMA)
    COLUMN_REPLACED = _Constant(Check.SCHEMA)
    COLUMN_REWRITTEN = _Constant(Check.SCHEMA)
    GENERATION_CHANGED = _Constant(Check.SCHEMA)
    IDENTITY_CHANGED = _Constant(Check.SCHEMA)
    DEFAULT_CHANGED = _Constant(Check.SCHEMA)
    CONSTRAINT_DROPPED = _Constant(Check.SCHEMA)
    CONSTRAINT_CHANGED = _Constant(Check.SCHEMA)
    CONSTRAINT_ADDED = _Constant(Check.SCHEMA)
    TABLE_RENAMED = _Constant(Check.SCHEMA)
    TABLE_REPLACED = _Constant(Check.SCHEMA)
    TABLE_DROPPED = _Constant(Check.SCHEMA)
    PARTITIONING_CHANGED = _Constant(Check.SCHEMA)
    ROW_SECURITY_CHANGED = _Constant(Check.SCHEMA)
    VIEW_CHANGED = _Constant(Check.SCHEMA)
    FOREIGN_TARGET_CHANGED = _Constant(Check.SCHEMA)
    ADAPTATION_OUTDATED = _Constant(Check.SCHEMA)

    COLUMN_MISSING = _Constant(Check.CONTRACT)
    TYPE_MISMATCH = _Constant(Check.CONTRACT)
    NULL_VALUES = _Constant(Check.CONTRACT)
    BLANK_VALUES = _Constant(Check.CONTRACT)
    INVALID_VALUES = _Constant(Check.CONTRACT)
    OUT_OF_RANGE = _Constant(Check.CONTRACT)
    DUPLICATE_KEYS = _Constant(Check.CONTRACT)
    BROKEN_REFERENCES = _Constant(Check.CONTRACT)
    ROW_COUNT = _Constant(Check.CONTRACT)
    LATE = _Constant(Check.CONTRACT)
    SQL_RULE = _Constant(Check.CONTRACT)

    SCHEMA_DRIFT = _Constant(Check.GATE)
    NULL_RATE = _Constant(Check.GATE)
    VOLUME = _Constant(Check.GATE)
    CRITICAL_COLUMN = _Constant(Check.GATE)
    FAN_OUT = _Constant(Check.GATE)
    DUPLICATE_RATIO = _Constant(Check.GATE)
    SCHEMA_ALIGNMENT = _Constant(Check.GATE)
    SQL_ANTIPATTERN = _Constant(Check.GATE)
    ROWS_LOST = _Constant(Check.GATE)
    KEYS_DROPPED = _Constant(Check.GATE)
    AGGREGATE_DRIFT = _Constant(Check.GATE)
    WATERMARK = _Constant(Check.GATE)
    KPI = _Constant(Check.GATE)
    GATE_INCOMPLETE = _Constant(Check.GATE)
    KPI_ANOMALY = _Constant(Check.GATE)

    # A person's own finding.
    SUSPECT_PARTITION = _Constant(None)

    COMPLETENESS = _Constant(Check.GOAL)
    UNIQUENESS = _Constant(Check.GOAL)
    FRESHNESS = _Constant(Check.GOAL)
    STABLE_VOLUME = _Constant(Check.GOAL)
    STABLE_DISTRIBUTION = _Constant(Check.GOAL)
    CONSISTENCY = _Constant(Check.GOAL)
    # Only a model's features have this goal, since it is measured in predictions.
    STABLE_HISTORY = _Constant(Check.GOAL)

    @property
    def is_drift(self) -> bool:
        return self.check is Check.SCHEMA

    @property
    def is_goal(self) -> bool:
        return self.check is Check.GOAL

    @property
    def names_a_column(self) -> bool:
        return self.is_drift and bool(_drift_rules()[self].names_a_column)
