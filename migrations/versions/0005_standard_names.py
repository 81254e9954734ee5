"""Rename tables, columns and one index to the terms that the code uses. No row is rewritten."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_TABLE_NAMES = {
    "contents": "blobs",
    "scanned_folders": "stat_cache",
    "staged": "staged_paths",
    "tickets": "write_transactions",
    "transactions": "staged_transactions",
    "views": "read_set",
}
_COLUMN_NAMES = {
    "blobs": {
        "stored": "stored_bytes",
        "first_ticket_id": "first_write_id",
        "ticket_id": "last_write_id",
        "chained": "chain_bytes",
        "work": "decode_cost",
    },
    "checkpoints": {"kept": "is_named"},
    "commands": {"time": "start_time", "absent": "absent_paths", "slot": "lock_number"},
    "read_set": {
        "whole": "is_complete",
        "cut_short": "is_truncated",
        "reading": "partial_digest",
        "spans": "read_ranges",
    },
    "scans": {"horizon": "commit_watermark", "time": "start_time"},
    "sessions": {"slot": "lock_number"},
    "stat_cache": {
        "files": "file_count",
        "size": "total_bytes",
        "left_out": "exclusions",
        "stamps": "signatures",
    },
    "write_transactions": {"slot": "lock_number", "holder": "owner", "since": "start_time"},
}


def upgrade() -> None:
    # SQLite renames a table's row in sqlite_sequence too, so no AUTOINCREMENT id is reused.
    for old_name, new_name in _TABLE_NAMES.items():
        op.rename_table(old_name, new_name)
    for table, names in _COLUMN_NAMES.items():
        for old_name, new_name in names.items():
            op.execute(f'ALTER TABLE {table} RENAME COLUMN "{old_name}" TO {new_name}')
    # SQLite cannot rename an index. Rebuilding this one reads the blobs' metadata, but not their chunks.
    op.drop_index("contents_by_base", "blobs")
    op.create_index("blobs_by_base", "blobs", ["base_id"], sqlite_where=sa.text("base_id IS NOT NULL"))
