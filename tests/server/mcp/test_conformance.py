"""The official conformance suite and inspector, against a server on loopback."""

import json
import subprocess
import threading
from contextlib import contextmanager, suppress
from socket import SHUT_WR, create_connection
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest

from tests.server.mcp.http_server import TOKEN, run_http_server
from tests.support import TXFS_COMMAND, require_program

pytestmark = pytest.mark.conformance

SHARED_SCENARIOS = ["tools-list", "resources-list", "prompts-list", "completion-complete"]
SHARED_SCENARIOS += ["server-sse-multiple-streams", "dns-rebinding-protection"]
SCENARIOS = {
    "2025-11-25": [*SHARED_SCENARIOS, "server-initialize", "ping", "server-session-lifecycle"],
    "2026-07-28": [
        *SHARED_SCENARIOS,
        "caching",
        "http-header-validation",
        "sep-2164-resource-not-found",
        "server-stateless",
    ],
}


@contextmanager
def run_token_proxy(get_server_address):
    """The checker cannot send a token, so this proxy adds one after each request line, and nothing else."""

    def forward_bytes(source, sink, transform):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(transform(data))
            sink.shutdown(SHUT_WR)

    class ProxyHandler(BaseRequestHandler):
        def handle(self):
            line, header = b" HTTP/1.1\r\n", f"Authorization: Bearer {TOKEN}\r\n".encode()
            with create_connection(get_server_address()) as server:
                threading.Thread(
                    target=forward_bytes, args=(server, self.request, bytes), daemon=True
                ).start()
                forward_bytes(self.request, server, lambda data: data.replace(line, line + header))

    with ThreadingTCPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


@pytest.mark.parametrize("revision", SCENARIOS)
def test_conformance_scenarios_without_fixture_tools_pass(root, store, tmp_path, revision):
    with (
        run_token_proxy(lambda: ("127.0.0.1", urlsplit(server.url).port)) as origin,
        run_http_server(root, "--tools", "all", "--allowed-origins", origin) as server,
    ):
        for scenario in SCENARIOS[revision]:
            command = [
                require_program("conformance"),
                "server",
                "--url",
                f"{origin}/mcp",
                "--scenario",
                scenario,
            ]
            results = tmp_path / scenario
            result = subprocess.run(
                [*command, "--spec-version", revision, "-o", results], capture_output=True, text=True
            )
            (checks,) = (json.loads(file.read_text()) for file in results.rglob("checks.json"))
            failed = [check for check in checks if check["status"] == "FAILURE"]
            assert any(check["status"] == "SUCCESS" for check in checks), result.stdout
            assert all("test_" in check.get("errorMessage", "") for check in failed), failed
            assert len(failed) <= 2 * (scenario == "server-stateless"), failed


@pytest.mark.parametrize("protocol_era", ["legacy", "modern"])
def test_inspector_strict_schema_check_passes(root, store, protocol_era):
    server = [*TXFS_COMMAND, "serve", root, "--tools", "all"]
    check = ["--method", "tools/list", "--strict", "--protocol-era", protocol_era, "--format", "json"]
    result = subprocess.run(
        [require_program("mcp-inspector"), "--cli", *server, "--", *check], capture_output=True, text=True
    )
    assert result.returncode == 0 and "ast_rewrite" in result.stdout, result.stderr
    assert "warning" not in result.stderr.lower(), result.stderr
