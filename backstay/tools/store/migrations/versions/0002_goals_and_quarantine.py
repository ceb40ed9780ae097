"""Goals, batches in quarantine, and escaped incidents."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _text(name: str, *, index: bool = False) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=False, index=index)


def upgrade() -> None:
    op.create_table(
        "goals",
        sa.Column("id", sa.Text, primary_key=True),
        _text("document"),
        sa.Column("series", sa.Text),
    )
    op.create_table(
        "holdings",
        sa.Column("id", sa.Text, primary_key=True),
        *map(_text, ("source", "schema_name", "table_name")),
        _text("at", index=True),
        _text("state", index=True),
        _text("document"),
    )
    op.create_table(
        "escapes", sa.Column("id", sa.Integer, primary_key=True), _text("at"), _text("document")
    )
