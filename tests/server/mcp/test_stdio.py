"""The stdio transport on real pipes: both protocol eras, invalid requests and disconnects."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import mcp_types as types
import pytest
from mcp import MCPError

from tests.support import (
    TXFS_COMMAND,
    call_mcp_tool,
    connect_stdio,
    get_store,
    make_numbered_lines,
    run_cli,
    snapshot_tree,
    write_files,
)

PROTOCOL_ERAS = pytest.mark.parametrize("era", [{"mode": "legacy"}, {}], ids=["legacy", "modern"])


@PROTOCOL_ERAS
async def test_server_provides_tools_resources_and_prompts(ws, root, era):
    async with connect_stdio(root, **era) as client:
        assert "undo" in client.instructions and len(client.instructions) < 2000
        assert len((await client.list_tools()).tools) == 24
        await call_mcp_tool(client, "write_file", path="a b.txt", content="one\n", reason="Start")
        missing = await client.call_tool("read_file", {"path": "nope"})
        assert missing.is_error and missing.structured_content is None
        for uri in ("txfs://files/a%20b.txt", (root / "a b.txt").as_uri()):
            assert (await client.read_resource(uri)).contents[0].text == "one\n"
        assert "Start" in (await client.read_resource("txfs://changes/1")).contents[0].text
        assert (
            "a b.txt"
            in (await client.read_resource((await client.list_resources()).resources[0].uri)).contents[0].text
        )
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource("txfs://files/nope")
        for name, arguments in {
            "review_changes": {},
            "resume_work": {},
            "fix_bug": {"symptom": "a b.txt"},
        }.items():
            assert "a b.txt" in "".join(
                m.content.text for m in (await client.get_prompt(name, arguments)).messages
            )
        reference = types.ResourceTemplateReference(type="ref/resource", uri="txfs://files/{+path}")
        assert (await client.complete(reference, {"name": "path", "value": "a"})).completion.values == [
            "a b.txt"
        ]
        await call_mcp_tool(client, "undo")
    assert snapshot_tree(root) == {}


@pytest.mark.slow
async def test_read_only_hides_and_rejects_write_tools(ws, root):
    async with connect_stdio(root, "--read-only", "--tools", "all") as client:
        assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
        result = await client.call_tool("write_file", {"path": "a", "content": ""})
        assert result.content[0].text.endswith("[denied]")


@PROTOCOL_ERAS
@pytest.mark.slow
async def test_client_roots_apply_only_without_configured_roots(ws, root, tmp_path, era, monkeypatch):
    monkeypatch.chdir(tmp_path)  # It contains the home directory, so it is not a default root.
    client_root = tmp_path.resolve() / "their directory"
    client_root.mkdir()

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=client_root.as_uri())])

    async with connect_stdio(list_roots_callback=list_roots, **era) as client:
        await call_mcp_tool(client, "write_file", path="a", content="")
    async with connect_stdio(root, list_roots_callback=list_roots, **era) as client:
        assert (await client.call_tool("read_file", {"path": str(client_root / "a")})).is_error
    async with connect_stdio(**era) as client:
        assert "txfs serve DIR" in (await client.call_tool("status", {})).content[0].text
    assert snapshot_tree(client_root).keys() == {"a"}


@PROTOCOL_ERAS
@pytest.mark.slow
async def test_working_directory_is_served_if_client_has_no_roots(ws, root, era, monkeypatch):
    monkeypatch.chdir(root)
    async with connect_stdio(**era) as client:
        await call_mcp_tool(client, "write_file", path="a", content="")
        assert (await client.call_tool("write_file", {"path": "../b", "content": ""})).is_error
    assert snapshot_tree(root).keys() == {"a"}


@pytest.mark.slow
async def test_long_call_sends_progress(ws, root):
    write_files(
        root,
        {
            f"{directory}/{number}": make_numbered_lines(number)
            for directory in range(60)
            for number in range(100)
        },
    )
    messages = []

    async def on_progress(progress, total, message):
        messages.append(message)

    async with connect_stdio(root) as client:
        await client.call_tool("checkpoint", {}, progress_callback=on_progress)
    assert messages and messages[0].startswith("Scanning")


@contextmanager
def run_raw_server(root, *flags, **popen_options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*TXFS_COMMAND, "serve", root, *flags], **pipes, **popen_options) as server:
        try:
            initialize_params = {
                "protocolVersion": "2025-11-25",
                "capabilities": {},
                "clientInfo": {"name": "t", "version": "1"},
            }
            send_messages(
                server,
                {"id": 0, "method": "initialize", "params": initialize_params},
                {"method": "notifications/initialized"},
            )
            assert "result" in read_response(server)
            yield server
        finally:
            server.kill()


def send_messages(server, *messages):
    for message in messages:
        line = message if isinstance(message, bytes) else json.dumps({"jsonrpc": "2.0", **message}).encode()
        server.stdin.write(line + b"\n")
    server.stdin.flush()


def read_response(server):
    return json.loads(server.stdout.readline())


def make_tool_request(number, name, **arguments):
    return {"id": number, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


def make_raw_write_request(content):
    return (
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"write_file","arguments":{"path":"a","content":%s}}}'
        % content
    )


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with an rlimit")
@pytest.mark.slow
async def test_server_survives_malformed_and_oversized_requests(ws, root):
    import resource

    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (800_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30,) * 2)

    expanding_edits = [{"old_text": "x", "new_text": "x" * 1000, "replace_all": True}] * 5
    requests = [
        make_raw_write_request(b'"\xff\xfe"'),
        make_raw_write_request(b'"\\ud800"'),
        make_raw_write_request(b"[" * 100_000 + b"]" * 100_000),
        make_raw_write_request(b'"%s"' % (b"x" * 11_000_000)),
        make_raw_write_request(b'"%s"' % (b"x" * 300_000_000)),
        {"id": 1, "method": "tools/call", "params": {"name": 5}},
        {"id": 1, "method": "no/such"},
        make_tool_request(1, "no_such_tool"),
        make_tool_request(1, "read_file", path=["a"], head="expanding_edits"),
        make_tool_request(1, "edit_file", path="x.txt", edits=expanding_edits),
        make_tool_request(1, "apply_changes", operations=[{"op": "mkdir", "path": "d"}] * 100_000),
        make_tool_request(1, "search_files", pattern="{1..99999999}"),
        make_tool_request(1, "find_text", query="(x{1000}){1000}{1000}", regex=True),
    ]
    write_files(root, {"x.txt": "x" * 1000})
    before = snapshot_tree(root)
    with run_raw_server(root, preexec_fn=set_resource_limits) as server:
        send_messages(server, b"not json", b"", b"[]", b"\0")
        for request in requests:
            send_messages(server, request)
            while (response := read_response(server)).get("id") is None and isinstance(request, dict):
                pass
            assert "error" in response or response["result"]["isError"], str(request)[:200]
            send_messages(server, make_tool_request(2, "read_file", path="x.txt"))
            while (response := read_response(server)).get("id") != 2:
                pass
            assert response["result"]["content"][0]["text"] == "x" * 1000
    assert snapshot_tree(root) == before


@pytest.mark.parametrize("interruption", ["cancel", "close", "terminate"])
@pytest.mark.slow
async def test_interrupted_write_is_atomic(ws, root, interruption):
    operations = [{"op": "write", "path": f"{number}.txt", "content": "x"} for number in range(600)]
    with run_raw_server(root) as server:
        send_messages(server, make_tool_request(1, "apply_changes", operations=operations))
        while not os.listdir(root):
            await asyncio.sleep(0.001)
        if interruption == "cancel":
            send_messages(server, {"method": "notifications/cancelled", "params": {"requestId": 1}})
        server.terminate() if interruption == "terminate" else server.stdin.close()
        assert server.wait(60) == 0 or sys.platform == "win32"
    assert len(os.listdir(root)) in (0, 600)
    assert not get_store(ws).write_transactions.list_open()


def test_invalid_root_or_toolset_fails_at_startup(root):
    assert "Directory not found" in run_cli("serve", root / "nope", status=1).stderr
    assert "Unknown toolset" in run_cli("serve", root, "--tools", "nope", status=1).stderr
