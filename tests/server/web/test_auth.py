"""Authentication, origin checks and the `txfs ui` command."""

import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

from tests.server.web.conftest import ORIGIN, WebClient
from tests.support import TXFS_COMMAND, run_cli


async def test_request_without_key_reveals_no_workspace_data(ws, root):
    await ws.write_file("plans.txt", "secret")
    anonymous = WebClient(ws).create_http_client()
    for url in ("/", "/?key=wrong", "/?key=é", "/change?id=1", "/blame?path=plans.txt", "/undo?change=1"):
        response = await anonymous.get(url)
        assert response.status_code == 403
        assert "txfs ui" in response.text
        assert not any(text in response.text for text in ("plans", "secret", str(root)))


async def test_key_is_exchanged_for_path_prefix_once(ws):
    web_client = WebClient(ws)
    [url] = web_client.login_urls
    response = await web_client.http.get(url)
    prefix = response.headers["location"]
    assert response.status_code == 303 and "set-cookie" not in response.headers
    assert url.partition("key=")[2] not in prefix
    assert (await web_client.http.get(prefix)).status_code == 200
    for path in ("/", prefix[:-2] + "/", prefix[:-1] + "x/", "/%C3%A9/", "/static/%2e%2e/", "/static/"):
        rejected = await web_client.http.get(path)
        assert rejected.status_code in (403, 404)
        assert prefix.strip("/") not in rejected.text + str(rejected.headers)
    assert web_client.login_urls == [url]

    second = web_client.create_http_client()
    for _ in range(2):
        assert (await second.get(url, follow_redirects=True)).status_code == 403
    [_, reissued_url] = web_client.login_urls
    assert (await second.get(reissued_url, follow_redirects=True)).status_code == 200


@pytest.mark.parametrize("origin", [None, "null", "http://127.0.0.1:8401", "https://example.com"])
async def test_cross_origin_post_is_rejected(web_client, ws, root, origin):
    await ws.write_file("a.txt", "one")
    action = (await web_client.open("/undo?change=1")).select_one("form.confirm")["action"]
    response = await web_client.http.post(action, headers={"origin": origin} if origin else {})
    assert response.status_code == 403
    assert (root / "a.txt").exists()


async def test_action_requires_prefix_post_and_preview(web_client, ws, root):
    await ws.write_file("a.txt", "one")
    action = (await web_client.open("/undo?change=1")).select_one("form.confirm")["action"]
    origin_header = {"origin": ORIGIN}
    assert (await web_client.create_http_client().post(action, headers=origin_header)).status_code == 403
    assert (await web_client.http.get(action)).status_code == 200
    assert (await web_client.http.post("/undo?change=1", headers=origin_header)).status_code == 400
    assert (root / "a.txt").exists()
    assert (await web_client.http.post(action, headers=origin_header)).status_code == 303
    assert not (root / "a.txt").exists()


@pytest.mark.parametrize("path", ["/nowhere", "/change/", "/a/b/c"])
async def test_not_found_page_links_to_timeline(web_client, path):
    page, url = await web_client.open(path, 404), web_client.http.base_url.join(f".{path}")
    assert {url.join(link["href"]) for link in page.select("a.button, a.brand")} == {web_client.http.base_url}


async def test_unknown_host_header_is_rejected(web_client):
    assert (await web_client.http.get("/", headers={"host": "example.com:8400"})).status_code == 400


@pytest.mark.parametrize("url", ["/", "/nowhere", "/change?id=9", "/static/style.css"])
async def test_every_response_has_content_security_policy(web_client, url):
    policy = (await web_client.http.get(url)).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and "http" not in policy


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ui_command_serves_on_loopback_until_interrupted(tmp_path, store):
    directory = tmp_path / "red\x1b[31m"
    directory.mkdir()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TXFS_COMMAND, "ui", "--port", "0"], cwd=directory, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            listen_addresses = {
                connection.laddr for connection in psutil.Process(process.pid).net_connections()
            }
            assert listen_addresses == {("127.0.0.1", urlsplit(url).port)}
            with httpx2.Client(trust_env=False, follow_redirects=True) as client:
                assert "No changes yet" in client.get(url).text
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0
    assert stderr.endswith("red\\x1b[31m. Press Ctrl-C to stop.\n")


def test_ui_command_reports_port_in_use(root, store):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        result = run_cli("ui", "--port", occupied.getsockname()[1], cwd=root, status=1)
    assert "Choose another with --port" in result.stderr
    assert result.stdout == ""
