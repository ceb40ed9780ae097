"""The rows that count against a goal, as SQL on a live table."""

from backstay.domain.contract import Clause, Filled, Rule
from backstay.domain.finding import Kind
from backstay.domain.goal import Goal
from backstay.domain.shape import Shape
from backstay.tools.rows import rule_sql
from backstay.tools.rows.reader import Reader


def breach_of(reader: Reader, shape: Shape, goal: Goal, alias: str) -> rule_sql.Breach:
    """For completeness and consistency, which mean what the rules of their kind do."""
    fields = [shape.needed(name) for name in goal.columns]
    rule = Rule(goal.kind, goal.name, Clause("", 0), Filled(), goal.columns)
    if goal.kind is Kind.COMPLETENESS:
        return rule_sql.breach_of(rule, fields[0])
    assert goal.related_table
    parent = reader.readable(goal.related_table, shape.name.schema)
    return rule_sql.orphans(rule, fields, [parent], list(goal.related_columns), alias)
