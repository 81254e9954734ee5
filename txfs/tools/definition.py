"""Declare tools, and bound the size of their replies.

A tool is an async function of a workspace, whose other parameters are its arguments. Its docstring is its
description, and `Annotated[str, "text"]` describes an argument. `**write_options` stands for `dry_run`,
`reason` and `transaction`. The registry formats a returned `Outcome`. Toolset modules import the workspace
only for typing, so that a server can list tools before it loads the store.
"""

import bisect
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

from txfs.core.model import Outcome

MAX_REPLY_CHARS = 24_000

ResponseFormat = Literal["markdown", "json"]
RevisionArgument = Annotated[str, "Change id, checkpoint name or time (2027-01-04 14:00, 10m ago)"]
Effect = Literal["reads", "adds", "changes"]
"""A tool that `adds` writes, but never replaces or removes anything."""


@dataclass(frozen=True, slots=True)
class Media:
    """A binary block of a reply."""

    data: bytes
    mime_type: str
    uri: str | None = None
    """Set unless it is an image or audio: MCP sends other data as an embedded resource."""


class Notice(str):
    """A text block about other sessions' effects on the caller's work. It is not part of the result."""


@dataclass(slots=True)
class Reply:
    """A tool's content blocks and, if it failed, its error code."""

    blocks: list[str | Media]
    is_error: bool = False
    code: str | None = None


ToolFunction = Callable[..., Awaitable[str | Reply | Outcome]]
F = TypeVar("F", bound=ToolFunction)


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool's function and metadata."""

    function: ToolFunction
    toolset: str
    title: str
    effect: Effect
    takes_session: bool
    takes_request_id: bool
    aliases: Mapping[str, str]

    @property
    def name(self) -> str:
        """The name that callers use."""
        return self.function.__name__

    @property
    def description(self) -> str:
        """The function's docstring, on one line."""
        return " ".join((self.function.__doc__ or "").split())

    @property
    def is_write(self) -> bool:
        """Whether the tool may modify files or the store."""
        return self.effect != "reads"


declared_tools: dict[str, Tool] = {}


def tool(
    toolset: str,
    title: str,
    effect: Effect = "reads",
    *,
    takes_session: bool = False,
    takes_request_id: bool = False,
    aliases: Mapping[str, str] | None = None,
) -> Callable[[F], F]:
    """Declare a tool. Write tools always advertise `session`. `aliases` are accepted, but not advertised."""
    takes_session = takes_session or effect != "reads"

    def declare(function: F) -> F:
        declared = Tool(function, toolset, title, effect, takes_session, takes_request_id, aliases or {})
        declared_tools[declared.name] = declared
        return function

    return declare


def dump_json(document: object) -> str:
    """Encode JSON without escaping non-ASCII characters."""
    return json.dumps(document, ensure_ascii=False)


def render_within_limit(count: int, render: Callable[[int], str], limit: int = MAX_REPLY_CHARS) -> str:
    """Return `render(n)` for the largest `n` up to `count` that fits in `limit` characters."""
    if count <= limit and len(text := render(count)) <= limit:
        return text
    overflow_count = bisect.bisect_right(range(min(count, limit)), limit, key=lambda n: len(render(n)))
    return render(max(overflow_count - 1, min(count, 1)))


def truncate_text(text: str, continuation_hint: str, limit: int = MAX_REPLY_CHARS) -> str:
    """Truncate `text` to `limit` characters, at a line break if possible, and state the omitted count."""
    if len(text) <= limit:
        return text
    budget = max(limit - len(continuation_hint) - 60, 0)
    end = text.rfind("\n", budget // 2, budget) + 1 or budget
    kept = text[:end].removesuffix("\n")
    return f"{kept}\n[{len(text) - end:,} characters omitted. {continuation_hint}]"
