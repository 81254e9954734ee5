"""Subagents' sessions and turns, and the end of a session."""

import os
from dataclasses import replace

import pytest

from tests.history.hook_sessions import HookSession
from txfs import TxfsError, Workspace
from txfs.core.model import Identity
from txfs.store.spool import ClientToolCall

pytestmark = pytest.mark.anyio


@pytest.fixture
async def parent(ws):
    session = HookSession(ws, "chat")
    await session.prompt("first")
    return session


async def group_paths_by_turn(ws):
    groups = {}
    for change in reversed((await ws.history()).changes):
        groups.setdefault(change.turn, []).extend(ws.show(entry.path) for entry in change.entries)
    return list(groups.values())


async def list_reserved(ws):
    return [ws.show(each.path) for each in (await ws.status()).reservations]


async def test_subagents_are_named_after_their_parent_and_included_in_its_history(ws, parent):
    first, second = await parent.start_subagent("a1"), await parent.start_subagent("a2")
    nested = await first.start_subagent("a3")
    sessions = [parent, first, second, nested]
    for index, session in enumerate(sessions):
        await session.write(f"f{index}")
    name = await parent.get_name()
    names = [await session.get_name() for session in sessions]
    assert names == [name, f"{name}.sub1", f"{name}.sub2", f"{name}.sub1.sub1"]
    assert [change.session for change in (await ws.history(of_session=name)).changes] == names[::-1]
    assert [ws.show(entry.path) for entry in (await ws.diff(of_session=names[1])).entries] == ["f1", "f3"]
    assert await group_paths_by_turn(ws) == [["f0", "f1", "f2", "f3"]]


async def test_mutual_parents_do_not_form_a_cycle(ws):
    first, second = HookSession(ws, "a", "b"), HookSession(ws, "b", "a")
    await first.write("f")
    await second.write("g")
    assert await group_paths_by_turn(ws) == [["f", "g"]]


async def test_stale_write_of_parent_after_announced_write_of_subagent_is_refused(ws, root, parent):
    (root / "f").write_text("old\n")
    subagent = await parent.start_subagent("a1")
    await parent.ws.read_file("f")
    await subagent.send("before", announced_call="call")
    shared_server = ws.as_session(Identity(conversation="chat", call="call", client="claude"))
    await shared_server.write_file("f", "new\n", overwrite=True)
    with pytest.raises(TxfsError) as raised:
        await parent.ws.write_file("f", "mine\n", overwrite=True)
    assert (raised.value.code, (root / "f").read_text()) == ("stale", "new\n")


@pytest.mark.parametrize("report", ["<task-notification><task-id>a1</task-id>", "<task-notification>"])
async def test_background_work_and_its_report_belong_to_the_starting_turn(ws, parent, report):
    subagent = await parent.start_subagent("a1")
    await parent.send("stop")
    await parent.prompt("second")
    await subagent.write("background")
    await parent.write("second")
    await parent.send("stop")
    await subagent.ws.write_file("by_tool", "text\n")
    await subagent.send("stop")
    await parent.prompt(report, continues_turn=True)
    await parent.write("follow_up")
    assert await group_paths_by_turn(ws) == [["background", "by_tool", "follow_up"], ["second"]]


async def test_report_continues_the_turn_of_the_subagent_that_it_names(ws, parent):
    first = await parent.start_subagent("a1")
    await first.write("first")
    await parent.prompt("second")
    second = await parent.start_subagent("a2")
    await second.write("second")
    for session in (parent, first, second):
        await session.send("stop")
    await parent.prompt("<task-id>a1</task-id>", continues_turn=True)
    await parent.write("follow_up")
    assert await group_paths_by_turn(ws) == [["first", "follow_up"], ["second"]]


async def test_restarted_subagent_works_for_the_later_turn(ws, parent):
    subagent = await parent.start_subagent("a1")
    await subagent.write("first")
    await subagent.send("stop")
    await parent.prompt("second")
    await parent.write("second")
    await subagent.prompt("More instructions")
    await subagent.write("restarted")
    assert await group_paths_by_turn(ws) == [["first"], ["second", "restarted"]]


async def test_subagent_without_hook_events_joins_the_open_turn(ws, parent):
    await parent.write("f")
    await HookSession(ws, "chat/a1", "chat").ws.write_file("g", "text\n")
    assert await group_paths_by_turn(ws) == [["f", "g"]]


async def test_reservations_end_with_subagent_stop_and_session_end(ws, parent, other):
    first, second = await parent.start_subagent("a1"), await parent.start_subagent("a2")
    for session, path in ((parent.ws, "p"), (first.ws, "s1"), (second.ws, "s2"), (other, "x")):
        await session.lock_paths([path])
    await parent.send("stop")
    await first.send("stop")
    assert await list_reserved(ws) == ["p", "s2", "x"]
    await parent.send("end")
    assert await list_reserved(ws) == ["x"]


async def test_session_end_closes_commands_and_the_conversation_can_resume(ws, root, parent):
    subagent = await parent.start_subagent("a1")
    await subagent.send("before", tool_call=ClientToolCall(key="never ends"))
    await parent.send("end")
    (root / "saved").write_text("by the user\n")
    await ws.record()
    await parent.prompt("resumed")
    await parent.write("f")
    resumed, saved = (await ws.history()).changes
    assert (saved.kind, resumed.session) == ("external", await parent.get_name())
    await ws.undo(turn=True, anyones=True)
    assert os.listdir(root) == ["saved"]


async def test_reservation_of_unnamed_session_ends_with_its_process(ws, root, store):
    async with Workspace(root, store=store) as unnamed:
        await unnamed.lock_paths(["a"])
        await unnamed.as_session(replace(unnamed.identity, name="named")).lock_paths(["b"])
        assert await list_reserved(ws) == ["a", "b"]
    assert await list_reserved(ws) == ["b"]
    await ws.write_file("a", "text\n")
