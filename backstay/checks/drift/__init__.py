"""The drift check: pinned relations against live ones, with one finding for each cause."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from backstay.checks.drift.constraints import referenced_columns
from backstay.checks.drift.derived import (
    explained,
    has_caught_up,
    is_routine_swap,
    selection_changes,
)
from backstay.checks.drift.input_changes import InputChange, input_changes_of
from backstay.checks.drift.tables import compare_table, with_known_dependents
from backstay.checks.drift.view_edits import shape_changes
from backstay.checks.drift.view_options import with_option_changes
from backstay.checks.drift.views import Outcome, compare_view, mentioned_in
from backstay.domain.comparison import Comparison, Pair
from backstay.domain.finding import Effect, Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Relation, TableName


def compare(
    pairs: Mapping[TableName, Pair], swaps_expected: Callable[[TableName], bool] = lambda _: False
) -> Comparison:
    result = Comparison()
    input_changes: dict[TableName, Sequence[InputChange]] = {}
    pinned_tables = {
        p.live.name: name for name, p in pairs.items() if p.live and p.live.name != name
    }
    replaced = {
        name
        for name, p in pairs.items()
        if p.pinned and p.live and not p.pinned.view and p.live.oid != p.pinned.oid
    }
    effects: dict[str, list[Effect]] = defaultdict(list)
    severities: dict[str, Severity] = {}
    by_table: dict[TableName, Sequence[Finding]] = {}
    for name in _upstream_first(pairs):
        pair = pairs[name]
        pinned, live = pair.pinned, pair.live
        upstream = [
            input_change for table in pair.inputs for input_change in input_changes.get(table, ())
        ]
        if pinned is None:
            # Pinned now, a view over drifted columns would keep the drift as its baseline.
            drift = mentioned_in([r for r in upstream if r.kind is not Kind.COLUMN_ADDED], live)
            input_changes[name] = [
                InputChange(input_change.finding, name, Kind.TABLE_REPLACED)
                for input_change in drift
            ]
            if live and not drift:
                result.anchored[name] = live
                result.unchanged.add(name)
            continue
        if pinned.view and (live is None or live.view):
            outcome = compare_view(
                pinned, live, upstream, pinned_tables=pinned_tables, replaced=replaced
            )
            if live:
                outcome.findings = with_option_changes(outcome.findings, pinned, live)
        else:
            findings = _table_findings(pair, pinned_tables, swaps_expected(name), result)
            changes_here = input_changes_of(findings, pinned, live)
            if live and (in_sql := list(selection_changes(pinned, live, findings))):
                findings += in_sql
                result.anchored[name] = replace(
                    result.anchored[name], selected=pinned.selected, seen_at=pinned.seen_at
                )
            outcome = Outcome(findings, input_changes=changes_here)
            if live and pair.is_built:
                sources = {table: pairs[table].live for table in pair.inputs if table in pairs}
                outcome = explained(
                    outcome, pinned, live, pair.table, upstream, severities, sources
                )
        by_table[name] = outcome.findings
        severities |= {finding.id: finding.severity for finding in outcome.findings}
        input_changes[name] = outcome.input_changes
        for cause, effect in outcome.effects:
            effects[cause].append(effect)
        has_followed = any(pinned.view or not effect.absorbs for _, effect in outcome.effects)
        if live and not (outcome.findings or has_followed):
            result.anchored[name] = with_known_dependents(live, pinned)
            result.unchanged.add(name)

    own = []
    for finding in chain(*by_table.values()):
        if origin := _cause_in_another_table(finding, pairs, by_table):
            while earlier := _cause_in_another_table(origin, pairs, by_table):
                origin = earlier
            effects[origin.id] += [Effect(finding.table, finding.kind.replace("_", " "))]
            effects[origin.id] += effects.pop(finding.id, [])
        else:
            own.append(finding)
    result.findings = [
        replace(f, effects=tuple(sorted(dict.fromkeys(effects[f.id]), key=lambda e: e.table)))
        for f in own
    ]
    return result


def _table_findings(
    pair: Pair,
    pinned_tables: Mapping[TableName, TableName],
    swaps_expected: bool,
    result: Comparison,
) -> list[Finding]:
    pinned, live = pair.pinned, pair.live
    assert pinned
    if live and pair.is_built and (pinned.view or live.view):
        return shape_changes(pinned, live)  # It is only materialised in another way.
    if live and pair.is_built and live.oid != pinned.oid:
        # Every value has been computed afresh, whatever happened to the old ones.
        fresh = (replace(each, replaced=False, rewritten_by=None) for each in pinned.columns)
        pinned = replace(pinned, columns=tuple(fresh))
    if pair.table and pair.table.dbt:
        # dbt changes an incremental model's column by adding a new one and dropping the old.
        by_name = (replace(each, number=None, written_by=None) for each in pinned.columns)
        pinned = replace(pinned, columns=tuple(by_name))
    findings, result.anchored[pinned.name] = compare_table(
        pinned, live, pinned_tables=pinned_tables, swaps_expected=swaps_expected or pair.is_built
    )
    findings = [finding for finding in findings if not has_caught_up(finding, pinned)]
    return [] if is_routine_swap(findings, pinned, pair.table) else findings


def _upstream_first(pairs: Mapping[TableName, Pair]) -> list[TableName]:
    waiting = {name: pair for name, pair in pairs.items() if pair.is_built}
    ordered = [name for name in pairs if name not in waiting]
    while waiting:
        ready = [name for name, pair in waiting.items() if not waiting.keys() & pair.inputs]
        # Pinned and live definitions together can form a cycle; any order will do for those.
        for name in ready or list(waiting):
            ordered.append(name)
            del waiting[name]
    return ordered


def _cause_in_another_table(
    finding: Finding,
    pairs: Mapping[TableName, Pair],
    by_table: Mapping[TableName, Sequence[Finding]],
) -> Finding | None:
    """A child inherits its parent's changes, and a foreign key falls with what it references."""
    pinned = pairs[finding.table].pinned
    assert pinned

    def change(item: Finding) -> object:
        return item.kind, item.column, item.constraint, item.after

    for parent in reversed(pinned.parents):
        for inherited in by_table.get(parent, ()):
            if change(inherited) == change(finding):
                return inherited
    key = pinned.constraint(finding.constraint) if finding.kind is Kind.CONSTRAINT_DROPPED else None
    if key and key.references and key.references != pinned.name:
        for other in by_table.get(key.references, ()):
            if _takes_away(other, referenced_columns(key), pairs[other.table].pinned):
                return other
    return None


def _takes_away(finding: Finding, key_columns: set[str], pinned: Relation | None) -> bool:
    if finding.kind is Kind.CONSTRAINT_DROPPED and pinned:
        dropped = pinned.constraint(finding.constraint)
        return bool(dropped and dropped.is_key and set(dropped.columns) == key_columns)
    if finding.kind in (Kind.COLUMN_DROPPED, Kind.COLUMN_REPLACED):
        return finding.column in key_columns
    return finding.kind in (Kind.TABLE_DROPPED, Kind.TABLE_REPLACED)
