"""A change of git's exclude rules forces a full scan."""

import pytest

from tests.fs.test_git_excludes import GLOBAL_CONFIG, list_recorded, run_git
from tests.support import write_files


@pytest.mark.parametrize(
    ("repository", "exclude_file", "changed_file", "content"),
    [
        (".", "root/.git/info/exclude", "root/.git/info/exclude", ""),
        ("src", "root/src/.git/info/exclude", "root/src/.git/info/exclude", ""),
        (".", "home/.config/git/ignore", "home/.config/git/ignore", ""),
        (".", "home/.config/git/ignore", "home/.gitconfig", GLOBAL_CONFIG),
    ],
)
async def test_file_that_is_no_longer_excluded_is_recorded(
    ws, root, repository, exclude_file, changed_file, content
):
    write_files(root, {"src/deep/a.py": "a\n", "src/deep/b.py": "b\n"})
    run_git(root / repository, "init", "-q")
    write_files(root.parent, {exclude_file: "a.py\n"})
    async with ws.enable_watchers():
        for _ in range(2):
            assert await list_recorded(ws) == {"src/deep/b.py"}
        write_files(root.parent, {changed_file: content})
        assert await list_recorded(ws) == {"src/deep/a.py", "src/deep/b.py"}


async def test_new_nested_repository_overrides_outer_excludes(ws, root):
    run_git(root, "init", "-q")
    write_files(root, {"src/deep/a.py": "a\n", ".git/info/exclude": "a.py\n"})
    async with ws.enable_watchers():
        assert await list_recorded(ws) == set()
        run_git(root / "src", "init", "-q")
        assert await list_recorded(ws) == {"src/deep/a.py"}
