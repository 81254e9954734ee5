"""The `files` toolset: read, write and search files and directories."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

from txfs.core.errors import TxfsError
from txfs.core.model import Outcome, WriteOptions
from txfs.core.operations import Replace
from txfs.core.paths import escape_surrogates
from txfs.query.paging import TextPageRequest
from txfs.tools.definition import (
    MAX_REPLY_CHARS,
    Media,
    Reply,
    ResponseFormat,
    RevisionArgument,
    dump_json,
    render_within_limit,
    tool,
)
from txfs.tools.formatters import (
    escape_controls,
    format_change,
    format_count,
    format_fields,
    format_size,
    format_time,
)
from txfs.tools.serializers import JsonObject, serialize_change, serialize_file_text, serialize_time

if TYPE_CHECKING:
    from txfs.query.directories import DirectoryItem
    from txfs.query.files import FileText
    from txfs.query.results import SearchResults
    from txfs.query.text_search import LineMatch
    from txfs.query.tree import TreeNode
    from txfs.workspace import Workspace

OVERWRITE_ALIASES = {"confirm": "overwrite", "confirm_overwrite": "overwrite"}
MAX_RESULTS = 2000
"""More would not fit in a reply."""
MAX_TREE_DEPTH = 100
_DETAILS_CHARS = 500
_MIN_CHARS_PER_FILE = 200
_MAX_IMAGE_BYTES = 5_000_000
_MAX_FILES_PER_READ = 1000
_MAX_FILES_PER_DIRECTORY = 50
_MAX_UNSEARCHED_LISTED = 10


def make_page_request(budget: int, response_format: ResponseFormat, **lines: int | None) -> TextPageRequest:
    """Request as much text as fits in `budget` characters after escaping."""
    measure = (lambda text: len(dump_json(text))) if response_format == "json" else len
    offset = lines.pop("offset", None) or 0
    return TextPageRequest(**lines, offset=offset, max_chars=budget, measure=measure)


def format_file_details(ws: "Workspace", file: "FileText") -> str:
    """Describe a file's size, encoding and version, and how to continue a truncated read."""
    fields = [format_count(file.size, "byte")]
    if file.encoding is None:
        fields.append(f"binary ({file.mime_type or 'type unknown'})")
    else:
        if file.total_lines is not None:
            fields.append(format_count(file.total_lines, "line"))
        fields.append(f"{file.encoding} (guessed; `encoding` corrects it)" if file.guessed else file.encoding)
    if file.version:
        fields.append(f"version {file.version}")
    text = f"{escape_controls(ws.show(file.path))}: {', '.join(fields)}."
    if file.is_uncertain:
        text += " The guess has little evidence: writing non-ASCII text requires `encoding`."
    if file.has_invalid_bytes:
        text += " Invalid bytes are shown as U+FFFD; writes preserve them."
    if file.encoding is None and file.image is None:
        text += f' It has a {file.binary_cause}. Pass encoding "base64" for its bytes.'
    elif file.line_start and (file.truncated or (file.line_start, file.line_end) != (1, file.total_lines)):
        text += f" This is lines {file.line_start}-{file.line_end}."
    elif file.encoding and file.size and not file.content:
        text += " It has no such lines."
    if file.next_line:
        offset = f", offset {file.next_offset}" if file.next_offset else ""
        text += f" Truncated: continue with line_start {file.next_line}{offset}, or raise max_chars."
    elif file.truncated:
        text += " Truncated: raise max_chars for the lines before these."
    return text


