"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _place(*, primary_key: bool) -> list[sa.Column[str]]:
    names = ("source", "schema_name", "table_name")
    return [sa.Column(name, sa.Text, primary_key=primary_key, nullable=False) for name in names]


def _document() -> sa.Column[str]:
    return sa.Column("document", sa.Text, nullable=False)


def _partial_index(name: str, columns: list[str], condition: str, *, unique: bool = False) -> None:
    where = sa.text(condition)
    op.create_index(
        name, "cases", columns, unique=unique, sqlite_where=where, postgresql_where=where
    )


def upgrade() -> None:
    generation = op.create_table("generation", sa.Column("number", sa.BigInteger, nullable=False))
    op.bulk_insert(generation, [{"number": 0}])
    op.create_table("protection_map", sa.Column("id", sa.Integer, primary_key=True), _document())
    op.create_table(
        "baselines",
        *_place(primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("by_hand", sa.Boolean, nullable=False),
        sa.Column("database", sa.Text),
        sa.Column("oid", sa.BigInteger),
        sa.Column("clean_fingerprint", sa.Text),
        sa.Column("clean_at", sa.Text),
        sa.Column("document", sa.Text),
    )
    op.create_table(
        "baseline_versions",
        *_place(primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        _document(),
    )
    op.create_table(
        "cases",
        sa.Column("id", sa.Text, primary_key=True),
        *_place(primary_key=False),
        sa.Column("found_by", sa.Text, nullable=False),
        sa.Column("about", sa.Text, nullable=False),
        sa.Column("opened_at", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("is_current", sa.Boolean, nullable=False),
        sa.Column("incident_pending", sa.Boolean, nullable=False),
        sa.Column("incident_state", sa.Text),
        sa.Column("has_setback", sa.Boolean, nullable=False),
        sa.Column("severity", sa.Integer, nullable=False),
        sa.Column("reach", sa.Integer, nullable=False),
        sa.Column("moved_at", sa.Text, nullable=False),
        sa.Column("entries", sa.Integer, nullable=False),
        sa.Column("told", sa.Integer, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("words", sa.Text, nullable=False),
        _document(),
    )
    place = ["source", "schema_name", "table_name", "found_by", "about"]
    _partial_index("one_current_case_per_table", place, "is_current", unique=True)
    _partial_index("cases_with_pending_incident", ["id"], "incident_pending")
    _partial_index("cases_untold", ["id"], "told < entries")
    op.create_index("cases_by_status", "cases", ["status", "severity", "reach"])
    op.create_index("cases_by_age", "cases", ["opened_at"])
    op.create_table(
        "case_models",
        sa.Column("case_id", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("case_id", sa.Text, nullable=False, index=True),
        _document(),
    )
    op.create_table(
        "repairs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("case_id", sa.Text, nullable=False, index=True),
        *_place(primary_key=False),
        sa.Column("stage", sa.Text, nullable=False, index=True),
        sa.Column("has_thread", sa.Boolean, nullable=False),
        sa.Column("run_at", sa.Text),
        _document(),
    )
    op.create_table(
        "tagged_models",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("tag", sa.Text, primary_key=True),
    )
    op.create_table("schema_edits", sa.Column("id", sa.Integer, primary_key=True), _document())
    op.create_table("scans", sa.Column("source", sa.Text, primary_key=True), _document())
    op.create_table(
        "model_calls",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("at", sa.Text, nullable=False),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("case_id", sa.Text, nullable=False, index=True),
        sa.Column("due_at", sa.Text, index=True),
        _document(),
    )
    op.create_table(
        "reports",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("at", sa.Text, nullable=False, index=True),
        sa.Column("is_scheduled", sa.Boolean, nullable=False),
        sa.Column("exit_code", sa.Integer, nullable=False),
        sa.Column("is_stopped", sa.Boolean, nullable=False),
        sa.Column("headline", sa.Text, nullable=False),
        _document(),
    )
    op.create_table(
        "streaks",
        sa.Column("contract", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        _document(),
    )
    op.create_table(
        "assertions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("contract", sa.Text, nullable=False, index=True),
        sa.Column("pending", sa.Text, index=True),
        _document(),
    )
    op.create_table(
        "batches",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("first_at", sa.Text, nullable=False, index=True),
        sa.Column("is_sound", sa.Boolean, nullable=False),
        _document(),
    )
