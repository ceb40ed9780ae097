"""The hash that binds a plan to the schema that it was made for."""

from operator import attrgetter

from backstay.domain.finding import stable_id
from backstay.domain.schema import Expression, Relation

_COLUMN_FACTS = attrgetter(
    "number", "name", "type", "nullable", "collation", "identity", "labels", "domain", "fields"
)


def fingerprint_of(table: Relation | None) -> str:
    """Identity, meaning and dependents. Unlike a scan's fingerprint, it outlasts maintenance."""
    if table is None:
        return "absent"

    def text(expression: Expression | None) -> str | None:
        return expression.text if expression else None

    columns = [(*_COLUMN_FACTS(c), text(c.default), text(c.generated)) for c in table.columns]
    constraints = [(c.name, c.definition.text, c.valid) for c in table.constraints]
    identity = (table.database, table.oid, table.name, table.parents)
    rest = (text(table.view), text(table.partitioning), table.row_security, table.dependents)
    return stable_id(repr((identity, columns, constraints, rest)))
