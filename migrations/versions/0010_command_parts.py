"""Link the changes of one command, and drop the flag that marked overlapping commands."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("changes", sa.Column("first_part_id", sa.Integer()))
    with op.batch_alter_table("commands") as commands:
        commands.drop_column("overlapped")
