"""Serve an ASGI application on a TCP port."""

import os
import socket
import ssl
from typing import TYPE_CHECKING

from txfs.core.errors import TxfsError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_SHUTDOWN_TIMEOUT_SECONDS = 5


def create_listener(host: str, port: int) -> socket.socket:
    """Bind and listen. Connections queue from now on, so the URL can be printed before `serve` runs."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        hint = "Choose another with --port; 0 picks a free one."
        raise TxfsError("io", f"Cannot listen ({reason})", f"{host}:{port}", hint) from error
    # Accepted sockets inherit this. Without it, a delayed ACK stalls each response body for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_tls_context(certificate: str, key: str | None) -> ssl.SSLContext:
    """Load a PEM certificate and its unencrypted private key."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        hint = "Pass a PEM certificate and its private key, which must not be encrypted."
        raise TxfsError(
            "invalid", f"Cannot load the certificate ({error.strerror})", certificate, hint
        ) from error
    return context


async def serve(app: "ASGIApp", listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
    """Serve `app` until interrupted. There is no access log, because a URL may contain a secret."""
    import uvicorn

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    config.load()
    config.ssl = tls
    await uvicorn.Server(config).serve([listener])