@tool("files", "Read a file", takes_session=True)
async def read_file(
    ws: "Workspace",
    path: str,
    line_start: int | None = None,
    line_end: int | None = None,
    head: int | None = None,
    tail: int | None = None,
    offset: Annotated[int, "Characters of line_start to skip"] = 0,
    max_chars: int | None = None,
    encoding: str | None = None,
    at: RevisionArgument | None = None,
    transaction: str | None = None,
    response_format: ResponseFormat = "markdown",
) -> Reply:
    """Read text, or view an image. Lines are 1-based and inclusive. `at` reads an earlier version."""
    budget = MAX_REPLY_CHARS if max_chars is None else max_chars
    if max_chars is None or (response_format == "json" and max_chars > MAX_REPLY_CHARS - _DETAILS_CHARS):
        budget -= _DETAILS_CHARS + len(path[:4096])
    page_request = make_page_request(
        budget, response_format, line_start=line_start, line_end=line_end, head=head, tail=tail, offset=offset
    )
    file = await ws.read_page(path, page_request, encoding=encoding, at=at, transaction=transaction)
    if response_format == "json":
        return Reply([dump_json(serialize_file_text(ws.show, file))])
    details = format_file_details(ws, file)
    if file.image and file.mime_type and len(file.image) <= _MAX_IMAGE_BYTES:
        return Reply([Media(file.image, file.mime_type), details])
    return Reply([file.content, details] if file.encoding else [details])


@tool("files", "Read several files", takes_session=True)
async def read_multiple_files(
    ws: "Workspace",
    paths: list[str],
    encoding: str | None = None,
    max_chars: int = MAX_REPLY_CHARS,
    response_format: ResponseFormat = "markdown",
) -> str:
    """Read several text files in one call. One failure does not stop the others."""
    if not 0 < len(paths) <= _MAX_FILES_PER_READ:
        raise TxfsError("invalid", "Invalid number of paths", hint=f"Pass 1 to {_MAX_FILES_PER_READ}.")
    is_json = response_format == "json"
    parts: list[str] = []
    budget = max_chars - _DETAILS_CHARS
    for path in paths:
        file_budget = budget - _DETAILS_CHARS - 2 * len(path)
        if parts and file_budget < _MIN_CHARS_PER_FILE:
            break
        page_request = make_page_request(max(file_budget, 1), response_format)
        try:
            file = await ws.read_page(path, page_request, encoding=encoding)
            if is_json:
                parts.append(dump_json(serialize_file_text(ws.show, file)))
            elif file.needs_details or not file.encoding:
                parts.append(f"{path}:\n{file.content}\n[{format_file_details(ws, file)}]\n")
            else:
                parts.append(f"{path}:\n{file.content}\n")
        except TxfsError as error:
            text = escape_surrogates(f"Error: {error}")
            parts.append(dump_json({"path": path, "error": text}) if is_json else f"{path}: {text}\n")
        budget -= len(parts[-1]) + len("\n---\n")
    omitted_count = len(paths) - len(parts)
    if is_json:
        return f'{{"files": [{", ".join(parts)}], "files_left_out": {omitted_count}}}'
    if omitted_count:
        omitted = format_count(omitted_count, "file")
        parts.append(f"[Truncated: the last {omitted} did not fit. Request them again.]")
    return "\n---\n".join(parts)


def _format_item(item: "DirectoryItem") -> str:
    name = escape_controls(item.name + (f" -> {item.target}" if item.target else ""))
    fields = ["denied"] if item.denied else []
    if item.size is not None:
        fields.append(format_size(item.size))
    if item.modified is not None:
        fields.append(format_time(item.modified))
    return f"[{'DIR' if item.type == 'directory' else item.type.upper()}] {name}  ({', '.join(fields)})"


def _serialize_item(item: "DirectoryItem") -> JsonObject:
    record = asdict(item) | {"name": escape_surrogates(item.name), "modified": serialize_time(item.modified)}
    record["target"] = item.target and escape_surrogates(item.target)
    return {key: value for key, value in record.items() if value or key not in ("target", "denied")}


@tool("files", "List a directory")
async def list_directory(
    ws: "Workspace",
    path: str = ".",
    pattern: Annotated[str | None, "Glob on names"] = None,
    sort_by: Literal["name", "size", "modified"] = "name",
    limit: int = 500,
    offset: int = 0,
    response_format: ResponseFormat = "markdown",
) -> str:
    """List one directory with types, sizes and times. Nothing is hidden."""
    listing = await ws.list_directory(
        path, pattern=pattern, sort_by=sort_by, limit=min(limit, 2000), offset=offset
    )
    display_path = ws.show(listing.path)

    def render(count: int) -> str:
        items = listing.items[:count]
        next_offset = offset + count if offset + count < listing.total else None
        if response_format == "json":
            entries = list(map(_serialize_item, items))
            paging = {
                "total": listing.total,
                "truncated": next_offset is not None,
                "next_offset": next_offset,
            }
            return dump_json({"path": display_path, "entries": entries, **paging})
        lines = list(map(_format_item, items))
        if next_offset is not None:
            lines.append(f"[{count} of {listing.total:,} entries. Continue with offset {next_offset}.]")
        noun = "matching entries" if pattern or offset else "entries"
        return "\n".join(lines) or f"No {noun} in {escape_controls(display_path)}."

    return render_within_limit(len(listing.items), render)


