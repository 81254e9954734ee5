"""Add parent sessions, the uncertain mark of entries, and the details of running commands."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("parent_id", sa.Integer()))
    op.create_index(
        "sessions_by_parent", "sessions", ["parent_id"], sqlite_where=sa.text("parent_id IS NOT NULL")
    )
    op.add_column("entries", sa.Column("uncertain", sa.Boolean(), nullable=False, server_default="0"))
    op.execute("UPDATE entries SET uncertain = 1 WHERE change_id IN (SELECT id FROM changes WHERE uncertain)")
    op.add_column("commands", sa.Column("details", sa.Text()))
