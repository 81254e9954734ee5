"""Build and render a directory tree, with counts for the entries below the depth limit."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.paths import get_basename, join_path
from txfs.fs.sandbox.access import Sandbox, resolve_directory
from txfs.fs.walk import TreeWalker
from txfs.query.glob import compile_exclusions
from txfs.query.results import SearchResults


@dataclass(slots=True, eq=False)
class TreeNode:
    """A file or directory. `files` and `folders` count its descendants at any depth."""

    name: str
    is_folder: bool = False
    children: list["TreeNode"] = field(default_factory=list)
    """Directories first, then files, each sorted by name. Empty below `max_depth`."""
    files: int = 0
    folders: int = 0


def build_tree(
    sandbox: Sandbox,
    results: SearchResults[TreeNode],
    path_argument: str,
    max_depth: int | None,
    exclude: Sequence[str],
) -> None:
    """Walk `path_argument`, and add its root node as the only item of `results`."""
    if max_depth is not None and max_depth < 1:
        raise TxfsError("invalid", "`max_depth` must be 1 or more", hint="Raise it or omit it.")
    results.top = resolve_directory(sandbox, path_argument)
    root = TreeNode(get_basename(results.top) or results.top, is_folder=True)
    results.add(root)
    # For each directory still to be walked: the nodes from the root to it, or to its deepest listed ancestor.
    chains: dict[str, tuple[TreeNode, ...]] = {results.top: (root,)}
    for directory in TreeWalker(sandbox, results.top, exclude=compile_exclusions(exclude)).walk():
        progress.report_progress(root.files, None, "Listing")
        results.record_directory(directory)
        chain = chains.pop(directory.path)
        for node in chain:
            node.files += len(directory.files)
            node.folders += len(directory.directories)
        if max_depth is None or len(chain) <= max_depth:
            nodes = [
                TreeNode(name, is_folder=True) for name in sorted(directory.directories, key=str.casefold)
            ]
            chain[-1].children = nodes + [
                TreeNode(name) for name in sorted(directory.files, key=str.casefold)
            ]
            chains |= {join_path(directory.path, node.name): (*chain, node) for node in nodes}
        else:
            chains |= {join_path(directory.path, name): chain for name in directory.directories}
        if results.should_stop():
            return


def iterate_breadth_first(root: TreeNode, max_files_per_directory: int | None = None) -> Iterator[TreeNode]:
    """Yield the descendants of `root` level by level, limiting the files of each directory."""
    queue = deque([root])
    while queue:
        children = queue.popleft().children
        directories = [child for child in children if child.is_folder]
        yield from directories
        yield from children[len(directories) :][:max_files_per_directory]
        queue += directories


def format_tree(root: TreeNode, is_shown: Callable[[TreeNode], bool] = lambda node: True) -> Iterator[str]:
    """Render `root` as lines. The nodes that `is_shown` rejects are summarised as counts."""
    stack: list[tuple[str, str, TreeNode | str]] = [("", "", root)]
    while stack:
        prefix, indent, node = stack.pop()
        if isinstance(node, str):
            yield prefix + node
            continue
        rows: list[TreeNode | str] = [child for child in node.children if is_shown(child)]
        if rows and len(rows) < len(node.children):
            hidden = [child for child in node.children if not is_shown(child)]
            file_count = sum(child.files + (not child.is_folder) for child in hidden)
            directory_count = sum(child.folders + child.is_folder for child in hidden)
            rows.append(f"and {_format_counts(file_count, directory_count)} more")
        counts = "" if rows else _format_counts(node.files, node.folders)
        yield prefix + node.name + ("/" if node.is_folder else "") + (f" ({counts})" if counts else "")
        for index, row in enumerate(reversed(rows)):
            branch, continuation = ("├── ", "│   ") if index else ("└── ", "    ")
            stack.append((indent + branch, indent + continuation, row))


def _format_counts(file_count: int, directory_count: int) -> str:
    counts = (file_count, "file", "files"), (directory_count, "directory", "directories")
    return ", ".join(
        f"{count:,} {singular if count == 1 else plural}" for count, singular, plural in counts if count
    )
