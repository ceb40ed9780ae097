"""A table's goals, and how its rows are handled, from Backstay's properties in a contract."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from backstay.checks.contracts.document import Value
from backstay.checks.contracts.options import SEVERITIES, Options
from backstay.checks.contracts.references import ContractElements
from backstay.checks.suppress import folded
from backstay.domain.finding import Severity
from backstay.domain.goal import Goal
from backstay.domain.kind import Kind
from backstay.domain.period import Period
from backstay.domain.quarantine import Partition, QuarantinePolicy, SortKey

MAX_GOALS = 100

_ALIASES = {"volume": Kind.STABLE_VOLUME, "distribution": Kind.STABLE_DISTRIBUTION}
_OF_THE_TABLE = (Kind.FRESHNESS, Kind.STABLE_VOLUME)
_PERIODS = {"hour": Period.HOUR, "hourly": Period.HOUR, "day": Period.DAY, "daily": Period.DAY}


def read_goals(
    options: Options,
    elements: ContractElements,
    table: str,
    keys: tuple[str, ...],
    noting: Callable[[], AbstractContextManager[None]],
) -> tuple[Goal, ...]:
    """`noting` records a mistake in one goal, so that the other goals are still read."""
    goals: dict[str, Goal] = {}
    for entry in options.given.get("goals", ()):
        with noting():
            for goal in _goals(entry, elements, table, keys):
                if goals.setdefault(goal.name.lower(), goal) is not goal:
                    raise entry.mistake(f"the goal {goal.name} is given twice")
        if len(goals) > MAX_GOALS:
            raise entry.mistake(f"a table has at most {MAX_GOALS} goals")
    return tuple(goals.values())


def read_handling(options: Options, elements: ContractElements, table: str) -> QuarantinePolicy:
    def column(name: str) -> str | None:
        return elements.column_named(table, given[name].text) if given.get(name) else None

    given = options.given
    handling = QuarantinePolicy(
        time_column=column("timeColumn"),
        keep=tuple(_order(elements, table, each) for each in _listed(given.get("keep"))),
        superseded_by=column("supersededBy"),
        protected=tuple(map(_partition, given.get("protectedPartitions", ()))),
    )
    if "period" in given:
        handling = replace(handling, period=given["period"].one_of(_PERIODS))
    if "lagDays" in given:
        handling = replace(handling, lag_days=given["lagDays"].days(least=0))
    if "reviewDays" in given:
        handling = replace(handling, review_days=given["reviewDays"].days(least=1))
    if "maxShare" in given:
        handling = replace(handling, max_share=_share(given["maxShare"]))
    if "minConfidence" in given:
        handling = replace(handling, min_confidence=_share(given["minConfidence"]))
    return handling


def _goals(
    entry: Value, elements: ContractElements, table: str, keys: tuple[str, ...]
) -> list[Goal]:
    known = ("goal", "column", "columns", "priority", "invariant", "with")
    parts = entry.fields(known) if entry.is_mapping else {"goal": entry}
    declared = [kind for kind in Kind if kind.is_goal and kind is not Kind.STABLE_HISTORY]
    kinds = {folded(kind): kind for kind in declared} | _ALIASES
    kind = kinds.get(folded(parts["goal"].text)) if "goal" in parts else None
    if kind is None:
        raise entry.mistake(f"goal takes one of {', '.join(declared)}")
    listed = [*_listed(parts.get("columns")), *_listed(parts.get("column"))]
    columns = tuple(elements.column_named(table, name) for name in listed)
    columns = columns or (keys if kind is Kind.UNIQUENESS else ())
    if bool(columns) == (kind in _OF_THE_TABLE):
        raise entry.mistake(f"{kind} {'takes no' if columns else 'needs its'} columns")
    if ("with" in parts) != (kind is Kind.CONSISTENCY):
        raise entry.mistake(
            "the goal consistency needs `with: TABLE.COLUMN`, and no other goal takes that"
        )
    goal = Goal(
        kind,
        columns,
        parts["priority"].one_of(SEVERITIES) if "priority" in parts else Severity.MEDIUM,
        "invariant" in parts and parts["invariant"].flag,
    )
    if kind is Kind.CONSISTENCY:
        if any("." not in each.text and "/" not in each.text for each in parts["with"]):
            raise entry.mistake("write `with` as TABLE.COLUMN")
        related, theirs = elements.target(parts["with"])
        if len(theirs) != len(columns):
            raise entry.mistake("`columns` and `with` must name the same number of columns")
        return [replace(goal, related_table=related, related_columns=theirs)]
    if kind in (Kind.COMPLETENESS, Kind.STABLE_DISTRIBUTION):
        return [replace(goal, columns=(column,)) for column in columns]
    return [goal]


def _listed(given: Value | None) -> list[str]:
    """A list, or one line with commas."""
    if given is None or given.is_list:
        return [each.text for each in given or () if each]
    return list(filter(None, map(str.strip, given.text.split(","))))


def _order(elements: ContractElements, table: str, text: str) -> SortKey:
    name, _, direction = text.rpartition(" ")
    if name and direction.lower() in ("asc", "desc"):
        return SortKey(elements.column_named(table, name.strip()), direction.lower() == "desc")
    return SortKey(elements.column_named(table, text))


def _partition(entry: Value) -> Partition:
    parts = entry.fields(("column", "value", "before"))
    if parts.keys() not in ({"column", "value"}, {"column", "before"}):
        raise entry.mistake("a protected partition needs `column`, and either `value` or `before`")
    bound = parts.get("value") or parts["before"]
    return Partition(parts["column"].text, bound.raw, "before" in parts)


def _share(given: Value) -> float:
    try:
        share = float(given.text.removesuffix("%")) / (100 if given.text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1 or given.text == "1":
        raise given.mistake(f"write {given.key} with a percent sign, from 0% to 100%")
    return share
