"""The author of what hook agents and a person write in one tree, and what an undo then reverts."""

import time
from contextlib import aclosing, asynccontextmanager
from functools import partial

import pytest

from tests.cli.hooks.agents import FakeAgent
from tests.history.git_repositories import run_script
from tests.support import get_store, raises_code, snapshot_tree, write_files
from txfs.cli.hooks.handler import HookHandler

FORMATTED_FILES = [f"src/{index}.py" for index in range(30)]


class TimedAgent(FakeAgent):
    """An agent whose after-events can be dated later, so that a test need not wait for a long command."""

    delay = 0

    async def begin_command(self, command):
        return await self.begin_tool_call(self._shell, {"command": command})

    async def begin_edit(self, name):
        return await self.begin_tool_call("Edit", {"file_path": str(self.cwd / name)})

    @asynccontextmanager
    async def running(self, command, seconds=0):
        call = await self.begin_command(command)
        yield
        self.delay = seconds
        await self.end_tool_call(call)
        self.delay = 0


@pytest.fixture
async def start_agent(ws, root, monkeypatch):
    # Near the 3 s of a long command, so that a busy machine does not make a brief one long.
    monkeypatch.setattr("txfs.history.scan.attribution.BRIEF_COMMAND_SECONDS", 2.9)
    write_files(root, {"a": "0\n", "b": "0\n"})
    async with aclosing(HookHandler(use_watchers=False)) as handler:

        async def start(name, client="claude"):
            async def deliver(client, event):
                fields = {"directories": [], "flags": {}, "project": None, "cwd": str(root), "event": event}
                time_ns = time.time_ns() + int(agent.delay * 1e9)
                return await handler.handle_message({"client": client, "time_ns": time_ns, **fields})

            agent = TimedAgent(client, root, deliver, name)
            await agent.submit_prompt(name)
            return agent

        await ws.record()
        yield start
    assert (await ws.status()).problems == []


async def summarize(ws):
    """Return (prompt, reason, paths) for each change, oldest first. An uncertain path ends with `?`."""
    page, turns = await ws.history(), get_store(ws).turns
    return [
        (
            turns.get(change.turn).prompt if change.turn else change.session,
            change.reason,
            " ".join(sorted(ws.show(e.path) + "?" * e.uncertain for e in change.entries if not e.is_anchor)),
        )
        for change in reversed(page.changes)
        if change.kind != "snapshot"
    ]


async def undo_turn(ws):
    return await ws.as_owner().undo(turn=True, anyones=True)


@pytest.mark.parametrize("name", ["test_a.py", ".env", "notes.txt"])
async def test_save_during_long_command_survives_undo_of_the_turn(ws, root, start_agent, name):
    write_files(root, {name: "old\n", ".gitignore": "notes.txt\n"})
    agent = await start_agent("A")
    async with agent.running(f"sed -i s/0/1/ a && pytest {name}", 3):
        write_files(root, {"a": "1\n", name: "saved\n"})
    outcome = await undo_turn(ws)
    assert [(root / each).read_text() for each in ("a", name)] == ["0\n", "saved\n"]
    assert [each.reason for each in outcome.unrestored] == ["its author is uncertain"]


@pytest.mark.parametrize(
    ("command", "seconds", "names"),
    [
        ("sed -i s/0/1/ a && git commit -am x", 3, ["a"]),
        ("echo 1 > .env; pytest", 3, [".env"]),
        ("python codemod.py", 0, ["a", "b"]),
        ("sleep 3; ruff format .", 3, FORMATTED_FILES),
    ],
)
async def test_command_with_evidence_is_undone_in_full(ws, root, start_agent, command, seconds, names):
    write_files(root, dict.fromkeys(names, "0\n"))
    before, agent, reader = snapshot_tree(root), await start_agent("A"), await start_agent("B")
    async with reader.running("git status; ls"), agent.running(command, seconds):
        write_files(root, dict.fromkeys(names, "1\n"))
    assert (await undo_turn(ws)).unrestored == []
    assert snapshot_tree(root) == before


async def test_read_only_command_is_never_the_author(ws, root, start_agent):
    async with (await start_agent("A")).running("cat a | head"):
        write_files(root, {"a": "saved\n"})
    assert await summarize(ws) == [("outside", "", "a")]


async def test_one_scan_yields_changes_of_two_sessions(ws, root, start_agent):
    first, second = await start_agent("A"), await start_agent("B")
    async with first.running("touch a", 3), second.running("mv b c"):
        write_files(root, {"a": "1\n"})
        (root / "b").rename(root / "c")
    assert await summarize(ws) == [("A", "touch a", "a"), ("B", "mv b c", "c")]


@pytest.mark.parametrize(("seconds", "expected"), [(0, "a"), (3, "a?")])
async def test_change_found_by_another_scan_is_decided_at_the_end(ws, root, start_agent, seconds, expected):
    agent = await start_agent("A")
    async with agent.running("codemod", seconds):
        write_files(root, {"a": "1\n"})
        await ws.record()
        assert await summarize(ws) == [("A", "codemod", "a?")]
    assert await summarize(ws) == [("A", "codemod", expected)]


