"""Undo by turn, session and steps: subagents, uncertain entries, git's changes and empty turns."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.history.hook_sessions import HookSession, update_last_change
from txfs import TxfsError
from txfs.core.errors import EarlierTurnError
from txfs.engine.context import compute_fingerprint
from txfs.history.undo_selection import UndoSelection
from txfs.tools import formatters, serializers

pytestmark = pytest.mark.anyio


@pytest.fixture
async def agent(ws, root):
    for name in ("saved", "doomed", "edited"):
        (root / name).write_text("old\n")
    (root / ".gitignore").write_text("*.log\n")
    for name in ("saved.log", "doomed.log"):
        (root / name).write_text("old\n")
    await ws.record()
    session = HookSession(ws, "chat")
    await session.prompt("first prompt")
    return session


def read_files(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("[!.]*") if p.is_file()}


def list_kept(ws, outcome):
    return sorted(ws.show(each.path) for each in outcome.unrestored if each.uncertain_change)


async def test_turn_and_session_include_nested_and_background_subagents(ws, root, agent):
    before = read_files(root)
    subagent = await agent.start_subagent("a1")
    await agent.write("first")
    await agent.prompt("second prompt")
    await agent.write("second")
    await (await subagent.start_subagent("a2")).write("nested")
    await subagent.write("background")
    assert [ws.show(e.path) for e in (await ws.undo(turn=True, anyones=True)).entries] == ["second"]
    await ws.undo(turn=True, anyones=True)
    assert read_files(root) == before
    await ws.redo(steps=2)
    await ws.undo(all=True, of_session=await agent.get_name())
    assert read_files(root) == before


async def test_own_undo_of_subagent_or_parent_leaves_the_other_alone(ws, agent):
    subagent = await agent.start_subagent("a1")
    await agent.write("parent")
    await subagent.write("child")
    for undo, name in ((agent.ws.undo(dry_run=True), "parent"), (subagent.ws.undo(turn=True), "child")):
        assert [ws.show(entry.path) for entry in (await undo).entries] == [name]


@pytest.mark.parametrize("selection", [{"turn": True}, {"all": True}, {"steps": 2}])
async def test_uncertain_entries_are_kept_except_deletions(ws, root, agent, selection):
    before = read_files(root)
    await agent.write("edited")
    command = "for f in saved saved.log; do echo new > $f; done; mkdir d; echo new > d/f; rm doomed*"
    change_id = await agent.run_uncertain(command)
    outcome = await agent.ws.undo(**selection)
    kept = ["d/f", "saved", "saved.log"]
    assert list_kept(ws, outcome) == kept
    assert read_files(root) == before | dict.fromkeys(kept, "new\n")
    assert f"include_uncertain: true, or undo change {change_id}" in formatters.format_outcome(
        ws.show, outcome
    )
    assert serializers.serialize_outcome(ws.show, outcome)["unrestored"][0]["uncertain_change"] == change_id
    outcome = await agent.ws.undo(**selection, include_uncertain=True)
    assert (outcome.unrestored, read_files(root), (root / "d").exists()) == ([], before, False)


async def test_undo_by_id_reverts_uncertain_entries(ws, root, agent):
    before = read_files(root)
    await ws.undo(await agent.run_uncertain("echo new > saved; echo new > saved.log; echo new > created"))
    assert read_files(root) == before


@pytest.mark.parametrize("name", ["edited", "created"])
async def test_uncertain_edit_over_own_work_keeps_only_that_file(ws, root, agent, name):
    before = read_files(root)
    await agent.write(name)
    await agent.write("other")
    await agent.run_uncertain(f"echo user > {name}")
    assert list_kept(ws, await agent.ws.undo(turn=True)) == [name]
    assert read_files(root) == before | {name: "user\n"}
    await agent.ws.undo(turn=True, include_uncertain=True)
    assert read_files(root) == before


@pytest.mark.parametrize("command", ["mv d e", "rm -r d; echo new > d"])
async def test_uncertain_move_or_replacement_of_directory_is_kept_whole(ws, root, agent, command):
    (root / "d").mkdir()
    (root / "d" / "f").write_text("old\n")
    await ws.record()
    before = read_files(root)
    await agent.run_uncertain(command)
    after = read_files(root)
    assert list_kept(ws, await agent.ws.undo(turn=True))
    assert read_files(root) == after
    await agent.ws.undo(turn=True, include_uncertain=True)
    assert read_files(root) == before


async def test_plain_undo_stops_once_at_an_uncertain_change(ws, root, agent):
    for name in ("first", "second"):
        await agent.write(name)
    await agent.run_uncertain("echo new > saved")
    outcome = await agent.ws.undo()
    assert (outcome.change, list_kept(ws, outcome)) == (None, ["saved"])
    await agent.ws.undo(steps=2)
    await agent.ws.undo()
    assert {"first", "second"}.isdisjoint(os.listdir(root))
    assert (root / "saved").read_text() == "new\n"


async def test_second_undo_of_turn_with_kept_entries_needs_confirmation(ws, root, agent):
    await agent.write("first")
    await agent.prompt("second prompt")
    await agent.write("second")
    await agent.run_uncertain("echo new > saved")
    await agent.send("stop")
    await ws.undo(turn=True, anyones=True)
    with pytest.raises(EarlierTurnError, match=r'uncertain author.*"first prompt"'):
        await ws.undo(turn=True, anyones=True)
    outcome = await ws.undo(turn=True, anyones=True, confirm=True)
    assert ([ws.show(entry.path) for entry in outcome.entries], list_kept(ws, outcome)) == (
        ["first"],
        ["saved"],
    )


@pytest.mark.parametrize("selection", [{"turn": True}, {"all": True}, {}])
async def test_changes_of_kind_git_are_skipped(ws, agent, selection):
    await agent.write("own")
    await agent.write("merged")
    update_last_change(ws, kind="git")
    assert [ws.show(entry.path) for entry in (await agent.ws.undo(**selection)).entries] == ["own"]


@pytest.mark.parametrize("conversation", ["chat", "new chat"])
async def test_last_prompt_without_changes_needs_confirmation(ws, root, agent, conversation):
    await agent.write("first")
    last = HookSession(ws, conversation)
    await last.send("prompt", prompt="a question")
    await last.send("stop")
    with pytest.raises(TxfsError, match=r'changed nothing.*"first prompt".*needs_confirm'):
        await ws.undo(turn=True, anyones=True)
    assert '"first prompt"' in (await ws.undo(turn=True, anyones=True, dry_run=True)).notes[0]
    await ws.undo(turn=True, anyones=True, confirm=True)
    assert not (root / "first").exists()


async def test_prompt_that_requests_the_undo_does_not_count_as_the_last(root, agent):
    await agent.write("first")
    await agent.prompt("undo that")
    assert not (await agent.ws.undo(turn=True, dry_run=True, confirm=False)).notes
    await agent.prompt("undo your last answer")
    with pytest.raises(EarlierTurnError):
        await agent.ws.undo(turn=True)


async def test_request_fingerprint_matches_previous_release_and_covers_include_uncertain(ws, agent):
    class Serialized:
        def __repr__(self):
            return "Selection(change=None, steps=1, all=False, turn=False, of_session=None, path=None, anyones=False, redo=False)"  # noqa: E501

    assert compute_fingerprint("undo", UndoSelection()) == compute_fingerprint("undo", Serialized())
    await agent.write("first")
    await agent.ws.undo(request_id="r")
    with pytest.raises(TxfsError, match="other arguments"):
        await agent.ws.undo(request_id="r", include_uncertain=True)


async def test_deleted_sidecar_is_not_restored_beside_a_kept_database(ws, root, agent):
    (root / ".gitignore").write_text("dev.db*\n")
    run_sql = f"{sys.executable} -c \"import os, sqlite3; db = sqlite3.connect('dev.db'); %s\""
    setup = "db.executescript('pragma journal_mode=wal; create table t(x); insert into t values (1)')"
    subprocess.run(run_sql % f"{setup}; os._exit(0)", shell=True, cwd=root, check=True)
    await agent.run_uncertain(run_sql % "db.executescript('insert into t values (2)'); db.close()")
    assert "dev.db" in list_kept(ws, await agent.ws.undo(turn=True))
    assert [path.name for path in root.glob("dev.db*")] == ["dev.db"]
    await agent.ws.undo(turn=True, include_uncertain=True)
    with closing(sqlite3.connect(root / "dev.db")) as db:
        assert db.execute("select x from t").fetchall() == [(1,)]
