"""Inspects a store's files without txfs."""

import sqlite3
from contextlib import closing

from tests.store.upgrade.scenario import SECRETS


def find_secrets(store):
    """Return the keys of the SECRETS that occur in any file of `store`. No connection may be open."""
    contents = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    return {key for key, secret in SECRETS.items() if any(secret.encode() in data for data in contents)}


def query_read_only(store, statement):
    """A read-only connection does not checkpoint, so the WAL stays as it was."""
    with closing(sqlite3.connect(f"{(store / 'history.db').as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(statement).fetchall()


def get_revision(store):
    return query_read_only(store, "SELECT version_num FROM alembic_version")[0][0]
