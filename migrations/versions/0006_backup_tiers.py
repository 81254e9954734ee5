"""Add the tables for backups of ignored files, secrets and `.git`."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "backup_versions",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("path", sa.LargeBinary(), nullable=False),
        sa.Column("directory", sa.LargeBinary(), nullable=False),
        sa.Column("unit", sa.LargeBinary(), nullable=False),
        sa.Column("tier", sa.Integer(), nullable=False),
        sa.Column("state_kind", sa.Integer()),
        sa.Column("state_digest", sa.LargeBinary()),
        sa.Column("state_size", sa.Integer()),
        sa.Column("state_mode", sa.Integer()),
        sa.Column("state_attributes", sa.Text()),
        sa.Column("mtime_ns", sa.Integer(), nullable=False),
        sa.Column("signature", sa.Integer(), nullable=False),
        sa.Column("omission", sa.Text()),
        sa.Column("start_time", sa.Float(), nullable=False),
        sa.Column("end_time", sa.Float()),
        sa.Column("end_change_id", sa.Integer()),
        sa.Column("is_deleted", sa.Boolean(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("backup_versions_by_path", "backup_versions", ["path", "end_time"])
    op.create_index(
        "backup_versions_by_directory",
        "backup_versions",
        ["directory"],
        sqlite_where=sa.text("end_time IS NULL"),
    )
    op.create_index(
        "backup_versions_by_change",
        "backup_versions",
        ["end_change_id"],
        sqlite_where=sa.text("end_change_id IS NOT NULL"),
    )
    op.create_table(
        "backup_chunks",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("address", sa.LargeBinary(), nullable=False, unique=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "backup_chunk_refs",
        sa.Column("version_id", sa.Integer(), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("chunk_id", sa.Integer(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("backup_chunk_refs_by_chunk", "backup_chunk_refs", ["chunk_id"])
    op.create_table(
        "backup_restores",
        sa.Column("change_id", sa.Integer(), primary_key=True),
        sa.Column("version_id", sa.Integer(), primary_key=True),
        sqlite_with_rowid=False,
    )
