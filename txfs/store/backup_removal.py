"""The queries and deletions with which pruning, erasing and repair remove backups."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from sqlalchemy import ClauseElement, delete, exists, func, select, update

from txfs.core import progress
from txfs.core.backup import OmissionReason, Tier
from txfs.core.model import Kind, State
from txfs.core.paths import get_parent, is_within, join_path
from txfs.store.backups import UNVERIFIED_SIGNATURE, BackupStore, BackupVersion
from txfs.store.schema import (
    backup_chunk_refs,
    backup_chunks,
    backup_restores,
    backup_versions,
    changes,
    scans,
)
from txfs.store.statements import Condition, Statement, make_delete, make_update, match_params, param

_GAP_MARKER_NAME = "txfs-pruned"
"""A version without content in a git directory. It spans the times at which pruning left that incomplete."""
_MAX_BATCH_CHUNKS = 32

_versions, _refs, _chunks = backup_versions.c, backup_chunk_refs.c, backup_chunks.c
_IS_CURRENT = _versions.end_time.is_(None)
_HAS_CONTENT = _versions.state_digest.is_not(None)
_IS_UNREFERENCED = ~exists().where(_refs.chunk_id == _chunks.id)


def _make_query(*conditions: Condition) -> Statement:
    return Statement(lambda: select(backup_versions).where(*conditions).order_by(_versions.id))


_select_past = _make_query(~_IS_CURRENT, _HAS_CONTENT | _versions.end_change_id.is_(None))
_select_saved = _make_query(_HAS_CONTENT)
_select_keyless = _make_query(_IS_CURRENT, _versions.omission == "no key")
_select_is_restoring = Statement(lambda: select(exists(select(backup_restores))))
_select_unreferenced = Statement(lambda: select(_chunks.id).where(_IS_UNREFERENCED))
_delete_unreferenced = Statement(
    lambda: delete(backup_chunks).where(match_params(_chunks.id), _IS_UNREFERENCED)
)
_delete_version = make_delete(_versions.id)
_delete_refs = make_delete(_refs.version_id)
_delete_scan = make_delete(scans.c.path)
_select_scan_roots = Statement(lambda: select(scans.c.path))
_update_omission = make_update(_versions.id, columns=["state_digest", "omission", "signature"])
_update_end_time = make_update(_versions.id, columns=["end_time"])
_update_location = make_update(_versions.id, columns=["directory", "unit"])
_update_reason = make_update(changes.c.time, changes.c.kind, columns=["reason"])


@Statement
def _invalidate_current() -> ClauseElement:
    statement = update(backup_versions).where(match_params(_versions.path), _IS_CURRENT)
    return statement.values(signature=param("signature"))


@Statement
def _select_past_chunks() -> ClauseElement:
    refs, versions = backup_chunk_refs.alias().c, backup_versions.alias().c
    current_ids = select(refs.chunk_id).where(refs.version_id == versions.id, versions.end_time.is_(None))
    query = select(_refs.version_id, _refs.chunk_id, func.length(_chunks.data))
    return query.where(_chunks.id == _refs.chunk_id, _refs.chunk_id.not_in(current_ids))


@Statement
def _select_unit_totals() -> ClauseElement:
    saved_bytes = func.sum(_versions.state_size).filter(_HAS_CONTENT)
    query = select(_versions.unit, func.max(_versions.start_time), saved_bytes)
    return query.where(_IS_CURRENT).group_by(_versions.unit).having(saved_bytes > 0)


@Statement
def _select_write_times() -> ClauseElement:
    query = select(_versions.directory, func.max(_versions.start_time))
    return query.where(_IS_CURRENT, _HAS_CONTENT).group_by(_versions.directory)


@Statement
def _select_stored_bytes() -> ClauseElement:
    """Each term allows for indexes and for unused space in pages."""
    length = func.length(_chunks.data)
    terms = (
        func.total(length + length / 256 + func.min(length, 1024) + 128),
        func.total(7 * func.length(_versions.path) + 128),
        func.count(_refs.chunk_id) * 32,
    )
    return select(*(select(term).scalar_subquery() for term in terms))


class BackupRemover(BackupStore):
    """Removes backup versions and chunks. Each method that writes leaves the store consistent."""

    def get_stored_bytes(self) -> int:
        """Estimate, rather high than low, the space that backups occupy in the database."""
        return int(sum(self._db.fetch_all(_select_stored_bytes)[0]))

    def is_restore_pending(self) -> bool:
        """Return whether a pending change restores a version. Its recovery may save content."""
        return bool(self._db.fetch_value(_select_is_restoring))

    def list_past(self) -> list[BackupVersion]:
        """Return the ended versions that have content or belong to no change, oldest first."""
        return self._fetch(_select_past)

    def list_saved(self) -> list[BackupVersion]:
        """Return all versions that have content, oldest first."""
        return self._fetch(_select_saved)

    def get_past_chunks(self) -> dict[int, dict[int, int]]:
        """Return the sizes of the chunks that no current version has, by version id and chunk id."""
        sizes: dict[int, dict[int, int]] = defaultdict(dict)
        for version_id, chunk_id, size in self._db.fetch_all(_select_past_chunks):
            sizes[version_id][chunk_id] = size
        return sizes

    def list_unit_totals(self) -> list[tuple[str, float, int]]:
        """Return each unit that has current content, with the time of its newest version and its size."""
        return [(os.fsdecode(row[0]), row[1], row[2]) for row in self._db.fetch_all(_select_unit_totals)]

    def get_write_times(self) -> dict[str, float]:
        """Return the start time of the newest current file of each directory."""
        return {os.fsdecode(path): time for path, time in self._db.fetch_all(_select_write_times)}

    def prune_unit(
        self,
        versions: Sequence[BackupVersion],
        retained_ids: Collection[int],
        is_blocked: Callable[[], bool],
    ) -> bool:
        """Atomically remove `versions` of one unit, unless `is_blocked` holds under the writer lock.

        A row stays, without content, if it belongs to a change or is in `retained_ids`.
        """
        with self._db.transaction():
            if is_blocked():
                return False
            retained, deleted = list[BackupVersion](), list[BackupVersion]()
            for version in versions:
                (retained if version.end_change_id or version.id in retained_ids else deleted).append(version)
            self._drop_content([version for version in retained if version.state.digest], "pruned")
            self._db.execute_many(_delete_refs, ({"version_id": version.id} for version in deleted))
            self._db.execute_many(_delete_version, ({"id": version.id} for version in deleted))
            self._mark_gaps([version for version in deleted if version.tier is Tier.REPOSITORY])
            self._request_rescan(version for version in deleted if version.end_time is None)
        return True

    def _mark_gaps(self, deleted: Sequence[BackupVersion]) -> None:
        """Without a marker, a past state of the repository could have a ref whose objects are gone."""
        intervals: list[list[float]] = []
        for start, end in sorted((each.start_time, each.end_time) for each in deleted if each.end_time):
            if intervals and start <= intervals[-1][1]:
                intervals[-1][1] = max(intervals[-1][1], end)
            else:
                intervals.append([start, end])
        for start, end in intervals:
            unit = deleted[0].unit
            marker = BackupVersion(join_path(unit, _GAP_MARKER_NAME), unit, Tier.REPOSITORY, State(Kind.FILE))
            self._add(replace(marker, omission="pruned", end_time=end), (), start)

    def drop_content(self, versions: Sequence[BackupVersion], reason: OmissionReason) -> None:
        """Durably remove the content and the addresses of `versions`. Scans save what is still on disk."""
        with self._db.transaction(durable=True):
            self._drop_content(versions, reason)

    def _drop_content(self, versions: Sequence[BackupVersion], reason: OmissionReason) -> None:
        values = {"state_digest": None, "omission": reason, "signature": UNVERIFIED_SIGNATURE}
        self._db.execute_many(_update_omission, (values | {"id": version.id} for version in versions))
        self._db.execute_many(_delete_refs, ({"version_id": version.id} for version in versions))
        self._request_rescan(version for version in versions if version.end_time is None)

    def retry_keyless(self) -> None:
        """Make the next scan read the files that were not saved for lack of a key."""
        with self._db.transaction():
            self._request_rescan(self._fetch(_select_keyless))

    def _request_rescan(self, versions: Iterable[BackupVersion]) -> None:
        """A scan skips unchanged object directories and, after a completed scan, all that no event names."""
        directories = {get_parent(version.path) for version in versions}
        if not directories:
            return
        params = ({"path": os.fsencode(path), "signature": UNVERIFIED_SIGNATURE} for path in directories)
        self._db.execute_many(_invalidate_current, params)
        for root in map(os.fsdecode, self._db.fetch_column(_select_scan_roots)):
            if any(is_within(directory, root) for directory in directories):
                self._db.execute(_delete_scan, path=os.fsencode(root))

    def erase_command_lines(self, versions: Iterable[BackupVersion]) -> None:
        """Erase the command lines of the changes that started or ended `versions`, which have their times."""
        times = {time for version in versions for time in (version.start_time, version.end_time) if time}
        self._db.execute_many(_update_reason, ({"time": t, "kind": "run", "reason": ""} for t in times))

    def remove_unreferenced_chunks(self, is_blocked: Callable[[], bool] = lambda: False) -> bool:
        """Remove chunks in short transactions. Return False as soon as `is_blocked` holds in one."""
        chunk_ids = self._db.fetch_column(_select_unreferenced)
        for start in range(0, len(chunk_ids), _MAX_BATCH_CHUNKS):
            progress.report_progress(start, len(chunk_ids), "Removing backups")
            with self._db.transaction():
                if is_blocked():
                    return False
                batch = chunk_ids[start : start + _MAX_BATCH_CHUNKS]
                self._db.execute_many(_delete_unreferenced, ({"id": chunk_id} for chunk_id in batch))
        return True

    def prepare_relink(self, old: str, new: str) -> None:
        """Adjust what a rewrite of the prefix `old` to `new` would leave inconsistent."""
        for version in self.list_subtree(old):
            if successors := self.list_versions(new + version.path.removeprefix(old)):
                self._db.execute(_update_end_time, id=version.id, end_time=successors[0].start_time)
            if version.path == old or not is_within(version.unit, old):  # It leaves an ignored directory.
                directory = get_parent(new if version.path == old else version.path)
                location = {"directory": os.fsencode(directory), "unit": os.fsencode(new)}
                self._db.execute(_update_location, id=version.id, **location)
