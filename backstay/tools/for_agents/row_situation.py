"""Gather the facts from which the quarantine playbooks make a plan."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from psycopg import sql

from backstay.checks.sql_names import column
from backstay.checks.type_names import is_fractional, is_integer, is_moment, is_zoned
from backstay.domain.contract import References, Rule, Unique
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.finding import Finding
from backstay.domain.health import GoalHealth
from backstay.domain.kind import Kind
from backstay.domain.quarantine import Partition, QuarantinePolicy, SortKey
from backstay.domain.schema import TableName
from backstay.domain.shape import Shape
from backstay.playbooks.rows.playbook import BadRows, RepeatedKeys, RowSituation
from backstay.tools.data_source import DataSource
from backstay.tools.engines import open_own_reader
from backstay.tools.rows import goal_sql, rule_sql, value_sql
from backstay.tools.rows.periods import Timeline, clock_of
from backstay.tools.rows.reader import Reader, Rows


@dataclass(frozen=True)
class QuarantineCriteria:
    """What the contracts say about some findings."""

    findings: tuple[Finding, ...]
    handling: QuarantinePolicy
    # Those whose move is quarantine.
    rules: tuple[tuple[Finding, Rule], ...] = ()
    goals: tuple[tuple[Finding, GoalHealth], ...] = ()
    occasion: str = ""


def situation_in(
    source: DataSource,
    table: TableName,
    criteria: QuarantineCriteria,
    seconds: float,
    *,
    ends_now: bool,
) -> RowSituation:
    try:
        with open_own_reader(source, seconds) as reader:
            found = situation_of(reader, Rows(reader.readable(table.name, table.schema)), criteria)
            return _until_now(reader, found, criteria.handling) if ends_now else found
    except QueryError as error:
        raise UnavailableError(f"No quarantine can be planned: {error}.") from error


def situation_of(reader: Reader, rows: Rows, criteria: QuarantineCriteria) -> RowSituation:
    """Raises QueryError if the table no longer has what the contract names."""
    shape, handling = rows.shape, criteria.handling
    protected = [in_partition(reader, shape, each).as_string() for each in handling.protected]
    situation = RowSituation(
        shape,
        criteria.findings,
        protected=" OR ".join(protected) or None,
        occasion=criteria.occasion,
    )
    if rows.batch:
        within = sql.SQL("{} = {}").format(column(rows.batch[0]), rows.batch[1])
        situation = replace(situation, within=within.as_string())
    for finding, rule in criteria.rules:
        situation = _with_rule(reader, situation, finding, rule)
    for finding, health in criteria.goals:
        timeline = Timeline.of(shape, handling, clock_of(reader.source, handling))
        situation = _with_goal(reader, situation, timeline, finding, health)
    return _with_order(situation, handling) if situation.repeated else situation


def _until_now(reader: Reader, situation: RowSituation, handling: QuarantinePolicy) -> RowSituation:
    """Rows that come later are left to the next plan, so that a running bug cannot outgrow this."""
    if not handling.time_column:
        return situation
    time = column(situation.shape.needed(handling.time_column).name)
    query = sql.SQL("SELECT CAST(max({}) AS text) FROM {}").format(time, sql.SQL(situation.table))
    ((newest,),) = reader.fetch(query)
    within = sql.SQL("({0} <= {1} OR {0} IS NULL)").format(time, newest)
    return replace(situation, within=within.as_string())


def in_partition(reader: Reader, shape: Shape, partition: Partition) -> sql.Composed:
    """A date stands for its whole day, in the origin's zone."""
    field, value = shape.needed(partition.column), partition.value
    own: sql.Composable = column(field.name)
    template = "{} < {}" if partition.is_before else "{} = {}"
    if is_integer(field.type) and not re.fullmatch(r"[+-]?[0-9]+", value):
        raise QueryError(f"{field.name} is {field.type}, and {value!r} is not a whole number")
    if is_fractional(field.type) and not re.fullmatch(r"[+-]?[0-9]*\.?[0-9]+", value):
        raise QueryError(f"{field.name} is {field.type}, and {value!r} is not a number")
    if field.category == "S" and not partition.is_before:
        return sql.Composed([value_sql.is_among(field, [value])])
    if not is_moment(field.type):
        return sql.SQL(template).format(own, value)
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        raise QueryError(f"write the {field.name} {value!r} as YYYY-MM-DD") from None
    if is_zoned(field.type) and not moment.tzinfo:
        own = sql.SQL("({} AT TIME ZONE {})").format(own, reader.source.settings.time_zone)
    if len(value) <= len("YYYY-MM-DD"):
        return sql.SQL(template).format(sql.SQL("CAST({} AS date)").format(own), moment.date())
    return sql.SQL(template).format(own, moment)


def _with_order(known: RowSituation, handling: QuarantinePolicy) -> RowSituation:
    keep, latest = handling.keep, handling.superseded_by
    if not keep and handling.time_column not in (None, latest):
        keep = (SortKey(handling.time_column or ""),)
    return replace(
        known,
        keep=tuple(replace(each, column=known.shape.needed(each.column).name) for each in keep),
        superseded_by=latest and known.shape.needed(latest).name,
    )


def _with_rule(reader: Reader, known: RowSituation, finding: Finding, rule: Rule) -> RowSituation:
    fields = [known.shape.needed(name) for name in rule.columns]
    rule = rule_sql.fitted(reader, Rows(known.shape), rule)
    if isinstance(rule.test, Unique):
        key, has_key = rule_sql.key_of(fields), rule_sql.has_key(rule, fields)
        names = tuple(field.name for field in fields)
        keys = RepeatedKeys(finding, names, key.as_string(), has_key.as_string())
        return replace(known, repeated=(*known.repeated, keys))
    if isinstance(rule.test, References):
        parents = reader.parents(rule.test.table, finding.table, known.shape)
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
    scope = (
        timeline.in_periods(health.periods).as_string() if timeline and health.periods else "true"
    )
    known = replace(
        known,
        periods=tuple(sorted({*known.periods, *health.periods})),
        confidence=min(known.confidence, 1 - (health.score or 0) / 100),
    )
    if goal.kind is Kind.UNIQUENESS:
        fields = [known.shape.needed(name) for name in goal.columns]
        has_key = rule_sql.has_key(None, fields).as_string()
        key = rule_sql.key_of(fields).as_string()
        keys = RepeatedKeys(finding, tuple(field.name for field in fields), key, has_key, scope)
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
