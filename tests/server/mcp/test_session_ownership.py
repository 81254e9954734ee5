"""A session name belongs to the HTTP user whose prefix it has."""

import pytest

from tests.server.mcp.http_server import connect_client, run_http_server
from tests.support import call_mcp_tool


@pytest.mark.slow
async def test_server_token_cannot_act_as_or_claim_a_users_session(ws, root, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f"roots = ['{root}']\n[users.writer]\ntoken = 'w'\n")
    with run_http_server("--config", config) as server:
        async with connect_client(server.url) as owner, connect_client(server.url, "w") as writer:
            await call_mcp_tool(writer, "write_file", path="a.txt", content="a", session="work")
            undo = await owner.call_tool("undo", {"session": "writer/work"})
            claim = await owner.call_tool(
                "write_file", {"path": "b", "content": "", "session": "writer/next"}
            )
            await call_mcp_tool(writer, "write_file", path="c.txt", content="c", session="next")
            await call_mcp_tool(owner, "write_file", path="d.txt", content="d", session="team/work")
    assert all("belongs to another user" in reply.content[0].text for reply in (undo, claim))
    assert [change.session for change in (await ws.history()).changes] == [
        "team/work",
        "writer/next",
        "writer/work",
    ]
