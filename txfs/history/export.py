"""`restore --to`: select the state of a subtree at a revision, to be written into another directory."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from txfs.core.backup import Tier, UnrestoredPath, format_omission
from txfs.core.errors import BackupKeyError, TxfsError
from txfs.core.model import Kind, State
from txfs.core.paths import get_parent, is_within, iter_ancestors
from txfs.engine.context import RequestContext
from txfs.engine.export import ExportedPath, check_output_directory, write_directory
from txfs.fs.sandbox.access import Sandbox, get_real_path
from txfs.fs.walk import TreeWalker
from txfs.history.backup_revisions import fold_unrestored, is_superseded, list_versions_at
from txfs.history.backups import get_visible_path
from txfs.history.restore import resolve_restore_target
from txfs.history.revisions import Revision, get_state_at
from txfs.history.scan.unpushed_pack import select_fetchable
from txfs.store.backups import BackupVersion

_SEALED_REASON = "a secret is restored only to its original path"


@dataclass(slots=True)
class ExportResult:
    """What `Workspace.export` wrote into `directory`, and the original paths that it left out."""

    directory: str
    files: int = 0
    size: int = 0
    unrestored: list[UnrestoredPath] = field(default_factory=list)


def export_revision(
    context: RequestContext, to: str | int, path: str | None, directory: str, dry_run: bool
) -> ExportResult:
    """Write `path`, or else the roots, as of the revision `to` into the empty or new `directory`."""
    result = ExportResult(get_real_path(directory))
    check_output_directory(context, result.directory)
    revision, subtrees = resolve_restore_target(context, to, path)
    selector = _ExportSelector(context, revision)
    for subtree in subtrees:
        selector.add_subtree(subtree)
    paths, result.unrestored = selector.finish()
    if not (paths or result.unrestored):
        hint = "`history` lists the recorded changes."
        raise TxfsError("unavailable", "History has no content for it at that revision", subtrees[0], hint)
    if any(version.tier is Tier.IGNORED and version.path in paths for version in selector.versions):
        _check_unversioned(context, result.directory)
    sizes = [each.state.size for each in paths.values() if each.state.has_content]
    result.files, result.size = len(sizes), sum(sizes)
    if paths and not dry_run:
        base = os.path.commonpath(subtrees)
        base = get_parent(base) if base in paths and paths[base].state.has_content else base
        relative = {os.path.relpath(each, base): paths[each] for each in paths}
        write_directory(context, result.directory, relative)
    return result


def _check_unversioned(context: RequestContext, directory: str) -> None:
    """A scan would copy the ignored files in `directory` to versioned history, which is not encrypted."""
    store = context.store
    for root in {*context.sandbox.roots, *store.stat_cache.get_scans(), *store.metadata.get_roots()}:
        if root == directory or not is_within(directory, root):
            continue
        walker = TreeWalker(Sandbox([root], store.directory, context.options), root)
        if not walker.get_skip_reason(directory, is_directory=True):
            cause = "The revision has ignored files, and their copies would enter unencrypted history"
            raise TxfsError(
                "invalid", cause, directory, f"Choose an ignored directory, or one outside {root}."
            )


class _ExportSelector:
    def __init__(self, context: RequestContext, revision: Revision) -> None:
        self.versions: list[BackupVersion] = []
        self._context = context
        self._revision = revision
        self._paths: dict[str, ExportedPath] = {}
        self._unrestored: list[UnrestoredPath] = []

    def add_subtree(self, subtree: str) -> None:
        blobs = self._context.store.blobs
        versions = {each.path: each for each in list_versions_at(self._context, subtree, self._revision)}
        for path, state in self._iter_versioned(subtree):
            if (version := versions.get(path)) and not is_superseded(self._context, version, self._revision):
                continue
            versions.pop(path, None)
            if not state.has_content:
                self._paths[path] = ExportedPath(state)
            elif state.digest and blobs.has_blob(state.digest):
                self._paths[path] = ExportedPath(state, partial(blobs.iter_blocks, state.digest))
            else:
                self._unrestored.append(UnrestoredPath(path, "history has no content at that revision"))
        self._add_backups(list(versions.values()))

    def finish(self) -> tuple[dict[str, ExportedPath], list[UnrestoredPath]]:
        """Drop the stale entries below a file, which history keeps for paths that became ignored."""
        files = {path for path, each in self._paths.items() if each.state.has_content}
        paths = {path: each for path, each in self._paths.items() if files.isdisjoint(iter_ancestors(path))}
        return paths, fold_unrestored(self._context, self._unrestored, self.versions)

    def _iter_versioned(self, subtree: str) -> Iterator[tuple[str, State]]:
        context = self._context
        for path in (subtree, *context.store.change_query.iter_paths_below(subtree)):
            state = get_state_at(context, path, self._revision)
            is_directory = bool(state and state.kind is Kind.DIRECTORY)
            if state and state.exists and context.sandbox.is_readable(path, is_directory=is_directory):
                yield path, state

    def _add_backups(self, versions: Sequence[BackupVersion]) -> None:
        self.versions += versions
        # The refs of a partly pruned repository may lack their objects, so only its omissions are reported.
        pruned_units = {v.unit for v in versions if v.tier is Tier.REPOSITORY and v.omission == "pruned"}
        versions = [version for version in versions if version.omission or version.unit not in pruned_units]
        versions = self._omit_fetchable(versions)
        content = None
        try:
            if any(version.state.digest for version in versions):
                content = self._context.open_backup_content()
        except BackupKeyError:
            pass
        for version in versions:
            state, reason = version.state, self._get_refusal(version)
            if not reason and state.has_content and not content:
                reason = format_omission(version.tier, "no key")
            if reason:
                shown = replace(version, tier=Tier.SEALED) if reason == _SEALED_REASON else version
                self._unrestored.append(UnrestoredPath(get_visible_path(self._context, shown), reason))
            elif content and state.digest:
                read_blocks = partial(content.read_blocks, version.id, state.digest, state.size)
                self._paths[version.path] = ExportedPath(state, read_blocks, version.mtime_ns)
            else:
                self._paths[version.path] = ExportedPath(state)
        self._unrestored = [
            *{(each.path or id(each), each.reason): each for each in self._unrestored}.values()
        ]

    def _omit_fetchable(self, versions: Sequence[BackupVersion]) -> list[BackupVersion]:
        units = defaultdict(list)
        for version in versions:
            units[version.unit].append(version)
        selected = []
        for unit, unit_versions in units.items():
            unit_versions, fetch_hint = select_fetchable(unit_versions)
            selected += unit_versions
            self._unrestored += [UnrestoredPath(unit, fetch_hint)] if fetch_hint else []
        return selected

    def _get_refusal(self, version: BackupVersion) -> str | None:
        sandbox, path, is_directory = self._context.sandbox, version.path, version.is_directory
        if version.omission:
            return format_omission(version.tier, version.omission)
        if not sandbox.may_back_up(path, is_directory=is_directory):
            return format_omission(version.tier, "denied")
        # A branch may be named like a secret.
        is_ref = version.tier is Tier.REPOSITORY and "refs" in path[len(version.unit) :].split(os.sep)
        is_denied = not (is_ref or sandbox.is_readable(path, is_directory=is_directory))
        return _SEALED_REASON if version.tier is Tier.SEALED or is_denied else None
