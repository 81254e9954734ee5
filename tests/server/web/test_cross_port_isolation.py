"""What a browser sends to another loopback port cannot open the timeline or act on it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin, urlsplit

import httpx2
import pytest

from tests.server.web.web_server import launch_chromium, run_web_server


@pytest.fixture
def other_server():
    """Yield its URL and the headers of each request that it receives."""
    received_headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received_headers.append({name.lower(): value for name, value in self.headers.items()})
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<h1>Other server</h1>")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", received_headers
        server.shutdown()


@pytest.mark.slow
async def test_headers_sent_to_another_port_do_not_authenticate(ws, root, tmp_path, other_server):
    other_url, received_headers = other_server
    await ws.write_file("plans.txt", "private\n")
    async with run_web_server(ws) as login_urls, launch_chromium(tmp_path) as browser:
        origin = login_urls[0].partition("/?")[0]
        context = await browser.new_context()
        page = await context.new_page()
        await page.goto(login_urls[0])
        home_url = page.url
        await page.get_by_role("link", name="Undo change 1").click()
        action_url = urlsplit(await page.locator("form.confirm").evaluate("form => form.action"))
        preview_url = page.url

        # Navigate from the timeline itself, the only case in which a referrer could be sent.
        await page.evaluate("url => { location.href = url }", other_url + urlsplit(login_urls[0]).path)
        await page.get_by_text("Other server").wait_for()
        async with context.expect_page() as popup:
            await page.evaluate("url => { window.open(url) }", origin)
        popup_text = await (await popup.value).locator("main").inner_text()
        visible_state = await page.evaluate(
            "JSON.stringify([document.cookie, document.referrer, window.name, localStorage, sessionStorage,"
            " navigation.entries().map(entry => entry.url)])"
        )

        assert received_headers
        async with httpx2.AsyncClient(trust_env=False, follow_redirects=True) as client:
            for headers in received_headers:
                forged = headers | {"host": urlsplit(origin).netloc, "origin": origin}
                forged["sec-fetch-site"] = "same-origin"
                base_url = urljoin(origin, urlsplit(headers.get("referer", "/")).path)
                assert (await client.get(base_url, headers=forged)).status_code == 403
                undo_url = urljoin(base_url, f"undo?{action_url.query}")
                assert (await client.post(undo_url, headers=forged)).status_code == 403
        assert "plans.txt" not in popup_text
        assert urlsplit(home_url).path.strip("/") not in f"{received_headers}{visible_state}"
        assert (root / "plans.txt").exists()

        await page.go_back()
        assert (await page.reload()).status == 200
        new_tab = await context.new_page()
        await new_tab.goto(preview_url)
        await new_tab.get_by_role("button", name="Undo").click()
        await new_tab.locator(".notice").wait_for()
        assert not (root / "plans.txt").exists()
