"""Random histories, checked against a model that tracks each line's identity, and against git."""

import random
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, count, pairwise, product

import pytest
from rapidfuzz.distance import LCSseq

from txfs.text.revert.alignment import LineSplice, SpliceBoundary, compute_splices
from txfs.text.revert.merge import FileVersion, blame_lines, revert_versions


@dataclass(eq=False)
class ModelLine:
    text: bytes
    writer: int | None
    start: Fraction
    end: Fraction
    removers: list["ModelEdit"] = field(default_factory=list)


@dataclass(eq=False)
class ModelEdit:
    version_id: int | None
    removed: list[ModelLine]
    written: list[ModelLine]


def join_lines(lines):
    return b"".join(line.text for line in lines)


class HistoryModel:
    """Each line, hidden or not, has a true position: a random interval of rational numbers.

    `edges` holds what an observer could know about those positions, as "this edge is not below that".
    Version ids are random, as nothing may depend on their order.
    """

    def __init__(self, rng, alphabet):
        self.rng, self.alphabet, self.serial = rng, alphabet, count()
        self.lines, self.edits, self.edges, self.file_versions, self.undos = [], [], {}, [], {}
        self.visible, self.snapshots = [], []
        self.ids = rng.sample(range(1, 1000), 100)
        self.apply(None, [self.generate_text() for _ in range(rng.randint(0, 14))])
        self.base = join_lines(self.visible)

    def generate_text(self):
        if self.alphabet and self.rng.random() < 0.8:
            return b"%c\n" % self.rng.choice(self.alphabet)
        return b"line %d\n" % next(self.serial)

    def apply(self, version_id, layout):
        """`layout` is the new version: kept lines as themselves, new ones as their text."""
        old, result, pending, above, old_index = self.visible, [], [], None, 0
        for item in [*layout, None]:
            if isinstance(item, bytes):
                pending.append(item)
                continue
            old_end = old.index(item) if item else len(old)
            result += self.replace_lines(version_id, above, old[old_index:old_end], pending, item)
            result += [item] if item else []
            pending, above, old_index = [], item, old_end + 1
        self.visible = result
        self.snapshots.append(result)

    def replace_lines(self, version_id, above, removed, texts, below):
        low, high = above.end if above else Fraction(0), below.start if below else Fraction(1)
        if removed:
            low, high = removed[0].start, removed[-1].end
        offsets = sorted(self.rng.sample(range(1, 10**6), 2 * len(texts)))
        split_points = [low + (high - low) * offset / 10**6 for offset in offsets]
        if removed and texts:
            split_points[0], split_points[-1] = low, high
        written = [
            ModelLine(text, version_id, *split_points[2 * index : 2 * index + 2])
            for index, text in enumerate(texts)
        ]

        known = [((line, "start"), (line, "end")) for line in written]
        known += [((upper, "end"), (lower, "start")) for upper, lower in pairwise([above, *written, below])]
        if removed and written:
            for index, side in ((0, "start"), (-1, "end")):
                shared = (removed[index], side), (written[index], side)
                known += [shared, shared[::-1]]
        for upper, lower in known:
            self.edges.setdefault(upper, set()).add(lower)

        edit = ModelEdit(version_id, removed, written)
        for line in removed:
            line.removers.append(edit)
        self.edits.append(edit)
        self.lines += written
        return written

    def commit(self, layout, reverts=frozenset()):
        """Add an ordinary version, if content can reveal it: it must be a shortest diff."""
        texts = [item if isinstance(item, bytes) else item.text for item in layout]
        kept = sum(isinstance(item, ModelLine) for item in layout)
        if kept == LCSseq.similarity([line.text for line in self.visible], texts):
            version_id = self.ids.pop()
            self.apply(version_id, layout)
            self.file_versions.append(FileVersion(version_id, join_lines(self.visible), reverts))

    def commit_random_edit(self):
        layout = list(self.visible)
        for _ in range(self.rng.choice([1, 1, 1, 2, 3])):
            index = self.rng.randint(0, len(layout))
            removed, added = self.rng.choice([0, 0, 1, 1, 2, 3]), self.rng.choice([0, 0, 1, 1, 2, 3])
            layout[index : index + removed] = [self.generate_text() for _ in range(added)]
        self.commit(layout)

    def undo(self, targets, lines):
        version_id = self.ids.pop()
        self.undos[version_id] = {
            each.id
            for each in self.file_versions
            if each.id not in self.undos and self.is_enabled(each.id, targets) != self.is_enabled(each.id, ())
        }
        self.visible = lines
        self.snapshots.append(lines)
        self.file_versions.append(FileVersion(version_id, join_lines(lines), targets))

    def force_undo(self, target):
        earlier = self.snapshots[[each.id for each in self.file_versions].index(target)]
        self.commit([line if line in self.visible else line.text for line in earlier], frozenset({target}))

    def is_enabled(self, version_id, targets):
        """The earliest target that changed a version's state leaves it as it was before that target."""
        if version_id in targets:
            return False
        toggles = [undo for undo, toggled in self.undos.items() if version_id in toggled]
        return next((index for index, undo in enumerate(toggles) if undo in targets), len(toggles)) % 2 == 0

    def is_known_to_precede(self, upper, lower):
        reached = frontier = {(upper, "end")}
        while frontier:
            frontier = {each for edge in frontier for each in self.edges.get(edge, ())} - reached
            reached = reached | frontier
        return (lower, "start") in reached

    def has_successor(self, line):
        successors = (successor for edit in line.removers for successor in edit.written)
        return line in self.visible or any(map(self.has_successor, successors))

    def predict_revert(self, targets):
        """Return whether the revert is "clean", "conflict", "ambiguous" or partly "done", and its lines."""
        enabled = {each.version_id for each in self.edits if self.is_enabled(each.version_id, targets)}
        lines = [line for line in self.lines if line.writer in enabled]
        lines = [line for line in lines if not any(each.version_id in enabled for each in line.removers)]
        lines.sort(key=lambda line: line.start)
        prediction = "clean"
        for edit in self.edits:
            is_enabled = edit.version_id in enabled
            if is_enabled == self.is_enabled(edit.version_id, ()):
                continue
            for line in edit.removed if is_enabled else edit.written:
                unwritten = is_enabled and line.writer not in enabled
                if unwritten or any(
                    each.version_id in enabled and each is not edit for each in line.removers
                ):
                    if (edit.removed and edit.written) or self.has_successor(line):
                        return "conflict", lines
                    prediction = "done"
        if not all(self.is_known_to_precede(*pair) for pair in pairwise(lines)):
            return "ambiguous", lines
        return prediction, lines