async def test_earlier_content_belongs_to_the_command_that_runs_git(ws, root, start_agent):
    first, second = await start_agent("A"), await start_agent("B")
    await first.write("a", "1\n")
    async with first.running("make"), second.running("git stash"):
        write_files(root, {"a": "0\n", "b": "generated\n"})
    assert (await summarize(ws))[-1] == ("B", "git stash", "a b?")


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
async def test_files_scanned_during_a_checkout_stay_uncertain(ws, root, start_agent, names):
    commit = "git checkout -qb {0} && echo {0} | tee a b && git add . && git commit -qm {0}"
    run_script(root, "git init -q && git config user.name a && git config user.email a@example.com")
    run_script(root, f"{commit.format('old')} && {commit.format('new')}")
    async with (await start_agent("A")).running("git checkout -f old"):
        write_files(root, dict.fromkeys(names, "old\n"))
        await ws.record()
        run_script(root, "git checkout -qf old")
    assert ("A", "git checkout -f old", " ".join(name + "?" for name in names)) in await summarize(ws)
    async with (await start_agent("B")).running("git stash pop"):  # It leaves `HEAD` as it is.
        write_files(root, {"a": "new\n"})
        await ws.record()
    assert (await summarize(ws))[-1] == ("B", "git stash pop", "a")


async def test_version_that_a_txfs_write_replaces_goes_to_the_running_command(ws, root, start_agent):
    async with (await start_agent("A")).running("echo 1 > a; make", 3):
        for name in "ab":
            write_files(root, {name: "1\n"})
            await ws.delete_file(name, confirm=True)
    assert (await summarize(ws))[::2] == [("A", "echo 1 > a; make", "a"), ("outside", "", "b?")]


async def test_command_split_by_other_scans_is_one_step_of_undo(ws, root, start_agent):
    write_files(root, dict.fromkeys(FORMATTED_FILES, "0\n"))
    agent, other = await start_agent("A"), await start_agent("B")
    await agent.write("earlier", "1\n")
    before = snapshot_tree(root)
    async with agent.running("sed -i s/0/1/ a src/*.py", 3):
        for names in (["a"], FORMATTED_FILES[:5], FORMATTED_FILES[5:]):
            await other.run("touch b")
            write_files(root, dict.fromkeys(names, "1\n"))
    assert len((await ws.undo(anyones=True)).reverts) == 3
    assert snapshot_tree(root) == before


async def test_write_that_two_commands_may_have_made_stays_uncertain(ws, root, start_agent):
    first, second = await start_agent("A"), await start_agent("B")
    async with first.running("make"), second.running("codemod"):
        write_files(root, {"a": "1\n"})
        await ws.record()
    assert await summarize(ws) == [("B", "codemod", "a?")]


@pytest.mark.parametrize("command", ["ls", "codemod", "touch b"])
@pytest.mark.parametrize("is_own_command", [False, True])
async def test_edit_during_a_command_belongs_to_its_session(ws, root, start_agent, command, is_own_command):
    editor = await start_agent("A")
    async with (editor if is_own_command else await start_agent("B")).running(command):
        edit = await editor.begin_edit("new/c")
        write_files(root, {"new/c": "1\n"})
    await editor.end_tool_call(edit)
    assert await summarize(ws) == [("A", "Edit", "new new/c")]


async def test_edit_of_a_secret_found_by_another_scan_is_undone_with_its_turn(ws, root, start_agent):
    write_files(root, {".env": "old\n"})
    editor = await start_agent("A")
    edit = await editor.begin_edit(".env")
    write_files(root, {".env": "new value\n"})
    await ws.record()
    await editor.end_tool_call(edit)
    await undo_turn(ws)
    assert (root / ".env").read_text() == "old\n"


async def test_edit_that_never_ends_is_no_evidence(ws, root, start_agent):
    await (await start_agent("A")).begin_edit("a")
    async with (await start_agent("B")).running("codemod"):
        write_files(root, {"a": "1\n"})
    write_files(root, {"a": "saved\n"})
    await ws.record()
    assert await summarize(ws) == [("B", "codemod", "a"), ("outside", "", "a")]


async def test_failed_edit_is_not_the_author(ws, root, start_agent):
    editor, other = await start_agent("A"), await start_agent("B")
    edit = await editor.begin_edit("a")
    async with other.running("sed -i s/0/1/ a"):
        write_files(root, {"a": "1\n"})
        await editor.send_event("PostToolUseFailure", **edit)
    assert await summarize(ws) == [("B", "sed -i s/0/1/ a", "a")]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("A< B< A! A> B! B>", ["A a", "B a"]),
        ("A< B< B! B> A! A>", ["B a", "A a"]),
        ("A< A! B< A> B! B>", ["A a", "B a"]),
        ("A< A! B< B! B> A>", ["A a", "B a"]),
        ("A< A! B< B! A> B>", ["A a?", "B a"]),
        ("A< B< A! B! A> B>", ["A a?"]),
    ],
)
async def test_overlapping_edits_of_one_file(ws, root, start_agent, steps, expected):
    """In `steps`, `<` is a before-event, `!` the write, and `>` the after-event."""
    agents, calls = {name: await start_agent(name) for name in "AB"}, {}
    for name, action in steps.split():
        if action == "<":
            calls[name] = await agents[name].begin_edit("a")
        elif action == "!":
            write_files(root, {"a": (root / "a").read_text() + name})
        else:
            await agents[name].end_tool_call(calls[name])
    assert [f"{name} {paths}" for name, _, paths in await summarize(ws)] == expected


