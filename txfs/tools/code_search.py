"""The `code-search` toolset: ripgrep and ast-grep, with JSON replies."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Unpack

from txfs.core.errors import TxfsError
from txfs.core.model import Outcome, WriteOptions
from txfs.tools.definition import Reply, ResponseFormat, dump_json, render_within_limit, tool
from txfs.tools.files import MAX_RESULTS, format_hits, format_search_notes

if TYPE_CHECKING:
    from txfs.query.results import SearchResults
    from txfs.query.text_search import LineMatch
    from txfs.workspace import Workspace

LanguageArgument = Annotated[str | None, "Such as python, ts or rust. By default, each file's own"]


async def _run_search(ws: "Workspace", search: Awaitable["SearchResults[LineMatch]"]) -> str | Reply:
    try:
        results = await search
    except TxfsError as error:
        error.path = error.path[:4096]
        return Reply([dump_json({"ok": False, "error": f"Error: {error}"})], is_error=True, code=error.code)

    def render(count: int) -> str:
        notes = format_search_notes(ws, results, count, "max_lines")
        if not results.items:
            notes += results.suggestions
        reply = {"ok": True, "matches": format_hits(ws, results.items[:count])}
        is_truncated = results.truncated or results.timed_out or count < len(results.items)
        return dump_json(reply | ({"truncated": is_truncated, "notes": notes} if notes else {}))

    return render_within_limit(len(results.items), render)


@tool("code-search", "Search with ripgrep")
async def rg_search(
    ws: "Workspace",
    query: Annotated[str, "A regular expression"],
    target_dir: str = ".",
    globs: list[str] | None = None,
    max_lines: int = 200,
    response_format: ResponseFormat = "json",
) -> str | Reply:
    """Search file contents with a regular expression. Skips ignored files. Always replies in JSON."""
    limit = min(max_lines, MAX_RESULTS)
    search = ws.find_text(query, target_dir, regex=True, globs=globs or (), max_results=limit)
    return await _run_search(ws, search)


@tool("code-search", "Search by syntax")
async def ast_search(
    ws: "Workspace",
    pattern: Annotated[str, "Code, with $NAME for one node and $$$ for several: print($A)"],
    target_dir: str = ".",
    lang: LanguageArgument = None,
    globs: list[str] | None = None,
    max_lines: int = 200,
    response_format: ResponseFormat = "json",
) -> str | Reply:
    """Find code by its structure, and so not in comments and strings. Replies in JSON."""
    limit = min(max_lines, MAX_RESULTS)
    search = ws.ast_search(pattern, target_dir, lang=lang, globs=globs or (), max_results=limit)
    return await _run_search(ws, search)


@tool("code-search", "Rewrite by syntax", "changes")
async def ast_rewrite(
    ws: "Workspace",
    pattern: str,
    rewrite: Annotated[str, "The replacement, which may use the pattern's $NAMEs"],
    target_dir: str = ".",
    lang: LanguageArgument = None,
    globs: list[str] | None = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Rewrite every match of an ast_search pattern, across files, as one undoable change."""
    write_options["with_diff"] = True
    return await ws.ast_rewrite(pattern, rewrite, target_dir, lang=lang, globs=globs or (), **write_options)
