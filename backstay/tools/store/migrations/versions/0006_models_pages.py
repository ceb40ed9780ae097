"""What the pages about models and tables find their records by. No document is changed."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_MACHINES = {"backstay", "Detector", "RootCauseAnalyst", "ImpactAssessor", "FixAuthor", "Reviewer"}
_EFFECTS = {"applied", "investigating", "overruled", "quarantined", "reinstated", "corrected"}
_EFFECTS |= {"disposed of"}
_ROWS_AT_ONCE = 200


def upgrade() -> None:
    damages = op.create_table(
        "case_damages",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("case_id", sa.Text, primary_key=True, index=True),
        sa.Column("changed", sa.Float),
    )
    decisions = op.create_table(
        "case_decisions",
        sa.Column("case_id", sa.Text, primary_key=True),
        sa.Column("entry", sa.Integer, primary_key=True),
        sa.Column("at", sa.Text, nullable=False),
    )
    texts = "case_id", "source", "schema_name", "table_name", "playbooks"
    outcomes = op.create_table(
        "plan_outcomes",
        sa.Column("plan_id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_upheld", "is_unasked")),
    )
    op.create_table(
        "backtests",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_index("cases_by_table", "cases", ["source", "schema_name", "table_name"])
    op.add_column("goals", sa.Column("standing", sa.Text))
    connection = op.get_bind()
    add_words = sa.text("UPDATE cases SET words = words || :more WHERE id = :id")
    for case_id, case in _documents("cases"):
        connection.execute(add_words, {"id": case_id, "more": _more_words(case)})
        for table, rows in ((damages, _damages(case)), (decisions, _decisions(case))):
            if found := [row | {"case_id": case_id} for row in rows]:
                connection.execute(table.insert(), found)
    for plan_id, repair in _documents("repairs"):
        if outcome := _outcome(repair):
            connection.execute(outcomes.insert(), outcome | {"plan_id": plan_id})
    set_standing = sa.text("UPDATE goals SET standing = :standing WHERE id = :id")
    for key, health in _documents("goals"):
        connection.execute(set_standing, {"id": key, "standing": _standing(health)})


def _documents(table: str) -> Iterator[tuple[str, Any]]:
    query = sa.text(f"SELECT id, document FROM {table} WHERE id > :last ORDER BY id LIMIT :most")
    last = ""
    while rows := op.get_bind().execute(query, {"last": last, "most": _ROWS_AT_ONCE}).all():
        yield from ((key, json.loads(document)) for key, document in rows)
        last = rows[-1][0]


def _findings(case: Any) -> list[Any]:
    return [each for part in (case, *case.get("symptoms", ())) for each in part["findings"]]


def _more_words(case: Any) -> str:
    words = [entry[key] for entry in case.get("history", ()) for key in ("action", "reason")]
    words += [finding["kind"] for finding in _findings(case)]
    for origin in filter(
        None, [case.get("drift_origin"), *(f.get("origin") for f in _findings(case))]
    ):
        table = "{schema}.{name}".format(**origin["table"])
        words += [table, f"{table}.{origin['column']}" if origin["column"] else table]
    words += case.get("investigation", {}).get("plan", {}).get("playbooks", ())
    return " ".join(["", *dict.fromkeys(words), ""]).casefold().replace("\0", " ")


def _damages(case: Any) -> Iterator[dict[str, Any]]:
    findings = _findings(case)
    faults = [d for f in findings if not f.get("is_natural") for d in f.get("damage", ())]
    found = [*case.get("drift_damage", ()), *faults]
    found = found or [d for f in findings for d in f.get("damage", ())]
    for name in {model["name"] for finding in findings for model in finding.get("models", ())}:
        shares = [d["changed"] for d in found if d["model"] == name and "changed" in d]
        yield {"model": name, "changed": max(shares, default=None)}


def _decisions(case: Any) -> Iterator[dict[str, Any]]:
    for number, entry in enumerate(case.get("history", ())):
        if entry["actor"] not in _MACHINES and entry["action"] not in _EFFECTS:
            at = datetime.fromisoformat(entry["at"]).astimezone(UTC)
            yield {"entry": number, "at": at.isoformat(timespec="microseconds")}


def _outcome(repair: Any) -> dict[str, Any] | None:
    stage, plan, table = repair.get("stage"), repair["plan"], repair["pinned"]["name"]
    has_run = stage in ("applied", "undone") and not plan.get("selection", {}).get("rows")
    if not (has_run or stage == "rejected"):
        return None
    return {
        "case_id": repair["case"],
        "source": repair["source"],
        "schema_name": table["schema"],
        "table_name": table["name"],
        "playbooks": "+".join(plan["playbooks"]),
        "is_upheld": stage == "applied",
        "is_unasked": any(each["actor"] == "backstay" for each in repair.get("decisions", ())[-1:]),
    }


def _standing(health: Any) -> str | None:
    if not (goals := health.get("goals")):
        return None
    is_missed = any(each["score"] is not None and each["score"] <= 50 for each in goals)
    table = health["table"]
    return f"{int(not is_missed)} {health['source']} {table['schema']}.{table['name']}"
