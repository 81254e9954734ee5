"""An SCCS-style weave: every line that a file has had, with versions that can be disabled and enabled.

A line is an integer id. It is visible while the edit that wrote it is enabled and none that removed it is.
An undo toggles all the edits of a version. A version that only brings back earlier text toggles single edits.

Lines that were never in the file together need not have an order, so the order is a directed graph. Each
line has two nodes, its start and its end, and an edge means "no later than". A new line follows the line
above it and precedes the line below; a replacement also shares its outer nodes with the lines it replaced.
One line certainly precedes another if there is a path from its end to the other's start.

Each node also has an order key that is consistent with every edge. The keys give one topological order,
and the graph tells whether it is the only one.

A splice in a run of equal lines rewrites the whole run, so there can be quadratically many line ids.
Only the visible lines are therefore stored individually. Everything else is stored by range.
"""

import sys
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, chain, count, islice, pairwise

from txfs.text.lines import Hunk, compute_hunks, measure_match, split_lines
from txfs.text.revert.alignment import LineSplice, SpliceBoundary, compute_splices
from txfs.text.revert.intervals import IntervalMap, OrderedIds, OrderKey

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MIN_COMPRESSED_LINES = 32
_DECOMPRESSED_CACHE_SIZE = 16
_MAX_RETURN_CANDIDATES = 16
_MAX_RETURN_CONFLICTS = 16

VersionId = int | None
"""None is the base version."""
DisabledVersions = dict["_Toggled", int | None]
"""Each disabled version and edit, with the id of the undo that disabled it (None while it is planned)."""
LineRanges = tuple[range, ...]
"""Non-empty ranges of line ids. One edit wrote all the lines of a range."""


@dataclass(frozen=True, slots=True, eq=False)
class _WeaveEdit:
    version_id: VersionId
    sequence_number: int
    removed: LineRanges
    written: range
    is_exact: bool
    start_node: int
    end_node: int
    """The nodes whose order keys bound the edit: those of the replaced lines, if there are any."""

    @property
    def added(self) -> LineRanges:
        return (self.written,) if self.written else ()


_Toggled = VersionId | _WeaveEdit


@dataclass(frozen=True, slots=True)
class WeaveStep:
    """The lines that one version removed from the file and added to it."""

    version_id: VersionId
    removed: LineRanges
    added: LineRanges


@dataclass(frozen=True, slots=True)
class WeaveConflict:
    """A region in which the versions `blocking_ids` keep a revert from having a unique result."""

    start: OrderKey
    end: OrderKey
    blocking_ids: frozenset[VersionId]


@dataclass(frozen=True, slots=True)
class WeaveRevert:
    """The state of the weave after reverting `targets`. It is valid only if it has no conflicts."""

    targets: Set[int]
    disabled: DisabledVersions
    toggled_edits: Set[_WeaveEdit]
    removed: list[int]
    restored: list[int]
    visible: list[int]


class _LineTexts:
    """The text of each line id, in one block per edit."""

    def __init__(self) -> None:
        self.line_count = 0
        self._starts: list[int] = []
        self._blocks: list[list[bytes] | bytes] = []
        self._decompress = lru_cache(_DECOMPRESSED_CACHE_SIZE)(lambda raw: split_lines(zstd.decompress(raw)))

    def append(self, splice: LineSplice) -> None:
        # A splice is wider than its edit because its lines repeat, so it compresses very well.
        is_plain = splice.is_exact or len(splice.lines) < _MIN_COMPRESSED_LINES
        self._blocks.append(splice.lines if is_plain else zstd.compress(b"".join(splice.lines)))
        self._starts.append(self.line_count)
        self.line_count += len(splice.lines)

    def find_block(self, line: int) -> int:
        return bisect_right(self._starts, line) - 1

    def read(self, ranges: LineRanges) -> list[bytes]:
        texts: list[bytes] = []
        for lines in ranges:
            index = self.find_block(lines.start)
            block, start = self._blocks[index], self._starts[index]
            block_texts = self._decompress(block) if isinstance(block, bytes) else block
            texts += block_texts[lines.start - start : lines.stop - start]
        return texts


