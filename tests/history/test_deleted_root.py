"""A command that deletes the project directory is recorded, and undone from anywhere."""

import asyncio
import shutil
from contextlib import aclosing
from dataclasses import replace

import pytest
from click.testing import CliRunner

from tests.cli.hooks.agents import FakeAgent
from tests.faults.injector import KILL, sweep_faults
from tests.history.test_backup_tiers import GITIGNORE, SECRET, run_git, run_shell
from tests.support import get_store, raises_code, snapshot_tree, write_files
from txfs.cli.app import app
from txfs.cli.hooks.handler import HookHandler


@pytest.fixture
def project(root):
    """A repository with a stash, a staged file, ignored files and a secret, in a private parent."""
    project = root / "parent" / "project"
    files = {".gitignore": GITIGNORE, "src/app.py": "app\n", ".env": SECRET, "notes/a.md": "a", "empty/": ""}
    write_files(project, files)
    run_git(project, "init", "-q", "--template=")
    run_git(project, "add", "-A")
    run_git(project, "commit", "-qm", "first")
    write_files(project, {"src/app.py": "stashed\n"})
    run_git(project, "stash")
    write_files(project, {"src/app.py": "staged\n", "empty/": ""})
    run_git(project, "add", "-A")
    project.chmod(0o750)
    project.parent.chmod(0o700)
    return project


@pytest.fixture
def owner(ws, project):
    return ws.with_roots(project).as_owner()


async def invoke_cli(*arguments, status=0, input=None):
    """Run the command line in this process, on a thread that has no event loop."""
    result = await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), input=input)
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


@pytest.mark.parametrize(
    "location", ["parent", "missing", "deleted cwd", "deleted subdirectory", "recreated"]
)
async def test_undo_restores_deleted_root_from_any_location(owner, project, location, monkeypatch):
    before = snapshot_tree(project.parent)
    cwd = {
        "parent": project.parent,
        "missing": project.parent.parent,
        "deleted subdirectory": project / "src",
    }
    monkeypatch.chdir(cwd := cwd.get(location, project))
    monkeypatch.setenv("PWD", str(cwd))
    await run_shell(owner, 'rm -rf "$PWD"')
    if location == "recreated":
        project.mkdir(0o750)
    reply = await invoke_cli("undo", *(["-C", project] if location == "missing" else []))
    assert snapshot_tree(project.parent) == before
    assert ("Run: cd" in reply) == (location not in ("parent", "missing"))
    run_git(project, "fsck", "--strict")
    assert (await owner.record()).outcomes == []


async def test_hook_agent_deletes_root_twice(ws, project, store):
    async with aclosing(HookHandler(use_watchers=True)) as handler:

        async def deliver(client, event):
            message = {"client": client, "directories": [], "flags": {}, "project": None, "event": event}
            await handler.handle_message(message | {"cwd": str(project)})

        agent, before = FakeAgent("claude", project, deliver), snapshot_tree(project.parent)
        for _ in range(2):
            await agent.submit_prompt("clean up")
            await agent.run('rm -rf "$PWD"')
            await agent.stop()
            await invoke_cli("undo", "--turn", "-C", project)
            assert snapshot_tree(project.parent) == before


@pytest.mark.parametrize("directory", ["parent/project", "parent", "."])
async def test_undo_recreates_deleted_parent_and_reports_its_other_files(owner, project, root, directory):
    before = snapshot_tree(root)
    await run_shell(owner, f"rm -rf {project.parent}")
    reply = await invoke_cli("undo", "-C", root / directory)
    assert snapshot_tree(root) == before
    assert "never recorded" in reply


async def test_restore_to_checkpoint_recreates_deleted_root(owner, project):
    await owner.checkpoint("good")
    before = snapshot_tree(project.parent)
    await run_shell(owner, 'rm -rf "$PWD"')
    await owner.restore("good", confirm=True)
    assert snapshot_tree(project.parent) == before


async def test_moved_root_is_not_a_deletion(owner, project):
    with raises_code("not_found") as caught:
        await run_shell(owner, "mkdir ../archive && mv $PWD ../archive/new")
    relink = f"txfs relink {project} {project.parent}/archive/new"
    assert relink in str(caught.value)
    assert relink in await invoke_cli("undo", "-C", project, status=1)
    assert get_store(owner).change_log.get_head(str(project / "src/app.py")).state.exists


async def test_new_directory_with_reused_inode_is_not_a_move(owner, project):
    (outcome,) = await run_shell(owner, "cd ..; rm -rf project; for n in $(seq 30); do mkdir $n; done")
    assert {entry.action for entry in outcome.entries} == {"deleted"}


@pytest.mark.parametrize("keeps_mount_point", [True, False])
async def test_root_on_another_device_is_not_a_deletion(owner, project, keeps_mount_point):
    await owner.begin_command("call")
    commands = get_store(owner).commands
    (command,) = commands.list_running()
    directory, *ancestors = command.details.lineage
    lineage = [directory._replace(device=directory.device + 1), *ancestors]
    commands.begin(replace(command, details=replace(command.details, lineage=lineage)))
    shutil.rmtree(project)
    if keeps_mount_point:
        project.mkdir()
    with raises_code("not_found") as caught:
        await owner.end_command("call")
    assert "unmounted" in caught.value.cause
    assert get_store(owner).change_log.get_head(str(project / "src/app.py")).state.exists


async def test_root_that_vanishes_outside_a_command_is_not_recorded(owner, project, root):
    await owner.checkpoint()
    shutil.rmtree(project)
    with raises_code("not_found"):
        await owner.end_command("call")
    assert "--to" in await invoke_cli("undo", "-C", project, status=1)
    await invoke_cli("restore", "now", "-C", project, "--to", root / "copy")
    assert (root / "copy/src/app.py").read_text() == "staged\n"


async def test_killed_undo_of_deleted_root_is_all_or_nothing(ws, root):
    project = root / "parent" / "project"
    write_files(project, {"a": "a", ".env": SECRET})
    owner, before = ws.with_roots(project).as_owner(), snapshot_tree(root)
    outcomes = set()
    (deletion,) = await run_shell(owner, f"rm -rf {project.parent}")
    for fault in sweep_faults(KILL):
        with fault:
            await owner.undo(deletion.change)
        await owner.status()  # Any call recovers.
        assert snapshot_tree(root) in ({}, before), fault
        outcomes.add((fault.killed, project.exists()))
        if project.exists():
            (deletion,) = await run_shell(owner, f"rm -rf {project.parent}")
    assert outcomes >= {(True, False), (True, True)}
