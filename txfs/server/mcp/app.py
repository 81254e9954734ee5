"""Build the MCP server: request handlers for tools, resources, prompts and completion."""

import asyncio
import base64
import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import Server

from txfs import __version__
from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.server.mcp import prompts, resources
from txfs.server.mcp.completion import list_completions
from txfs.server.mcp.instructions import INSTRUCTIONS
from txfs.server.mcp.roots import ROOTS_INPUT_REQUIRED, RootsRequiredError
from txfs.server.mcp.workspaces import McpContext, WorkspaceResolver
from txfs.tools import registry
from txfs.tools.definition import Media, Reply, Tool


def build_server(
    resolve_workspace: WorkspaceResolver,
    tools: Mapping[str, Tool],
    is_read_only: Callable[[McpContext], bool],
) -> Server[Any]:
    """Create a server that runs each request in the workspace that `resolve_workspace` returns."""
    handlers = _RequestHandlers(resolve_workspace, tools, is_read_only)
    server: Server[Any] = Server(
        "txfs",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_resources=handlers.list_resources,
        on_list_resource_templates=handlers.list_resource_templates,
        on_read_resource=handlers.read_resource,
        on_list_prompts=handlers.list_prompts,
        on_get_prompt=handlers.get_prompt,
        on_completion=handlers.complete_argument,
    )
    server.middleware.clear()  # Tracing would slow every call, and export paths from the process.
    return server


@dataclass
class _RequestHandlers:
    resolve_workspace: WorkspaceResolver
    tools: Mapping[str, Tool]
    is_read_only: Callable[[McpContext], bool]

    async def list_tools(self, context: McpContext, params: object) -> types.ListToolsResult:
        read_only = self.is_read_only(context)
        tools = [tool for tool in self.tools.values() if not (read_only and tool.is_write)]
        return types.ListToolsResult.model_validate({"tools": list(map(registry.describe_tool, tools))})

    async def call_tool(
        self, context: McpContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        reply = await self._run_tool(context, self.tools, params.name, params.arguments or {})
        if reply is None:
            return ROOTS_INPUT_REQUIRED
        return types.CallToolResult(
            content=list(map(_serialize_block, reply.blocks)), is_error=reply.is_error
        )

    async def list_resources(self, context: McpContext, params: object) -> types.ListResourcesResult:
        try:
            roots = (await self.resolve_workspace(context)).roots
        except TxfsError:  # `resources/read` reports the error.
            roots = []
        return types.ListResourcesResult(resources=resources.list_resources(roots))

    async def list_resource_templates(
        self, context: McpContext, params: object
    ) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=resources.TEMPLATES)

    async def read_resource(
        self, context: McpContext, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        try:
            name, arguments = resources.parse_resource_uri(params.uri)
            reply = await self._run_tool(context, resources.RESOURCE_TOOLS, name, arguments)
        except TxfsError as error:
            reply = registry.make_error_reply(error)
        if reply is None:
            return ROOTS_INPUT_REQUIRED
        _raise_on_error(reply, uri=params.uri)
        return resources.make_resource_result(params.uri, reply)

    async def list_prompts(self, context: McpContext, params: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=list(map(prompts.describe_prompt, prompts.PROMPTS.values())))

    async def get_prompt(
        self, context: McpContext, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        if params.name not in prompts.PROMPTS:
            raise MCPError(types.INVALID_PARAMS, f"Unknown prompt. Choose from {', '.join(prompts.PROMPTS)}.")
        reply = await self._run_tool(context, prompts.PROMPTS, params.name, params.arguments or {})
        if reply is None:
            return ROOTS_INPUT_REQUIRED
        _raise_on_error(reply)
        return prompts.make_prompt_result(prompts.PROMPTS[params.name], reply)

    async def complete_argument(
        self, context: McpContext, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        try:
            completion = await list_completions(await self.resolve_workspace(context), params)
        except TxfsError:  # A path that cannot be listed has no completions.
            completion = types.Completion(values=[])
        return types.CompleteResult(completion=completion)

    async def _run_tool(
        self, context: McpContext, tools: Mapping[str, Tool], name: str, arguments: Mapping[str, Any]
    ) -> Reply | None:
        """Run `tools[name]`. Return None if the client must first send its roots."""
        try:
            workspace = await self.resolve_workspace(context)
        except RootsRequiredError:
            return None
        except TxfsError as error:
            return registry.make_error_reply(error)
        with _forward_progress(context):
            return await registry.call_tool(workspace, tools, name, arguments)


def _raise_on_error(reply: Reply, **data: str) -> None:
    if reply.is_error:
        rpc_code = types.INTERNAL_ERROR if reply.code == "io" else types.INVALID_PARAMS
        raise MCPError(rpc_code, str(reply.blocks[0]), data | {"code": reply.code})


def _serialize_block(block: str | Media) -> types.ContentBlock:
    if isinstance(block, str):
        return types.TextContent(type="text", text=block)
    if block.uri:
        return types.EmbeddedResource(
            type="resource", resource=resources.serialize_contents(block.uri, block)
        )
    data = base64.b64encode(block.data).decode()
    if block.mime_type.startswith("audio/"):
        return types.AudioContent(type="audio", data=data, mime_type=block.mime_type)
    return types.ImageContent(type="image", data=data, mime_type=block.mime_type)


def _forward_progress(context: McpContext) -> AbstractContextManager[None]:
    if (context.meta or {}).get("progress_token") is None:
        return nullcontext()
    loop, counter = asyncio.get_running_loop(), itertools.count(1)

    def send_progress(completed: int, total: int | None, stage: str) -> None:
        # The protocol requires a monotonic value, whereas `completed` restarts with each stage.
        message = f"{stage}: {completed:,}" + (f" of {total:,}" if total else "")
        asyncio.run_coroutine_threadsafe(context.session.report_progress(next(counter), None, message), loop)

    return progress.reporting_to(send_progress)
