"""Turn an overlay into a plan: each file's before and after state, checked against the rules and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from txfs.core import errors, progress
from txfs.core.model import ABSENT, Entry, Kind, State, compute_digest, format_version
from txfs.core.paths import get_basename, get_parent
from txfs.engine.overlay import (
    BackupPlan,
    ContentSource,
    OverlayNode,
    TreeOverlay,
    make_change_too_large_error,
)
from txfs.fs import platform, sqlite_files, stat
from txfs.fs.sandbox.resolve import check_new_names
from txfs.fs.stat import FileStat
from txfs.store.change_log import PathHead
from txfs.store.stat_cache import StatCacheReader


@dataclass(frozen=True)
class TreeDiff:
    """The difference between an overlay and the disk, before any replaced content is hashed."""

    entries: Sequence[Entry]
    backup_entries: Sequence[Entry]
    """The paths that are restored from the backup tiers. They are written, but not recorded as entries."""
    after_states: Mapping[str, State]
    """The planned state of every path in the overlay."""
    reused_paths: Mapping[str, str]
    """For each planned path whose inode is reused, its current path."""
    copy_fallback: bool
    """Copy instead of moving, and delete file by file, because a rename failed with EXDEV."""

    def is_saved(self, entry: Entry) -> bool:
        """Return whether `entry` replaces or deletes content, which has to be saved first."""
        return entry.before.exists and not (entry.after.exists and entry.path in self.reused_paths)


@dataclass(frozen=True)
class Plan(TreeDiff):
    """Everything that a commit needs, with no reference to the overlay."""

    external_entries: Sequence[Entry]
    """External edits of these paths that history has not recorded."""
    predecessors: Sequence[tuple[Entry, Entry]]
    """Entries, each with the external entry whose file id it inherits."""
    reverted: frozenset[tuple[int, int]]
    """The (change id, file id) pairs that it reverts."""
    supplied: frozenset[str]
    """The paths whose whole content the session sent."""
    disk_stats: Mapping[str, FileStat]
    content_source: ContentSource
    backup_plan: BackupPlan
    notes: tuple[str, ...]

    def compute_fingerprint(self) -> str:
        """Return a hash of the paths and states of all entries."""
        effects = [(entry.paths, entry.before, entry.after) for entry in self.entries]
        backup_ids = [version.id for version in self.backup_plan.versions.values()]
        return format_version(compute_digest(ascii([*effects, *backup_ids]).encode()))


def diff_overlay(overlay: TreeOverlay, *, copy_fallback: bool = False) -> TreeDiff:
    """Compare the overlay with the disk, and refuse what the access rules and limits forbid."""
    entries, after_states, reused_paths = [], {}, {}
    nodes = _merge_recreated_nodes(overlay)
    origins = {node.origin for node in nodes.values()}

    def is_deleted(path: str) -> bool:
        return path in nodes and path not in origins and overlay.stat_disk(path).state.exists

    for path, node in nodes.items():
        if is_deleted(path):
            state = overlay.stat_disk(path).state
            entries.append(Entry(path, state, ABSENT, carried=is_deleted(get_parent(path))))
        before = overlay.stat_disk(node.origin).state if node.origin else ABSENT
        after = after_states[path] = node.state or before
        if not after.exists:
            continue
        follows_parent = node.origin is not None and _follows_parent(path, node.origin, nodes)
        source = None if follows_parent and node.origin == path else node.origin
        keeps_inode = after == before or node.keeps_inode or before.kind is after.kind is Kind.DIRECTORY
        if node.origin and keeps_inode and not (copy_fallback and source):
            reused_paths[path] = node.origin
        if path not in reused_paths or after != before or (source and after.kind is not Kind.SPECIAL):
            entries.append(Entry(path, before, after, source, follows_parent and bool(source), node.file_id))
    entries.sort(key=lambda entry: entry.path)
    restored = overlay.backup_plan.versions
    versioned_entries = tuple(entry for entry in entries if entry.path not in restored)
    backup_entries = tuple(entry for entry in entries if entry.path in restored)
    diff = TreeDiff(versioned_entries, backup_entries, after_states, reused_paths, copy_fallback)
    _check_diff(overlay, diff)
    return diff


def _merge_recreated_nodes(overlay: TreeOverlay) -> dict[str, OverlayNode]:
    """Return the overlay's nodes, with each deleted and recreated path as a modification of one file."""
    nodes = dict(overlay.nodes)
    origins = {node.origin for node in nodes.values()}
    for path, node in nodes.items():
        if node.origin or node.file_id or path in origins or not node.state or not node.state.exists:
            continue
        on_disk = overlay.stat_disk(path).state
        if on_disk.kind is Kind.DIRECTORY is node.state.kind and node.state.mode in (
            None,
            on_disk.mode,
        ):
            nodes[path] = OverlayNode(path, None)
        elif on_disk.has_content and on_disk.kind is node.state.kind:
            if on_disk.size == node.state.size and overlay.context.sandbox.is_readable(path):
                overlay.hash_disk(path)  # The content may be identical.
            nodes[path] = node._replace(origin=path)
    return nodes


