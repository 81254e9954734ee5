"""Authenticate the browser with the single-use key in the printed URL, and reject cross-origin writes.

The key is exchanged for a secret path prefix, because browsers send a cookie to every port of a host.
"""

import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from txfs.server.web.rendering import render_template

HOST = "127.0.0.1"
ALLOWED_HOSTS = [HOST, "localhost"]
"""Any other Host header indicates DNS rebinding."""

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # The path prefix must not leak to another origin.
    # With no-referrer, browsers would send the page's own forms with a null Origin.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _matches_secret(candidate: str | None, secret: str | None) -> bool:
    return bool(candidate and secret and secrets.compare_digest(candidate.encode(), secret.encode()))


class KeyAuthMiddleware:
    """Requires and strips the secret path prefix, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, port: int, announce: Callable[[str], None]) -> None:
        self._app = app
        self._port = port
        self._announce = announce
        self._prefix = secrets.token_urlsafe(24)
        self._key: str | None = None
        self._used_key: str | None = None
        self._issue_key()

    def _issue_key(self) -> None:
        self._key, self._used_key = secrets.token_urlsafe(24), None
        self._announce(f"http://{HOST}:{self._port}/?key={self._key}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        response = None
        if scope["type"] == "http":
            prefix, separator, path = scope["path"].removeprefix("/").partition("/")
            is_authorized = bool(separator) and _matches_secret(prefix, self._prefix)
            if is_authorized:
                scope = {**scope, "path": f"/{path}"}
            response = self._intercept_request(Request(scope), is_authorized)
        await (response or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request, is_authorized: bool) -> Response | None:
        """Return the response to send, or None to pass the request to the application."""
        if request.method not in ("GET", "HEAD"):
            if request.headers.get("origin") != f"http://{request.headers['host']}":
                return render_template("cross_origin.html", 403)
        elif request.scope["path"].startswith("/static/"):
            return None
        elif request.method == "GET" and not is_authorized and (key := request.query_params.get("key")):
            return self._exchange_key(key)
        return None if is_authorized else render_template("unauthorized.html", 403, is_reissued=False)

    def _exchange_key(self, key: str) -> Response:
        if _matches_secret(key, self._key):
            self._key, self._used_key = None, self._key
            return RedirectResponse(f"/{self._prefix}/", 303)
        # The key was used before, possibly by a link preview. The new key is only printed to the terminal.
        if is_reissued := _matches_secret(key, self._used_key):
            self._issue_key()
        return render_template("unauthorized.html", 403, is_reissued=is_reissued)