class Weave:
    """The line history of one file. Every body passed in is empty or ends with a newline."""

    def __init__(self, base: bytes) -> None:
        self.texts = _LineTexts()
        self.visible: list[int] = []
        self.steps: list[WeaveStep] = []
        self.disabled: DisabledVersions = {}
        self._body = base
        self._last_diff: tuple[bytes, bytes, list[LineSplice]] = base, base, []
        self._visible_texts: list[bytes] = []
        self._writers: list[_WeaveEdit] = []  # One per block of `texts`.
        self._removers = IntervalMap[_WeaveEdit]()
        self._edits: dict[VersionId, list[_WeaveEdit]] = {}
        self._edit_counter = count()
        self._edits_by_texts: dict[tuple[int, int], list[_WeaveEdit]] = {}  # By old and new text hash.
        self._undos: dict[int, tuple[set[_Toggled], set[_Toggled]]] = {}  # Disabled, and enabled.
        self._origins: dict[_WeaveEdit, IntervalMap[int]] = {}
        self._edges: dict[int, list[int]] = {}
        self._edge_sources: list[int] = []  # The keys of `_edges`, sorted.
        self._node_order = OrderedIds()
        self._undos_by_line = IntervalMap[int]()
        self._apply_splices(None, [LineSplice(0, 0, split_lines(base))])

    def record_version(self, version_id: int, body: bytes) -> None:
        """Add an ordinary version whose content is `body`."""
        self._apply_splices(version_id, self._compute_splices(body))
        self._body = body

    def record_return(self, version_id: int, body: bytes) -> None:
        """Toggle each edit that a splice to `body` reverses or repeats. `record_version` adds the rest."""
        edits = set(filter(None, map(self._find_returning_edit, self._compute_splices(body))))
        if revert := self._plan_return(edits):
            self.record_undo(version_id, revert, b"".join(self.get_texts(revert.visible)))

    def _compute_splices(self, body: bytes) -> list[LineSplice]:
        """The result is cached, since most calls of `record_return` change nothing."""
        old, new, splices = self._last_diff
        if old is not self._body or new is not body:
            splices = compute_splices(self._visible_texts, self._body, body)
            self._last_diff = self._body, body, splices
        return splices

    def inherit_authors(self, version_id: int, earlier_lines: list[int]) -> None:
        """Give the last version's lines the authors of `earlier_lines`, which have the same texts."""
        for edit in self._edits[version_id]:
            if edit.written:
                start = self._find_index(edit.written.start, self.visible)
                self._origins[edit] = shifts = IntervalMap[int]()
                line = edit.written.start
                for lines in self._group_lines(earlier_lines[start : start + len(edit.written)]):
                    shifts.add(range(line, line + len(lines)), lines.start - line)
                    line += len(lines)

    def _plan_return(self, edits: set[_WeaveEdit], *, can_retry: bool = True) -> WeaveRevert | None:
        """Plan to toggle those of `edits` that have no conflict."""
        if not edits:
            return None
        toggled = self.disabled.keys() ^ edits
        for version_id in {edit.version_id for edit in edits}:
            is_disabled = toggled.issuperset(self._edits[version_id])
            (toggled.add if is_disabled else toggled.discard)(version_id)
        revert = self._plan_toggles(frozenset(), {each: self.disabled.get(each) for each in toggled})
        if not (conflicts := list(islice(self.find_conflicts(revert), _MAX_RETURN_CONFLICTS))):
            return revert
        bounds = {edit: self._get_bounds(edit) for edit in edits if can_retry}
        others = {
            edit
            for edit, (start, end) in bounds.items()
            if not any(each.start <= start and end <= each.end for each in conflicts)
        }
        return self._plan_return(others, can_retry=False)

    def _list_candidates(self, splice: LineSplice) -> list[_WeaveEdit]:
        """List the edits whose toggle would exchange the same texts as `splice`."""
        old_hash, new_hash = self._hash_texts(splice)
        return [
            edit
            for key, is_disabled in (((old_hash, new_hash), True), ((new_hash, old_hash), False))
            for edit in self._edits_by_texts.get(key, [])[-_MAX_RETURN_CANDIDATES:]
            if (edit in self.disabled) == is_disabled and edit.version_id is not None
        ]

    def _find_returning_edit(self, splice: LineSplice) -> _WeaveEdit | None:
        """Return the latest edit whose toggle has the same effect as `splice`, at the same index."""
        for edit in sorted(self._list_candidates(splice), key=lambda edit: -edit.sequence_number):
            hidden, shown = (
                (edit.removed, edit.added) if edit in self.disabled else (edit.added, edit.removed)
            )
            if hidden:
                is_match = list(chain.from_iterable(hidden)) == self.visible[splice.start : splice.end]
            else:
                is_match = self._find_index(shown[0].start, self.visible) == splice.start
            if is_match:
                return edit
        return None

    def _hash_texts(self, splice: LineSplice) -> tuple[int, int]:
        return hash(tuple(self._visible_texts[splice.start : splice.end])), hash(tuple(splice.lines))

    def record_undo(self, version_id: int, revert: WeaveRevert, body: bytes) -> None:
        """Add a version that applied `revert`, and whose content is `body`."""
        before, after = self.disabled, revert.disabled
        self._undos[version_id] = after.keys() - before, before.keys() - after
        self.disabled = {each: version_id if undo_id is None else undo_id for each, undo_id in after.items()}
        self.visible, self._body = revert.visible, body
        self._visible_texts = self.get_texts(revert.visible)
        removed, added = self._group_lines(revert.removed), self._group_lines(revert.restored)
        for lines in removed + added:
            self._undos_by_line.add(lines, version_id)
        self.steps.append(WeaveStep(version_id, removed, added))

    def get_texts(self, lines: list[int]) -> list[bytes]:
        """Return the text of each of `lines`."""
        return self.texts.read(self._group_lines(lines))

    def get_writer_id(self, line: int) -> VersionId:
        """Return the version that wrote `line`."""
        return self._find_writer(line).version_id

    def get_inserter_id(self, line: int) -> VersionId:
        """Return the version that last made `line` visible: its writer, or an undo."""
        undo_ids = self._undos_by_line.get(line)
        return undo_ids[-1] if undo_ids else self.get_writer_id(line)

    def compute_authors(self) -> list[VersionId]:
        """Return the author of each visible line. A plain diff decides within an inexact splice."""
        authors: list[VersionId] = [None] * len(self.visible)
        # For each edit, its lines that are still to be attributed, with their index in `authors`.
        pending: dict[_WeaveEdit, list[tuple[range, int]]] = {}

        def enqueue_ranges(ranges: Iterable[range], index: int) -> None:
            for lines in ranges:
                pending.setdefault(self._find_writer(lines.start), []).append((lines, index))
                index += len(lines)

        enqueue_ranges(self._group_lines(self.visible), 0)
        for edit in reversed(self._writers):
            if edit not in pending:
                continue
            origins = self._origins.get(edit) or self._map_unchanged_lines(edit)
            for lines, index in pending.pop(edit):
                authors[index : index + len(lines)] = [edit.version_id] * len(lines)
                for part, shifts in origins.partition(lines):
                    inherited = (range(part.start + shift, part.stop + shift) for shift in shifts)
                    enqueue_ranges(inherited, index + part.start - lines.start)
        return authors

    def _map_unchanged_lines(self, edit: _WeaveEdit) -> IntervalMap[int]:
        """Map each written line that repeats a removed line to the difference of their ids."""
        shifts, removed = IntervalMap[int](), edit.removed
        if not removed:
            return shifts
        old, new = self.texts.read(removed), self.texts.read(edit.added)
        offsets = list(accumulate(map(len, removed), initial=0))
        old_index, line = 0, edit.written.start
        for hunk in (*compute_hunks(old, new), Hunk(len(old), len(old), len(new), len(new))):
            while old_index < hunk.old_start:
                index = bisect_right(offsets, old_index) - 1
                length = min(offsets[index + 1], hunk.old_start) - old_index
                shifts.add(range(line, line + length), removed[index][old_index - offsets[index]] - line)
                old_index, line = old_index + length, line + length
            old_index, line = hunk.old_end, edit.written.start + hunk.new_end
        return shifts

    def plan_revert(self, targets: Set[int], kept_returns: Set[int] = frozenset()) -> WeaveRevert:
        """Compute the effect of reverting `targets`, except the toggles of `kept_returns`. Apply nothing."""
        return self._plan_toggles(targets, self._compute_disabled(targets, kept_returns))

    def _plan_toggles(self, targets: Set[int], disabled: DisabledVersions) -> WeaveRevert:
        toggled_edits = self._list_toggled_edits(disabled)
        hidden: set[int] = set()
        shown: set[int] = set()
        for edit in toggled_edits:
            for lines in edit.removed + edit.added:
                for part, _ in self._removers.partition(lines):
                    was_visible = self._is_visible(part.start, self.disabled)
                    if was_visible != self._is_visible(part.start, disabled):
                        (hidden if was_visible else shown).update(part)
        removed, restored = sorted(hidden, key=self._get_start_key), sorted(shown, key=self._get_start_key)
        visible = self.visible.copy()
        for line in reversed(removed):
            del visible[self._find_index(line, visible)]
        for line in restored:
            insort(visible, line, key=self._get_start_key)
        return WeaveRevert(targets, disabled, set(toggled_edits), removed, restored, visible)

    def find_conflicts(self, revert: WeaveRevert) -> Iterator[WeaveConflict]:
        """Yield the conflicts of `revert` under rules 4 and 5 of `merge`."""
        disabled, restored = revert.disabled, sorted(revert.restored)
        reported: set[_WeaveEdit] = set()
        get_visible_texts = cache(lambda: set(self._visible_texts))
        for edit in self._list_toggled_edits(disabled):
            is_disabled = edit in disabled
            to_remove = edit.added if is_disabled else edit.removed
            blockers = self._find_blocking_edits(to_remove, edit, disabled, reported)
            writers = {self._find_writer(lines.start) for lines in to_remove}
            undo_ids = set() if is_disabled else {disabled[each] for each in writers if each in disabled}
            if not blockers and not undo_ids:
                for lines in edit.removed + edit.added:
                    start, stop = bisect_left(restored, lines.start), bisect_left(restored, lines.stop)
                    for line in restored[start:stop]:
                        yield from self._find_order_conflicts(line, edit, revert)
            elif not (
                self._is_already_removed(to_remove, edit, blockers, revert)
                and get_visible_texts().isdisjoint(self.texts.read(to_remove))  # Else they may have moved.
            ):
                reported |= blockers
                # If a target wrote the lines, the blocking version is the one being enabled.
                blocking_ids = {edit.version_id if undo_id is None else undo_id for undo_id in undo_ids}
                blocking_ids |= {blocker.version_id for blocker in blockers}
                yield self._make_conflict([edit, *blockers], blocking_ids)

    def make_file_conflicts(self, revert: WeaveRevert, blocking_ids: Set[VersionId]) -> list[WeaveConflict]:
        """Return a conflict at every edit that `revert` toggles, for a cause that concerns the whole file."""
        edits = self._list_toggled_edits(revert.disabled)
        conflicts = [self._make_conflict([edit], blocking_ids) for edit in edits]
        head = self._node_order.get_sort_key(OrderedIds.HEAD)
        return conflicts or [WeaveConflict(head, head, frozenset(blocking_ids))]

    def find_slice(self, lines: list[int], start: OrderKey, end: OrderKey) -> slice:
        """Return the slice of the ordered `lines` that overlaps the region from `start` to `end`."""
        first = bisect_left(lines, start, key=self._get_end_key)
        return slice(first, bisect_left(lines, end, key=self._get_start_key))

    def _find_writer(self, line: int) -> _WeaveEdit:
        return self._writers[self.texts.find_block(line)]

    def _group_lines(self, lines: list[int]) -> LineRanges:
        ranges, index = [], 0
        while index < len(lines):
            candidates = range(lines[index], self._find_writer(lines[index]).written.stop)
            ranges.append(candidates[: _count_leading(lines, index, candidates)])
            index += len(ranges[-1])
        return tuple(ranges)

    def _apply_splices(self, version_id: VersionId, splices: list[LineSplice]) -> None:
        edits = [self._apply_splice(version_id, splice) for splice in reversed(splices)]
        self._edits[version_id] = edits
        removed = tuple(lines for edit in edits for lines in edit.removed)
        self.steps.append(WeaveStep(version_id, removed, tuple(e.written for e in edits if e.written)))

    def _apply_splice(self, version_id: VersionId, splice: LineSplice) -> _WeaveEdit:
        removed = self.visible[splice.start : splice.end]
        written = range(self.texts.line_count, self.texts.line_count + len(splice.lines))
        above = self.visible[splice.start - 1] if splice.start else None
        below = self.visible[splice.end] if splice.end < len(self.visible) else None
        first, last = _get_start_node(written.start), _get_end_node(written.stop - 1)

        if removed:
            anchor = start = self._resolve_node(_get_start_node(removed[0]))
            end = self._resolve_node(_get_end_node(removed[-1]))
        else:
            anchor = OrderedIds.HEAD if above is None else self._resolve_node(_get_end_node(above))
            start, end = (first, last) if written else (anchor, anchor)
        number = next(self._edit_counter)
        edit = _WeaveEdit(
            version_id, number, self._group_lines(removed), written, splice.is_exact, start, end
        )
        self._edits_by_texts.setdefault(self._hash_texts(splice), []).append(edit)

        if written:
            self._node_order.insert_after(anchor, 2 * len(written))
            self.texts.append(splice)
            self._writers.append(edit)
            if above is not None:
                self._add_edge(_get_end_node(above), first)
            if below is not None:
                self._add_edge(last, _get_start_node(below))
            if removed:
                self._link_nodes(_get_start_node(removed[0]), first, splice.start_boundary)
                self._link_nodes(last, _get_end_node(removed[-1]), splice.end_boundary)
        for lines in edit.removed:
            self._removers.add(lines, edit)
        self.visible[splice.start : splice.end] = written
        self._visible_texts[splice.start : splice.end] = splice.lines
        return edit

    def _add_edge(self, source: int, target: int) -> None:
        if source not in self._edges:
            insort(self._edge_sources, source)
        self._edges.setdefault(source, []).append(target)

    def _link_nodes(self, node: int, other: int, boundary: SpliceBoundary) -> None:
        """Add an edge each way, except that a pure insertion puts `other` first, a pure deletion `node`."""
        if not boundary.may_be_insertion:
            self._add_edge(node, other)
        if not boundary.may_be_deletion:
            self._add_edge(other, node)

    def _compute_disabled(self, targets: Set[int], kept_returns: Set[int]) -> DisabledVersions:
        """Reverting an undo restores the previous state of the versions it toggled, newest undo first."""
        disabled = self.disabled.copy()
        for undo_id, (disabled_ids, enabled_ids) in reversed(self._undos.items()):
            if undo_id in targets and undo_id not in kept_returns:
                if undo_id in self._edits:  # A return, unlike an undo, yields to a later version's toggle.
                    disabled_ids = {each for each in disabled_ids if disabled.get(each) in (undo_id, None)}
                remaining = {each: disabled[each] for each in disabled.keys() - disabled_ids}
                disabled = dict.fromkeys(enabled_ids) | remaining
        versions = targets & self._edits.keys()
        toggled: list[_Toggled] = [*versions, *(edit for each in versions for edit in self._edits[each])]
        disabled = dict.fromkeys(toggled) | disabled
        for edit in self._iter_inexact_returns(versions & kept_returns):
            if edit in self.disabled:
                disabled[edit] = self.disabled[edit]
            else:
                disabled.pop(edit, None)
        return disabled

    def _iter_inexact_returns(self, version_ids: Set[int]) -> Iterator[_WeaveEdit]:
        """Yield the edits of `version_ids` that add a line which was removed earlier, and those that hide it.

        A merge may put a returning line at another index, or in one hunk with others, so that it is a copy.
        """
        last_removed: dict[bytes, int] = {}
        last_steps = {step.version_id: step for step in self.steps if step.version_id in version_ids}
        for step in self.steps if version_ids else ():
            for edit in self._edits[step.version_id] if last_steps.get(step.version_id) is step else ():
                for text in filter(bytes.strip, self.texts.read(edit.added)):
                    if (line := last_removed.get(text)) is not None:
                        writer = self._find_writer(line)
                        yield edit
                        yield from [writer] if writer in self.disabled else self._removers.get(line)
            last_removed.update(zip(self.texts.read(step.removed), chain(*step.removed), strict=True))

    def _list_toggled_edits(self, disabled: DisabledVersions) -> list[_WeaveEdit]:
        edits = (each for each in disabled.keys() ^ self.disabled.keys() if isinstance(each, _WeaveEdit))
        return sorted(edits, key=lambda edit: edit.sequence_number)

    def _is_visible(self, line: int, disabled: DisabledVersions) -> bool:
        if self._find_writer(line) in disabled:
            return False
        return all(edit in disabled for edit in self._removers.get(line))

    def _find_enabled_removers(self, ranges: Iterable[range], disabled: DisabledVersions) -> set[_WeaveEdit]:
        parts = (part for lines in ranges if lines for part in self._removers.partition(lines))
        return {edit for _, edits in parts for edit in edits if edit not in disabled}

    def _find_blocking_edits(
        self, ranges: LineRanges, edit: _WeaveEdit, disabled: DisabledVersions, reported: Set[_WeaveEdit]
    ) -> set[_WeaveEdit]:
        """Return the other enabled edits that removed lines of `ranges` or, transitively, their replacements.

        The traversal stops at a `reported` edit, or one rewrite would be traversed once per edit.
        """
        blockers: set[_WeaveEdit] = set()
        frontier = self._find_enabled_removers(ranges, disabled) - {edit}
        while frontier:
            blockers |= frontier
            replacements = (each.written for each in frontier - reported)
            frontier = self._find_enabled_removers(replacements, disabled) - blockers
        return blockers

    def _is_already_removed(
        self, ranges: LineRanges, edit: _WeaveEdit, blockers: set[_WeaveEdit], revert: WeaveRevert
    ) -> bool:
        """Whether `blockers` did exactly what toggling `edit` would: remove `ranges` with no replacement."""
        removed = chain.from_iterable(lines for blocker in blockers for lines in blocker.removed)
        return (
            not (edit.removed and edit.written)
            and all(each.is_exact for each in blockers | {self._find_writer(lines.start) for lines in ranges})
            and not self.visible[self.find_slice(self.visible, *self._get_bounds(edit))]
            and not any(self._is_visible(line, self.disabled) for each in blockers for line in each.written)
            and all(line >= edit.written.start or self._is_toggled(line, revert) for line in removed)
        )

    def _is_toggled(self, line: int, revert: WeaveRevert) -> bool:
        return not revert.toggled_edits.isdisjoint((self._find_writer(line), *self._removers.get(line)))

    def _find_order_conflicts(
        self, line: int, edit: _WeaveEdit, revert: WeaveRevert
    ) -> Iterator[WeaveConflict]:
        index = revert.visible.index(line, self._find_index(line, revert.visible))
        for pair in pairwise(revert.visible[max(index - 1, 0) : index + 2]):
            if not self._is_ordered(*pair):
                start, end = self._get_bounds(edit)
                start = min(start, *map(self._get_start_key, pair))
                end = max(end, *map(self._get_end_key, pair))
                yield WeaveConflict(start, end, frozenset([self._find_latest_inserter(pair, revert)]))

    def _is_ordered(self, first: int, second: int) -> bool:
        """Whether the graph has a path from the end of line `first` to the start of line `second`."""
        if self._find_writer(first) is self._find_writer(second):
            return first < second
        target_node, max_key = _get_start_node(second), self._get_start_key(second)
        stack = [_get_end_node(first)]
        visited = set(stack)
        while stack:
            node = stack.pop()
            if node == target_node:
                return True
            successors = self._edges.get(node, [])
            if node < (last := _get_end_node(self._find_writer(node // 2).written[-1])):
                # Within an edit, each node has an implicit edge to the next. Skip nodes with no other edge.
                index = bisect_right(self._edge_sources, node)
                stops = last, target_node, *self._edge_sources[index : index + 1]
                successors = [*successors, min(stop for stop in stops if stop > node)]
            unvisited = {n for n in successors if n not in visited and self._get_node_key(n) <= max_key}
            visited |= unvisited
            stack += unvisited
        return False

    def _find_latest_inserter(self, lines: tuple[int, int], revert: WeaveRevert) -> VersionId:
        inserter_ids = {self.get_inserter_id(line) for line in lines if self._is_visible(line, self.disabled)}
        inserter_ids = (inserter_ids - revert.targets) or {self.get_writer_id(line) for line in lines}
        return next(step.version_id for step in reversed(self.steps) if step.version_id in inserter_ids)

    def _find_index(self, line: int, lines: list[int]) -> int:
        return bisect_left(lines, self._get_start_key(line), key=self._get_start_key)

    def _get_start_key(self, line: int) -> OrderKey:
        return self._get_node_key(_get_start_node(line))

    def _get_end_key(self, line: int) -> OrderKey:
        return self._get_node_key(_get_end_node(line))

    def _get_node_key(self, node: int) -> OrderKey:
        return self._node_order.get_sort_key(self._resolve_node(node))

    def _resolve_node(self, node: int) -> int:
        """Map an outer node of a replacement to that of the replaced lines, whose order key it shares."""
        edit = self._find_writer(node // 2)
        if node == _get_start_node(edit.written.start):
            return edit.start_node
        return edit.end_node if node == _get_end_node(edit.written[-1]) else node

    def _get_bounds(self, edit: _WeaveEdit) -> tuple[OrderKey, OrderKey]:
        return self._node_order.get_sort_key(edit.start_node), self._node_order.get_sort_key(edit.end_node)

    def _make_conflict(self, edits: list[_WeaveEdit], blocking_ids: Set[VersionId]) -> WeaveConflict:
        starts, ends = zip(*map(self._get_bounds, edits), strict=True)
        return WeaveConflict(min(starts), max(ends), frozenset(blocking_ids))


def _count_leading(lines: list[int], index: int, candidates: range) -> int:
    """Return the length of the common prefix of `lines[index:]` and `candidates`, in time linear in it."""
    return measure_match(
        len(candidates), lambda start, end: lines[index + start : index + end] == list(candidates[start:end])
    )


def _get_start_node(line: int) -> int:
    return 2 * line


def _get_end_node(line: int) -> int:
    return 2 * line + 1
