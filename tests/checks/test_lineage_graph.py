from dataclasses import replace

from backstay.checks.lineage_graph import lineage_graph
from backstay.domain.protection import ProtectionMap
from tests.support import crowd

MODEL = crowd.model(0)


def drawn(readers, starts=(), fed_by=None, **options):
    """`readers` gives, for each table's number, that of the table that reads it."""
    tables = [crowd.table(number, [MODEL], reader) for number, reader in readers.items()]
    for number, sources in (fed_by or {}).items():
        tables[number] = replace(tables[number], fed_by=tuple(tables[n].name for n in sources))
    protection = ProtectionMap(None, (MODEL,), tuple(tables))
    cases = {(crowd.SOURCE, tables[number].name): "case" for number in starts}
    return lineage_graph(protection, [MODEL], cases, **options)


def names(nodes):
    return {node.table.name.name if node.table else "model" for node in nodes}


def test_a_change_breaks_every_way_to_the_model_and_nothing_beside_them():
    diamond = {0: None, 1: 0, 2: 0, 3: 1, 4: 0}
    graph = drawn(diamond, starts=[3], fed_by={2: [3]})
    assert names(n for n in graph.nodes if n.is_broken) == {"t3", "t1", "t2", "t0", "model"}
    assert all(table.column < reader.column for table, reader in graph.edges)
    assert names(drawn(diamond, [3], only_broken=True).nodes) == {"t3", "t1", "t0", "model"}


def test_a_circle_in_the_catalog_loses_one_edge_and_no_table():
    graph = drawn({0: None, 1: 0, 2: 1}, fed_by={2: [0, 2]})
    assert names(graph.nodes) == {"t0", "t1", "t2", "model"}
    assert len({(node.column, node.row) for node in graph.nodes}) == 4


def test_a_large_graph_keeps_its_broken_path_and_counts_what_it_folds():
    graph = drawn({n: (n - 1) // 3 if n else None for n in range(200)}, starts=[199])
    assert len(graph.nodes) < 25
    assert sum(node.folded or 1 for node in graph.nodes) == 201
    assert names(n for n in graph.nodes if n.is_broken) >= {"t199", "t66", "t21", "t6", "t1", "t0"}