def _follows_parent(path: str, origin: str, nodes: dict[str, OverlayNode]) -> bool:
    """Return whether the file keeps its name and its parent directory, even if that directory moves."""
    parent = get_parent(path)
    parent_origin = nodes[parent].origin if parent in nodes else parent
    return parent_origin == get_parent(origin) and get_basename(path) == get_basename(origin)


def _check_diff(overlay: TreeOverlay, diff: TreeDiff) -> None:
    sandbox, limit = overlay.context.sandbox, overlay.context.options.max_change_bytes
    sandbox.check_entries(diff.entries)
    if not overlay.reverted_entries:  # An undo may restore any name.
        check_new_names(entry.path for entry in diff.entries if _is_new_at_path(entry) and not entry.carried)
    for entry in (*diff.entries, *diff.backup_entries):
        database = sqlite_files.strip_sidecar_suffix(entry.old_path)
        is_candidate = database != entry.old_path or sqlite_files.is_database_size(entry.before.size)
        if is_candidate and sandbox.is_readable(database):
            sqlite_files.check_not_in_use(database)
    saved_entries = list(filter(diff.is_saved, diff.entries))
    # Renaming a directory moves the bind mounts in it, whereas renaming the mount point itself fails.
    bind_mounts = platform.get_mount_points() if any(entry.carried for entry in saved_entries) else ()
    for entry in saved_entries:
        is_directory = entry.before.kind is Kind.DIRECTORY
        sandbox.check_read(entry.old_path, is_directory=is_directory)
        # A mount point could be emptied but not removed, and would stay mounted at a scratch path.
        if entry.old_path in bind_mounts or (is_directory and stat.is_mount_point(entry.old_path)):
            raise errors.make_denied_error("remove a mount point", entry.old_path, "Unmount it first.")
    if (size := sum(entry.before.size for entry in saved_entries)) > limit:
        raise make_change_too_large_error(saved_entries[0].old_path, size, limit)


def _is_new_at_path(entry: Entry) -> bool:
    return bool(entry.source) or not entry.before.exists


