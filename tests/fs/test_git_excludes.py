"""`core.excludesFile` and `info/exclude` select the same files as in git."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import invoke_tool_text, require_program, wait_for_mtime_tick, write_files
from txfs import Workspace

NAMES = [f"{directory}{name}.py" for directory in ("", "src/", "build/") for name in ("a", "b", "c")]
FILES = dict.fromkeys(NAMES, "print(1)\n")
GLOBAL_CONFIG = "[core]\nexcludesFile = ~/ignore\n"
CONFIGURATIONS = {
    "info/exclude": {"root/.git/info/exclude": "/a.py\nbuild/\n"},
    "xdg default": {"home/.config/git/ignore": "a.py\n"},
    "global": {"home/.gitconfig": GLOBAL_CONFIG, "home/ignore": "b.py", "home/.config/git/ignore": "a.py"},
    "xdg config": {"home/.config/git/config": GLOBAL_CONFIG, "home/ignore": "src/b.py\r\n"},
    "system": {"system-config": GLOBAL_CONFIG, "home/ignore": "\ufeffc.py\n"},
    "repository, relative": {
        "home/.gitconfig": GLOBAL_CONFIG,
        "home/ignore": "a.py",
        "root/.git/config": "[core]\nexcludesFile = .git/own\n",
        "root/.git/own": "b.py",
    },
    "empty value": {
        "home/.gitconfig": "[core]\nexcludesFile =\n",
        "home/.config/git/ignore": "a.py",
        "root/.git/info/exclude": "b.py",
    },
    "includes": {
        "home/.gitconfig": '[includeIf "gitdir:root/"]\npath = work\n[includeIf "gitdir:no/"]\npath = no\n',
        "home/work": "[include]\npath = nested\n",
        "home/nested": GLOBAL_CONFIG,
        "home/no": "[core]\nexcludesFile =\n",
        "home/ignore": "a.py",
    },
    "precedence": {
        "home/.config/git/ignore": "*.py\n!c.py",
        "root/.git/info/exclude": "!b.py\nc.py\nbuild/",
        "root/.gitignore": "!/a.py\n!build/a.py",
        "root/src/.gitignore": "!c.py\nb.py",
    },
}


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output([require_program("git"), *identity, *arguments], cwd=directory, text=True)


def list_with_git(directory):
    return set(run_git(directory, "ls-files", "--cached", "--others", "--exclude-standard", "*.py").split())


async def list_with_glob(workspace, path="."):
    return {workspace.show(item.path) for item in (await workspace.search_files("**/*.py", path)).items}


async def list_recorded(workspace):
    await workspace.record()
    changes = (await workspace.history(files_per_change=None)).changes
    return {workspace.show(e.path) for change in changes for e in change.entries if e.path.endswith(".py")}


@pytest.fixture(autouse=True)
def repository(root, home, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(root.parent / "system-config"))
    run_git(root, "init", "-q")
    write_files(root, FILES)


@pytest.mark.parametrize("name", CONFIGURATIONS)
async def test_scans_and_searches_match_git(ws, root, name):
    write_files(root.parent, CONFIGURATIONS[name])
    expected = list_with_git(root)
    assert set() < expected < set(NAMES)
    assert await list_recorded(ws) == expected
    assert await list_with_glob(ws) == expected
    assert await list_with_glob(ws, "src") == {path for path in expected if path.startswith("src/")}
    assert {ws.show(hit.path) for hit in (await ws.find_text("print")).items} == expected
    assert len((await ws.find_text("print", include_ignored=True)).items) == len(NAMES)


@pytest.mark.parametrize("gitignore", ["", "!build/"])
async def test_tracked_files_are_not_excluded(ws, root, home, gitignore):
    write_files(home, {".config/git/ignore": "a.py\nbuild/\n"})
    write_files(root, {".gitignore": gitignore})
    assert await list_with_glob(ws) == list_with_git(root)
    run_git(root, "add", "--force", "src/a.py", "build/b.py")
    expected = list_with_git(root)
    assert {"src/a.py", "build/b.py"} < expected < set(NAMES)
    assert await list_recorded(ws) == await list_with_glob(ws) == expected
    assert {ws.show(hit.path) for hit in (await ws.find_text("print")).items} == expected


async def test_the_tree_and_syntax_search_match_git(ws, root):
    write_files(root.parent, CONFIGURATIONS["precedence"])
    expected = list_with_git(root)
    matches = json.loads(await invoke_tool_text(ws, "ast_search", pattern="print($A)"))["matches"]
    assert {match.partition(":")[0] for match in matches} == expected
    assert (await invoke_tool_text(ws, "project_tree")).count(".py") == len(expected)


async def test_a_root_below_the_top_level_matches_git(root, store):
    write_files(root, {".git/info/exclude": "src/a.py\nb.py\n", ".gitignore": "!b.py\n"})
    async with Workspace(root / "src", store=store) as workspace:
        assert await list_with_glob(workspace) == list_with_git(root / "src") == {"b.py", "c.py"}


async def test_an_excluded_directory_can_be_a_root_or_be_searched_by_name(ws, root, store):
    write_files(root, {".git/info/exclude": "*\n"})
    assert len(await list_with_glob(ws, "build")) == 3
    async with Workspace(root / "build", store=store) as workspace:
        assert await list_recorded(workspace) == {"a.py", "b.py", "c.py"}


async def test_global_excludes_apply_only_inside_a_repository(ws, root):
    write_files(root.parent, CONFIGURATIONS["xdg default"])
    shutil.rmtree(root / ".git")
    assert await list_with_glob(ws) == set(NAMES)


async def test_a_linked_worktree_uses_the_common_exclude_file(root, store):
    worktree = root.parent / "linked"
    run_git(root, "commit", "-q", "--allow-empty", "-m", "Start")
    run_git(root, "worktree", "add", "-q", worktree)
    write_files(worktree, FILES)
    write_files(root, {".git/info/exclude": "a.py\n"})
    async with Workspace(worktree, store=store) as workspace:
        assert await list_recorded(workspace) == list_with_git(worktree) < set(NAMES)


async def test_a_submodule_uses_its_own_exclude_file(ws, root):
    run_git(root / "src", "init", "-q")
    run_git(root / "src", "commit", "-q", "--allow-empty", "-m", "Start")
    run_git(root, "submodule", "-q", "add", "./src", "src")
    run_git(root, "submodule", "-q", "absorbgitdirs")
    write_files(root, {".git/info/exclude": "a.py\n", ".git/modules/src/info/exclude": "/b.py\n"})
    expected = list_with_git(root) | {f"src/{path}" for path in list_with_git(root / "src")}
    assert "src/a.py" in expected and "src/b.py" not in expected
    assert await list_recorded(ws) == expected
    assert {ws.show(hit.path) for hit in (await ws.find_text("print")).items} == expected


@pytest.mark.skipif(sys.platform == "win32", reason="creates a symlink")
async def test_a_symlinked_excludes_file_is_followed(ws, root, home):
    write_files(home, {".gitconfig": GLOBAL_CONFIG, "dotfiles/ignore": "a.py\n"})
    (home / "ignore").symlink_to("dotfiles/ignore")
    assert await list_with_glob(ws) == list_with_git(root) < set(NAMES)


async def test_a_new_included_file_takes_effect(ws, root, home):
    write_files(home, {".gitconfig": "[include]\npath = local\n", "ignore": "a.py\n"})
    await wait_for_mtime_tick()
    assert await list_with_glob(ws) == set(NAMES)
    write_files(home, {"local": GLOBAL_CONFIG})
    assert await list_with_glob(ws) == list_with_git(root) < set(NAMES)


@pytest.mark.parametrize("reason", ["invalid configuration", "git not installed"])
async def test_the_default_files_apply_when_git_config_fails(ws, root, home, monkeypatch, reason):
    write_files(root.parent, {"home/.config/git/ignore": "a.py", "root/.git/info/exclude": "b.py"})
    if reason == "git not installed":
        monkeypatch.setenv("PATH", str(home))
    else:
        write_files(root, {".git/config": "[core\n"})
    assert await list_with_glob(ws) == {"c.py", "src/c.py", "build/c.py"}


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")
async def test_repeated_scans_start_git_twice_and_no_configured_program(ws, root, home, monkeypatch):
    write_files(root, {".git/info/exclude": "a.py\n"})
    run_git(root, "add", "--force", "a.py")
    for key in ("core.fsmonitor", "core.pager", "pager.config", "pager.ls-files", "core.editor"):
        run_git(root, "config", key, f"touch {home}/started")
    write_files(home, {"bin/git": f'#!/bin/sh\necho >> {home}/calls\nexec {require_program("git")} "$@"\n'})
    (home / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/bin{os.pathsep}{os.environ['PATH']}")
    await wait_for_mtime_tick()
    for number in range(5):
        write_files(root, {"a.py": str(number)})
        await ws.record()
    assert (home / "calls").read_text() == "\n" * 2  # `git config` and `git ls-files`
    assert not (home / "started").exists()
