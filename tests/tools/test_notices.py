"""Notices in the replies of tools."""

import json

from tests.support import get_store, invoke_tool, invoke_tool_text, run_cli
from txfs.store.database import Database
from txfs.store.store import Store


async def write_and_undo(ws, other):
    await invoke_tool_text(ws, "write_file", path="f", content="one\n")
    await other.undo((await ws.history()).changes[0].id)


async def test_notice_follows_a_write_reply_once(ws, other):
    await write_and_undo(ws, other)
    result, notice = (await invoke_tool(ws, "write_file", path="g", content="x")).blocks
    assert result.startswith("change 3") and 'Your work in "f" was undone by session "b" (change 2)' in notice
    assert len((await invoke_tool(ws, "write_file", path="h", content="x")).blocks) == 1


async def test_notice_keeps_json_replies_valid(ws, other):
    await write_and_undo(ws, other)
    [tree] = (await invoke_tool(ws, "directory_tree", path=".")).blocks
    [status] = (await invoke_tool(ws, "status", response_format="json")).blocks
    assert json.loads(tree) == [] and "undone" in json.loads(status)["notice"]


async def test_read_postpones_the_notice_while_the_writer_lock_is_held(ws, other, store):
    await write_and_undo(ws, other)
    writer = Store(str(store))
    with writer._db.transaction():
        assert len((await invoke_tool(ws, "list_directory", path=".")).blocks) == 1
    writer.close()
    get_store(ws).deferred.flush()
    assert "undone" in (await invoke_tool(ws, "list_directory", path=".")).blocks[-1]


async def test_both_sessions_are_told_of_an_overwrite_of_an_unread_file(ws, other):
    await invoke_tool_text(ws, "write_file", path="f", content="one\n")
    reply = await invoke_tool_text(other, "write_file", path="f", content="two\n", overwrite=True)
    assert 'This replaces an edit of "f" by session "a"' in reply
    assert 'Your edit of "f" was replaced' in (await invoke_tool(ws, "read_file", path="f")).blocks[-1]


async def test_no_notice_costs_one_query(ws, monkeypatch):
    for name in "fg":
        await invoke_tool_text(ws, "write_file", path=name, content="one\n")
    statements, execute_sql = [], Database.execute_sql

    def record_statement(db, sql, params=()):
        statements.append(sql)
        return execute_sql(db, sql, params)

    monkeypatch.setattr(Database, "execute_sql", record_statement)
    assert await ws.take_notice() == ""
    # Every call also looks for interrupted writes.
    assert len([sql for sql in statements if "write_transactions" not in sql]) == 1


async def test_call_command_prints_the_notice_to_standard_error(ws, other, root):
    await other.write_file("g", "content\n")
    await write_and_undo(ws, other)
    result = run_cli("--session", "a", "call", "read_file", '{"path": "g"}', cwd=root)
    assert "undone" not in result.stdout and "undone" in result.stderr
