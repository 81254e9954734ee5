"""Prepare updates of README.md, PROJECT_TREE.md and CLOUD.md. `Workspace` applies them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from txfs.core.errors import TxfsError
from txfs.core.paths import escape_surrogates, get_basename, join_path
from txfs.query.tree import format_tree, iterate_breadth_first
from txfs.text import edits
from txfs.text.encoding import decode
from txfs.workspace.projects import readme, work_log
from txfs.workspace.projects.sections import Section, format_code_block, make_section, merge_sections

if TYPE_CHECKING:
    from txfs.workspace import Workspace

_TREE_FILE_NAME = "PROJECT_TREE.md"
_MAX_LOGGED_CHANGES = 100
_MAX_LAYOUT_FILES = 12


@dataclass
class DocumentUpdate:
    """An edit of a generated document, which is computed under the file's lock."""

    path: str
    kind: str
    arguments: object
    """The call's arguments, for the request fingerprint."""
    edit: Callable[[bytes | None], tuple[edits.EditResult, list[str]]]
    """Maps the current content to the new content, and the titles of manually edited sections."""
    guessed_encoding: str | None = None
    edited_titles: Sequence[str] = ()

    def transform(self, content: bytes | None) -> bytes:
        """Return the new content. A retry replaces the results of the previous attempt."""
        result, self.edited_titles = self.edit(content)
        self.guessed_encoding = result.guessed_encoding
        return result.data

    def format_notes(self, format_path: Callable[[str], str]) -> list[str]:
        """Return the notes for the write's outcome."""
        notes = [
            f"The section '{title}' was edited manually, and is kept. Delete it to regenerate it."
            for title in self.edited_titles
        ]
        if self.guessed_encoding:
            notes.insert(0, f"{format_path(self.path)} was guessed to be {self.guessed_encoding}.")
        return notes


async def prepare_readme(
    workspace: "Workspace", directory: str, title: str, description: str, sections: Mapping[str, str] | None
) -> DocumentUpdate:
    """Prepare the README from `sections`, and from the manifests and the tree of `directory`."""
    name, manifests = get_basename(directory), {}
    for file_name in readme.MANIFEST_NAMES:
        with suppress(TxfsError):
            manifest = await workspace.read_file(join_path(directory, file_name), as_seen=False)
            manifests[file_name] = manifest.content
    layout = await _render_tree(workspace, directory, readme.FILE_NAME, 2, _MAX_LAYOUT_FILES)
    derived = [*readme.derive_sections(name, manifests), make_section("Layout", layout, is_requested=False)]
    requested = {
        heading.casefold(): make_section(heading, body) for heading, body in (sections or {}).items()
    }
    body = [*requested.values(), *(each for each in derived if each.title.casefold() not in requested)]

    def get_sections(document: str) -> list[Section]:
        return [readme.update_introduction(document, name, manifests, title, description), *body]

    return _prepare_merge(
        join_path(directory, readme.FILE_NAME), get_sections, (title, description, sections)
    )


async def prepare_tree(workspace: "Workspace", directory: str) -> DocumentUpdate:
    """Prepare the document with the whole tree of `directory`."""
    tree = await _render_tree(workspace, directory, _TREE_FILE_NAME, None, None)
    section = Section("tree", f"# Project tree\n\n{tree}")
    return _prepare_merge(join_path(directory, _TREE_FILE_NAME), lambda document: [section], ())


async def prepare_log_entry(
    workspace: "Workspace",
    directory: str,
    session: str,
    summary: str,
    decisions: Sequence[str],
    next_steps: Sequence[str],
) -> DocumentUpdate:
    """Prepare a work log entry that lists the changes since the previous entry."""
    path = join_path(directory, work_log.FILE_NAME)
    previous_entries = (await workspace.history(path, kind=work_log.CHANGE_KIND)).changes
    since = next((change.id for change in previous_entries if not change.undone), None)
    page = await workspace.history(directory, since=since, limit=_MAX_LOGGED_CHANGES, files_per_change=10)
    entry = work_log.format_log_entry(session, summary, decisions, next_steps, page, directory)

    def append_entry(content: bytes | None) -> tuple[edits.EditResult, list[str]]:
        if text := decode(content or b"").text:
            prefix = "" if text.endswith(("\n", "\r")) else "\n"
        else:
            prefix = work_log.format_header(get_basename(directory))
        return edits.append_content(content, prefix + entry), []

    arguments = path, summary, list(decisions), list(next_steps)
    return DocumentUpdate(path, work_log.CHANGE_KIND, arguments, append_entry)


def _prepare_merge(
    path: str, get_sections: Callable[[str], list[Section]], arguments: object
) -> DocumentUpdate:
    def merge(content: bytes | None) -> tuple[edits.EditResult, list[str]]:
        document = decode(content or b"").text.replace("\r\n", "\n")
        document, edited_titles = merge_sections(document, get_sections(document))
        return edits.rewrite_content(content, document), edited_titles

    return DocumentUpdate(path, "generate", (path, arguments), merge)


async def _render_tree(
    workspace: "Workspace", directory: str, document_name: str, max_depth: int | None, max_files: int | None
) -> str:
    # The document is excluded, or creating it would make it stale.
    tree = await workspace.project_tree(
        directory, max_depth=max_depth, exclude_patterns=[f"/{document_name}"]
    )
    if tree.timed_out:
        raise TxfsError("too_large", "Listing the tree timed out", directory, "Pass a smaller directory.")
    visible_nodes = set(iterate_breadth_first(tree.items[0], max_files))
    lines = format_tree(tree.items[0], visible_nodes.__contains__)
    return format_code_block("\n".join(escape_surrogates(line).replace("\n", "\\n") for line in lines))
