"""Carry a model's signature upstream, to the columns that it can depend on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from backstay.tools.datahub.lineage import Field
from backstay.workflows.lineage.model_inputs import ModelInputs
from backstay.workflows.lineage.warehouse import Definition, Warehouse

# By dataset: lower-cased column names, or None for "any of them".
Needs = dict[str, set[str] | None]


@dataclass
class FirstColumns:
    """What a model takes from the tables that it reads itself."""

    needs: Needs = field(default_factory=dict)
    # The columns whose values become its inputs.
    features: set[Field] = field(default_factory=set)


def first_columns(
    inputs: ModelInputs,
    direct: Iterable[str],
    warehouse: Warehouse,
    is_plain: Callable[[str], bool],
) -> FirstColumns:
    """`is_plain` is true of a table whose columns reach the model under their own names."""
    signature, first = {name.lower() for name in inputs.version.signature}, FirstColumns()
    queried = set()
    for source, statement, tables in inputs.queries:
        query = warehouse.traced(source, [statement])
        outputs = signature if query and signature and signature <= query.columns.keys() else None
        _add_inputs(first.needs, tables, query, outputs)
        for name in (signature or query.columns.keys()) & query.columns.keys() if query else ():
            first.features |= query.columns[name] if query else set()
        queried.update(tables)
    for urn in direct:
        if urn in queried and not is_plain(urn):
            continue
        table = warehouse.tables.get(urn)
        columns = {name.lower() for name in table.columns} if table else signature
        found = signature & columns if is_plain(urn) else set()
        first.features |= {(urn, name) for name in found}
        # An input that is no column is computed from any of them, or joined on by any.
        _add(first.needs, urn, found if table and found and found == signature else None)
    return first


def column_needs(
    first: Needs,
    inputs_of: Callable[[str], Iterable[str]],
    definition_of: Callable[[str], Definition | None],
) -> Needs:
    needs: Needs = dict(first)
    queue = list(needs)
    while queue:
        urn = queue.pop()
        queue += _add_inputs(needs, [urn, *inputs_of(urn)], definition_of(urn), needs[urn], urn)
    return needs


def _add_inputs(
    needs: Needs,
    tables: Iterable[str],
    query: Definition | None,
    outputs: set[str] | None,
    own: str | None = None,
) -> list[str]:
    """Adds what these outputs of a query need of its tables. Gives those whose needs grew."""
    if query and not (query.is_complete and (outputs or set()) <= query.columns.keys()):
        query = None
    fields = set(query.rows) if query else set()
    for name in (query.columns if outputs is None else outputs) if query else ():
        fields |= query.columns[name] if query else set()

    def of(table: str) -> set[str] | None:
        is_known = table == own or (query and table in query.tables)
        return {column for urn, column in fields if urn == table} if is_known else None

    return [table for table in tables if _add(needs, table, of(table))]


def _add(needs: Needs, table: str, columns: set[str] | None) -> bool:
    before = needs.get(table, set())
    after = None if before is None or columns is None else before | columns
    has_grown = table not in needs or after != before
    needs[table] = after
    return has_grown
