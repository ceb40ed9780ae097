"""The drift check: pinned relations against live ones, with one finding for each cause."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from backstay.checks.drift.tables import compare_table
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
            result.anchored[name] = pair.live
            result.unchanged.add(name)

    own = []
    by_place = {(f.table, f.kind, f.column): f for f in result.findings}
    for finding in result.findings:
        if origin := _cause_in_another_table(finding, pairs[finding.table].pinned, by_place):
            effects[origin.id] += [Effect(finding.table, finding.kind.replace("_", " "))]
            effects[origin.id] += effects.pop(finding.id, [])
        else:
            own.append(finding)
    result.findings = [replace(f, effects=tuple(dict.fromkeys(effects[f.id]))) for f in own]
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
    finding: Finding,
    pinned: Relation | None,
    by_place: Mapping[tuple[TableName, Kind, str | None], Finding],
) -> Finding | None:
    """A child inherits its parent's changes, and a foreign key falls with what it references."""
    assert pinned
    for parent in reversed(pinned.parents):
        inherited = by_place.get((parent, finding.kind, finding.column))
        if inherited and (inherited.after, inherited.constraint) == (
            finding.after,
            finding.constraint,
        ):
            return inherited
    if finding.kind is Kind.CONSTRAINT_DROPPED:
        for key in pinned.constraints:
            if key.name == finding.constraint and key.references not in (None, pinned.name):
                assert key.references
                return by_place.get((key.references, Kind.TABLE_DROPPED, None)) or by_place.get(
                    (key.references, Kind.TABLE_REPLACED, None)
                )
    return None
