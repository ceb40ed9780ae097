"""Which plans are adaptations that have not ended, or online repairs that are partly done."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    column = sa.Column("is_followed", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("repairs", column)
    op.create_index("ix_repairs_is_followed", "repairs", ["is_followed"])
