"""`txfs run`, `undo` and `redo` in a repository with a sibling worktree."""

import subprocess
import sys

import pytest

from tests.history.test_backup_tiers import run_git
from tests.support import snapshot_tree, write_files


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")
@pytest.mark.parametrize("script", ["cd ../sibling && rm a.py draft.py", "rm -rf ../sibling"])
@pytest.mark.slow
def test_run_in_a_sibling_worktree_is_undone_from_the_main_checkout(root, store, script):
    write_files(root, {"a.py": "a\n"})
    for arguments in ("init -q", "add -A", "commit -qm first", "worktree add -q --detach ../sibling"):
        run_git(root, *arguments.split())
    write_files(sibling := root.parent / "sibling", {"draft.py": "draft\n"})
    before = snapshot_tree(sibling)
    for arguments in (["run", "sh", "-c", script], ["undo"]):
        subprocess.run([sys.executable, "-m", "txfs", "--store", store, *arguments], cwd=root, check=True)
    assert snapshot_tree(sibling) == before
