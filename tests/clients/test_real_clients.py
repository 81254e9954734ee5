"""Real clients, set up by `txfs install CLIENT --hooks` and driven by a scripted model."""

import asyncio
import subprocess
import sys
import time

import pytest

from tests.cli.hooks.test_hook_process import find_listeners
from tests.clients.programs import PROGRAMS
from tests.clients.scripted_model import serve_model
from tests.support import run_cli, write_files
from txfs.cli.install.clients import HOOKS

pytestmark = [
    pytest.mark.clients,
    pytest.mark.skipif(sys.platform != "linux", reason="the clients are configured as on Linux"),
]

PROMPT, SUBAGENT_PROMPT = "Follow the main script.", "Follow the delegated script."
ALL_CLIENTS = pytest.mark.parametrize("program", PROGRAMS, indirect=True)


@pytest.fixture
def model():
    with serve_model() as model:
        yield model


@pytest.fixture
def program(request, model, home, root, store):
    subprocess.run(["git", "init", "-q", root], check=True)
    program = PROGRAMS[request.param](home, root, model.url)
    run_cli("install", program.name, "--hooks", cwd=root, input=b"")
    yield program
    for process in find_listeners(store):
        process.kill()


async def run_script(program, model, *steps, **options):
    """Return the last request to the model, which contains the whole conversation."""
    model.add_script(PROMPT, *steps)
    model.add_script(SUBAGENT_PROMPT, *options.pop("subagent_steps", ()))
    output = await asyncio.to_thread(program.run, PROMPT, **options)
    assert model.requests[PROMPT], output
    return model.requests[PROMPT][-1]


def make_step(function):
    """Return a step that runs the coroutine `function` from the model's thread."""
    loop = asyncio.get_running_loop()
    return lambda: asyncio.run_coroutine_threadsafe(function(), loop).result()


async def get_changes_by_path(ws):
    changes = [change for change in reversed((await ws.history()).changes) if change.kind != "snapshot"]
    return {ws.show(entry.path): change for change in changes for entry in change.entries}


@ALL_CLIENTS
async def test_edits_are_recorded_and_refusal_and_notice_reach_the_model(ws, root, program, model):
    await ws.lock_paths(["reserved"], reason="migration-in-progress")
    request = await run_script(
        program,
        model,
        program.make_write("reserved", "x\n"),
        program.make_write("undone", "x\n"),
        make_step(lambda: ws.undo(anyones=True)),
        program.make_command("echo x > shell"),
        program.make_write("edit", "x\n"),
        program.make_txfs_call("write_file", path="tool", content="x\n"),
        program.make_txfs_call("lock_paths", paths=["released"]),
        program.make_write("released", "x\n"),
    )
    assert "migration-in-progress" in request
    assert request.count("was undone by") == 1
    assert {path.name for path in root.iterdir()} == {".git", "shell", "edit", "tool", "released"}
    changes = await get_changes_by_path(ws)
    [(session, turn)] = {(changes[name].session, changes[name].turn) for name in ("shell", "edit", "tool")}
    assert (session.partition("-")[0], bool(turn)) == (program.name, True)
    assert not any(change.uncertain for change in changes.values())
    assert (await ws.status()).problems == []
    await ws.write_file("released", "y\n", overwrite=True)


@ALL_CLIENTS
async def test_replies_grant_no_approval(ws, root, program, model):
    """A notice is pending at the write, so the reply to its before-event is not empty where it can be."""
    await ws.write_file("read", "original-text\n")
    request = await run_script(
        program,
        model,
        program.make_read("read"),
        make_step(lambda: ws.write_file("read", "new\n", overwrite=True)),
        program.make_write("unapproved", "x\n"),
        is_approved=False,
    )
    assert "original-text" in request
    assert ("txfs notice" in request) == ("PreToolUse" in HOOKS[program.name].notice_events)
    assert not (root / "unapproved").exists()


@pytest.mark.parametrize("program", ["gemini", "opencode"], indirect=True)
async def test_stale_write_is_refused_until_the_file_is_read_again(ws, root, program, model):
    await ws.write_file("f", "old\n")
    contents = []
    request = await run_script(
        program,
        model,
        program.make_read("f"),
        make_step(lambda: ws.write_file("f", "new\n", overwrite=True)),
        program.make_write("f", "stale\n"),
        lambda: contents.append((root / "f").read_text()),
        program.make_read("f"),
        program.make_write("f", "merged\n"),
    )
    assert "refused this write as stale" in request
    assert [*contents, (root / "f").read_text()] == ["new\n", "merged\n"]