def run_script(seed, alphabet, counts, *, redundant_undos=True):
    """Run one script, checking every revert in it. With no alphabet, all lines are distinct."""
    rng = random.Random(seed)
    model = HistoryModel(rng, alphabet)
    for _ in range(rng.randint(3, 24)):
        if len(model.file_versions) < 2 or rng.random() < 0.5:
            model.commit_random_edit()
            continue
        candidates = [each.id for each in model.file_versions[-rng.choice([2, 4, 24]) :]]
        targets = frozenset(rng.choices(candidates, k=rng.choice([1, 1, 1, 2, 4])))
        prediction, lines = model.predict_revert(targets)
        result = revert_versions(model.base, iter(model.file_versions), targets)
        merged = isinstance(result, bytes)
        counts[prediction, merged] += 1
        if merged:
            assert prediction in ("clean", "done") and result == join_lines(lines), seed
            if redundant_undos or prediction == "clean":
                model.undo(targets, lines)
            continue
        assert alphabet or prediction != "clean", seed
        assert result and all(
            conflict.blocking_ids and targets.isdisjoint(conflict.blocking_ids) for conflict in result
        ), seed
        for conflict in result:
            assert join_lines(model.visible[conflict.line - 1 :]).decode().startswith(conflict.current), seed
        if alphabet and len(targets) == 1 and rng.random() < 0.2:
            model.force_undo(*targets)

    authors = blame_lines(model.base, iter(model.file_versions))
    assert len(authors) == len(model.visible), seed
    assert alphabet or authors == [line.writer for line in model.visible], seed
    return model


def parametrize_script_count(default, long):
    return pytest.mark.parametrize("script_count", [default, pytest.param(long, marks=pytest.mark.long)])


@parametrize_script_count(600, 20_000)
@pytest.mark.slow
def test_distinct_lines_revert_exactly_and_conflict_only_when_model_does(script_count):
    counts = Counter()
    for seed in range(script_count):
        run_script(seed, b"", counts)
    print(counts)
    assert (
        min(counts["clean", True], counts["conflict", False], counts["ambiguous", False]) > script_count / 20
    )


@parametrize_script_count(250, 10_000)
@pytest.mark.parametrize("alphabet", [b"a", b"ab", b"abcde"])
@pytest.mark.slow
def test_repeated_lines_revert_correctly_or_conflict(script_count, alphabet):
    counts = Counter()
    for seed in range(script_count):
        run_script(seed, alphabet, counts)
    print(counts)
    assert counts["clean", True] > 2 * counts["clean", False] > 0


