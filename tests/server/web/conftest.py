"""An in-process client for the web application, and HTML helpers."""

import httpx2
import pytest
from bs4 import BeautifulSoup

from txfs.server.web.app import create_app

ORIGIN = "http://127.0.0.1:8400"


class WebClient:
    """Follows links and submits forms over an ASGI transport, without JavaScript."""

    def __init__(self, workspace):
        self.login_urls = []
        self.app = create_app(workspace.as_session("timeline"), 8400, self.login_urls.append)
        self.http = self.create_http_client()

    def create_http_client(self):
        return httpx2.AsyncClient(transport=httpx2.ASGITransport(self.app), base_url=ORIGIN)

    async def log_in(self):
        self.http.base_url = (await self.http.get(self.login_urls[0])).next_request.url
        return self

    async def open(self, url, status=200):
        return _parse_response(await self.http.get(url), status)

    async def follow_link(self, page, text, status=200):
        """Open the first link whose text is `text`."""
        link = next(link for link in page.select("a") if get_text(link) == text)
        return await self.open(link["href"], status)

    async def confirm(self, preview, status=200):
        action = preview.select_one("form.confirm")["action"]
        return _parse_response(
            await self.http.post(action, headers={"origin": ORIGIN}, follow_redirects=True), status
        )


def _parse_response(response, status):
    page = BeautifulSoup(response.text, "html.parser")
    assert response.status_code == status, get_text(page)
    return page


def get_text(element):
    return " ".join(element.get_text().split())


def select_texts(page, selector):
    return [get_text(element) for element in page.select(selector)]


def get_row_titles(page):
    return select_texts(page, "#changes .row .title")


@pytest.fixture
async def web_client(ws):
    return await WebClient(ws).log_in()
