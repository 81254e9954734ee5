"""The `projects` toolset: scaffolding, generated documents, and simplified variants of the file tools."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

from pydantic import BeforeValidator

from txfs import __version__
from txfs.core import operations as ops
from txfs.core.errors import TxfsError
from txfs.core.model import Outcome, WriteOptions
from txfs.tools.definition import ResponseFormat, dump_json, tool
from txfs.tools.formatters import format_fields
from txfs.tools.serializers import JsonObject
from txfs.tools.status_report import serialize_status

if TYPE_CHECKING:
    from txfs.workspace import Workspace

NewNameArgument = Annotated[str, "A name in the same directory, or a full path"]


@dataclass
class SectionArgument:
    """One item of the `sections` argument."""

    title: str
    content: str = ""


def _normalize_sections(value: Any) -> Any:
    """Also accept a mapping of titles to content, or a list of titles."""
    if isinstance(value, Mapping):
        return [{"title": title, "content": content} for title, content in value.items()]
    if isinstance(value, list):
        return [{"title": each} if isinstance(each, str) else each for each in value]
    return value


def _resolve_new_name(path: str, new_name: str) -> str:
    is_bare = os.path.basename(new_name) == new_name and new_name not in ("", ".", "..", "~")
    return os.path.join(os.path.dirname(os.path.normpath(path)), new_name) if is_bare else new_name


@tool("projects", "Create a project", "adds")
async def create_project(
    ws: "Workspace",
    name: str,
    description: str = "",
    template: Literal["generic", "python", "node"] = "generic",
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Start a new project directory with .gitignore, Dockerfile, README.md and a CLOUD.md work log."""
    return await ws.create_project(name, description=description, template=template, **write_options)


@tool("projects", "Rename a project", "changes")
async def rename_project(
    ws: "Workspace", name: str, new_name: NewNameArgument, **write_options: Unpack[WriteOptions]
) -> Outcome:
    """Rename or move a project's directory."""
    await ws.resolve_directory(name)
    return await rename_file(ws, name, new_name, **write_options)


@tool("projects", "Delete a project", "changes")
async def delete_project(
    ws: "Workspace", name: str, confirm: bool = False, **write_options: Unpack[WriteOptions]
) -> Outcome:
    """Delete a project's directory recursively. Needs confirm. It can be undone."""
    return await delete_directory(ws, name, confirm, **write_options)


@tool("projects", "Delete a directory", "changes")
async def delete_directory(
    ws: "Workspace", path: str, confirm: bool = False, **write_options: Unpack[WriteOptions]
) -> Outcome:
    """Delete a directory recursively. Needs confirm. It can be undone."""
    if not write_options.get("transaction"):
        await ws.resolve_directory(path)
    return await ws.delete_file(path, confirm=confirm, recursive=True, **write_options)


@tool("projects", "Create a file", "adds")
async def create_file(
    ws: "Workspace",
    path: str,
    content: str = "",
    encoding: str | None = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Create a file that must not exist yet."""
    write = ops.Write(path, content, encoding=encoding, only_if_new=True)
    return await ws.apply([write], kind="write", **write_options)


@tool("projects", "Find and replace in a file", "changes")
async def update_file(
    ws: "Workspace",
    path: str,
    find: str,
    replace: str,
    replace_all: bool = False,
    encoding: str | None = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Replace one piece of text in a file. It must match once, unless replace_all. Returns the diff."""
    write_options["with_diff"] = True
    edits = [ops.Replace(find, replace, replace_all)]
    return await ws.edit_file(path, edits, encoding=encoding, **write_options)


@tool("projects", "Rename a file", "changes")
async def rename_file(
    ws: "Workspace", path: str, new_name: NewNameArgument, **write_options: Unpack[WriteOptions]
) -> Outcome:
    """Give a file another name. It never replaces one."""
    return await ws.move_file(path, _resolve_new_name(path, new_name), **write_options)


@tool("projects", "Generate a README", "changes", aliases={"heading": "title", "body": "content"})
async def generate_readme(
    ws: "Workspace",
    path: str = ".",
    title: str = "",
    description: str = "",
    sections: Annotated[
        list[SectionArgument] | None, BeforeValidator(_normalize_sections), "Your own, in Markdown"
    ] = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Create a directory's README.md from its files, or update the generated sections and keep the rest."""
    content_by_title = {section.title: section.content for section in sections or ()}
    return await ws.generate_readme(
        path, title=title, description=description, sections=content_by_title, **write_options
    )


@tool("projects", "Write PROJECT_TREE.md", "changes")
async def generate_project_tree(
    ws: "Workspace", path: str = ".", **write_options: Unpack[WriteOptions]
) -> Outcome:
    """Write a directory's tree to its PROJECT_TREE.md. To only read it, use project_tree."""
    return await ws.generate_project_tree(path, **write_options)


@tool("projects", "Add to the work log", "adds")
async def generate_cloud_log(
    ws: "Workspace",
    path: str = ".",
    summary: str = "",
    decisions: list[str] | None = None,
    next_steps: list[str] | None = None,
    **write_options: Unpack[WriteOptions],
) -> Outcome:
    """Before you stop, add an entry to a directory's CLOUD.md, so that a new chat can resume. The changes and
    their reasons are filled in from the history."""
    return await ws.generate_cloud_log(
        path, summary=summary, decisions=decisions or (), next_steps=next_steps or (), **write_options
    )


@tool("projects", "Check a path")
async def validate_path(ws: "Workspace", path: str, response_format: ResponseFormat = "markdown") -> str:
    """Whether a path may be read and written, and why not."""
    access = await ws.access(path)
    record: JsonObject = {
        "path": ws.show(access.path) if access.path else path[:4096],
        "type": access.type,
    }
    errors: dict[str, TxfsError | None] = {"readable": access.not_readable, "writable": access.not_writable}
    for name, error in errors.items():
        record[name] = error is None
        if error:
            record[f"why_not_{name}"] = str(error)
    return dump_json(record) if response_format == "json" else format_fields(record)


@tool("projects", "Check the workspace")
async def validate_workspace(ws: "Workspace", response_format: ResponseFormat = "markdown") -> str:
    """The health of the roots and the store, with the settings and limits in effect."""
    status = serialize_status(ws.show, await ws.status())
    status["store"]["problems"] = status["store"]["problems"][:20]
    settings = dataclasses.asdict(ws.options)
    del settings["closed_files"], settings["rule_sources"]
    rules = ws.sandbox.get_root_rules(ws.roots[0])
    settings["deny"], settings["read_only_paths"] = list(rules.deny), list(rules.read_only_paths)
    settings["allowed_extensions"] = tuple(rules.allowed_extensions or ())
    settings["read_only"] = ws.sandbox.is_read_only()
    record = {"healthy": status["store"]["healthy"] and not status["missing_roots"], "version": __version__}
    record |= {key: status[key] for key in ("roots", "missing_roots", "session", "store")}
    if response_format == "json":
        return dump_json(record | {"settings": settings})
    return format_fields(record | settings)
