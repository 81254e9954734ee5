"""A repository above its budget comes back with what no remote has, and the command that fetches the rest."""

import random
import re
import subprocess

import pytest

from tests.history.test_backup_tiers import run_git, run_shell
from tests.support import write_files
from txfs import Options


@pytest.mark.parametrize("method", ["undo", "export"])
async def test_unpushed_work_is_restored_and_the_printed_command_completes_it(ws, root, tmp_path, method):
    write_files(root, {"large.bin": random.Random(0).randbytes(2_000_000), "app.py": "pushed\n"})
    run_git(tmp_path, "init", "-q", "--bare", "remote")
    for command in ("init -q", "add -A", "commit -qm pushed", f"remote add origin {tmp_path}/remote"):
        run_git(root, *command.split())
    run_git(root, "push", "-qu", "origin", "HEAD")
    for content, command in (
        ("unpushed", "commit -qam unpushed"),
        ("stashed", "stash"),
        ("staged", "add -A"),
    ):
        write_files(root, {"app.py": content})
        run_git(root, *command.split())
    run_git(root, "gc", "-q")
    queries = "log --all", "stash show -p", "diff --cached"
    expected = [run_git(root, *query.split()) for query in queries]
    owner = ws.with_roots(root, Options(max_git_backup_bytes=1_000_000)).as_owner()
    await owner.checkpoint("start")
    await run_shell(owner, "rm -rf .git")

    directory = root if method == "undo" else tmp_path / "copy"
    (unrestored,) = (
        await (owner.undo() if method == "undo" else owner.export("start", directory))
    ).unrestored
    command = re.search("`(git .*)`", unrestored.reason)[1]
    subprocess.run(["sh", "-c", command], cwd=directory, check=True)
    run_git(directory, "fsck", "--strict")
    assert [run_git(directory, *query.split()) for query in queries] == expected
