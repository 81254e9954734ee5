"""Add the table of git refs that a change moved or deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "ref_changes",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("change_id", sa.Integer(), nullable=False),
        sa.Column("git_directory", sa.LargeBinary(), nullable=False),
        sa.Column("ref", sa.LargeBinary(), nullable=False),
        sa.Column("old_id", sa.Text(), nullable=False),
        sa.Column("new_id", sa.Text()),
        sa.Column("is_fast_forward", sa.Boolean(), nullable=False),
    )
    op.create_index("ref_changes_by_change", "ref_changes", ["change_id"])
