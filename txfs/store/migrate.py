"""Create the store, or migrate an older one."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import lock_descriptor

from txfs.core import progress
from txfs.core.errors import StoreBusyError, TxfsError
from txfs.core.paths import get_parent
from txfs.fs import mutate
from txfs.fs.locks import iter_backoff
from txfs.store import database, exclusive
from txfs.store.database import Database
from txfs.store.schema import REVISION
from txfs.store.write_transactions import LOCK_FILE_PREFIX

if TYPE_CHECKING:
    from alembic.config import Config

_MIN_PAGE_SIZE = 512
_CREATION_DIRECTORY = "creating"


def create_store_directory(directory: str) -> None:
    """Create `directory` and its `locks` subdirectory, accessible to the owner only."""
    os.makedirs(directory, 0o700, exist_ok=True)
    os.makedirs(os.path.join(directory, "locks"), 0o700, exist_ok=True)


def create_or_migrate(db: Database) -> None:
    """Create or migrate the store. Opening one that is already at `REVISION` takes no lock."""
    path = os.path.join(db.directory, database.FILE_NAME)
    descriptor = os.open(os.path.join(db.directory, exclusive.MIGRATION_LOCK), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            with progress.track_lock_wait():
                if _is_up_to_date(db.directory):
                    return
        except sqlite3.Error as error:
            if database.get_result_code(error) != sqlite3.SQLITE_BUSY:  # Busy during another's migration.
                raise
        _acquire_migration_lock(descriptor, db.directory)
        if _get_file_size(path) < _MIN_PAGE_SIZE:
            with db.writer_lock.acquire():  # Release 0.1.0 creates the file under this lock.
                if _get_file_size(path) < _MIN_PAGE_SIZE:
                    _create_database(db.directory)
        if not _is_up_to_date(db.directory):
            _migrate_database(db.directory)
    except sqlite3.Error as error:
        raise database.translate_error(error, db.directory) from error
    finally:
        os.close(descriptor)


def _get_file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0


def _is_up_to_date(directory: str) -> bool:
    # Connecting would create a missing file, and delete the WAL of an empty one.
    if _get_file_size(os.path.join(directory, database.FILE_NAME)) < _MIN_PAGE_SIZE:
        return False
    with closing(database.connect(directory, progress.get_lock_timeout())) as connection:
        revision = _get_revision(connection)
        _check_revision_is_known(revision, directory)
        return revision == REVISION and not _is_vacuum_pending(connection)


def _get_revision(connection: sqlite3.Connection) -> str | None:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall():
        return None
    rows = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    return rows[0][0] if rows else None


def _is_vacuum_pending(connection: sqlite3.Connection) -> bool:
    """A migration that erases data sets `user_version` to 1, since VACUUM cannot run in its transaction."""
    return bool(connection.execute("PRAGMA user_version").fetchall()[0][0])


def _check_revision_is_known(revision: str | None, directory: str) -> None:
    # Revisions are consecutive four-digit numbers, so this check does not need to import Alembic.
    if revision is not None and revision not in {f"{number:04}" for number in range(1, int(REVISION) + 1)}:
        hint = f"Its format is {revision}, and this release reads up to {REVISION}. Upgrade txfs."
        raise TxfsError("unavailable", "The store was written by a newer txfs", directory, hint)


def _acquire_migration_lock(descriptor: int, directory: str) -> None:
    with progress.track_lock_wait() as timeout:
        attempts = iter_backoff(timeout, exclusive.POLL_INTERVAL_SECONDS)
        if not any(lock_descriptor(descriptor, blocking=False) for _ in attempts):
            hint = "A large store can take minutes. Try again later, and check for a suspended txfs."
            raise StoreBusyError("locked", "Another txfs process is migrating the store", directory, hint)


def _check_never_written(directory: str) -> None:
    """Distinguish a truncated database from one whose creation by release 0.1.0 was interrupted."""
    path = os.path.join(directory, database.FILE_NAME)
    size = _get_file_size(path)
    # The first write creates this lock file.
    was_written = os.path.exists(os.path.join(directory, f"{LOCK_FILE_PREFIX}0"))
    if was_written or (size < _MIN_PAGE_SIZE and (size or _get_file_size(f"{path}-wal"))):
        raise database.make_corruption_error(directory, f"{database.FILE_NAME} was truncated to {size} bytes")


def _configure_new_file(connection: sqlite3.Connection, directory: str) -> None:
    # In the other order, auto_vacuum is silently ignored.
    connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    if connection.execute("PRAGMA journal_mode=WAL").fetchone()[0] != "wal":
        hint = "Set `store` to a directory on a local disk."
        raise TxfsError("io", "This filesystem does not support the store's WAL", directory, hint)


def _create_database(directory: str) -> None:
    """Build the database in a subdirectory and rename it, so that no process sees it incomplete."""
    path = os.path.join(directory, database.FILE_NAME)
    if os.path.exists(path):
        _check_never_written(directory)
    temp_directory = os.path.join(directory, _CREATION_DIRECTORY)
    temp_path = os.path.join(temp_directory, database.FILE_NAME)
    shutil.rmtree(temp_directory, ignore_errors=True)
    os.mkdir(temp_directory, 0o700)
    try:
        # SQLite gives its other files the mode of this one.
        os.close(os.open(temp_path, os.O_CREAT | os.O_WRONLY, 0o600))
        with closing(database.connect(temp_directory)) as connection:
            _configure_new_file(connection, directory)
            _run_migrations(connection)
            connection.execute("PRAGMA user_version=0")  # A new file holds no deleted rows.
            # Closing would also checkpoint, but would not report a failure.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        # SQLite would replay the WAL of a deleted database into the new one.
        for suffix in ("-wal", "-shm", "-journal"):
            with suppress(FileNotFoundError):
                os.unlink(path + suffix)
        mutate.flush_directory(directory)
        os.replace(temp_path, path)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)
    mutate.flush_directory(directory)
    mutate.flush_directory(get_parent(directory))


def _migrate_database(directory: str) -> None:
    with closing(exclusive.connect_exclusively(directory)) as connection:
        revision = _get_revision(connection)
        _check_revision_is_known(revision, directory)
        if revision is None:
            _check_never_written(directory)
            _configure_new_file(connection, directory)
        size_query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ((required_bytes,),) = connection.execute(size_query).fetchall()
        # Checked first, because the earlier release can still open the store at this point.
        if shutil.disk_usage(directory).free < required_bytes:
            raise _make_disk_full_error(directory, required_bytes)
        try:
            _run_migrations(connection)
            if _is_vacuum_pending(connection):
                # Deleted rows remain in free pages, in unused parts of pages, and in the WAL.
                connection.execute("VACUUM")
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                connection.execute("PRAGMA user_version=0")
        except sqlite3.Error as error:
            if database.get_result_code(error) == sqlite3.SQLITE_FULL:
                raise _make_disk_full_error(directory, required_bytes) from error
            raise


def _make_disk_full_error(directory: str, required_bytes: int) -> TxfsError:
    hint = (
        f"Migration needs {required_bytes // 10**6 + 1:,} MB free there, and as much again in the temporary "
        "directory (SQLITE_TMPDIR). No history is lost. Free some space, then try again."
    )
    return TxfsError("io", "No space left to migrate the store", directory, hint)


def make_alembic_config() -> "Config":
    """Return the Alembic configuration that locates the migration scripts."""
    from alembic.config import Config

    package = Path(__file__).parent.parent
    # A wheel has the scripts inside the package; a checkout has them in a sibling directory.
    scripts = package / "_migrations"
    if not (scripts / "env.py").exists():
        scripts = package.parent / "migrations"
    config = Config()
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def _run_migrations(connection: sqlite3.Connection) -> None:
    """Apply all pending migrations in one durable transaction."""
    from alembic import command
    from sqlalchemy import StaticPool, create_engine
    from sqlalchemy.exc import DBAPIError

    config = make_alembic_config()
    connection.execute("PRAGMA synchronous=FULL")
    engine = create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool)
    try:
        with engine.begin() as transaction:
            # The driver would not begin one for DDL, and a kill could leave half a schema.
            transaction.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = transaction
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise error.orig or error from None
