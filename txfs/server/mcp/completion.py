"""Complete the arguments of prompts and resource templates."""

import glob
import re
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import mcp_types as types

from txfs.core.paths import escape_surrogates

if TYPE_CHECKING:
    from txfs.workspace import Workspace

_MAX_VALUES = 100  # The protocol's limit.
_MAX_SEARCHED_CHANGES = 200


async def list_completions(workspace: "Workspace", params: types.CompleteRequestParams) -> types.Completion:
    """List the paths, change ids or session names that start with the argument's value."""
    name, prefix = params.argument.name, params.argument.value
    values: list[str] = []
    if name == "path" and params.ref.type == "ref/resource":
        # `{+path}` does not percent-encode these characters, which are reserved in a URI.
        paths = await _list_paths(workspace, unquote(prefix))
        values = [re.sub("[%?#]", lambda match: quote(match[0]), path) for path in paths]
    elif name == "path":
        values = await _list_paths(workspace, prefix)
    elif name in ("change", "of_session"):
        changes = (await workspace.history(limit=_MAX_SEARCHED_CHANGES, files_per_change=1)).changes
        candidates = dict.fromkeys(
            str(change.id) if name == "change" else change.session for change in changes
        )
        values = [value for value in candidates if value.startswith(prefix)]
    return types.Completion(values=values[:_MAX_VALUES], has_more=len(values) > _MAX_VALUES)


async def _list_paths(workspace: "Workspace", prefix: str) -> list[str]:
    parent, slash, name_prefix = prefix.rpartition("/")
    pattern = re.sub(r"[\\{}]", r"\\\g<0>", glob.escape(name_prefix)) + "*"
    listing = await workspace.list_directory(parent + slash or ".", pattern=pattern, limit=2 * _MAX_VALUES)
    return [
        escape_surrogates(parent + slash + item.name) + ("/" if item.type == "directory" else "")
        for item in listing.items
        if not item.denied
    ]
