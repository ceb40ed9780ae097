"""Which tables a model reads, by the first kind of evidence that leads to one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from backstay.checks.sql_tree import Node, rewrite, statement_of, walk
from backstay.domain.protection import FoundBy, Level, Uncovered
from backstay.domain.registry import READS_TAG, LoggedDataset, ModelVersion
from backstay.tools.datahub.lineage import Lineage
from backstay.tools.datahub.urns import is_on, short_name
from backstay.workflows.lineage.estate import MLFLOW, Estate


@dataclass
class ModelInputs:
    version: ModelVersion
    found_by: list[FoundBy] = field(default_factory=list)
    # The tables that it reads beyond what DataHub's lineage says.
    tables: list[str] = field(default_factory=list)
    # Logged queries, each with the source that it runs on and the tables that it reads.
    queries: list[tuple[str, Node, list[str]]] = field(default_factory=list)
    gaps: list[Uncovered] = field(default_factory=list)
    # The logged datasets whose names match no table.
    unplaced: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def queried(self) -> list[str]:
        return [urn for *_, tables in self.queries for urn in tables]

    @property
    def datasets(self) -> list[str]:
        return self.tables + self.queried


def find_inputs(
    estate: Estate,
    lineage: Lineage,
    version: ModelVersion,
    links: Collection[str],
    level_of: Callable[[str], Level | None],
) -> ModelInputs:
    """A lineage that only DataHub can watch does not hide other evidence, which may give more."""
    inputs, upstream = ModelInputs(version), lineage.walk(version.urn)
    levels = set(filter(None, map(level_of, upstream)))
    if levels - {Level.CATALOG}:
        inputs.found_by.append(FoundBy.LINEAGE)
    else:
        copies = [urn for urn in upstream if is_on(urn, MLFLOW)]
        for dataset in version.datasets or [LoggedDataset(short_name(urn)) for urn in copies]:
            _place_logged(estate, dataset, inputs)
        inputs.found_by += [FoundBy.LOGGED_DATASET] if inputs.datasets else []
    if version.reads and inputs.found_by:
        inputs.notes.append(
            f"Its tag {READS_TAG} is not used, since {inputs.found_by[0]} comes first. "
            "`backstay link` adds a table."
        )
    elif version.reads:
        for name in version.reads:
            inputs.tables += _one_table(estate, name, f"its tag {READS_TAG} names", inputs)
        inputs.found_by += [FoundBy.TAG] if inputs.tables else []
    if levels == {Level.CATALOG}:
        inputs.found_by.insert(0, FoundBy.LINEAGE)
    inputs.tables += links
    inputs.found_by += [FoundBy.LINK] if links else []
    return inputs


def _place_logged(estate: Estate, dataset: LoggedDataset, inputs: ModelInputs) -> None:
    if dataset.query and _place_query(estate, statement_of(dataset.query), inputs):
        return
    name = dataset.table or dataset.name
    found = estate.tables_called(name)
    # A bare word such as "train" may be a table's name by chance.
    if "." not in name and not dataset.table:
        signature = {column.lower() for column in inputs.version.signature}
        found = [urn for urn in found if signature & estate.warehouse.columns_of(urn)]
    if len(found) == 1:
        inputs.tables += found
    elif found:
        _one_table(estate, name, "its run logged the dataset", inputs)
    else:
        inputs.unplaced.append(name)


def _place_query(estate: Estate, statement: Node, inputs: ModelInputs) -> bool:
    ctes = {node["ctename"] for node in walk(statement) if "ctename" in node}
    placed: list[str] = []
    missed = ModelInputs(inputs.version)

    def qualified(node: Node) -> Node:
        table = node.get("range_var")
        if not table or ("schemaname" not in table and table["relname"] in ctes):
            return node
        name = ".".join(filter(None, [table.get("schemaname"), table["relname"]]))
        found = _one_table(estate, name, "its logged query reads", missed)
        placed.extend(found)
        known = estate.warehouse.tables.get(found[0]) if found else None
        return {"range_var": {**table, "schemaname": known.name.schema}} if known else node

    statement = rewrite(statement, qualified)
    if not placed:
        return False  # It ran on some other system.
    known = estate.warehouse.tables.get(placed[0])
    inputs.queries.append((known.source.name if known else "", statement, placed))
    inputs.gaps += missed.gaps
    return True


def _one_table(estate: Estate, name: str, claim: str, inputs: ModelInputs) -> list[str]:
    """The table of that name. If there is none or several, it notes a gap and gives nothing."""
    found = estate.tables_called(name)
    if len(found) == 1:
        return found
    candidates = " or ".join(map(short_name, found[:5]))
    problem = f"which could be {candidates}" if found else "which no source has"
    reason = f"{claim} {name}, {problem}; name the table with `backstay link`"
    inputs.gaps.append(Uncovered(inputs.version.urn, reason))
    return []
