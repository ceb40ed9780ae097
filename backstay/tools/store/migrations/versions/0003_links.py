"""The links that people make from a registered model to a table."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "links",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("dataset", sa.Text, primary_key=True),
    )
