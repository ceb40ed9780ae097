"""The tables behind some models as a graph, laid out from the raw tables on the left."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from backstay.domain.protection import Model, ProtectedTable, ProtectionMap
from backstay.domain.schema import TableName

Place = tuple[str, TableName]
# A model is known by its URN. The third form stands for the folded tables behind a node.
Key = Place | str | tuple["Key"]
Edges = dict[Key, list[Key]]

# With more nodes than this, the sound tables that are furthest from the model are folded.
_MOST_NODES = 24


@dataclass(frozen=True)
class Node:
    table: ProtectedTable | None = None
    model: Model | None = None
    # The number of tables that it stands for, if it is neither.
    folded: int = 0
    # The id of a case whose change starts here.
    case: str | None = None
    # The change starts here or comes through here.
    is_broken: bool = False
    column: int = 0
    row: float = 0


@dataclass(frozen=True)
class Graph:
    # By column, and then by row.
    nodes: tuple[Node, ...]
    # Each from a node to one that reads it.
    edges: tuple[tuple[Node, Node], ...]

    @property
    def columns(self) -> int:
        return max(node.column for node in self.nodes) + 1

    @property
    def rows(self) -> float:
        return max(node.row for node in self.nodes) + 1


def lineage_graph(
    protection: ProtectionMap,
    models: Sequence[Model],
    starts: Mapping[Place, str],
    *,
    only_broken: bool = False,
    folds: bool = True,
) -> Graph:
    """`starts` gives the id of the case for each table in which a change starts."""
    nodes: dict[Key, Node] = {model.urn: Node(model=model) for model in models}
    readers: Edges = defaultdict(list)
    for model in models:
        for table, reader in _edges(protection, model):
            place = table.source, table.name
            nodes[place] = Node(table, case=starts.get(place))
            readers[place] += [reader] * (reader not in readers[place])
    broken = _reached([place for place in starts if place in nodes], readers)
    nodes = {key: replace(node, is_broken=key in broken) for key, node in nodes.items()}
    ends = [model.urn for model in models]
    kept = broken | set(ends) if only_broken else set(nodes)
    order = _readers_first(
        {key: [r for r in readers[key] if r in kept] for key in nodes if key in kept}
    )
    if folds and len(order) > _MOST_NODES:
        order = _folded(order, nodes, broken | set(ends))
    return _laid_out(order, nodes)


def _edges(protection: ProtectionMap, model: Model) -> Iterable[tuple[ProtectedTable, Key]]:
    own = protection.tables_of(model.urn)
    by_place = {(table.source, table.name): table for table, _ in own}
    by_step = {route.path[0]: (t.source, t.name) for t, route in own if route.path}
    for table, route in own:
        feeds = (by_place.get((table.source, name)) for name in table.fed_by)
        yield from ((each, (table.source, table.name)) for each in feeds if each)
        # Its path also leads into other sources, and through datasets that are not watched.
        later = (by_step[step] for step in route.path[1:] if step in by_step)
        yield table, model.urn if route.is_direct else next(later, model.urn)


def _reached(starts: Iterable[Key], edges: Mapping[Key, Sequence[Key]]) -> set[Key]:
    found, waiting = set[Key](), list(starts)
    while waiting:
        if (key := waiting.pop()) not in found:
            found.add(key)
            waiting += edges.get(key, ())
    return found


def _readers_first(readers: Edges) -> Edges:
    """A catalog's lineage may have a circle, of which one edge is then left out."""
    while True:
        try:
            return {key: readers[key] for key in TopologicalSorter(readers).static_order()}
        except CycleError as error:
            reader, table = error.args[1][:2]
            readers[table].remove(reader)


def _folded(readers: Edges, nodes: dict[Key, Node], needed: Collection[Key]) -> Edges:
    """Keeps the needed nodes, and then those nearest to a model. Adds the folds to `nodes`."""
    spare = [key for key in readers if key not in needed]
    kept = {*needed, *spare[: max(_MOST_NODES // 2 - len(needed), 0)]}
    shown: Edges = {}
    behind: dict[Key, Key] = {}
    for key, own in readers.items():
        if key in kept or not own:
            shown[key] = [reader for reader in own if reader in shown]
            continue
        behind[key] = behind.get(own[0], own[0])
        shown[fold := (behind[key],)] = [behind[key]]
        nodes[fold] = Node(folded=nodes.get(fold, Node()).folded + 1)
    return shown


def _laid_out(readers: Edges, nodes: Mapping[Key, Node]) -> Graph:
    """As a tree, in which each node hangs from its nearest reader. So no two nodes overlap."""
    depth: dict[Key, int] = {}
    feeds: Edges = defaultdict(list)
    for key, own in readers.items():
        depth[key] = max((depth[reader] + 1 for reader in own), default=0)
        if own:
            feeds[max(own, key=depth.__getitem__)].append(key)
    height: dict[Key, int] = {}
    for key in reversed(readers):
        height[key] = sum(height[each] for each in feeds[key]) or 1
    top, free, placed, last = dict[Key, int](), 0, {}, max(depth.values())
    for key, own in readers.items():
        if not own:
            top[key], free = free, free + height[key]
        row = top[key]
        for each in sorted(feeds[key], key=lambda each: not nodes[each].is_broken):
            top[each], row = row, row + height[each]
        middle = top[key] + min(height[key] - 1, 6) / 2  # A tall graph's model stays in view.
        placed[key] = replace(nodes[key], column=last - depth[key], row=middle)
    edges = tuple((placed[key], placed[reader]) for key, own in readers.items() for reader in own)
    return Graph(tuple(sorted(placed.values(), key=lambda node: (node.column, node.row))), edges)
