"""The HTTP transport: authentication, identity and concurrency."""

import asyncio
import json
import ssl
import stat
import subprocess

import httpx2
import psutil
import pytest
from mcp import Client
from mcp.client.sse import sse_client

from tests.server.mcp.http_server import connect_client, make_auth_headers, run_http_server
from tests.support import call_mcp_tool, make_numbered_lines, require_program, run_cli, write_files

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def post_for_status(url, headers, **body):
    accept = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    return httpx2.post(url, headers=accept | headers, trust_env=False, **body or {"json": PING}).status_code


async def get_session_name(client):
    return json.loads(await call_mcp_tool(client, "status", response_format="json"))["session"]


async def test_request_requires_token_and_allowed_host_and_origin(ws, root, store):
    flags = "--allowed-hosts", "files.example", "--allowed-origins", "https://app.example"
    with run_http_server(root, *flags, "--max-file-size-bytes", "1kB", token="") as server:
        token, health = (store / "token").read_text().strip(), server.url.replace("/mcp", "/health")
        assert stat.S_IMODE((store / "token").stat().st_mode) == 0o600
        auth_headers = make_auth_headers(token)
        for headers, status in [
            ({}, 401),
            (make_auth_headers("wrong"), 401),
            (auth_headers | {"Host": "evil.example"}, 421),
            (auth_headers | {"Origin": "https://evil.example"}, 403),
            (auth_headers | {"Origin": "http://localhost:1"}, 403),
            (
                auth_headers | {"Host": "files.example:443", "Origin": "https://app.example"},
                400,
            ),  # It has no session.
        ]:
            assert post_for_status(server.url, headers) == status, headers
        assert post_for_status(server.url, auth_headers, content=b" " * 5_000_000) == 413
        assert post_for_status(server.url, auth_headers, content=b"{") == 400
        assert httpx2.get(health, trust_env=False).json() == {"status": "ok"}
        assert httpx2.get(health, headers={"Host": "evil.example"}, trust_env=False).status_code == 421
    with run_http_server(root, token="") as server:
        async with connect_client(server.url, token) as client:
            await call_mcp_tool(client, "write_file", path="large", content="\x01" * 10 * 2**20)


@pytest.mark.slow
async def test_session_is_derived_from_url_connection_or_token(ws, root):
    with run_http_server(root) as server:
        names = []
        for url, client_options in [
            ("?session=mine", {}),
            ("", {}),
            ("", {}),
            *[("", {"mode": "legacy"})] * 2,
        ]:
            async with connect_client(server.url + url, **client_options) as client:
                names.append(await get_session_name(client))
    assert names[0] == "mine" and names[1] == names[2] and len(set(names)) == 4


@pytest.mark.slow
async def test_users_have_separate_roots_rules_and_sessions(ws, root, tmp_path):
    write_files(root, {"docs/guide.md": "guide", "src/app.py": "app", "docs/internal/plan.md": "plan"})
    config = tmp_path / "config.toml"
    config.write_text(
        f"roots = ['{root}']\ndeny = ['/docs/internal']\n"
        f"[users.writer]\ntoken = 'w'\nroots = ['{root / 'docs'}']\n"
        "[users.auditor]\ntoken = 'a'\nread_only = true\n"
    )
    with run_http_server("--config", config) as server:
        async with (
            connect_client(server.url + "?session=work") as owner,
            connect_client(server.url + "?session=work", "w") as writer,
            connect_client(server.url, "a") as auditor,
        ):
            await call_mcp_tool(owner, "append_file", path="src/app.py", content="!")
            await call_mcp_tool(writer, "append_file", path="guide.md", content="!")
            assert [await get_session_name(client) for client in (owner, writer)] == ["work", "writer/work"]
            assert "app.py" not in await call_mcp_tool(writer, "history")
            for name, arguments in [("undo", {"change": 1}), ("read_file", {"path": "internal/plan.md"})]:
                assert (await writer.call_tool(name, arguments)).is_error
            assert "writer/work" in await call_mcp_tool(auditor, "history")
            assert "undo" not in [tool.name for tool in (await auditor.list_tools()).tools]
            assert (await auditor.call_tool("undo", {"change": 2})).is_error


@pytest.mark.slow
async def test_sse_transport_authenticates_and_names_session(ws, root):
    with run_http_server(root, "--transport", "sse") as server:
        assert httpx2.get(server.url, trust_env=False).status_code == 401
        async with Client(
            sse_client(server.url + "?session=old", headers=make_auth_headers()), mode="legacy"
        ) as client:
            await call_mcp_tool(client, "write_file", path="a", content="a")
    assert (await ws.history()).changes[0].session == "old"


@pytest.mark.slow
async def test_tls_serves_https_and_denies_key_file(ws, root):
    key, certificate = root / "tls-secret", root / "certificate"
    subject = "-subj", "/CN=txfs", "-addext", "subjectAltName=IP:127.0.0.1"
    openssl_command = [require_program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", *subject]
    subprocess.run([*openssl_command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with run_http_server(root, "--tls-cert", certificate, "--tls-key", key) as server:
        assert server.url.startswith("https://")
        async with connect_client(
            server.url, verify=ssl.create_default_context(cafile=certificate)
        ) as client:
            assert (
                (await client.call_tool("read_file", {"path": key.name})).content[0].text.endswith("[denied]")
            )
    assert "certificate" in run_cli("serve", root, "--transport", "http", "--tls-cert", key, status=1).stderr


def test_http_requires_configured_roots():
    assert "No root directory" in run_cli("serve", "--transport", "http", status=1).stderr


@pytest.mark.parametrize(
    "round_count", [2, pytest.param(40, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
@pytest.mark.slow
async def test_fifty_concurrent_clients_lose_no_writes_with_stable_memory(ws, root, round_count):
    write_files(root, {"shared.txt": make_numbered_lines(50)})

    async def run_client(number, round_number):
        client_options = {"mode": "legacy"} if number % 2 else {}
        async with connect_client(f"{server.url}?session=c{number}", **client_options) as client:
            edit = {"old_text": f"line {number}.", "new_text": f"line {number}.+"}
            await call_mcp_tool(client, "edit_file", path="shared.txt", edits=[edit])
            await call_mcp_tool(client, "append_file", path="log", content=f"{number} {round_number}\n")

    with run_http_server(root) as server:
        memory = []
        for round_number in range(round_count):
            await asyncio.gather(*(run_client(number, round_number) for number in range(1, 51)))
            memory.append(psutil.Process(server.pid).memory_info().rss)
    assert (root / "shared.txt").read_text() == make_numbered_lines(50).replace(".", "." + "+" * round_count)
    assert len(set((root / "log").read_text().splitlines())) == 50 * round_count
    print("resident MB by round:", [size // 10**6 for size in memory])
    # The second round is the first with notices, which start the reader threads and their connections.
    assert memory[-1] - memory[round_count // 2 - 1] < (20_000_000 if round_count > 2 else 50_000_000)
