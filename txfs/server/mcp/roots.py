"""Request the client's roots when none are configured. They never extend or replace configured roots.

A client that never reports a root is served the directory in which it started the server.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import mcp_types as types
from mcp import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from txfs.core.errors import TxfsError
from txfs.fs.sandbox.access import contains_home
from txfs.server.mcp.resources import parse_file_uri
from txfs.server.mcp.workspaces import McpContext, register_roots

if TYPE_CHECKING:
    from txfs.workspace import Workspace

_TIMEOUT_SECONDS = 10
_INPUT_REQUEST_KEY = "roots"
ROOTS_INPUT_REQUIRED = types.InputRequiredResult(
    input_requests={_INPUT_REQUEST_KEY: types.ListRootsRequest()}
)


class RootsRequiredError(TxfsError):
    """Since protocol 2026-07-28, a server must reply `ROOTS_INPUT_REQUIRED`; the client then retries."""


def _make_no_roots_error(error_type: type[TxfsError] = TxfsError) -> TxfsError:
    hint = "The client reports none. Pass one in its configuration: txfs serve DIR."
    return error_type("invalid", "No root directory", hint=hint)


def _get_default_roots() -> list[str]:
    """Return the working directory, unless it cannot be a project."""
    with suppress(OSError):
        if not contains_home(directory := os.getcwd()):
            return [directory]
    return []


class ClientRoots:
    """Caches the workspace for the client's current roots."""

    def __init__(self) -> None:
        self._roots: Sequence[str] = ()
        self._workspace: Workspace | None = None
        self._is_current = False
        self._has_reported_roots = False

    async def invalidate(self, context: McpContext, params: object) -> None:
        """Handle `notifications/roots/list_changed`."""
        self._is_current = False

    async def get_workspace(self, context: McpContext, base: "Workspace") -> "Workspace":
        """Return `base` with the client's roots, requesting them unless the cache is current."""
        if not (self._is_current and self._workspace):
            roots = list(
                filter(None, (parse_file_uri(str(root.uri)) for root in await self._request_roots(context)))
            )
            self._has_reported_roots |= bool(roots)
            if not self._has_reported_roots:
                roots = _get_default_roots()
            if not roots:
                self._workspace = None
                raise _make_no_roots_error()
            if roots != self._roots or not self._workspace:
                self._roots, self._workspace = roots, base.with_roots(roots)
                await register_roots(self._workspace)
        return self._workspace

    async def _request_roots(self, context: McpContext) -> list[types.Root]:
        capabilities = context.session.client_capabilities
        if capabilities is None or capabilities.roots is None:
            return []
        with suppress(MCPError, TimeoutError, ValidationError):
            if context.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
                if (
                    response := ((context.params or {}).get("inputResponses") or {}).get(_INPUT_REQUEST_KEY)
                ) is None:
                    raise _make_no_roots_error(RootsRequiredError)
                return types.ListRootsResult.model_validate(response).roots
            self._is_current = True  # Set before the request, so a concurrent invalidation is not lost.
            self._workspace = None
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                result = await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
            return result.roots
        return []
