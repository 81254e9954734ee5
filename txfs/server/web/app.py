"""Create the web application and its routes."""

import mimetypes
from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from txfs.core.errors import TxfsError
from txfs.server.web import actions, change_pages, timeline
from txfs.server.web.auth import ALLOWED_HOSTS, KeyAuthMiddleware
from txfs.server.web.rendering import AppState, PageRequest, get_http_status, render_template
from txfs.workspace import Workspace


def create_app(workspace: Workspace, port: int, announce: Callable[[str], None]) -> ASGIApp:
    """Create the application. `announce` receives each login URL, the first before this returns.

    It acts as the store's owner, the only one who receives that URL.
    """
    # The Windows registry may map these to text/plain, which browsers reject.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    state = AppState(workspace.as_owner())
    routes = [
        _make_route(state, "/", timeline.show_timeline),
        _make_route(state, "/change", change_pages.show_change),
        _make_route(state, "/blame", change_pages.show_blame),
        _make_route(state, "/undo", actions.handle_undo, "POST"),
        _make_route(state, "/redo", actions.handle_redo, "POST"),
        _make_route(state, "/restore", actions.handle_restore, "POST"),
        _make_route(state, "/release", actions.handle_release, "POST"),
        Mount("/static", StaticFiles(packages=[("txfs.server.web", "static")])),
    ]
    app = Starlette(routes=routes, exception_handlers={404: _render_not_found})
    app.router.redirect_slashes = False  # Its absolute redirects would drop the secret path prefix.
    return TrustedHostMiddleware(KeyAuthMiddleware(app, port, announce), ALLOWED_HOSTS)


def _make_route(
    state: AppState, path: str, handler: Callable[[PageRequest], Awaitable[Response]], *methods: str
) -> Route:
    async def endpoint(request: Request) -> Response:
        page_request = PageRequest(request, state)
        try:
            return await handler(page_request)
        except TxfsError as error:
            return await page_request.render("error.html", get_http_status(error), error=error)

    return Route(path, endpoint, methods=["GET", *methods])


async def _render_not_found(request: Request, error: Exception) -> Response:
    home_url = "./" + "../" * (request.scope["path"].count("/") - 1)
    return render_template("not_found.html", 404, home_url=home_url)
