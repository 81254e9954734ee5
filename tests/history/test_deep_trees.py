"""Deep trees: linear work, no recursion, and paths beyond PATH_MAX."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support import invoke_tool_text, raises_code
from txfs import Workspace
from txfs.core import paths

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's PATH_MAX"),
]

LONG_NAME = "n" * 200


@pytest.fixture
async def workspace(root, store):
    """`ws` and pytest's own cleanup recurse, so they cannot handle these trees."""
    async with Workspace(root, store=store, session="a") as workspace:
        yield workspace
        assert (await workspace.check()).findings == []
    leftovers = subprocess.check_output(["find", root, "-name", ".txfs-tmp-*"])
    remove_tree(root)
    assert not leftovers


def remove_tree(path):
    subprocess.run(["rm", "-rf", path], check=True)


@contextmanager
def open_leaf(root, names, *, create=False):
    """Yield an `opener` for files in the deepest directory."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        for name in names:
            if create:
                os.mkdir(name, dir_fd=descriptor)
            parent, descriptor = descriptor, os.open(name, os.O_RDONLY, dir_fd=descriptor)
            os.close(parent)
        yield lambda name, flags: os.open(name, flags, 0o644, dir_fd=descriptor)
    finally:
        os.close(descriptor)


def write_leaf(root, names, text, *, create=False):
    with open_leaf(root, names, create=create) as opener, open("leaf", "w", opener=opener) as file:
        file.write(text)


def read_leaf(root, names):
    with open_leaf(root, names) as opener, open("leaf", opener=opener) as file:
        return file.read()


async def count_path_operations(workspace, root, depth, monkeypatch):
    """Count each operation's calls of `parent_of` and `lstat`."""
    counts, subtree_name, current = Counter(), f"tree{depth}", None

    def wrap(function):
        def count_call(*arguments, **options):
            counts[current] += 1
            return function(*arguments, **options)

        return count_call

    async def delete_in_shell():
        async with workspace.command("rm -rf"):
            remove_tree(root / subtree_name)

    operations = {
        "create": lambda: workspace.write_file(f"{subtree_name}/{'d/' * depth}leaf", "text"),
        "checkpoint": lambda: workspace.checkpoint(subtree_name),
        "move": lambda: workspace.move_file(subtree_name, "moved"),
        "undo move": workspace.undo,
        "copy": lambda: workspace.copy_file(subtree_name, "copied"),
        "undo copy": workspace.undo,
        "delete": lambda: workspace.delete_file(subtree_name, recursive=True, confirm=True),
        "undo delete": workspace.undo,
        "shell delete": delete_in_shell,
        "restore": lambda: workspace.restore(subtree_name, confirm=True),
    }
    parent_of = paths.get_parent
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", wrap(os.lstat))
        for name, module in list(sys.modules.items()):
            if name.startswith("txfs.") and vars(module).get("parent_of") is parent_of:
                patch.setattr(module, "parent_of", wrap(parent_of))
        for current in operations:
            await operations[current]()
    assert read_leaf(root, [subtree_name, *["d"] * depth]) == "text"
    return counts


async def test_path_operations_are_linear_in_depth(workspace, root, monkeypatch):
    await count_path_operations(workspace, root, 1, pytest.MonkeyPatch())  # Loads the lazy imports.
    small = await count_path_operations(workspace, root, 30, monkeypatch)
    large = await count_path_operations(workspace, root, 120, monkeypatch)
    assert {name: (small[name], count) for name, count in large.items() if count > 5 * small[name]} == {}


async def test_undo_recreates_deleted_ancestors_without_recursion(workspace, root):
    names = ["d"] * 400
    write_leaf(root, names, "text", create=True)
    deletion = await workspace.delete_file("/".join([*names, "leaf"]), confirm=True)
    await workspace.delete_file("d", recursive=True, confirm=True)
    await workspace.undo(deletion.change)
    assert read_leaf(root, names) == "text"


async def test_tree_beyond_path_max_can_be_moved_copied_deleted_and_undone(workspace, root):
    names = [LONG_NAME] * 45
    write_leaf(root, ["a", *names], "text", create=True)
    await workspace.move_file("a", "b")
    await workspace.copy_file("b", "c")
    await workspace.delete_file("b", recursive=True, confirm=True)
    assert os.listdir(root) == ["c"]
    await workspace.undo()
    assert read_leaf(root, ["b", *names]) == read_leaf(root, ["c", *names]) == "text"


async def test_delete_completes_when_only_the_temporary_name_exceeds_path_max(workspace, root):
    depth, remainder = divmod(4090 - len(str(root / "a")) - 2, len(LONG_NAME) + 1)
    names = ["a", *[LONG_NAME] * depth, "n" * (remainder + 1)]
    write_leaf(root, names, "text", create=True)
    await workspace.delete_file("a", recursive=True, confirm=True)
    assert os.listdir(root) == []
    await workspace.undo()
    assert read_leaf(root, names) == "text"


async def test_shell_edit_and_deletion_beyond_path_max_are_undone(workspace, root):
    names = [LONG_NAME] * 25
    write_leaf(root, names, "old", create=True)
    async with workspace.enable_watchers():
        for action in (lambda: write_leaf(root, names, "new text"), lambda: remove_tree(root / LONG_NAME)):
            async with workspace.command("shell") as scan_result:
                action()
            await workspace.undo(scan_result.outcomes[0].change)
            assert read_leaf(root, names) == "old"


async def test_search_beyond_path_max_finds_names_and_reports_unsearched_text(workspace, root):
    write_leaf(root, [LONG_NAME] * 25, "needle", create=True)
    assert len((await workspace.search_files("**/leaf")).items) == 1
    assert (await workspace.project_tree()).items[0].files == 1
    assert "too long" in await invoke_tool_text(workspace, "find_text", query="needle")


async def test_symlink_beyond_path_max_is_not_followed(workspace, root, tmp_path):
    names = [LONG_NAME] * 20 + ["n" * 50]
    write_leaf(root, names, "text", create=True)
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "secret").write_text("secret")
    with open_leaf(root, names) as opener:
        descriptor = opener(".", os.O_RDONLY)
        os.symlink(tmp_path / "outside", "link", dir_fd=descriptor)
        os.close(descriptor)
    with raises_code("outside_roots"):
        await workspace.read_file("/".join([*names, "link", "secret"]))