async def test_refused_command_does_not_confirm_a_save_of_its_target(ws, root, start_agent):
    agent = await start_agent("A")
    await agent.begin_command("sed -i s/0/1/ a")
    write_files(root, {"a": "saved\n"})
    await agent.run("touch c")
    await agent.stop()
    await undo_turn(ws)
    assert ((root / "a").read_text(), (root / "c").exists()) == ("saved\n", False)


async def test_shell_call_converted_to_a_patch_does_not_stay_open(ws, root, start_agent):
    agent, patch = await start_agent("A", "codex"), "*** Begin Patch\n*** Update File: a\n*** End Patch\n"
    shell_call = await agent.begin_command(f"cd . && apply_patch <<'EOF'\n{patch}EOF")
    call = {"tool_name": "apply_patch", "tool_input": {"command": patch}, "tool_use_id": "patch"}
    await agent.send_event("PreToolUse", **call, parent_tool_use_id=shell_call["tool_use_id"])
    write_files(root, {"a": "1\n"})
    await agent.end_tool_call(call, parent_tool_use_id=shell_call["tool_use_id"])
    write_files(root, {"b": "saved\n"})
    await agent.stop()
    assert await summarize(ws) == [("A", "apply_patch", "a"), ("outside", "", "b")]


@pytest.mark.parametrize("arguments", [{"command": "make &"}, {"command": "make", "run_in_background": True}])
async def test_write_of_a_background_process_is_uncertain_after_its_turn(ws, root, start_agent, arguments):
    first, second = await start_agent("A"), await start_agent("B")
    await first.end_tool_call(await first.begin_tool_call("Bash", arguments))
    await first.stop()
    async with second.running("codemod"):
        write_files(root, {"a": "1\n"})
    write_files(root, {"b": "1\n"})
    await ws.record(unless_busy=True)
    assert await summarize(ws) == [("B", "codemod", "a?"), ("outside", "", "b?")]


async def test_cursor_command_adopts_what_another_scan_found(ws, root, start_agent):
    async with (await start_agent("A", "cursor")).running("sed -i s/0/1/ a"):
        write_files(root, {"a": "1\n", "b": "saved\n"})
        await ws.record()
    assert await summarize(ws) == [("A", "sed -i s/0/1/ a", "a b?")]


@pytest.mark.parametrize("name", ["new", "deleted"])
async def test_cursor_without_roots_does_not_create_a_file_that_the_person_made(ws, home, start_agent, name):
    project = home / "project"
    write_files(project, {"deleted": ""})
    workspace, agent = ws.with_roots(project), await start_agent("A", "cursor")
    await workspace.record()
    (project / "deleted").unlink()
    await workspace.record()
    write_files(project, {name: "the person's\n"})
    agent.make_event = partial(agent.make_event, workspace_roots=[])
    await agent.submit_prompt("edit")
    await agent.write(project / name, "the person's\nthe agent's\n")
    assert (await workspace.history(name)).changes[0].entries[0].action == "captured"
    with raises_code("nothing_to_undo"):
        await undo_turn(workspace)


async def test_write_through_a_link_is_a_write_target(ws, root, start_agent):
    (root / "symlink").symlink_to("a")
    (root / "hard_link").hardlink_to(root / "b")
    agent = await start_agent("A")
    async with agent.running("echo 1 > symlink", 3):
        write_files(root, {"a": "1\n"})
    async with agent.running("echo 1 > hard_link"):
        (root / "b").write_text("1\n")
    assert [paths for _, _, paths in (await summarize(ws))[-2:]] == ["a", "b hard_link"]


async def test_command_line_of_the_python_api_names_targets(ws, root, start_agent, monkeypatch):
    monkeypatch.setattr("txfs.history.scan.attribution.BRIEF_COMMAND_SECONDS", 0)
    async with ws.command(command_line="sh -c 'echo 1 > a'"):
        write_files(root, {"a": "1\n", "b": "saved\n"})
    assert (await summarize(ws))[-1][2] == "a b?"


async def test_files_that_a_person_copies_during_a_test_run_survive_undo(ws, root, start_agent):
    agent = await start_agent("A")
    await agent.write("a", "agent\n")
    async with agent.running("pytest", seconds=3):
        write_files(root, dict.fromkeys(FORMATTED_FILES, "person\n"))
    await ws.undo(turn=True, anyones=True)
    assert (root / "a").read_text() == "0\n" and all((root / name).exists() for name in FORMATTED_FILES)
