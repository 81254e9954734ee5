"""Record requests apart from changes, and give each content the range of tickets that pin it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "requests",
        sa.Column("request_id", sa.Text(), primary_key=True),
        sa.Column("session_id", sa.Integer(), primary_key=True),
        sa.Column("time", sa.Float(), nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("change_id", sa.Integer()),
        sa.Column("notes", sa.Text(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("requests_by_change", "requests", ["change_id"])
    op.execute(
        "INSERT OR IGNORE INTO requests SELECT request_id, session_id, time, fingerprint, id, '[]' "
        "FROM changes WHERE request_id IS NOT NULL ORDER BY id"
    )
    op.drop_index("changes_by_request", "changes")
    with op.batch_alter_table("changes", table_kwargs={"sqlite_autoincrement": True}) as changes:
        changes.drop_column("request_id")
        changes.drop_column("fingerprint")
    # With 0, existing content stays pinned by every ticket up to `ticket_id`, as it was.
    op.add_column("contents", sa.Column("first_ticket_id", sa.Integer(), nullable=False, server_default="0"))
