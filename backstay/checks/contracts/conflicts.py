"""Where two contracts on one table disagree."""

from collections import defaultdict
from collections.abc import Sequence

from backstay.domain.contract import AllowedValues, OfType, Rule, WithinBound
from backstay.domain.kind import Kind


def conflicts(rules: Sequence[tuple[str, Rule]]) -> list[tuple[tuple[str, Rule], tuple[str, Rule]]]:
    """Finds pairs of rules from different contracts that test a column alike, but disagree.

    Each rule comes with its contract's key. A rule that only one contract has is not a conflict.
    """
    by_sort: dict[object, dict[str, list[Rule]]] = defaultdict(lambda: defaultdict(list))
    for contract, rule in rules:
        if rule.columns and rule.kind not in (Kind.SQL_RULE, Kind.COLUMN_MISSING):
            by_sort[_sort_of(rule)][contract].append(rule)
    return [
        ((one, ours[0]), (other, theirs[0]))
        for contracts in by_sort.values()
        for one, ours in contracts.items()
        for other, theirs in contracts.items()
        if one != other and _differ(ours, theirs)
    ]


def _sort_of(rule: Rule) -> object:
    test, side = rule.test, None
    if isinstance(test, WithinBound):
        side = test.on_length, test.is_minimum
    elif isinstance(test, AllowedValues):
        side = test.values is None, False
    return tuple(name.lower() for name in rule.columns), type(test), side


def _differ(ours: list[Rule], theirs: list[Rule]) -> bool:
    one, other = ours[0].test, theirs[0].test
    if isinstance(one, OfType) and isinstance(other, OfType):
        # Physical types have many spellings, and the table shows which contract is right.
        return bool(one.logical and other.logical and one.logical != other.logical)
    left, right = ({(r.test, r.limit, r.blanks, r.move) for r in each} for each in (ours, theirs))
    return left != right
