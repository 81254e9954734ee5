"""Record where each session works, and whether its conversation has ended."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("sessions", sa.Column("root", sa.LargeBinary()))
    op.add_column("sessions", sa.Column("ended", sa.Boolean(), nullable=False, server_default="0"))
