"""Real releases and real commits, replayed through real servers and then reverted."""

import base64
import io
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest

from tests.history.releases import unpack_release
from tests.support import call_mcp_tool, connect_stdio, require_program, run_cli, snapshot_tree

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

RELEASES = [
    f"rich=={version}"
    for version in [
        "11.2.0",
        "12.0.0",
        "12.4.0",
        "12.6.0",
        "13.0.0",
        "13.3.0",
        "13.5.0",
        "13.7.0",
        "13.9.4",
        "14.0.0",
    ]
]
MIRROR_SCRIPT = (
    "import os,shutil,sys; [(shutil.rmtree if os.path.isdir(n) else os.remove)(n) for n in os.listdir()]; "
)
MIRROR_SCRIPT += "shutil.copytree(sys.argv[1], '.', symlinks=True, dirs_exist_ok=True)"


def download_releases(requirements, directory):
    return [
        unpack_release(requirement, directory / f"release-{n}") for n, requirement in enumerate(requirements)
    ]


async def sync_tree(client, root, source):
    """Make `root` equal to `source`, one file per call, and return the number of changes."""
    current, expected, calls = snapshot_tree(root), snapshot_tree(source), []
    for path in sorted(current.keys() - expected.keys(), reverse=True):
        calls.append(("delete_file", {"path": path, "confirm": True, "recursive": True}))
    for path, (_, data) in sorted(expected.items()):
        if data is not None and data != current.get(path, (0, None))[1]:
            content = base64.b64encode(data).decode()
            calls.append(
                ("write_file", {"path": path, "content": content, "encoding": "base64", "overwrite": True})
            )
    for name, arguments in calls:
        if name == "write_file":
            await client.call_tool("read_file", {"path": arguments["path"], "max_chars": 10**7})
        await call_mcp_tool(client, name, **arguments)
    return len(calls)


async def test_release_upgrade_is_undone_after_server_is_killed(ws, root, tmp_path):
    first, second = download_releases(["django==4.2", "django==5.1"], tmp_path)
    shutil.copytree(first, root, dirs_exist_ok=True)
    async with connect_stdio(root, "--session", "upgrade") as client:
        count = await sync_tree(client, root, second)
        (server,) = (child for child in psutil.Process().children() if "serve" in child.cmdline())
        server.kill()
    assert snapshot_tree(root) == snapshot_tree(second)
    async with connect_stdio(root, "--session", "upgrade") as client:
        await call_mcp_tool(client, "undo", all=True)
        assert snapshot_tree(root) == snapshot_tree(first)
        await call_mcp_tool(client, "redo")
        assert snapshot_tree(root) == snapshot_tree(second)
    print(f"{count} changes on {len(snapshot_tree(first))} paths")


def export_project_commits(directory):
    git = [require_program("git"), "-C", Path(__file__).parents[2]]
    for commit in subprocess.check_output([*git, "rev-list", "--reverse", "-100", "HEAD"], text=True).split():
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output([*git, "archive", commit]))) as archive:
            archive.extractall(directory / commit, filter="data")
        yield directory / commit


def read_contents(directory):
    return {path: data for path, (_, data) in snapshot_tree(directory).items() if data is not None}


@pytest.mark.parametrize("source", ["commits", "releases"])
async def test_any_revision_of_a_replayed_history_is_restored(ws, root, tmp_path, source):
    originals = (
        list(export_project_commits(tmp_path))
        if source == "commits"
        else download_releases(RELEASES, tmp_path)
    )
    rng, states = random.Random(1), []
    async with connect_stdio(root, "--session", "cli") as client:
        for number, original in enumerate(originals):
            if number % 2:
                run_cli("run", sys.executable, "-c", MIRROR_SCRIPT, original, cwd=root)
            else:
                await sync_tree(client, root, original)
            await call_mcp_tool(client, "checkpoint", name=f"revision-{number}")
            assert read_contents(root) == read_contents(original)
            states.append(snapshot_tree(root))
        for _ in range(20):
            start, end = (rng.randrange(len(originals)) for _ in range(2))
            await call_mcp_tool(client, "restore", to=f"revision-{end}", confirm=True)
            assert snapshot_tree(root) == states[end]
            copy = shutil.copytree(originals[start], tmp_path / "copy")
            patch = run_cli("diff", f"revision-{start}", f"revision-{end}", cwd=root).stdout.encode()
            subprocess.run(
                [require_program("git"), "apply", "--allow-empty"], input=patch, cwd=copy, check=True
            )
            assert read_contents(copy) == read_contents(originals[end])
            shutil.rmtree(copy)
    print(f"{len(originals)} revisions")
