"""Carry a model's signature upstream, to the columns that it can depend on."""

from collections.abc import Callable, Collection, Iterable

from backstay.tools.datahub.lineage import Field
from backstay.workflows.lineage.model_inputs import ModelInputs
from backstay.workflows.lineage.warehouse import Definition, Warehouse

# By dataset: lower-cased column names, or None for "any of them".
Needs = dict[str, set[str] | None]


def first_columns(
    inputs: ModelInputs, direct: Iterable[str], warehouse: Warehouse, unrenamed: Collection[str]
) -> tuple[Needs, set[Field]]:
    """What a model needs of the tables that it reads itself, and the columns that are its inputs.

    `unrenamed` holds the tables whose columns reach the model under their own names.
    """
    signature = {name.lower() for name in inputs.version.signature}
    needs: Needs = {}
    features: set[Field] = set()
    for source, statement, tables in inputs.queries:
        query = warehouse.traced(source, [statement])
        outputs = signature if signature and signature <= query.columns.keys() else None
        _add_inputs(needs, tables, query, outputs)
        for name in query.columns.keys() & (signature or query.columns):
            features |= query.columns[name]
    for urn in direct:
        if urn in unrenamed:
            is_known = urn in warehouse.tables
            found = signature & warehouse.columns_of(urn) if is_known else signature
            features |= {(urn, name) for name in found}
            # An input that is not a column may be computed from any column, or joined on any.
            _add(needs, urn, found if is_known and found and found == signature else None)
        elif urn not in inputs.queried:
            _add(needs, urn, None)
    return needs, features


def add_upstream_needs(
    needs: Needs,
    inputs_of: Callable[[str], Iterable[str]],
    definition_of: Callable[[str], Definition],
) -> None:
    queue = list(needs)
    while queue:
        urn = queue.pop()
        queue += _add_inputs(needs, [urn, *inputs_of(urn)], definition_of(urn), needs[urn], urn)


def _add_inputs(
    needs: Needs, tables: Iterable[str], query: Definition, outputs: set[str] | None, own: str = ""
) -> list[str]:
    """Adds what these outputs of a query need of its tables. Gives the tables whose needs grew."""
    wanted = query.columns.keys() if outputs is None else outputs
    if not (query.is_complete and wanted <= query.columns.keys()):
        return [table for table in tables if table != own and _add(needs, table, None)]
    fields = query.rows.union(*(query.columns[name] for name in wanted))

    def columns_in(table: str) -> set[str] | None:
        is_traced = table == own or table in query.tables
        return {column for urn, column in fields if urn == table} if is_traced else None

    return [table for table in tables if _add(needs, table, columns_in(table))]


def _add(needs: Needs, table: str, columns: set[str] | None) -> bool:
    before = needs.get(table, set())
    after = None if before is None or columns is None else before | columns
    has_grown = table not in needs or after != before
    needs[table] = after
    return has_grown
