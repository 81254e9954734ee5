"""Detect the branches, tags and stashes that a command moved or deleted, and tell how to put them back."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial

from txfs.core.backup import Tier, UnrestoredPath
from txfs.core.errors import TxfsError
from txfs.core.paths import get_parent, get_relative_path
from txfs.engine.context import RequestContext
from txfs.engine.overlay import TreeOverlay
from txfs.fs import stat
from txfs.fs.git import OBJECT_ID
from txfs.fs.git_process import run_git
from txfs.store.backups import BackupTransition
from txfs.store.ref_changes import RefChange

_PREFIXES = ("refs/heads/", "refs/tags/")
_PACKED_REFS = "packed-refs"
STASH_REF = "refs/stash"
_STASH_LOG = f"logs/{STASH_REF}"
_MAX_ANCESTRY_CHECKS = 20
"""Each starts git. A scan that finds more moves than this takes the rest for rewrites."""
_MAX_REPORTED_REFS = 20


class _RefReader:
    """The refs of one state of a repository. `read_file` returns b"" for a missing file."""

    def __init__(self, read_file: Callable[[str], bytes]) -> None:
        self._read_file = read_file

    @cached_property
    def packed(self) -> dict[str, str]:
        lines = re.findall(rf"^({OBJECT_ID}) (.+)$", os.fsdecode(self._read_file(_PACKED_REFS)), re.MULTILINE)
        return {ref: object_id for object_id, ref in lines if ref.startswith(_PREFIXES)}

    def resolve(self, ref: str) -> str | None:
        loose = re.match(OBJECT_ID, os.fsdecode(self._read_file(ref)))
        return loose[0] if loose else self.packed.get(ref)

    def list_stashes(self) -> list[str]:
        return re.findall(rf"^\w+ ({OBJECT_ID}) ", os.fsdecode(self._read_file(_STASH_LOG)), re.MULTILINE)


def _read_disk(git_directory: str, name: str) -> bytes:
    with suppress(OSError, TxfsError):
        return b"".join(stat.read_blocks(os.path.join(git_directory, *name.split("/"))))
    return b""


def list_current_stashes(git_directory: str) -> list[str]:
    """Return the commit ids of the repository's stashes, oldest first."""
    return _RefReader(partial(_read_disk, git_directory)).list_stashes()


def _read_backup(context: RequestContext, git_directory: str, name: str) -> bytes:
    version = context.store.backups.get_current(os.path.join(git_directory, *name.split("/")))
    with suppress(TxfsError):
        if version and version.state.digest:
            content = context.open_backup_content()
            return b"".join(content.read_blocks(version.id, version.state.digest, version.state.size))
    return b""


def detect_ref_changes(context: RequestContext, transitions: Iterable[BackupTransition]) -> list[RefChange]:
    """Compare the refs on disk with those in the store, which must not hold `transitions` yet."""
    names: dict[str, set[str]] = defaultdict(set)
    for transition in transitions:
        version = transition.new or transition.old
        if version and version.tier is Tier.REPOSITORY and not version.is_directory:
            name = get_relative_path(version.path, version.unit)
            if name.startswith(_PREFIXES) or name in (_PACKED_REFS, _STASH_LOG):
                names[version.unit].add(name)
    changes = [
        change
        for git_directory in names
        if os.path.isdir(git_directory) and context.store.backups.get_current(git_directory)
        for change in _compare_refs(context, git_directory, names[git_directory])
    ]
    moves = [index for index, change in enumerate(changes) if change.new_id]
    for index in moves[:_MAX_ANCESTRY_CHECKS]:
        directory, _, old_id, new_id, _ = changes[index]
        result = run_git(directory, directory, "merge-base", "--is-ancestor", old_id, new_id or "")
        changes[index] = changes[index]._replace(is_fast_forward=result is not None)
    return changes


def _compare_refs(context: RequestContext, git_directory: str, names: set[str]) -> Iterator[RefChange]:
    before = _RefReader(partial(_read_backup, context, git_directory))
    after = _RefReader(partial(_read_disk, git_directory))
    refs = {name for name in names if name.startswith(_PREFIXES)}
    if _PACKED_REFS in names:
        refs.update(ref for ref, _ in before.packed.items() - after.packed.items())
    for ref in sorted(refs):
        if (old_id := before.resolve(ref)) and old_id != (new_id := after.resolve(ref)):
            yield RefChange(git_directory, ref, old_id, new_id)
    if _STASH_LOG in names:
        remaining = set(after.list_stashes())
        yield from (
            RefChange(git_directory, STASH_REF, old, None)
            for old in before.list_stashes()
            if old not in remaining
        )


def report_ref_changes(overlay: TreeOverlay, change_ids: Collection[int], pop_ids: Collection[int]) -> None:
    """Add to an undo's reply each ref that the changes left elsewhere, with the command that resets it.

    The stashes that `pop_ids` dropped are omitted, since the undo keeps their content.
    """
    context, earliest = overlay.context, dict[tuple[str, ...], RefChange]()
    for change_id in sorted(change_ids):
        for change in context.store.ref_changes.find(change_id):
            if change.ref == STASH_REF and change_id in pop_ids:
                continue
            key = (change.git_directory, change.ref, change.old_id if change.ref == STASH_REF else "")
            first = earliest.setdefault(key, change)
            earliest[key] = first._replace(is_fast_forward=first.is_fast_forward and change.is_fast_forward)
    is_visible = partial(context.sandbox.is_readable, is_directory=True)
    export_hint = f"`txfs restore {min(change_ids, default=1) - 1} --to DIR` writes the earlier repository"
    changes = [change for change in earliest.values() if is_visible(change.git_directory)]
    for change in changes[:_MAX_REPORTED_REFS]:
        if not (description := _describe_ref_change(change, export_hint)):
            continue
        if change.is_fast_forward:  # No commit was lost.
            overlay.notes.append(f"The commits remain: {description}.")
        else:
            overlay.backup_plan.unrestored.append(UnrestoredPath(change.git_directory, description))
    if further := changes[_MAX_REPORTED_REFS:]:
        reason = f"{len(further):,} more refs changed; {export_hint}"
        overlay.backup_plan.unrestored.append(UnrestoredPath(further[0].git_directory, reason))


def _describe_ref_change(change: RefChange, export_hint: str) -> str | None:
    """Return None if the ref is back, or if the repository is missing."""
    directory, ref, old_id = change.git_directory, change.ref, change.old_id
    current = _RefReader(partial(_read_disk, directory))
    current_id = None if ref == STASH_REF else current.resolve(ref)
    if (
        current_id == old_id
        or not os.path.isdir(directory)
        or (ref == STASH_REF and old_id in current.list_stashes())
    ):
        return None
    event = (
        f"moved from {old_id[:12]} to {current_id[:12]}" if current_id else f"at {old_id[:12]} was deleted"
    )
    if run_git(directory, directory, "cat-file", "-e", old_id) is None:
        return f"{ref} {event}, and its commit is gone; {export_hint}"
    arguments = (
        ["stash", "store", old_id] if ref == STASH_REF else ["update-ref", ref, old_id, current_id or ""]
    )
    return f"{ref} {event}; `{shlex.join(['git', '-C', get_parent(directory), *arguments])}` puts it back"