@parametrize_script_count(200, 4_000)
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.slow
def test_revert_matches_git_when_git_merges_cleanly(script_count, tmp_path):
    environment = {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    command = [shutil.which("git"), "merge-file", "-p", "now", "after", "before"]
    clean = 0
    for seed in range(script_count):
        # Reverting already deleted lines leaves no trace in the content, so git cannot know of it.
        model = run_script(seed, b"", Counter(), redundant_undos=False)
        for index, target in list(enumerate(model.file_versions[:-1]))[-5:]:
            toggled = model.undos.get(target.id, {target.id})
            if any(
                toggled.intersection(model.undos.get(later.id, ()))
                for later in model.file_versions[index + 1 :]
            ):
                continue  # It has been reverted before, which git cannot know.
            snapshots = {
                "before": model.snapshots[index],
                "after": model.snapshots[index + 1],
                "now": model.visible,
            }
            for name, lines in snapshots.items():
                (tmp_path / name).write_bytes(join_lines(lines))
            git = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
            if git.returncode == 0:
                clean += 1
                assert revert_versions(model.base, model.file_versions, {target.id}) == git.stdout, (
                    seed,
                    index,
                )
    print(clean)
    assert clean > script_count


@parametrize_script_count(1_500, 60_000)
@pytest.mark.slow
def test_arbitrary_bytes_round_trip_through_undo_and_redo(script_count):
    rng = random.Random(0)
    fragments = ["a", "b", "é", "上", "\n", "\n", "\r\n", "\r"]
    forms = [("", "utf-8")] * 3 + [("", "latin-1"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-be")]
    for _ in range(script_count):
        text, (bom, codec), contents = rng.choices(fragments, k=8), rng.choice(forms), []
        for _ in range(rng.randint(2, 5)):
            index = rng.randint(0, len(text))
            text[index : index + rng.randint(0, 2)] = rng.choices(fragments, k=rng.randint(0, 2))
            bom, codec = rng.choice(forms) if rng.random() < 0.2 else (bom, codec)
            contents.append((bom + "".join(text)).encode(codec, "replace"))
        base, now = contents[0], contents[-1]
        file_versions = [FileVersion(id, content) for id, content in enumerate(contents[1:], 1)]

        first = rng.randint(1, len(file_versions))
        assert (
            revert_versions(base, file_versions, set(range(first, len(contents)))) == contents[first - 1]
        ), contents
        if isinstance(result := revert_versions(base, file_versions, {first}), bytes):
            file_versions.append(FileVersion(9, result, frozenset({first})))
            assert revert_versions(base, file_versions, {9}) == now, (contents, first)


def find_shortest_diffs(old, new):
    """Every longest way to pair equal lines in order, by brute force."""
    for size in range(min(len(old), len(new)), -1, -1):
        choices = product(combinations(range(len(old)), size), combinations(range(len(new)), size))
        pairings = (list(zip(*choice, strict=True)) for choice in choices)
        if diffs := [pairs for pairs in pairings if all(old[left] == new[right] for left, right in pairs)]:
            return diffs
    raise AssertionError


def make_boundary(pairs, corner):
    return SpliceBoundary(
        may_be_insertion=any(left == corner[0] and right != corner[1] for left, right in pairs),
        may_be_deletion=any(right == corner[1] and left != corner[0] for left, right in pairs),
    )


@parametrize_script_count(1_000, 40_000)
def test_splices_cover_exactly_lines_on_which_shortest_diffs_disagree(script_count):
    rng = random.Random(0)
    for _ in range(script_count):
        texts = [b"a\n", b"\n", b"aa\n", b"b\n"][: rng.randint(1, 4)]
        old = rng.choices(texts, k=rng.randint(0, 8))
        new = list(old)
        for _ in range(rng.randint(1, 2)):
            index = rng.randint(0, len(new))
            new[index : index + rng.randint(0, 2)] = rng.choices(texts, k=rng.randint(0, 2))

        diffs = [set(pairs) for pairs in find_shortest_diffs(old, new)]
        possible, certain = set.union(*diffs), sorted(set.intersection(*diffs))
        expected = []
        for (start, left), (end, right) in pairwise([(-1, -1), *certain, (len(old), len(new))]):
            inside = [pair for pair in possible if start < pair[0] < end]
            if end > start + 1 or right > left + 1:
                boundaries = (
                    make_boundary(inside, (start + 1, left + 1)),
                    make_boundary(inside, (end - 1, right - 1)),
                )
                expected.append(LineSplice(start + 1, end, new[left + 1 : right], not inside, *boundaries))
        assert compute_splices(old, b"".join(old), b"".join(new)) == expected, (old, new)
