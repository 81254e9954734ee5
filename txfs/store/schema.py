"""The tables, and the encoding of their composite values.

Rows are decoded by position, so column order matters. Paths are absolute, resolved, and stored as bytes,
since file names need not be UTF-8.
"""

import json
from functools import partial
from typing import Any, Literal

from sqlalchemy import Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text

from txfs.core.model import Branches, Kind, State

REVISION = "0011"
"""The newest migration. A store at this revision opens without loading Alembic."""

Row = tuple[Any, ...]

# Values of `Column.info`. Relinking rewrites the paths, and the integrity check follows the references.
_PATH = {"path": True}
_BRANCHES = {"branches": True}
_CHANGE_ID = {"references": "changes"}
_SESSION_ID = {"references": "sessions"}
_TURN_ID = {"references": "turns"}
_TRANSACTION_ID = {"references": "staged_transactions"}
_KINDS = {int(kind): kind for kind in Kind}

metadata = MetaData()
_NotNull = partial(Column, nullable=False)
_PrimaryKey = partial(Column, primary_key=True)


def find_columns(info_key: Literal["path", "branches", "references"]) -> list[Column[Any]]:
    """Return the columns of all tables whose `info` has `info_key`."""
    return [column for table in metadata.sorted_tables for column in table.c if info_key in column.info]


def _make_state_columns(prefix: str) -> list[Column[Any]]:
    types = {"kind": Integer, "digest": LargeBinary, "size": Integer, "mode": Integer, "attributes": Text}
    return [Column(f"{prefix}_{name}", column_type) for name, column_type in types.items()]


def encode_state(state: State) -> Row:
    """Return the values of the five state columns."""
    return int(state.kind), state.digest, state.size, state.mode, state.attributes


def decode_state(values: Row) -> State:
    """Invert `encode_state`."""
    return State(_KINDS[values[0]], *values[1:])


def encode_branches(branches: Branches | None) -> str | None:
    """Return the value of a `branches` column: a JSON object keyed by repository path, or null."""
    return json.dumps(branches) if branches else None


def decode_branches(value: str | None) -> Branches:
    """Invert `encode_branches`."""
    return json.loads(value) if value else {}


# A change is pending, and hidden from history, while a write transaction refers to it.
changes = Table(
    "changes",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("time", Float),
    _NotNull("session_id", Integer, info=_SESSION_ID),
    _NotNull("kind", Text),
    _NotNull("reason", Text),
    Column("branches", Text, info=_BRANCHES),
    Column("turn_id", Integer, info=_TURN_ID),
    _NotNull("uncertain", Boolean),  # true if any of its entries is
    _NotNull("undone", Boolean),  # true if all of its entries are
    Column("first_part_id", Integer),  # the first change of its command, if scans recorded several
    Index("changes_by_session", "session_id"),
    Index("changes_by_time", "time"),
    Index("changes_by_turn", "turn_id", sqlite_where=text("turn_id IS NOT NULL")),
    sqlite_autoincrement=True,
)

# A state has no content if its kind is absent, its digest is null (not captured), or its blob was pruned.
entries = Table(
    "entries",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("change_id", Integer, info=_CHANGE_ID),
    _NotNull("file_id", Integer),
    _NotNull("path", LargeBinary, info=_PATH),
    Column("source", LargeBinary, info=_PATH),
    _NotNull("carried", Boolean),
    _NotNull("undone", Boolean),
    *_make_state_columns("before"),
    *_make_state_columns("after"),
    Column("before_since", Float),
    Column("after_since", Float),
    _NotNull("uncertain", Boolean, server_default="0"),
    Index("entries_by_change", "change_id"),
    Index("entries_by_file", "file_id", "change_id"),
    Index("entries_by_path", "path", "change_id"),
    Index("entries_by_source", "source", "change_id", sqlite_where=text("source IS NOT NULL")),
)

# The entries that an undo or a redo reverted.
reverts = Table(
    "reverts",
    metadata,
    _PrimaryKey("change_id", Integer, info=_CHANGE_ID),
    _PrimaryKey("file_id", Integer),
    _PrimaryKey("target_id", Integer, info=_CHANGE_ID),
    sqlite_with_rowid=False,
)

# The result of each write that carried a `request_id`.
requests = Table(
    "requests",
    metadata,
    _PrimaryKey("request_id", Text),
    _PrimaryKey("session_id", Integer, info=_SESSION_ID),
    _NotNull("time", Float),
    _NotNull("fingerprint", LargeBinary),  # of the request's arguments
    Column("change_id", Integer, info=_CHANGE_ID),  # null if the request changed nothing
    _NotNull("notes", Text),  # JSON
    Index("requests_by_change", "change_id"),
    sqlite_with_rowid=False,
)

