"""Pairs deleted and created files by similarity: as in git, shared bytes over the size of the larger file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind, State
from txfs.core.options import MIB
from txfs.core.paths import get_basename
from txfs.store.store import Store
from txfs.text.lines import split_lines

_MIN_SIMILARITY = 0.5
_MAX_FILES_PER_SIDE = 1000
_MAX_BYTES_PER_SIDE = 4 * MIB
_MAX_FILES_PER_LINE = 8
"""A line that more deleted files share nominates none of them, which keeps the search linear."""
_MAX_CANDIDATES = 4


def find_similar_pairs(
    store: Store, deletions: Sequence[Entry], creations: Sequence[Entry]
) -> Iterator[tuple[Entry, Entry]]:
    """Yield disjoint (deletion, creation) pairs whose content differs, the most similar first."""
    deletions = _select_within_limits([entry for entry in deletions if entry.before.kind is Kind.FILE])
    creations = _select_within_limits([entry for entry in creations if entry.after.kind is Kind.FILE])
    creations = [entry for entry in creations if deletions and not _is_recreation(store, entry)]
    if not creations:
        return
    old_weights = [_weigh_lines(store, entry.before) for entry in deletions]
    indexes_by_line = defaultdict(list)
    for index, weights in enumerate(old_weights):
        for line in weights:
            indexes_by_line[line].append(index)
    ranked = []
    for new_index, new in enumerate(creations):
        weights, votes = _weigh_lines(store, new.after), Counter[int]()
        for line, weight in weights.items():
            if len(indexes := indexes_by_line.get(line, ())) <= _MAX_FILES_PER_LINE:
                for index in indexes:
                    votes[index] += weight
        for index, _ in votes.most_common(_MAX_CANDIDATES):
            old = deletions[index]
            similarity = (weights & old_weights[index]).total() / max(old.before.size, new.after.size)
            # Equal content that is still unpaired has several candidates, and no evidence for one.
            if similarity >= _MIN_SIMILARITY and old.before.digest != new.after.digest:
                ranked.append(
                    (-similarity, get_basename(old.path) != get_basename(new.path), index, new_index)
                )
    unpaired_old, unpaired_new = dict(enumerate(deletions)), dict(enumerate(creations))
    for _, _, index, new_index in sorted(ranked):
        if index in unpaired_old and new_index in unpaired_new:
            yield unpaired_old.pop(index), unpaired_new.pop(new_index)


def _select_within_limits(entries: list[Entry]) -> list[Entry]:
    """Return the smallest files that fit the limits of one side."""
    selected, total_bytes = [], 0
    for entry in sorted(entries, key=lambda entry: entry.before.size + entry.after.size)[
        :_MAX_FILES_PER_SIDE
    ]:
        total_bytes += entry.before.size + entry.after.size
        if total_bytes <= _MAX_BYTES_PER_SIDE:
            selected.append(entry)
    return selected


def _is_recreation(store: Store, creation: Entry) -> bool:
    """Return whether a deleted file has returned unchanged, and so continues its own history."""
    deletion = store.change_log.get_latest_entry(creation.file) if creation.file > 0 else None
    return bool(deletion and deletion.before.digest == creation.after.digest)


def _weigh_lines(store: Store, state: State) -> Counter[bytes]:
    """Return the total number of bytes of each distinct line. It is empty if the content is unavailable."""
    weights = Counter[bytes]()
    with suppress(TxfsError):
        for line in split_lines(store.blobs.read(state.digest)) if state.digest else ():
            weights[line] += len(line)
    return weights