@pytest.mark.parametrize("program", ["claude", "codex", "copilot", "opencode"], indirect=True)
async def test_subagent_has_its_own_session_and_undo_of_turn_includes_it(ws, root, program, model):
    await run_script(
        program,
        model,
        program.make_write("parent", "x\n"),
        program.make_subagent_call(SUBAGENT_PROMPT),
        program.make_command("until test -e done; do sleep 0.2; done"),
        subagent_steps=[
            program.make_txfs_call("write_file", path="tool", content="x\n"),
            program.make_write("done", "x\n"),
        ],
    )
    changes = await get_changes_by_path(ws)
    assert changes["parent"].session != changes["done"].session == changes["tool"].session
    await ws.undo(turn=True, anyones=True)
    assert [path.name for path in root.iterdir()] == [".git"]


@pytest.mark.parametrize("program", ["claude", "copilot"], indirect=True)
async def test_undo_of_turn_includes_subagent_that_outlives_the_answer(ws, root, program, model):
    subagent_steps = [lambda: time.sleep(3), program.make_write("subagent", "x\n")]
    steps = program.make_write("parent", "x\n"), program.make_subagent_call(SUBAGENT_PROMPT)
    await run_script(program, model, *steps, subagent_steps=subagent_steps)
    assert (root / "subagent").exists()
    await ws.undo(turn=True, anyones=True)
    assert [path.name for path in root.iterdir()] == [".git"]


@pytest.mark.parametrize("program", ["codex"], indirect=True)
async def test_patch_from_codex_shell_leaves_no_command_open(ws, root, program, model):
    write_files(root, {"sub/kept": ""})
    patch = program.make_write("patched", "x\n").arguments
    await run_script(
        program,
        model,
        program.make_command(f"cd sub && apply_patch <<'EOF'\n{patch}EOF"),
        lambda: write_files(root, {"person": ""}),
    )
    changes = await get_changes_by_path(ws)
    assert (changes["sub/patched"].kind, changes["person"].kind) == ("edit", "external")


@pytest.mark.parametrize("program", ["copilot"], indirect=True)
async def test_copilot_that_also_runs_claude_code_hooks_is_recorded_and_told_once(ws, root, program, model):
    run_cli("install", "claude", "--hooks", "--project", cwd=root, input=b"")
    await ws.lock_paths(["reserved"], reason="migration-in-progress")
    request = await run_script(
        program,
        model,
        program.make_write("reserved", "x\n"),
        program.make_write("a", "x\n"),
        make_step(lambda: ws.undo(anyones=True)),
        program.make_command("touch b"),
    )
    assert (request.count("migration-in-progress"), request.count("was undone by")) == (1, 1)
    changes = [change for change in (await ws.history()).changes if change.kind in ("edit", "run")]
    assert [(c.session.partition("-")[0], c.uncertain) for c in changes] == [("copilot", False)] * 2
    assert (await ws.status()).problems == []


@pytest.mark.parametrize("program", ["copilot", "opencode"], indirect=True)
async def test_project_configuration_is_loaded(ws, root, program, model):
    run_cli("uninstall", program.name)
    run_cli("install", program.name, "--hooks", "--project", cwd=root, input=b"")
    tool_call = program.make_txfs_call("write_file", path="tool", content="x\n")
    await run_script(program, model, program.make_write("edit", "x\n"), tool_call)
    changes = await get_changes_by_path(ws)
    assert (changes["edit"].kind, changes["edit"].session) == ("edit", changes["tool"].session)


@ALL_CLIENTS
async def test_agent_continues_after_txfs_is_removed(ws, root, home, program, model):
    paths = [path for pattern in ("*.json", "*.toml", "txfs.js") for path in home.rglob(pattern)]
    for path in paths:
        text = path.read_text().replace(sys.executable, "/missing/python")
        path.write_text(text.replace("required = true", ""))  # Only these tests make Codex require txfs.
    await run_script(program, model, program.make_write("a", "x\n"), program.make_command("touch b"))
    assert {path.name for path in root.iterdir()} == {".git", "a", "b"}
    assert (await ws.history(kind="edit")).changes == []
