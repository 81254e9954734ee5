"""Reference implementation of each operation, on a dictionary shaped like the result of `snapshot_tree`."""

import os
from collections import Counter

from txfs.core import operations as ops


def _get_umask():
    os.umask(mask := os.umask(0))
    return mask


DIRECTORY, FILE_MODE = (0o777 & ~_get_umask(), None), 0o666 & ~_get_umask()
MAX_SYMLINK_DEPTH = 40


class RefusedError(Exception):
    """txfs must refuse the operation."""


def is_within(path, subtree_root):
    return f"{path}/".startswith(f"{subtree_root}/")


def are_related(paths, others):
    return any(is_within(first, other) or is_within(other, first) for first in paths for other in others)


def list_files(tree):
    return sorted(path for path, (_, data) in tree.items() if isinstance(data, bytes))


def find_differing_paths(first, other):
    return {path for path in first.keys() | other.keys() if first.get(path) != other.get(path)}


def list_symlinks(tree):
    return sorted(path for path, (mode, _) in tree.items() if mode == "link")


def count_lines(tree, paths=None):
    """A symlink counts as one line, its target."""
    contents = (tree[path][1] for path in (tree if paths is None else paths) if path in tree)
    return Counter(line for content in contents if content for line in content.splitlines())


def resolve_path(tree, path, *, follow):
    """Resolve the symlinks in `path`, including the last component if `follow`."""
    resolved, remaining, link_count = [], path.split("/"), 0
    while remaining:
        name = remaining.pop(0)
        mode, target = tree.get("/".join([*resolved, name]), (None, None))
        if name == "..":
            _require(resolved)
            resolved.pop()
        elif mode == "link" and (follow or remaining):
            _require((link_count := link_count + 1) <= MAX_SYMLINK_DEPTH)
            remaining[:0] = target.split("/")
        elif name != ".":
            resolved.append(name)
    _require(resolved)
    return "/".join(resolved)


def resolve_operands(tree, operation):
    """A move or a delete acts on a symlink, and a copy replaces one. Other operations follow it."""
    source, *destination = ops.get_operation_paths(operation)
    follow = not isinstance(operation, ops.Move | ops.Delete)
    return [
        resolve_path(tree, source, follow=follow),
        *(resolve_path(tree, path, follow=False) for path in destination),
    ]


def add_parent_directories(tree):
    tree = dict(tree)
    for path in list(tree):
        _make_directory(tree, os.path.dirname(path))
    return tree


def apply_operations(tree, operations):
    tree = dict(tree)
    for operation in operations:
        _apply_operation(tree, operation)
    return tree


def _require(condition):
    if not condition:
        raise RefusedError


def _is_directory(tree, path):
    return path in tree and tree[path][1] is None


def _make_directory(tree, path):
    if path:
        _make_directory(tree, os.path.dirname(path))
        _require(tree.setdefault(path, DIRECTORY)[1] is None)


def _read_content(tree, path):
    _require(not _is_directory(tree, path))
    return tree.get(path, (0, b""))[1]


def _write_content(tree, path, data):
    _read_content(tree, path)
    _make_directory(tree, os.path.dirname(path))
    tree[path] = tree.get(path, (FILE_MODE,))[0], data


def _detach_subtree(tree, subtree_root):
    return {path[len(subtree_root) :]: tree.pop(path) for path in list(tree) if is_within(path, subtree_root)}


def _apply_operation(tree, operation):
    path, *others = resolve_operands(tree, operation)
    source, destination = path, others and others[0]
    match operation:
        case ops.Write(_, data):
            _write_content(tree, path, data)
        case ops.Append(_, text):
            _write_content(tree, path, _read_content(tree, path) + text.encode())
        case ops.Edit(_, [edit]):
            _require(_read_content(tree, path).count(edit.old_text.encode()) == 1)
            _write_content(tree, path, tree[path][1].replace(edit.old_text.encode(), edit.new_text.encode()))
        case ops.MakeDirectory():
            _make_directory(tree, path)
        case ops.Delete():
            _require(_detach_subtree(tree, path))
        case ops.Move() if source == destination:
            _require(source in tree)
        case ops.Move() | ops.Copy():
            _require(source in tree and not are_related([source], [destination]))
            if destination in tree:
                _require(
                    operation.overwrite and _is_directory(tree, source) == _is_directory(tree, destination)
                )
            _detach_subtree(tree, destination)
            _make_directory(tree, os.path.dirname(destination))
            subtree = _detach_subtree(tree if isinstance(operation, ops.Move) else dict(tree), source)
            tree.update({destination + suffix: state for suffix, state in subtree.items()})
