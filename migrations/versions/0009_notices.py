"""Add the notice state of sessions, people's reservations, and several reservations of one path."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "notices",
        sa.Column("session_id", sa.Integer(), primary_key=True),
        sa.Column("watermark", sa.Integer(), nullable=False),
        sa.Column("own_watermark", sa.Integer(), nullable=False),
        sa.Column("pending", sa.Text(), nullable=False),
    )
    op.rename_table("reservations", "old_reservations")
    op.create_table(
        "reservations",
        sa.Column("path", sa.LargeBinary(), primary_key=True),
        sa.Column("session_id", sa.Integer(), primary_key=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("expires", sa.Float(), nullable=False),
        sa.Column("is_personal", sa.Boolean(), nullable=False),
        sa.Column("conversation_id", sa.Integer()),
    )
    op.execute("INSERT INTO reservations SELECT *, 0, NULL FROM old_reservations")
    op.drop_table("old_reservations")
