"""Serve multiple MCP clients over Streamable HTTP and the legacy SSE transport."""

import ipaddress
import signal
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from mcp.server import Server
from mcp.server.auth.middleware.bearer_auth import RequireAuthMiddleware
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from txfs.core.config import Settings
from txfs.core.errors import TxfsError
from txfs.core.model import Identity
from txfs.server import asgi
from txfs.server.mcp.app import build_server
from txfs.server.mcp.auth import OWNER, BearerTokenVerifier
from txfs.server.mcp.identity import resolve_identity
from txfs.server.mcp.middleware import add_security_middleware, format_url_host
from txfs.server.mcp.workspaces import LazyWorkspace, McpContext, register_roots
from txfs.tools.definition import Tool

if TYPE_CHECKING:
    from txfs.workspace import Workspace

_SSE_MESSAGES_PATH = "/messages/"


async def serve(settings: Settings, tools: Mapping[str, Tool], announce: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `announce` receives the startup banner."""
    _validate_settings(settings)
    lazy_workspace, verifier = LazyWorkspace(settings), BearerTokenVerifier(settings)
    tls = asgi.create_tls_context(settings.tls_cert, settings.tls_key) if settings.tls_cert else None
    # uvicorn re-raises these signals after its shutdown, when the store is still open.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    try:
        with asgi.create_listener(settings.host, settings.port) as listener:
            workspaces = await _create_user_workspaces(await lazy_workspace.get(), settings)
            app = add_security_middleware(_create_app(settings, workspaces, tools), settings, verifier)
            announce(_format_banner(settings, verifier, *listener.getsockname()[:2]))
            await asgi.serve(app, listener, tls)
    finally:
        await lazy_workspace.close()


def _validate_settings(settings: Settings) -> None:
    if not settings.roots and not (settings.users and all(user.roots for user in settings.users.values())):
        hint = "Pass one: txfs serve --transport http DIR. Over HTTP, a client's roots are ignored."
        raise TxfsError("invalid", "No root directory", hint=hint)
    if settings.tls_key and not settings.tls_cert:
        raise TxfsError("invalid", "`tls_key` is set without `tls_cert`", hint="Set both.")


async def _create_user_workspaces(base: "Workspace", settings: Settings) -> dict[str, "Workspace"]:
    workspaces = {OWNER: base}
    for name, user in settings.users.items():
        workspaces[name] = base.with_roots(user.roots or settings.roots, settings.get_user_options(user))
        if not settings.roots:  # Commands and hooks follow the server's rules, not one user's.
            await register_roots(base.with_roots(user.roots))
    return workspaces


def _format_banner(settings: Settings, verifier: BearerTokenVerifier, address: str, port: int) -> str:
    path = "/sse" if settings.transport == "sse" else "/mcp"
    scheme = "https" if settings.tls_cert else "http"
    lines = [f"Serving at {scheme}://{format_url_host(address)}:{port}{path}"]
    for user, file in verifier.token_files.items():
        lines.append(f"The bearer token of {user} is in {file}" if user else f"The bearer token is in {file}")
    if not (settings.tls_cert or ipaddress.ip_address(address).is_loopback):
        lines.append("Warning: without --tls-cert, tokens and files are sent unencrypted.")
    return "\n".join(lines)


def _create_app(
    settings: Settings, workspaces: Mapping[str, "Workspace"], tools: Mapping[str, Tool]
) -> ASGIApp:
    def is_read_only(context: McpContext) -> bool:
        return workspaces[_get_http_request(context).user.username].options.read_only

    def create_server(session_name: str | None = None) -> Server[Any]:
        async def resolve_workspace(context: McpContext) -> "Workspace":
            request = _get_http_request(context)
            user = request.user.username
            connection_id = request.headers.get("mcp-session-id") or request.query_params.get("session_id")
            name = session_name or request.query_params.get("session") or None
            fallback = Identity(
                name=name,
                conversation=None if name else f"http {connection_id}",
                user=user,
                other_users=frozenset(settings.users.keys() - {user}),
            )
            return workspaces[user].as_session(resolve_identity(context, fallback))

        return build_server(resolve_workspace, tools, is_read_only)

    manager = StreamableHTTPSessionManager(create_server(), max_request_body_size=settings.max_request_bytes)
    sse = SseServerTransport(_SSE_MESSAGES_PATH, max_request_body_size=settings.max_request_bytes)

    async def handle_sse(scope: Scope, receive: Receive, send: Send) -> None:
        # Only this initial request has the query string of the configured URL.
        server = create_server(Request(scope).query_params.get("session"))
        async with sse.connect_sse(scope, receive, send) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    routes = [Route("/health", _get_health), Route("/mcp", RequireAuthMiddleware(manager.handle_request, []))]
    if settings.transport == "sse":
        routes.append(Route("/sse", RequireAuthMiddleware(handle_sse, []), methods=["GET"]))
        routes.append(Route(_SSE_MESSAGES_PATH, RequireAuthMiddleware(sse.handle_post_message, [])))
    return Starlette(routes=routes, lifespan=lambda app: manager.run())


def _get_http_request(context: McpContext) -> Request:
    assert isinstance(context.request, Request)
    return context.request


async def _get_health(request: Request) -> JSONResponse:
    """Report liveness only, because this route is unauthenticated."""
    return JSONResponse({"status": "ok"})
