"""Gather the facts from which the quarantine playbooks make a plan, and prove it on the rows."""

from dataclasses import dataclass, replace

from psycopg import sql

from backstay.domain.contract import Refers, Rule, Unique
from backstay.domain.errors import RefusedError
from backstay.domain.finding import Finding, Kind
from backstay.domain.goal import GoalHealth
from backstay.domain.plan import Plan, Violation
from backstay.domain.quarantine import Handling, Order, Partition, sibling_of
from backstay.domain.shape import Shape
from backstay.playbooks.rows.playbook import BadRows, RepeatedKeys, RowSituation
from backstay.tools import goal_sql, rule_sql
from backstay.tools.mover import Mover
from backstay.tools.periods import Timeline, clock_of, field_in
from backstay.tools.reader import Reader, Rows, column


@dataclass(frozen=True)
class Grounds:
    """What the contracts say about some findings."""

    findings: tuple[Finding, ...]
    handling: Handling
    # Those whose move is quarantine.
    rules: tuple[tuple[Finding, Rule], ...] = ()
    goals: tuple[tuple[Finding, GoalHealth], ...] = ()
    occasion: str = ""


def situation_of(reader: Reader, rows: Rows, grounds: Grounds) -> RowSituation:
    """Raises QueryError if the table no longer has what the contract names."""
    shape, handling = rows.shape, grounds.handling
    keep = handling.keep
    if handling.time_column and not (keep or handling.superseded_by):
        keep = (Order(handling.time_column),)
    protected = [in_partition(shape, each).as_string() for each in handling.protected]
    situation = RowSituation(
        shape,
        grounds.findings,
        keep=tuple(replace(each, column=field_in(shape, each.column).name) for each in keep),
        superseded_by=handling.superseded_by and field_in(shape, handling.superseded_by).name,
        within=in_partition(shape, Partition(*rows.batch)).as_string() if rows.batch else "true",
        protected=" OR ".join(protected) or None,
        occasion=grounds.occasion,
    )
    for finding, rule in grounds.rules:
        situation = _with_rule(reader, situation, finding, rule)
    for finding, health in grounds.goals:
        timeline = Timeline.of(shape, handling, clock_of(reader.source, handling))
        situation = _with_goal(reader, situation, timeline, finding, health)
    return situation


def in_partition(shape: Shape, partition: Partition) -> sql.Composed:
    value = column(field_in(shape, partition.column).name)
    return sql.SQL("{} < {}" if partition.is_before else "{} = {}").format(value, partition.value)


def prove(mover: Mover, plan: Plan) -> Plan:
    """The plan with its rows counted, its hazards, and any reason to veto it."""
    if not plan.selection:
        return plan
    try:
        found = mover.preview(plan.selection)
    except RefusedError as error:
        return replace(plan, violations=(Violation("selection", str(error)),))
    selection = found.selection
    if not selection.rows:
        return replace(plan, violations=(Violation("no_rows", "It finds no row to move."),))
    rehearsal = (
        f"Counted on the live table: {selection.rows:,} of {selection.total:,} rows would move to "
        f"{sibling_of(selection.table)}."
    )
    return replace(plan, selection=selection, hazards=found.hazards, rehearsal=rehearsal)


def _with_rule(reader: Reader, known: RowSituation, finding: Finding, rule: Rule) -> RowSituation:
    fields = [field_in(known.shape, name) for name in rule.columns]
    if isinstance(rule.test, Unique):
        keys = RepeatedKeys(
            finding, tuple(f.name for f in fields), rule_sql.has_key(rule, fields).as_string()
        )
        return replace(known, repeated=(*known.repeated, keys))
    if isinstance(rule.test, Refers):
        parents = [reader.readable(rule.test.table, finding.table.schema)]
        # A row may refer to another of its own batch.
        parents += [known.shape] if parents[0].name == finding.table != known.shape.name else []
        breach = rule_sql.orphans(rule, fields, parents, list(rule.test.columns), "parent")
    else:
        breach = rule_sql.breach_of(rule, fields[0])
    return _with_breach(known, finding, breach, "true")


def _with_goal(
    reader: Reader,
    known: RowSituation,
    timeline: Timeline | None,
    finding: Finding,
    health: GoalHealth,
) -> RowSituation:
    goal = health.goal
    if not (health.has_excess and (timeline or goal.counts_bad_rows)):
        return known
    scope = timeline.in_periods(health.periods).as_string() if timeline else "true"
    known = replace(
        known,
        periods=tuple(sorted({*known.periods, *health.periods})),
        confidence=min(known.confidence, 1 - (health.score or 0) / 100),
    )
    if goal.kind is Kind.UNIQUENESS:
        fields = [field_in(known.shape, name) for name in goal.columns]
        has_key = rule_sql.has_key(None, fields).as_string()
        keys = RepeatedKeys(finding, tuple(field.name for field in fields), has_key, scope)
        return replace(known, repeated=(*known.repeated, keys))
    if goal.counts_bad_rows:
        breach = goal_sql.breach_of(reader, known.shape, goal, "parent")
        return _with_breach(known, finding, breach, scope)
    return replace(known, partitions=(*known.partitions, BadRows(finding, scope)))


def _with_breach(
    known: RowSituation, finding: Finding, breach: rule_sql.Breach, scope: str
) -> RowSituation:
    join = breach.join.as_string() if breach.join else ""
    rows = BadRows(finding, f"{breach.condition.as_string()} AND {scope}", join)
    return replace(known, bad_rows=(*known.bad_rows, rows))
