"""Validate an HTTP request's Host, Origin and bearer token before its body is read."""

import socket
from functools import lru_cache

from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from txfs.core.config import Settings
from txfs.server.mcp.auth import BearerTokenVerifier

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def format_url_host(host: str) -> str:
    """Enclose an IPv6 address in brackets."""
    return f"[{host}]" if ":" in host else host


def add_security_middleware(app: ASGIApp, settings: Settings, verifier: BearerTokenVerifier) -> ASGIApp:
    """Wrap `app` in these checks. Each route must still require an authenticated user."""
    authenticated_app: ASGIApp = AuthenticationMiddleware(app, BearerAuthBackend(verifier))
    if settings.allowed_origins:
        authenticated_app = CORSMiddleware(
            authenticated_app,
            settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["mcp-session-id"],
        )
    scheme = "https" if settings.tls_cert else "http"

    @lru_cache(maxsize=64)
    def get_validator(address: str, port: int | None) -> TransportSecurityMiddleware:
        """Return the validator for one local address. The SDK's default covers only loopback."""
        local_hosts = (
            _LOOPBACK_HOSTS
            if address in _LOOPBACK_HOSTS
            else (address, socket.gethostname(), *_LOOPBACK_HOSTS)
        )
        names = [*map(format_url_host, (*local_hosts, settings.host))]
        rules = TransportSecuritySettings(
            allowed_hosts=[
                host for name in (*names, *settings.allowed_hosts) for host in (name, f"{name}:*")
            ],
            allowed_origins=[*(f"{scheme}://{name}:{port}" for name in names), *settings.allowed_origins],
        )
        return TransportSecurityMiddleware(rules)

    async def validate_and_dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        rejection = scope["type"] == "http" and await get_validator(*scope["server"]).validate_request(
            Request(scope)
        )
        await (rejection or authenticated_app)(scope, receive, send)

    return validate_and_dispatch
