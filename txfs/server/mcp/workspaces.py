"""Open the server's workspace, and register its roots."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from mcp.server import ServerRequestContext

from txfs.core.config import Settings
from txfs.core.errors import TxfsError
from txfs.fs import platform

if TYPE_CHECKING:
    from txfs.workspace import Workspace

McpContext = ServerRequestContext[Any]
WorkspaceResolver = Callable[[McpContext], Awaitable["Workspace"]]

_logger = logging.getLogger(__name__)


class LazyWorkspace:
    """The server's workspace, opened in the background on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open_task: asyncio.Task[Workspace] | None = None
        self._stack = AsyncExitStack()

    def start(self) -> "asyncio.Task[Workspace]":
        """Start opening the workspace, unless that has already begun."""
        self._open_task = self._open_task or asyncio.create_task(self._open())
        return self._open_task

    async def get(self) -> "Workspace":
        """Return the workspace. Without configured roots, its root is the store, where all is denied."""
        task = self.start()
        return task.result() if task.done() else await asyncio.shield(task)

    def _create(self) -> "Workspace":
        from txfs.workspace import Workspace

        settings = self._settings
        platform.tune_allocator()
        return Workspace(
            settings.roots or settings.store,
            store=settings.store,
            session=settings.session,
            options=settings.options,
        )

    async def _open(self) -> "Workspace":
        workspace = await self._stack.enter_async_context(await asyncio.to_thread(self._create))
        await self._stack.enter_async_context(workspace.enable_watchers())
        if self._settings.roots:
            await register_roots(workspace)
        gc.freeze()  # Startup objects are permanent, so later collections can skip them.
        return workspace

    async def close(self) -> None:
        """Close the workspace, if it was opened."""
        if self._open_task:
            await asyncio.wait([self._open_task])
            await self._stack.aclose()


async def register_roots(workspace: "Workspace") -> None:
    """Record the roots and their rules in the store. Like every call, this runs crash recovery first."""
    for root in workspace.sandbox.find_missing_roots():
        _logger.warning("Root does not exist, and will be served once it does: %s", root)
    try:
        await workspace.register_roots()
    except TxfsError as error:
        _logger.error("%s", error)
