"""Redact the credentials that release 0.1.0 stored in commands, prompts, reasons and problems.

The other text columns hold identifiers, paths or JSON that txfs generated. The audit log holds only
session names, tool names, paths and outcomes.
"""

from functools import lru_cache

from alembic import op

from txfs.core.redaction import redact

revision = "0004"
down_revision = "0003"

_COLUMNS = (
    ("changes", "reason"),
    ("reservations", "reason"),
    ("transactions", "reason"),
    ("turns", "prompt"),
    ("problems", "message"),
)
_TRUNCATION_SUFFIX = "..."


def _redact_stored_text(text: str) -> str:
    """A long command was truncated, possibly inside a credential, and then given a suffix."""
    body = text.removesuffix(_TRUNCATION_SUFFIX)
    return redact(body) + text[len(body) :]


def upgrade() -> None:
    # Agents repeat their commands, and each UPDATE evaluates the function twice for a row that it changes.
    redact_cached = lru_cache(maxsize=65536)(_redact_stored_text)
    op.get_bind().connection.create_function("redact", 1, redact_cached)
    for table, column in _COLUMNS:
        condition = f"{column} != '' AND {column} != redact({column})"
        op.execute(f"UPDATE {table} SET {column} = redact({column}) WHERE {condition}")
    # Requests a VACUUM from txfs.store.migrate, even if no row changed: deleted rows held credentials too.
    op.execute("PRAGMA user_version=1")
