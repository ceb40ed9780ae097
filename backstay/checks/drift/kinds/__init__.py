"""The kinds of drift. Each file here is named for its kind, and defines its `RULE`."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from backstay.checks.drift.matched_kinds import MATCHED_KINDS
from backstay.checks.drift.rule import Rule
from backstay.domain.kind import Kind

_OTHER_CHANGE = Rule("The migration changes a table or view that Backstay watches.")


@cache
def rules() -> dict[str, Rule]:
    names = [module.name for module in iter_modules(__path__)]
    return MATCHED_KINDS | {name: import_module(f"{__name__}.{name}").RULE for name in names}


@cache
def rules_in_order() -> list[tuple[Kind, Rule]]:
    return [(kind, rules()[kind]) for kind in Kind if kind.is_drift]


def rule_of(kind: str) -> Rule:
    return rules().get(kind, _OTHER_CHANGE)
