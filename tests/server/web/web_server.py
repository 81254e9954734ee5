"""Run the web application on a loopback port, and launch Chromium."""

import asyncio
import os
from contextlib import asynccontextmanager

import uvicorn
from playwright.async_api import async_playwright

from tests.support import require_program
from txfs.server import asgi
from txfs.server.web.app import create_app
from txfs.server.web.auth import HOST


@asynccontextmanager
async def run_web_server(workspace):
    """Yield the list of login URLs, to which each reissued one is appended."""
    login_urls = []
    with asgi.create_listener(HOST, 0) as listener:
        app = create_app(workspace.as_session("timeline"), listener.getsockname()[1], login_urls.append)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            yield login_urls
        finally:
            server.should_exit = True
            await server_task


@asynccontextmanager
async def launch_chromium(home):
    executable = require_program("chromium")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    environment["HOME"] = str(home)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, env=environment)
        yield browser
        await browser.close()