blobs = Table(
    "blobs",
    metadata,
    _PrimaryKey("id", Integer),
    Column("digest", LargeBinary, unique=True),  # null while its chunks are being inserted or deleted
    _NotNull("size", Integer),
    _NotNull("stored_bytes", Integer),
    _NotNull("last_write_id", Integer),
    Column("base_id", Integer),  # set for a delta, and always lower than `id`
    _NotNull("depth", Integer),
    _NotNull("chain_bytes", Integer),  # bytes stored in the deltas of its chain
    _NotNull("decode_cost", Integer),  # bytes to decompress along its chain
    # The blob is pinned while any write transaction from this one to `last_write_id` is open.
    _NotNull("first_write_id", Integer, server_default="0"),
    Index("blobs_by_base", "base_id", sqlite_where=text("base_id IS NOT NULL")),
    sqlite_autoincrement=True,
)

chunks = Table(
    "chunks",
    metadata,
    _PrimaryKey("id", Integer),  # the blob's id in the high bits, then the chunk's index
    _NotNull("data", LargeBinary),
)

# Ignored files, secrets and `.git`. `state_digest` is a keyed address, and null if there is no content.
backup_versions = Table(
    "backup_versions",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("path", LargeBinary, info=_PATH),
    _NotNull("directory", LargeBinary, info=_PATH),  # the parent of `path`
    _NotNull("unit", LargeBinary, info=_PATH),
    _NotNull("tier", Integer),
    *_make_state_columns("state"),
    _NotNull("mtime_ns", Integer),
    _NotNull("signature", Integer),
    Column("omission", Text),
    _NotNull("start_time", Float),
    Column("end_time", Float),  # null for the current version
    Column("end_change_id", Integer, info=_CHANGE_ID),
    _NotNull("is_deleted", Boolean),
    Index("backup_versions_by_path", "path", "end_time"),
    Index("backup_versions_by_directory", "directory", sqlite_where=text("end_time IS NULL")),
    Index("backup_versions_by_change", "end_change_id", sqlite_where=text("end_change_id IS NOT NULL")),
    sqlite_autoincrement=True,
)

backup_chunks = Table(
    "backup_chunks",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("address", LargeBinary, unique=True),
    _NotNull("data", LargeBinary),  # compressed, then encrypted
)

backup_chunk_refs = Table(
    "backup_chunk_refs",
    metadata,
    _PrimaryKey("version_id", Integer, info={"references": "backup_versions"}),
    _PrimaryKey("position", Integer),
    _NotNull("chunk_id", Integer, info={"references": "backup_chunks"}),
    Index("backup_chunk_refs_by_chunk", "chunk_id"),
    sqlite_with_rowid=False,
)

# The versions that a pending change restores.
backup_restores = Table(
    "backup_restores",
    metadata,
    _PrimaryKey("change_id", Integer, info=_CHANGE_ID),
    _PrimaryKey("version_id", Integer, info={"references": "backup_versions"}),
    sqlite_with_rowid=False,
)

ref_changes = Table(
    "ref_changes",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("change_id", Integer, info=_CHANGE_ID),
    _NotNull("git_directory", LargeBinary, info=_PATH),
    _NotNull("ref", LargeBinary),
    _NotNull("old_id", Text),
    Column("new_id", Text),
    _NotNull("is_fast_forward", Boolean),
    Index("ref_changes_by_change", "change_id"),
)

# The queue for path locks, and the journal.
write_transactions = Table(
    "write_transactions",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("lock_number", Integer),
    _NotNull("lock_keys", LargeBinary),  # separated by NUL
    _NotNull("owner", Text),
    _NotNull("start_time", Float),
    _NotNull("phase", Integer),
    Column("change_id", Integer, info=_CHANGE_ID),
    Column("journal", Text),
    sqlite_autoincrement=True,
)

staged_transactions = Table(
    "staged_transactions",
    metadata,
    _PrimaryKey("id", Text),
    _NotNull("session_id", Integer, info=_SESSION_ID),
    _NotNull("user", Text),
    _NotNull("reason", Text),
    _NotNull("expires", Float),
)

staged_paths = Table(
    "staged_paths",
    metadata,
    _PrimaryKey("transaction_id", Text, info=_TRANSACTION_ID),
    _PrimaryKey("path", LargeBinary, info=_PATH),
    _NotNull("written", Boolean),
    Column("origin", LargeBinary, info=_PATH),
    *_make_state_columns("before"),
    *_make_state_columns("after"),
    _NotNull("supplied", Boolean),
    sqlite_with_rowid=False,
)

staged_requests = Table(
    "staged_requests",
    metadata,
    _PrimaryKey("transaction_id", Text, info=_TRANSACTION_ID),
    _PrimaryKey("request_id", Text),
    _NotNull("fingerprint", LargeBinary),
    sqlite_with_rowid=False,
)

