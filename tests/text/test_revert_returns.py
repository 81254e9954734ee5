"""Rule 9 of the revert: a hunk that brings back earlier text keeps the identity of its lines."""

import random

import pytest

from txfs.text.revert.merge import FileVersion, blame_lines, revert_versions


def make_versions(*contents):
    return [FileVersion(number, content, may_return=True) for number, content in enumerate(contents, 1)]


def test_equal_text_at_another_index_is_no_return():
    versions = make_versions(b"a\nx\nb\nc\n", b"a\nb\nc\n", b"a\nb\nc\nx\n")
    assert blame_lines(b"a\nb\nc\n", versions) == [None, None, None, 3]


def test_final_newline_returns_with_its_hunk():
    versions = make_versions(b"a\nb\n", b"a", b"a\nb\n")
    assert revert_versions(b"a", versions, {1}) == b"a"


def test_redo_follows_an_undo_across_a_return():
    versions = [*make_versions(b"a\nx\n", b"a\n", b"a\nx\n"), FileVersion(4, b"a\n", frozenset({1}))]
    assert revert_versions(b"a\n", versions, {4}) == b"a\nx\n"


def test_revert_of_a_stash_does_not_restore_lines_that_were_undone_after_the_pop():
    versions = [*make_versions(b"a\nx\n", b"a\n", b"a\nx\n"), FileVersion(4, b"a\n", frozenset({1}))]
    assert revert_versions(b"a\n", versions, {2}) == b"a\n"


@pytest.mark.parametrize("targets", [{4}, {2, 4}])
@pytest.mark.parametrize("merged", [b"x\ny\n", b"y\nx\n", b"y\nx\nmerged\n"])
def test_pop_keeps_its_lines_if_another_line_took_the_same_index(merged, targets):
    popped = b"a\n" + merged + b"b\nz\nc\n"
    versions = make_versions(b"a\nx\nb\nz\nc\n", b"a\nb\nc\n", b"a\ny\nb\nc\n", popped)
    assert revert_versions(b"a\nb\nc\n", versions, targets, {4}) == popped
    assert blame_lines(b"a\nb\nc\n", versions)[-2] == 1


@pytest.mark.parametrize("seed", range(8))
def test_stashes_among_repeated_lines_change_no_result(seed):
    """Each block gets insertions and replacements, which stashes hide and pops bring back."""
    rng = random.Random(seed)
    blocks = [
        [b"def f%d():\n" % n, b"    pass  # %d\n" % n, b"\n", b"\n", b"# end %d\n" % n] for n in range(8)
    ]
    base, versions, authors = b"".join(map(b"".join, blocks)), [], {}
    committed, stashed = [block.copy() for block in blocks], {}

    def record_version():
        versions.append(FileVersion(len(versions) + 1, b"".join(map(b"".join, blocks)), may_return=True))

    for _ in range(25):
        index, choice = rng.choice([n for n in range(8) if n not in stashed] or [None]), rng.random()
        if stashed and (choice < 0.3 or index is None):
            blocks, stashed = [stashed.get(n, block) for n, block in enumerate(blocks)], {}
        elif not stashed and choice < 0.3:
            stashed = {n: block for n, block in enumerate(blocks) if block != committed[n]}
            blocks = [block.copy() for block in committed]
        else:
            token = b"token %d\n" % (len(versions) + 1)
            authors[token] = len(versions) + 1
            blocks[index][rng.choice([slice(1, 2), slice(2, 2)])] = rng.choice([[token], [token, b"\n"]])
        record_version()
    blocks = [stashed.get(n, block) for n, block in enumerate(blocks)]
    record_version()
    lines = versions[-1].content.splitlines(keepends=True)
    blamed = dict(zip(lines, blame_lines(base, versions), strict=True))
    assert {t: blamed[t] for t in authors if t in blamed} == {t: n for t, n in authors.items() if t in blamed}
    assert revert_versions(base, versions, set(authors.values())) == base
    assert revert_versions(base, versions, {v.id for v in versions} - set(authors.values())) == b"".join(
        lines
    )