@tool("files", "Describe a path")
async def get_file_info(ws: "Workspace", path: str, response_format: ResponseFormat = "markdown") -> str:
    """Size, times, mode, type, symlink target, version and last change of a path, without its content."""
    info = await ws.get_file_info(path)
    last_change = info.last_change
    record = {
        "path": ws.show(info.path),
        "type": info.type,
        "size": info.size,
        "created": serialize_time(info.created),
        "modified": serialize_time(info.modified),
        "accessed": serialize_time(info.accessed),
        "isDirectory": info.type == "directory",
        "isFile": info.type == "file",
        "permissions": f"{info.mode:03o}",
        "mime_type": info.mime_type,
        "target": info.target and escape_surrogates(info.target),
        "version": info.version,
        "last_change": last_change and serialize_change(ws.show, last_change),
    }
    if response_format == "json":
        return dump_json(record)
    record["last_change"] = last_change and format_change(ws.show, last_change).partition("\n")[0]
    return format_fields({key: value for key, value in record.items() if value is not None})


@tool("files", "Write a file", "changes", aliases=OVERWRITE_ALIASES)
async def write_file(
    ws: "Workspace",
    path: str,
    content: str,
    overwrite: bool = False,
    encoding: Annotated[str | None, '"base64" writes bytes'] = None,
    expected_version: str | None = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Create a file, or replace one that you have read in full (else pass overwrite). Prefer edit_file
    for changes: it cannot lose others' edits."""
    return await ws.write_file(
        path,
        content,
        overwrite=overwrite,
        encoding=encoding,
        expected_version=expected_version,
        **write_options,
    )


@tool("files", "Edit a file", "changes")
async def edit_file(
    ws: "Workspace",
    path: str,
    edits: list[Replace],
    encoding: str | None = None,
    expected_version: str | None = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Replace text in a file as it is now: all edits or none. Each old_text must match once, unless
    replace_all. Returns the diff."""
    write_options["with_diff"] = True
    return await ws.edit_file(
        path, edits, encoding=encoding, expected_version=expected_version, **write_options
    )


@tool("files", "Append to a file", "adds", takes_request_id=True)
async def append_file(
    ws: "Workspace",
    path: str,
    content: str,
    encoding: str | None = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Add text to the end of a file, creating it if missing. No newline is added."""
    return await ws.append_file(path, content, encoding=encoding, **write_options)


@tool("files", "Move or rename", "changes")
async def move_file(
    ws: "Workspace",
    source: str,
    destination: str,
    overwrite: bool = False,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Move or rename a file or directory. `destination` is its full new path."""
    return await ws.move_file(source, destination, overwrite=overwrite, **write_options)


@tool("files", "Delete", "changes")
async def delete_file(
    ws: "Workspace",
    path: str,
    confirm: bool = False,
    recursive: bool = False,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Delete a file, a symlink or, with recursive, a directory. Needs confirm. It can be undone."""
    return await ws.delete_file(path, confirm=confirm, recursive=recursive, **write_options)


@tool("files", "Create a directory", "adds")
async def create_directory(ws: "Workspace", path: str, **write_options: Unpack[WriteOptions]) -> Outcome:
    """Create an empty directory. Writes create missing parents."""
    return await ws.create_directory(path, **write_options)


def format_search_notes(
    ws: "Workspace", results: "SearchResults[Any]", count: int, limit_name: str = "max_results"
) -> list[str]:
    """List the reasons why a reply with `count` of the results is incomplete."""
    notes = []
    if count < len(results.items):
        notes.append(f"Truncated: only {count:,} fit in a reply. Narrow the search.")
    elif results.truncated:
        notes.append(f"Truncated at {count:,}; there are more. Narrow the search, or raise {limit_name}.")
    if results.timed_out:
        notes.append("Partial: the search timed out. Narrow it.")
    if results.unsearched:
        listed = itertools.islice(results.unsearched.items(), _MAX_UNSEARCHED_LISTED)
        causes = "; ".join(f"{ws.show(path)} ({cause})" for path, cause in listed)
        notes.append(f"Could not search {len(results.unsearched):,}: {causes}.")
    if results.binary_count:
        notes.append(f"Skipped {format_count(results.binary_count, 'binary file')} (NUL bytes).")
    return list(map(escape_controls, notes))


def _format_skipped(results: "SearchResults[Any]", include_ignored: bool | None) -> str:
    counts = ", ".join(
        f"{count:,} {cause}" for cause, count in sorted(results.skipped.items()) if cause != "git"
    )
    skipped = ".git" + ("" if include_ignored else " and what .gitignore ignores")
    ignored_hint = " include_ignored searches those." if include_ignored is False else ""
    return f"Skipped {skipped}{f' ({counts})' if counts else ''}; dot-files are included.{ignored_hint}"


def _format_reply(lines: Iterable[str], notes: list[str]) -> str:
    return "\n".join([*lines, *(f"[{note}]" for note in notes)])


def _serialize_reply(body: JsonObject, results: "SearchResults[Any]", count: int, notes: list[str]) -> str:
    is_truncated = results.truncated or count < len(results.items)
    return dump_json(body | {"truncated": is_truncated, "timed_out": results.timed_out, "notes": notes})


@tool("files", "Show a tree")
async def project_tree(
    ws: "Workspace",
    path: str = ".",
    max_depth: int = 3,
    exclude_patterns: list[str] | None = None,
    response_format: ResponseFormat = "markdown",
) -> str:
    """Show a directory tree, with counts for collapsed parts. Start here in a new project."""
    from txfs.query.tree import format_tree, iterate_breadth_first

    depth = min(max_depth, MAX_TREE_DEPTH)
    results = await ws.project_tree(path, max_depth=depth, exclude_patterns=exclude_patterns or ())
    root = results.items[0]
    nodes = list(
        itertools.islice(iterate_breadth_first(root, _MAX_FILES_PER_DIRECTORY), MAX_REPLY_CHARS // 5)
    )
    totals = f"{format_count(root.files, 'file')} in {format_count(root.folders + 1, 'directory')}."

    def render(count: int) -> str:
        is_visible = set(nodes[:count]).__contains__
        is_collapsed = count < root.files + root.folders
        hint = " To expand a directory, pass its path." if is_collapsed else ""
        notes = [*format_search_notes(ws, results, 1), f"{totals}{hint} {_format_skipped(results, None)}"]
        if response_format != "json":
            return _format_reply(map(escape_controls, format_tree(root, is_visible)), notes)

        def serialize_node(node: "TreeNode") -> JsonObject:
            if not node.is_folder:
                return {"name": escape_surrogates(node.name), "type": "file"}
            children = [serialize_node(child) for child in node.children if is_visible(child)]
            counts = {"files": node.files, "folders": node.folders}
            return {"name": escape_surrogates(node.name), "type": "directory", **counts, "children": children}

        body = {"path": ws.show(results.top), "tree": serialize_node(root)}
        return dump_json(body | {"truncated": is_collapsed, "timed_out": results.timed_out, "notes": notes})

    return render_within_limit(len(nodes), render)


@tool("files", "Find files by name")
async def search_files(
    ws: "Workspace",
    pattern: Annotated[str, "Glob: *.ts is this directory only, **/*.{js,ts} any depth"],
    path: str = ".",
    exclude_patterns: list[str] | None = None,
    max_results: int = 50,
    include_content: bool = False,
    include_ignored: bool = False,
    response_format: ResponseFormat = "markdown",
) -> str:
    """Find files and directories by name."""
    results = await ws.search_files(
        pattern,
        path,
        exclude_patterns=exclude_patterns or (),
        max_results=min(max_results, MAX_RESULTS),
        include_ignored=include_ignored,
    )
    matches = [
        {"path": ws.show(m.path), "type": "directory" if m.is_folder else "file"} for m in results.items
    ]
    if include_content:
        await _add_content(ws, matches, response_format)

    def render(count: int) -> str:
        notes = [*format_search_notes(ws, results, count), _format_skipped(results, include_ignored)]
        similar = [ws.show(each) for each in results.suggestions]
        if response_format == "json":
            return _serialize_reply(
                {"matches": matches[:count], "suggestions": similar}, results, count, notes
            )
        lines = [line for match in matches[:count] for line in _format_match(match)] or ["No matches found"]
        if similar:
            depth = "" if "/" in pattern else f" **/{pattern[:200]} matches at any depth."
            lines.append(escape_controls(f"Similar: {', '.join(similar)}.{depth}"))
        return _format_reply(lines, notes)

    return render_within_limit(len(matches), render)


async def _add_content(
    ws: "Workspace", matches: Sequence[JsonObject], response_format: ResponseFormat
) -> None:
    files = [match for match in matches if match["type"] == "file"]
    file_budget = max((MAX_REPLY_CHARS - 1000) // max(len(files), 1) - 150, _MIN_CHARS_PER_FILE)
    page_request = make_page_request(file_budget, response_format)
    for match in files[: MAX_REPLY_CHARS // _MIN_CHARS_PER_FILE]:
        try:
            file = await ws.read_page(match["path"], page_request, as_seen=False)
            match |= {"content": file.content if file.encoding else None, "truncated": file.truncated}
        except TxfsError as error:
            match["error"] = error.cause


def _format_match(match: JsonObject) -> Iterator[str]:
    yield escape_controls(match["path"] + ("/" if match["type"] == "directory" else ""))
    if "content" in match or "error" in match:
        content = match.get("content")
        yield f"[{match.get('error', 'Binary')}]" if content is None else content.removesuffix("\n")
        yield "[Truncated. read_file has the rest.]\n---" if match.get("truncated") else "---"


def format_hits(ws: "Workspace", hits: Sequence["LineMatch"]) -> list[str]:
    """Format matches as grep does: `path:line:text`, with dashes for context lines."""
    rows: dict[tuple[str, int], tuple[str, str]] = {}
    for hit in hits:
        for line, text in enumerate((*hit.before, hit.text, *hit.after), hit.line - len(hit.before)):
            if line == hit.line or (hit.path, line) not in rows:
                rows[hit.path, line] = ":" if line == hit.line else "-", text
    return [
        f"{escape_controls(ws.show(path))}{separator}{line}{separator}{text}"
        for (path, line), (separator, text) in rows.items()
    ]


@tool("files", "Find text in files")
async def find_text(
    ws: "Workspace",
    query: str,
    path: str = ".",
    regex: bool = False,
    ignore_case: bool = False,
    globs: Annotated[list[str] | None, "As in .gitignore: *.py, src/, !tests/"] = None,
    context: int = 0,
    max_results: int = 100,
    include_ignored: bool = False,
    response_format: ResponseFormat = "markdown",
) -> str:
    """Search the content of a file or directory. The query is literal unless regex. Gives path:line:text."""
    results = await ws.find_text(
        query,
        path,
        regex=regex,
        ignore_case=ignore_case,
        globs=globs or (),
        context=context,
        max_results=min(max_results, MAX_RESULTS),
        include_ignored=include_ignored,
    )

    def serialize_hit(hit: "LineMatch") -> JsonObject:
        context_lines = {"before": hit.before, "after": hit.after} if context else {}
        return {"path": ws.show(hit.path), "line": hit.line, "text": hit.text, **context_lines}

    def render(count: int) -> str:
        hits = results.items[:count]
        notes = [*format_search_notes(ws, results, count), _format_skipped(results, include_ignored)]
        if response_format == "json":
            return _serialize_reply({"matches": list(map(serialize_hit, hits))}, results, count, notes)
        return _format_reply(format_hits(ws, hits) or ["No matches found"], notes)

    return render_within_limit(len(results.items), render)
