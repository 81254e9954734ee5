"""For a repository that exceeds its budget, save the objects that no remote-tracking ref reaches."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from txfs.core.backup import Tier
from txfs.core.errors import BackupKeyError
from txfs.core.model import Kind, State
from txfs.core.paths import get_basename, join_path
from txfs.engine.context import RequestContext
from txfs.fs import stat
from txfs.fs.git_process import run_git, stream_git
from txfs.history.scan.backup_walk import is_git_object
from txfs.store.backups import BackupTransition, BackupUpdate, BackupVersion

UNPUSHED_PACK_NAME = "txfs-unpushed.pack"
"""The pack is a version in the git directory that exists only in the store, until it is restored."""
_OBJECT_INDEX = re.compile("multi-pack-index|commit-graph")
_FETCH_HINT = (
    "its pushed objects did not fit in `max_git_backup_bytes`; to complete it, run "
    f"`git index-pack --stdin < .git/{UNPUSHED_PACK_NAME} && git fetch --all --refetch` next to it"
)


def update_unpushed_packs(context: RequestContext, update: BackupUpdate) -> None:
    """Pack each repository in which `update` leaves an object out.

    An earlier pack stays valid as long as all newer objects are saved as files.
    """
    transitions = update.transitions
    deleted_units = {t.old.unit for t in transitions if t.old and t.is_deletion and t.old.path == t.old.unit}
    update.transitions = [
        t for t in transitions if not _is_absent_pack(t) or (t.old and t.old.unit in deleted_units)
    ]
    new_versions = (transition.new for transition in transitions if transition.new)
    for unit in {v.unit for v in new_versions if v.tier is Tier.REPOSITORY and v.omission == "over budget"}:
        path = join_path(unit, UNPUSHED_PACK_NAME)
        if os.path.lexists(path):
            continue
        old, transition = context.store.backups.get_current(path), None
        with suppress(OSError, BackupKeyError):
            transition = _save_pack(context, unit, old)
        if transition or old:  # A pack that could not be renewed may lack commits.
            update.transitions.append(transition or BackupTransition(old, None))


def select_fetchable(versions: list[BackupVersion]) -> tuple[list[BackupVersion], str | None]:
    """Drop the omitted objects that a remote has from a repository's `versions`, and say how to get them."""
    omitted = {_get_stem(v) for v in versions if v.omission == "over budget" and is_git_object(v)}
    if not (omitted and any(get_basename(v.path) == UNPUSHED_PACK_NAME and v.state.digest for v in versions)):
        return versions, None
    # Git rejects a pack's index, or an index of several packs or commits, without their objects.
    selected = [
        version
        for version in versions
        if _get_stem(version) not in omitted
        and not (is_git_object(version) and _OBJECT_INDEX.search(version.path[len(version.unit) :]))
    ]
    return selected, _FETCH_HINT


def _get_stem(version: BackupVersion) -> str:
    return os.path.splitext(version.path)[0]


def _is_absent_pack(transition: BackupTransition) -> bool:
    old = transition.old
    return bool(old and transition.is_deletion and get_basename(old.path) == UNPUSHED_PACK_NAME)


def _save_pack(context: RequestContext, unit: str, old: BackupVersion | None) -> BackupTransition | None:
    pushed_ids = run_git(unit, unit, "for-each-ref", "--format=^%(objectname)", "refs/remotes")
    if not pushed_ids:
        return None
    content = context.open_backup_content()
    arguments = "pack-objects", "--revs", "--all", "--reflog", "--indexed-objects", "--stdout", "--quiet"
    with stream_git(unit, pushed_ids.encode(), *arguments) as output:
        saved = content.save(_read_blocks(output, context.options.max_git_backup_bytes))
    content.flush()
    state = State(Kind.FILE, saved.address, saved.size, 0o600)
    version = BackupVersion(join_path(unit, UNPUSHED_PACK_NAME), unit, Tier.REPOSITORY, state, time.time_ns())
    return BackupTransition(old, version, saved.chunk_addresses)


def _read_blocks(stream: IO[bytes], max_bytes: int) -> Iterator[bytes]:
    while block := stream.read(stat.BLOCK_BYTES):
        if (max_bytes := max_bytes - len(block)) < 0:
            raise OSError("The unpushed objects alone exceed the budget")
        yield block