def make_plan(overlay: TreeOverlay, diff: TreeDiff) -> Plan:
    """Hash the content to be replaced, and give each entry the file id that history has for its path."""
    sandbox, after_states = overlay.context.sandbox, dict(diff.after_states)
    resolver = _FileIdResolver(overlay, diff)
    for index, entry in enumerate(diff.entries):
        progress.report_progress(index, len(diff.entries), "Reading")
        if entry.before.exists:
            head = overlay.context.store.change_log.get_head(entry.old_path)
            file_stat = overlay.stat_disk(entry.old_path)
            must_hash = diff.is_saved(entry) or entry.before.kind is Kind.SYMLINK
            # A move needs no digest, unless history already tracks the file's content.
            if must_hash or (head and head.state.digest and sandbox.is_readable(entry.old_path)):
                is_unmodified = entry.after == entry.before
                recorded_state = None if must_hash else _get_recorded_state(file_stat, head)
                entry.before = recorded_state or overlay.hash_disk(entry.old_path)
                if is_unmodified:
                    entry.after = after_states[entry.path] = entry.before
            resolver.resolve_old_path(entry, head)
            entry.before_since = file_stat.last_change_time
            if file_stat.link_count > 1 and entry.action == "modified" and entry.before.kind is Kind.FILE:
                note = "was a hard link; its other names keep the old content."
                overlay.notes.append(f"{sandbox.format_path(entry.path)} {note}")
        if entry.after.exists and _is_new_at_path(entry):
            resolver.resolve_new_path(entry)
    file_ids = {entry.file for entry in diff.entries}
    untouched = {entry.file: entry for entry in overlay.reverted_entries if entry.file not in file_ids}
    no_op_entries = [
        Entry(e.path, ABSENT, ABSENT, carried=e.is_anchor, file=e.file) for e in untouched.values()
    ]
    if overlay.backup_plan.anchor and not any(entry.is_anchor for entry in no_op_entries):
        no_op_entries.append(overlay.backup_plan.anchor)
    return Plan(
        entries=(*diff.entries, *no_op_entries),
        backup_entries=diff.backup_entries,
        backup_plan=overlay.backup_plan,
        after_states=after_states,
        reused_paths=diff.reused_paths,
        copy_fallback=diff.copy_fallback,
        external_entries=tuple(resolver.external_entries),
        predecessors=tuple(resolver.predecessors),
        reverted=frozenset((entry.change, entry.file) for entry in overlay.reverted_entries),
        supplied=frozenset(path for path, node in overlay.nodes.items() if node.is_supplied),
        disk_stats=overlay.disk_stats,
        content_source=overlay.content_source,
        notes=tuple(overlay.notes),
    )


def _get_recorded_state(file_stat: FileStat, head: PathHead | None) -> State | None:
    """Return the state in history if the timestamps match, which suffices only where nothing is replaced."""
    if head is None or file_stat.is_racy or head.state.differs_from(file_stat.state):
        return None
    since = head.entry.before_since if head.entry.before == head.entry.after else head.entry.after_since
    is_unchanged = since == file_stat.last_change_time and head.state.size == file_stat.state.size
    return head.state if is_unchanged else None


class _FileIdResolver:
    """Assigns file ids to entries, and collects the external edits that history has not recorded."""

    def __init__(self, overlay: TreeOverlay, diff: TreeDiff) -> None:
        self.external_entries: list[Entry] = []
        self.predecessors: list[tuple[Entry, Entry]] = []
        self._overlay = overlay
        self._change_log = overlay.context.store.change_log
        self._stat_cache = StatCacheReader(overlay.context.store.stat_cache, self._change_log)
        self._restored_ids = {entry.file for entry in diff.entries}

    def resolve_old_path(self, entry: Entry, head: PathHead | None) -> None:
        if head:
            entry.file = head.entry.file if head.state.exists else self._get_reusable_id(head)
            if not head.state.differs_from(entry.before):
                return
            external = Entry(entry.old_path, head.state, entry.before, file=entry.file)
        elif self._stat_cache.was_absent(entry.old_path):
            external = Entry(entry.old_path, ABSENT, entry.before)
        else:
            return
        file_stat = self._overlay.stat_disk(entry.old_path)
        external.after_since = self._stat_cache.estimate_edit_time(file_stat, head)
        self.external_entries.append(external)
        self.predecessors.append((entry, external))

    def resolve_new_path(self, entry: Entry) -> None:
        head = self._change_log.get_head(entry.path)
        if head is None or self._overlay.stat_disk(entry.path).state.exists:
            return
        if head.state.exists:
            self.external_entries.append(Entry(entry.path, head.state, ABSENT, file=head.entry.file))
        if not entry.file and not entry.source:
            entry.file = self._get_reusable_id(head)

    def _get_reusable_id(self, head: PathHead) -> int:
        file_id = self._change_log.resolve_file_id(head)
        return 0 if file_id in self._restored_ids else file_id