read_set = Table(
    "read_set",
    metadata,
    _PrimaryKey("session_id", Integer, info=_SESSION_ID),
    _PrimaryKey("path", LargeBinary, info=_PATH),
    _NotNull("digest", LargeBinary),
    _NotNull("is_complete", Boolean),
    _NotNull("is_truncated", Boolean),
    Column("partial_digest", LargeBinary),
    Column("read_ranges", Text),  # JSON
    sqlite_with_rowid=False,
)

reservations = Table(
    "reservations",
    metadata,
    _PrimaryKey("path", LargeBinary, info=_PATH),
    _PrimaryKey("session_id", Integer, info=_SESSION_ID),  # a subagent may reserve its parent's path
    _NotNull("reason", Text),
    _NotNull("expires", Float),
    _NotNull("is_personal", Boolean),
    Column("conversation_id", Integer, info=_SESSION_ID),  # the caller, if it named another session
)

notices = Table(
    "notices",
    metadata,
    _PrimaryKey("session_id", Integer, info=_SESSION_ID),
    _NotNull("watermark", Integer),  # the session has been told about others' changes up to this one
    _NotNull("own_watermark", Integer),  # its own changes up to this one have been examined
    _NotNull("pending", Text),  # one notice on each line
)

sessions = Table(
    "sessions",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("name", Text, unique=True),
    Column("key", Text, unique=True),  # identifies the conversation or process, if the name is generated
    _NotNull("user", Text),
    _NotNull("client", Text),
    _NotNull("last_seen", Float),
    Column("lock_number", Integer),  # the liveness lock of its process
    Column("parent_id", Integer, info=_SESSION_ID),  # set for a subagent
    Column("root", LargeBinary, info=_PATH),  # the first root of its latest prompt
    _NotNull("ended", Boolean, server_default="0"),  # its latest hook event was the conversation's end
    Index("sessions_by_parent", "parent_id", sqlite_where=text("parent_id IS NOT NULL")),
)

turns = Table(
    "turns",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("session_id", Integer, info=_SESSION_ID),
    Column("key", Text),
    _NotNull("prompt", Text),
    _NotNull("time", Float),
    _NotNull("ended", Boolean),
    Index("turns_by_session", "session_id"),
    sqlite_autoincrement=True,
)

# Calls of txfs tools that a client's hook has reported in advance.
announced_calls = Table(
    "announced_calls",
    metadata,
    _PrimaryKey("key", Text),
    _PrimaryKey("session_id", Integer, info=_SESSION_ID),
    _NotNull("time", Float),
)

commands = Table(
    "commands",
    metadata,
    _PrimaryKey("session_id", Integer, info=_SESSION_ID),
    _PrimaryKey("key", Text),
    _PrimaryKey("path", LargeBinary, info=_PATH),
    _NotNull("start_time", Float),
    Column("absent_paths", Text),  # JSON
    Column("lock_number", Integer),  # the liveness lock of the txfs process that runs it, if any
    Column("branches", Text, info=_BRANCHES),  # as of `start_time`
    Column("details", Text),  # JSON
)

checkpoints = Table(
    "checkpoints",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("name", Text),
    _NotNull("path", LargeBinary, info=_PATH),
    _NotNull("change_id", Integer, info=_CHANGE_ID),
    _NotNull("session_id", Integer, info=_SESSION_ID),
    _NotNull("time", Float),
    _NotNull("is_named", Boolean),
    Column("branches", Text, info=_BRANCHES),
    sqlite_autoincrement=True,
)

# One row for each scanned directory. Without it, the next scan reads every file.
stat_cache = Table(
    "stat_cache",
    metadata,
    _PrimaryKey("path", LargeBinary, info=_PATH),
    _NotNull("file_count", Integer),
    _NotNull("total_bytes", Integer),
    Column("exclusions", Text),  # JSON
    _NotNull("names", LargeBinary),  # separated by NUL
    _NotNull("signatures", LargeBinary),  # one 64-bit integer for each name
)

scans = Table(
    "scans",
    metadata,
    _PrimaryKey("path", LargeBinary, info=_PATH),
    _NotNull("commit_watermark", Integer),  # the stat cache below `path` reflects all changes up to this one
    _NotNull("start_time", Float),
)

roots = Table(
    "roots",
    metadata,
    _PrimaryKey("path", LargeBinary, info=_PATH),
    _NotNull("rules", Text),  # JSON object, keyed by setting name
)

problems = Table(
    "problems",
    metadata,
    _PrimaryKey("id", Integer),
    _NotNull("time", Float),
    _NotNull("path", LargeBinary, info=_PATH),
    _NotNull("message", Text),
)

counters = Table(
    "counters", metadata, _PrimaryKey("name", Text), _NotNull("value", Integer), sqlite_with_rowid=False
)
