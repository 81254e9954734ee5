"""MCP resources: files, directories and changes.

A URI maps to a call of a tool outside all toolsets, so it is validated, size-limited and audited.
"""

import base64
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import mcp_types as types

from txfs.core.errors import TxfsError
from txfs.core.paths import escape_surrogates, get_basename
from txfs.tools import formatters
from txfs.tools.definition import MAX_REPLY_CHARS, Media, Reply, declared_tools, tool, truncate_text

if TYPE_CHECKING:
    from txfs.workspace import Workspace

TEMPLATES = [
    types.ResourceTemplate(
        name="file",
        title="File or directory",
        uri_template="txfs://files/{+path}",
        description="A file's content, or a directory's entries. "
        "The query accepts at, line_start, line_end, offset, max_chars and encoding.",
    ),
    types.ResourceTemplate(
        name="change",
        title="Change",
        uri_template="txfs://changes/{change}",
        description="One change's session, time, reason and diff.",
        mime_type="text/plain",
    ),
    types.ResourceTemplate(
        name="path-history",
        title="History of a path",
        uri_template="txfs://history/{+path}",
        description="The latest changes to a file or directory.",
        mime_type="text/plain",
    ),
]
_PATH_ARGUMENT_BY_AUTHORITY = {"files": "path", "changes": "change", "history": "path"}


def list_resources(roots: list[str]) -> list[types.Resource]:
    """List each root and the history."""
    directories = [
        types.Resource(
            uri=Path(root).as_uri(),
            name=escape_surrogates(get_basename(root) or root),
            description="A root's entries.",
        )
        for root in roots
    ]
    latest = types.Resource(
        uri="txfs://history", name="history", description="The latest changes.", mime_type="text/plain"
    )
    return [*directories, latest]


@tool("resources", "File or directory")
async def files_resource(
    workspace: "Workspace",
    path: str = ".",
    at: str | None = None,
    line_start: int | None = None,
    line_end: int | None = None,
    offset: int = 0,
    max_chars: int = MAX_REPLY_CHARS,
    encoding: str | None = None,
) -> str | Reply:
    """Read a file, or list a directory."""
    from txfs.tools.files import format_file_details, list_directory

    try:
        # The host may read a resource without showing it to the model.
        file = await workspace.read_file(
            path,
            at=at,
            line_start=line_start,
            line_end=line_end,
            offset=offset,
            max_chars=max_chars,
            encoding=encoding,
            as_seen=False,
        )
    except TxfsError as error:
        if (
            error.code == "not_a_file"
            and at is None
            and (await workspace.get_file_info(error.path)).type == "directory"
        ):
            return await list_directory(workspace, path, offset=offset)
        raise
    if file.encoding is None:
        data = file.image or await workspace.read_bytes(path, at=at)
        return Reply([Media(data, file.mime_type or "application/octet-stream")])
    return Reply(
        [file.content, format_file_details(workspace, file)] if file.needs_details else [file.content]
    )


@tool("resources", "Change")
async def changes_resource(workspace: "Workspace", change: int) -> str:
    """Describe one change, with its diff."""
    record = await workspace.change(change)
    record.entries, record.entries_left_out = record.entries[:100], len(record.entries[100:])
    diff = await workspace.diff(change, exact=False, max_chars=MAX_REPLY_CHARS)
    text = f"{formatters.format_change(workspace.show, record)}\n\n{diff.patch}"
    return truncate_text(text, f"Call `diff` with change {change} for the full diff.")


@tool("resources", "History")
async def history_resource(workspace: "Workspace", path: str | None = None, before: int | None = None) -> str:
    """List the latest changes to `path`."""
    from txfs.tools.history import history

    return await history(workspace, path, before=before)


RESOURCE_TOOLS = {
    name: resource for name, resource in declared_tools.items() if resource.toolset == "resources"
}


def parse_file_uri(uri: str) -> str | None:
    """Return the path of a local `file:` URI, or None for any other URI."""
    parts = urlsplit(uri)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost"):
        return None
    path = unquote(parts.path, errors="surrogateescape")
    return re.sub(r"^/(?=[A-Za-z]:)", "", path) if os.name == "nt" else path


def parse_resource_uri(uri: str) -> tuple[str, dict[str, Any]]:
    """Return the name in `RESOURCE_TOOLS` and the arguments that `uri` maps to."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        raise _make_unknown_uri_error(uri) from None
    value = unquote(parts.path, errors="surrogateescape")
    if path := parse_file_uri(uri):
        authority, value = "files", path
    elif parts.scheme == "txfs" and parts.netloc in _PATH_ARGUMENT_BY_AUTHORITY:
        authority, value = parts.netloc, value.removeprefix("/")
    else:
        raise _make_unknown_uri_error(uri)
    return f"{authority}_resource", dict(parse_qsl(parts.query)) | {
        _PATH_ARGUMENT_BY_AUTHORITY[authority]: value or None
    }


def _make_unknown_uri_error(uri: str) -> TxfsError:
    templates = ", ".join(template.uri_template for template in TEMPLATES)
    return TxfsError("not_found", "Resource not found", uri[:200], f"Use a file: URI, or {templates}.")


def make_resource_result(uri: str, reply: Reply) -> types.ReadResourceResult:
    """Convert `reply` to a `resources/read` result."""
    return types.ReadResourceResult(contents=[serialize_contents(uri, block) for block in reply.blocks])


def serialize_contents(
    uri: str, block: str | Media
) -> types.TextResourceContents | types.BlobResourceContents:
    """Convert one reply block to text or base64 resource contents."""
    if isinstance(block, str):
        return types.TextResourceContents(uri=uri, mime_type="text/plain", text=block)
    blob = base64.b64encode(block.data).decode()
    return types.BlobResourceContents(uri=uri, mime_type=block.mime_type, blob=blob)
