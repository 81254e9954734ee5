"""The `reference` toolset: the tools of `@modelcontextprotocol/server-filesystem` that `files` lacks."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from txfs.core.paths import escape_surrogates
from txfs.tools.definition import MAX_REPLY_CHARS, Media, Reply, render_within_limit, tool
from txfs.tools.files import MAX_TREE_DEPTH, format_file_details, format_search_notes, make_page_request
from txfs.tools.formatters import escape_controls

if TYPE_CHECKING:
    from txfs.query.tree import TreeNode
    from txfs.workspace import Workspace


@tool("reference", "Read a text file", takes_session=True)
async def read_text_file(
    ws: "Workspace", path: str, head: int | None = None, tail: int | None = None, encoding: str | None = None
) -> Reply:
    """Read a file as text, or its first or last lines. read_file can also page through a long one."""
    page_request = make_page_request(MAX_REPLY_CHARS, "markdown", head=head or None, tail=tail or None)
    file = await ws.read_page(path, page_request, encoding=encoding)
    if not file.encoding:
        return Reply([format_file_details(ws, file)])
    text = file.content.removesuffix("\n").removesuffix("\r") if head or tail else file.content
    if file.needs_details:
        hint = " Use read_file for that." if file.truncated else ""
        return Reply([text, format_file_details(ws, file) + hint])
    return Reply([text])


@tool("reference", "Read a media file")
async def read_media_file(ws: "Workspace", path: str) -> Reply:
    """Read an image, audio or another binary file, with its MIME type."""
    from txfs.query.files import detect_image_type, guess_mime_type

    data, resolved_path = await ws.read_bytes(path), ws.sandbox.resolve_path(path)
    mime_type = detect_image_type(data) or guess_mime_type(resolved_path) or ""
    if mime_type.startswith(("image/", "audio/")):
        return Reply([Media(data, mime_type.replace("/x-wav", "/wav"))])
    return Reply([Media(data, "application/octet-stream", Path(resolved_path).as_uri())])


def _format_binary_size(count: int) -> str:
    exponent = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**exponent:.2f} {' KMGT'[exponent]}B" if exponent else f"{count} B"


@tool("reference", "List a directory with sizes")
async def list_directory_with_sizes(
    ws: "Workspace", path: str, sort_by: Literal["name", "size"] = "name"
) -> str:
    """List one directory with each file's size, and the totals."""
    items = (await ws.list_directory(path, sort_by=sort_by)).items
    directory_count = sum(item.type == "directory" for item in items)
    totals = [
        "",
        f"Total: {len(items) - directory_count} files, {directory_count} directories",
        f"Combined size: {_format_binary_size(sum(item.size or 0 for item in items))}",
    ]

    def render(count: int) -> str:
        lines = []
        for item in items[:count]:
            name, size = escape_controls(item.name), _format_binary_size(item.size or 0)
            lines.append(
                f"[DIR] {name:<30} " if item.type == "directory" else f"[FILE] {name:<30} {size:>10}"
            )
        if count < len(items):
            lines.append(f"[Truncated. Continue with list_directory, offset {count}.]")
        return "\n".join(lines + totals)

    return render_within_limit(len(items), render)


@tool("reference", "Describe a tree as JSON")
async def directory_tree(ws: "Workspace", path: str, exclude_patterns: list[str] | None = None) -> Reply:
    """A directory's entries at every depth, as JSON. Skips .git and ignored files."""
    from txfs.query.tree import iterate_breadth_first

    results = await ws.project_tree(path, max_depth=MAX_TREE_DEPTH, exclude_patterns=exclude_patterns or ())
    root = results.items[0]
    nodes = list(itertools.islice(iterate_breadth_first(root), MAX_REPLY_CHARS // 40))

    def render(count: int) -> str:
        visible_nodes = set(nodes[:count])

        def serialize_children(directory: "TreeNode") -> list[dict[str, Any]]:
            return [
                {"name": escape_surrogates(node.name)}
                | (
                    {"type": "directory", "children": serialize_children(node)}
                    if node.is_folder
                    else {"type": "file"}
                )
                for node in sorted(visible_nodes.intersection(directory.children), key=lambda node: node.name)
            ]

        return json.dumps(serialize_children(root), indent=2, ensure_ascii=False)

    text, notes = render_within_limit(len(nodes), render), format_search_notes(ws, results, 1)
    if (omitted_count := root.files + root.folders - text.count('"type": "')) > 0:
        notes.append(f"Truncated: the {omitted_count:,} deepest entries are omitted. Pass a subdirectory.")
    if ignored := results.skipped["ignored"] + results.skipped["git"]:
        notes.append(f"Skipped .git and what .gitignore ignores: {ignored:,}.")
    return Reply([text, *notes])


@tool("reference", "List the roots")
async def list_allowed_directories(ws: "Workspace") -> str:
    """The directories that this server may use."""
    return "\n".join(["Allowed directories:", *map(escape_controls, ws.roots)])
