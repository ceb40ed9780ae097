"""Goals, quarantine and the report, as a person reads them in a terminal."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from backstay.app.output.terminal import count, duration, show
from backstay.domain.damage import as_percent
from backstay.domain.health import GoalHealth, TableHealth
from backstay.domain.numbers import percent
from backstay.domain.quarantine import RANGES_NAMED, QuarantinedRows
from backstay.domain.ranges import as_text
from backstay.domain.result import Sample
from backstay.tools.rows.mover import HeldRow
from backstay.workflows.reports.scorecard import Scorecard

_COLORS = {"missed": "red", "unchecked": "yellow", "learning": "yellow"}


def tables(found: Iterable[TableHealth]) -> None:
    for table in found:
        when = f", profiled {table.profiled_at:%Y-%m-%d %H:%M} UTC" if table.profiled_at else ""
        show(f"{table.table} in {table.source}{when}", bold=True)
        if table.models:
            show(f"  It feeds {', '.join(table.models)}. {time_of(table)}")
        for note in table.notes:
            show(f"  {note}", "yellow")
        shown: set[str] = set()
        for each in table.listed:
            _goal(each, shown)
        for line in table.summaries:
            show(f"  {line}")
        if table.case:
            show(f"  Details: backstay cases show {table.case}")


def time_of(table: TableHealth) -> str:
    advice = " To choose another, use `backstay protect --time`." if table.is_time_inferred else ""
    return table.time_note + advice


def _goal(health: GoalHealth, shown: set[str]) -> None:
    goal, score = health.goal, "" if health.score is None else f"{health.score}/100"
    facts = f" ({health.severity}{', invariant' * goal.is_invariant})"
    facts *= health.is_missed or not goal.is_inferred
    show(f"  {health.standing:<10} {score:>7}  {goal.name}{facts}", _COLORS.get(health.standing))
    for damage in health.damage:
        if str(damage) not in shown:
            shown.add(str(damage))
            show(f"{'':<24}{damage}", bold=True)
        elif (part := damage.parts.get(", ".join(goal.columns))) is not None:
            whose = f"of the predictions of {damage.model}"
            show(f"{'':<24}By itself, this column changes {as_percent(part)} {whose}.")
    for line in health.origin.summary(with_values=True) if health.origin else ():
        show(f"{'':<24}{line}", bold=True)
    for signal in health.signals:
        show(f"{'':<24}{signal.text}{f' [{signal.value!r}]' * (signal.value is not None)}")
    for line in health.remarks:
        show(f"{'':<24}{line}")


def quarantined_rows(found: Iterable[QuarantinedRows]) -> None:
    for each in found:
        is_overdue = each.is_overdue(datetime.now(UTC))
        due = f", review by {each.review_by:%Y-%m-%d}" if each.held else ""
        show(
            f"{each.id}  {'overdue' if is_overdue else each.state:<11} {each.held:,} of "
            f"{count(each.rows, 'row')} held in {each.quarantine_table} ({each.playbook}){due}",
            "red" if is_overdue else None,
        )


def quarantined(found: QuarantinedRows, rows: Sequence[HeldRow], next_page: int | None) -> None:
    quarantined_rows([found])
    for transfer in found.history:
        show(f"  {transfer.at:%Y-%m-%d %H:%M} UTC: {transfer}")
        if len(transfer.ranges) > RANGES_NAMED:
            show(f"    In full, rows {as_text(transfer.ranges)}")
        if transfer.correction:
            show(transfer.correction.strip(), "cyan")
    for row in rows:
        show(f"{row.number:>6}  {row.reason}: {Sample({}, row.values)}")
    if next_page:
        show(f"For more rows, add --page {next_page}.")


def scorecard(found: Scorecard) -> None:
    show("Goals", bold=True)
    tables(found.tables)
    if not found.tables:
        show("None has been checked. Protect a model or declare goals, and run `backstay sense`.")
    show("\nQuarantine", bold=True)
    quarantined_rows(found.backlog)
    show(
        f"{count(found.rows_held, 'row')} in quarantine. Quarantine batches: "
        f"{len(found.backlog):,}, of which {len(found.overdue):,} overdue."
    )
    show(f"\nThe last {count(found.days, 'day')}", bold=True)
    if found.median_containment is not None:
        times = map(duration, (found.median_containment, max(found.containments)))
        show("From violation to containment: median {}, longest {}.".format(*times))
    show(f"Escaped incidents: {len(found.escapes):,}.")
    for escape in found.escapes:
        show(f"  {escape.at:%Y-%m-%d} {escape.table}, by {escape.actor}: {escape.reason}")
    load = found.supervision
    show(
        f"Supervision: {count(load.decisions, 'decision')} by people ({load.decisions_a_week:.1f} "
        f"a week), and {count(load.cases_waiting, 'case')} waiting for one."
    )
    for each in found.records:
        show(
            f"  {each.table}, {each.playbook}: {each.upheld} of {each.actions} upheld "
            f"({percent(each.upheld, each.actions)}), {each.unasked} unasked"
        )
    for promotion in found.promotions:
        show(promotion, "green")
