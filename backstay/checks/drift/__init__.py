"""The drift check: pinned relations against live ones, with one finding for each cause."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from backstay.checks.drift.constraints import referenced_columns
from backstay.checks.drift.tables import compare_table, with_known_dependents
from backstay.checks.drift.views import Ripple, compare_view, felt_by, ripples_of
from backstay.domain.finding import Effect, Finding, Kind
from backstay.domain.schema import Relation, TableName


@dataclass(frozen=True)
class Pair:
    # None for a view that is seen for the first time.
    pinned: Relation | None
    live: Relation | None
    # Raw sources that lineage places upstream, perhaps through tables that are not watched.
    fed_by: tuple[TableName, ...] = ()

    @property
    def inputs(self) -> list[TableName]:
        reads = [table for side in (self.pinned, self.live) if side for table in side.reads]
        return list(dict.fromkeys([*reads, *self.fed_by]))


@dataclass
class Comparison:
    findings: list[Finding] = field(default_factory=list)
    # Each pinned relation with fresh physical markers. Its meaning has not moved.
    anchored: dict[TableName, Relation] = field(default_factory=dict)
    unchanged: set[TableName] = field(default_factory=set)


def compare(
    pairs: Mapping[TableName, Pair], swaps_expected: Callable[[TableName], bool] = lambda _: False
) -> Comparison:
    result = Comparison()
    ripples: dict[TableName, Sequence[Ripple]] = {}
    pinned_tables = {
        p.live.name: name for name, p in pairs.items() if p.live and p.live.name != name
    }
    replaced = set()
    for name, pair in pairs.items():
        if pair.pinned is None or pair.pinned.view:
            continue
        findings, result.anchored[name] = compare_table(
            pair.pinned, pair.live, pinned_tables=pinned_tables, swaps_expected=swaps_expected(name)
        )
        result.findings += findings
        ripples[name] = ripples_of(findings, pair.pinned, pair.live)
        if not findings:
            result.unchanged.add(name)
        if pair.live and pair.live.oid != pair.pinned.oid:
            replaced.add(name)

    effects: dict[str, list[Effect]] = defaultdict(list)
    for name in _views_upstream_first(pairs):
        pair = pairs[name]
        upstream = [ripple for table in pair.inputs for ripple in ripples.get(table, ())]
        if pair.pinned is None:
            # Pinned now, a view over drifted columns would keep the drift as its baseline.
            felt = felt_by([r for r in upstream if r.kind is not Kind.COLUMN_ADDED], pair.live)
            ripples[name] = [Ripple(ripple.finding, Kind.TABLE_REPLACED) for ripple in felt]
            if pair.live and not felt:
                result.anchored[name] = pair.live
                result.unchanged.add(name)
            continue
        view = compare_view(
            pair.pinned, pair.live, upstream, pinned_tables=pinned_tables, replaced=replaced
        )
        ripples[name] = view.ripples
        for cause in view.causes:
            effects[cause].append(Effect(name, f"view {view.change}"))
        if view.finding:
            result.findings.append(view.finding)
        elif pair.live and not view.causes:
            result.anchored[name] = with_known_dependents(pair.live, pair.pinned)
            result.unchanged.add(name)

    own = []
    by_table: dict[TableName, list[Finding]] = defaultdict(list)
    for finding in result.findings:
        by_table[finding.table].append(finding)
    for finding in result.findings:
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


def _views_upstream_first(pairs: Mapping[TableName, Pair]) -> list[TableName]:
    waiting = {name: pair for name, pair in pairs.items() if not pair.pinned or pair.pinned.view}
    ordered = []
    while waiting:
        ready = [name for name, pair in waiting.items() if not waiting.keys() & pair.inputs]
        # Pinned and live definitions together can form a cycle; any order will do for those.
        for name in ready or list(waiting):
            ordered.append(name)
            del waiting[name]
    return ordered


def _cause_in_another_table(
    finding: Finding, pairs: Mapping[TableName, Pair], by_table: Mapping[TableName, list[Finding]]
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
