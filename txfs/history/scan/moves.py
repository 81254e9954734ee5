"""Move detection: pairs the deletions and creations of a scan by content."""

from collections import Counter, defaultdict

from txfs.core.model import UNKNOWN, Entry
from txfs.core.paths import get_basename, get_parent, join_path
from txfs.history.scan.compare import ScanDelta
from txfs.history.scan.similarity import find_similar_pairs
from txfs.store.store import Store


def detect_moves(delta: ScanDelta, store: Store) -> None:
    """Rewrite `delta.changed` with moves, and reclassify files that came from excluded paths as captured.

    A file that was also edited counts as moved, so `store` must already hold the content of the entries.
    """
    matcher = _MoveMatcher(delta.changed)
    # A directory must move back as a whole, including the files that no scan covers.
    for source, destination in matcher.rank_directory_moves():
        matcher.pair_subtrees(source, destination)
    for deletion, creation in matcher.find_unique_matches(same_name=False):
        if creation.after.size:
            matcher.pair_entries(deletion, creation)
    if matcher.deletions:
        creations = [entry for path, entry in matcher.creations.items() if path not in delta.preexisting]
        for deletion, creation in find_similar_pairs(store, list(matcher.deletions.values()), creations):
            matcher.pair_entries(deletion, creation)
    preexisting = {id(entry) for entry in matcher.list_preexisting(delta)}
    changed = []
    for entry in delta.changed:
        if id(entry) in preexisting:
            entry.before, entry.after_since = UNKNOWN, delta.preexisting[entry.path].changed_at
            delta.captured.append(entry)
        elif entry.after.exists or entry.path in matcher.deletions:
            changed.append(entry)
    for entry in matcher.deletions.values():
        entry.carried = get_parent(entry.path) in matcher.deletions
    delta.changed = changed


class _MoveMatcher:
    """Tracks the deletions and creations that are still unpaired."""

    def __init__(self, entries: list[Entry]) -> None:
        self.deletions = {entry.path: entry for entry in entries if not entry.after.exists}
        self.creations = {entry.path: entry for entry in entries if not entry.before.exists}
        self._deleted_children = defaultdict(list)
        for path in self.deletions:
            self._deleted_children[get_parent(path)].append(get_basename(path))

    def find_unique_matches(self, *, same_name: bool) -> list[list[Entry]]:
        """Return each deletion and creation whose content (and basename) no third entry shares."""
        if not (self.deletions and self.creations):
            return []
        groups = defaultdict(list)
        for entry in (*self.deletions.values(), *self.creations.values()):
            state = entry.after if entry.after.exists else entry.before
            if state.digest:
                groups[state.kind, state.digest, get_basename(entry.path) if same_name else ""].append(entry)
        pairs = (group for group in groups.values() if len(group) == 2)
        return [pair for pair in pairs if pair[0].before.exists and pair[1].after.exists]

    def rank_directory_moves(self) -> list[tuple[str, str]]:
        """Return (source, destination) pairs, those with the most matching files first."""
        counts: Counter[tuple[str, str]] = Counter()
        for deletion, creation in self.find_unique_matches(same_name=True):
            old, new = deletion.path, creation.path
            while get_basename(old) == get_basename(new) and self._can_pair(get_parent(old), get_parent(new)):
                old, new = get_parent(old), get_parent(new)
            if old != deletion.path:
                counts[old, new] += 1
        return [pair for pair, _ in counts.most_common()]

    def _can_pair(self, source: str, destination: str) -> bool:
        deletion, creation = self.deletions.get(source), self.creations.get(destination)
        return bool(deletion and creation and deletion.before.kind is creation.after.kind)

    def pair_subtrees(self, source: str, destination: str) -> None:
        stack = [(source, destination)]
        while stack:
            old, new = stack.pop()
            if self._can_pair(old, new):
                self.pair_entries(self.deletions[old], self.creations[new], carried=old != source)
                stack += [
                    (join_path(old, name), join_path(new, name)) for name in self._deleted_children[old]
                ]

    def pair_entries(self, old: Entry, new: Entry, *, carried: bool = False) -> None:
        del self.deletions[old.path], self.creations[new.path]
        new.source, new.before, new.file, new.carried = old.path, old.before, old.file, carried
        new.after_since = None  # A file's timestamps do not record when its directory moved.

    def list_preexisting(self, delta: ScanDelta) -> list[Entry]:
        """List creations that are renames of excluded files. Undoing one would delete the only copy."""
        deleted_digests = {entry.before.digest for entry in self.deletions.values()}
        candidates = [entry for path, entry in self.creations.items() if path in delta.preexisting]
        candidates = [entry for entry in candidates if entry.after.digest not in deleted_digests]
        certain = [entry for entry in candidates if delta.preexisting[entry.path].is_certain]
        # A renamed file has the same timestamps as an extracted one, so the counts must agree.
        return candidates if len(candidates) - len(certain) <= delta.removed_excluded_count else certain
