"""Confine paths to the roots and enforce the access rules. Every access decision is made here."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from txfs.core import errors
from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind
from txfs.core.options import DEFAULT_KEY_FILE, AccessRules, Options
from txfs.core.paths import (
    escape_surrogates,
    get_basename,
    get_parent,
    get_relative_path,
    is_within,
    join_path,
    make_lock_key,
    to_directory_prefix,
)
from txfs.fs import platform, stat
from txfs.fs.sandbox.resolve import TEMP_PREFIX, DiskTree, ResolverTree, resolve_symlinks
from txfs.fs.sandbox.rules import (
    BUILTIN_RULES,
    PatternSetting,
    RootRules,
    compile_patterns,
    compile_rules,
    merge_rules,
)

_MAX_PATH_LENGTH = 4096
_STORE_NAME = ".txfs"
_READ_ONLY_HINT = "The `read_only` setting is on."
_OPERATION_BY_ACTION = {"deleted": "delete", "moved": "move"}


def get_real_path(path: str | os.PathLike[str]) -> str:
    """Expand `~`, resolve symlinks and canonicalize the letter case."""
    return platform.canonicalize_case(os.path.realpath(os.path.expanduser(path)))


def contains_home(directory: str) -> bool:
    """Return whether `directory` is the home directory or an ancestor, and therefore not a project."""
    return is_within(os.path.realpath(os.path.expanduser("~")), os.path.realpath(directory))


def _collect_symlinks(path: str) -> list[str]:
    symlinks: list[str] = []
    with suppress(TxfsError):  # On a loop, all of its symlinks have already been collected.
        absolute = os.path.abspath(os.path.expanduser(path))
        resolve_symlinks(os.sep, absolute, DiskTree(), follow=True, on_symlink=symlinks.append)
    return symlinks


class Sandbox:
    """A caller's roots and access rules. Rules ignore case and Unicode form, since some filesystems do."""

    def __init__(
        self,
        roots: Sequence[str | os.PathLike[str]],
        store: str,
        options: Options,
        *,
        configured_store: str = "",
    ) -> None:
        """`store` is resolved. `configured_store` is the same path as it was given, symlinks included."""
        self.roots = list(dict.fromkeys(map(get_real_path, roots)))
        self.options = options
        if not self.roots:
            raise TxfsError("invalid", "No root directory was given", hint="Name one: txfs serve DIR.")
        # Other stores of the same user share the default key.
        internal_files = (*options.closed_files, *dict.fromkeys((options.key_file, DEFAULT_KEY_FILE)))
        self._internal_keys = [make_lock_key(get_real_path(path)) for path in (store, *internal_files)]
        self._internal_prefixes = tuple(map(to_directory_prefix, self._internal_keys))
        # Retargeting a symlink to the store or the config file would change what the next start reads.
        configured_paths = (configured_store or store, *internal_files)
        self._protected_symlinks = {
            make_lock_key(symlink) for path in configured_paths for symlink in _collect_symlinks(path)
        }
        server_roots = list(map(get_real_path, options.rule_sources.server_roots))
        self._rules = compile_rules(self.roots, server_roots, options)
        self._extension_rules = [rules for rules in self._rules if rules.extensions]
        self._read_only_rules = [rules for rules in self._rules if rules.read_only]
        # Prefilters over all roots. They select the paths that each root's rules are evaluated on.
        self._any_deny = compile_patterns(self._collect_lines("deny"))
        self._any_read_only = compile_patterns(self._collect_lines("read_only_paths"))

    def _collect_lines(self, setting: PatternSetting) -> tuple[str, ...]:
        return tuple(dict.fromkeys(line for rules in self._rules for line in rules.get_lines(setting)))

    def get_root_rules(self, root: str) -> AccessRules:
        """Return the merged rules of `root`, for display. Those of other roots may deny more."""
        return merge_rules(next(_select_rules(self._rules, root)).layers)

    def get_deny_patterns(self, root: str) -> list[str]:
        """Return patterns, anchored at `root`, that match a subset of the denied paths."""
        rules = next(rules for rules in self._rules if rules.directory == root)
        return list(rules.get_lines("deny"))

    def is_read_only(self) -> bool:
        """Return whether `read_only` is set or remembered for every root."""
        return self.options.read_only or all(any(_select_rules(self._read_only_rules, r)) for r in self.roots)

    def find_missing_roots(self) -> list[str]:
        """Return the roots that are not existing directories."""
        return [root for root in self.roots if not os.path.isdir(root)]

    def find_root(self, path: str) -> str | None:
        """Return the first root that contains `path`, or None."""
        for root in self.roots:
            if is_within(path, root):
                return root
        return None

    def format_path(self, path: str) -> str:
        """Format `path` so that a caller can pass it back: relative in the first root, else absolute."""
        if is_within(path, self.roots[0]):
            path = get_relative_path(path, self.roots[0]) or "."
            return escape_surrogates("./" + path if path.startswith("~") else path)
        return escape_surrogates(path)

    def resolve_path(
        self, path_argument: str, *, follow: bool = True, tree: ResolverTree | None = None
    ) -> str:
        """Resolve `path_argument` inside a root. Only the symlinks followed are checked for access."""
        if "\0" in path_argument or len(path_argument) > _MAX_PATH_LENGTH:
            excerpt = path_argument[:200].replace("\0", "\\0")
            raise TxfsError("invalid", "Path is too long or contains a NUL", excerpt, "Send a valid path.")
        start, remainder = self.roots[0], path_argument
        if path_argument == "~" or path_argument.startswith(("~/", "~" + os.sep)):
            remainder = os.path.expanduser(path_argument)
        for root in self.roots:
            if remainder.startswith(to_directory_prefix(root)):
                start, remainder = root, "./" + remainder[len(to_directory_prefix(root)) :]
                break

        def check_symlink(symlink: str) -> None:
            if self.find_root(symlink) and (reason := self.get_read_denial(symlink, is_directory=None)):
                raise errors.make_denied_error("follow", symlink, reason)

        path = resolve_symlinks(start, remainder, tree or DiskTree(), follow=follow, on_symlink=check_symlink)
        if self.find_root(path) is None:
            hint = f"Use a path inside {', '.join(map(escape_surrogates, self.roots))}."
            raise TxfsError("outside_roots", "Path is outside the allowed roots", path_argument, hint)
        return path

    def resolve_readable_path(
        self, path_argument: str, *, follow: bool = True, tree: ResolverTree | None = None
    ) -> str:
        """Resolve the path of a file or directory, and check read access to it."""
        path = self.resolve_path(path_argument, follow=follow, tree=tree)
        self.check_read(path, is_directory=os.path.isdir(path))
        return path

    def check_read(self, path: str, *, is_directory: bool = False) -> None:
        """Raise unless the resolved `path` may be read."""
        if reason := self.get_read_denial(path, is_directory=is_directory):
            raise errors.make_denied_error("read", path, reason)

    def check_write(self, path: str, *, is_directory: bool = False) -> None:
        """Raise unless the resolved `path` may be written."""
        if self.options.read_only:
            raise errors.make_denied_error("write", path, _READ_ONLY_HINT)
        reason = self.get_read_denial(path, is_directory=is_directory)
        if reason := reason or self._get_read_only_denial(path, is_directory):
            raise errors.make_denied_error("write", path, reason)

    def check_writes_enabled(self) -> None:
        """Raise if `read_only` is set. A remembered one is checked per path, so that scans still run."""
        if self.options.read_only:
            raise errors.make_denied_error("write", "", _READ_ONLY_HINT)

    def is_readable(self, path: str, *, is_directory: bool = False) -> bool:
        """Return whether the resolved `path` may be read."""
        return self.get_read_denial(path, is_directory=is_directory) is None

    def is_entry_readable(self, entry: Entry) -> bool:
        """Return whether every path of a history entry may be read."""
        is_directory, source = entry.is_directory, entry.source
        return not (
            self.get_read_denial(entry.path, is_directory=is_directory)
            or (source and self.get_read_denial(source, is_directory=is_directory))
        )

    def get_read_denial(self, path: str, *, is_directory: bool | None) -> str | None:
        """Return why the resolved `path` may not be read, or None. `is_directory` is None for a symlink."""
        if self.find_root(path) is None:
            return "It is outside the allowed roots."
        if self._is_internal(key := make_lock_key(path)):
            return "It belongs to txfs itself."
        if self._any_deny.may_match(key):
            for rules in _select_rules(self._rules, path):
                if rules.matches("deny", path, bool(is_directory)):
                    origin = rules.format_origin("deny", path, bool(is_directory))
                    return f"It matches the `deny` setting.{origin}"
        if self._extension_rules and is_directory is False:
            for rules in _select_rules(self._extension_rules, path):
                if not _has_extension(get_basename(key), rules):
                    origin = rules.format_origin("allowed_extensions")
                    extensions = ", ".join(rules.extensions)
                    return f"The `allowed_extensions` setting allows only {extensions}.{origin}"
        return None

    def get_denial_source(
        self, path: str, *, is_directory: bool
    ) -> Literal["internal", "user", "built-in"] | None:
        """Return what denies the resolved `path`. What only built-in patterns deny may be backed up."""
        if self.is_readable(path, is_directory=is_directory):
            return None
        key = make_lock_key(path)
        if self.find_root(path) is None or self._is_internal(key) or _STORE_NAME in key.split(os.sep):
            return "internal"
        for rules in _select_rules(self._rules, path):
            is_extension_denied = (
                rules.extensions and not is_directory and not _has_extension(get_basename(key), rules)
            )
            if is_extension_denied or rules.matches("deny", path, is_directory, without=BUILTIN_RULES):
                return "user"
        return "built-in"

    def may_back_up(self, path: str, *, is_directory: bool = False) -> bool:
        """Return whether the resolved `path` may be read into the backup tiers, and restored from them."""
        return self.get_denial_source(path, is_directory=is_directory) in (None, "built-in")

    def check_restore(self, path: str, *, is_directory: bool) -> None:
        """Raise unless a backup may be written to `path`, which only the built-in rules may protect."""
        self.check_writes_enabled()
        if not self.may_back_up(path, is_directory=is_directory):
            self.check_read(path, is_directory=is_directory)
        if reason := self._get_read_only_denial(path, is_directory, BUILTIN_RULES):
            raise errors.make_denied_error("write", path, reason)

    def find_denied_names(
        self, directory: str, names: Collection[str], directories: Collection[str]
    ) -> set[str]:
        """Return the denied `names` of a readable directory. `directories` is a subset of `names`."""
        parent, joined_keys = make_lock_key(directory), make_lock_key("/".join(names))
        # Only a name that contains one of these substrings needs the full check, and most contain none.
        substrings = [TEMP_PREFIX, *self._any_deny.get_required_substrings(parent, joined_keys)]
        substrings += (get_basename(key) for key in self._internal_keys if get_parent(key) == parent)
        substrings = [substring for substring in substrings if substring in joined_keys]
        extension_rules = list(_select_rules(self._extension_rules, directory))
        if not names or not (substrings or extension_rules):
            return set()
        keys = list(zip(names, joined_keys.split("/"), strict=True))
        denied: set[str] = set()
        for rules in extension_rules:
            denied |= {
                name for name, key in keys if not _has_extension(key, rules) and name not in directories
            }
        for name in {name for substring in substrings for name, key in keys if substring in key} - denied:
            if self.get_read_denial(join_path(directory, name), is_directory=name in directories):
                denied.add(name)
        return denied

    def check_entries(self, entries: Sequence[Entry]) -> None:
        """Raise unless every entry of a plan may be written, including the content of its directories."""
        self.check_writes_enabled()
        changed = [entry for entry in entries if entry.action != "unchanged"]
        changed_directories = {path for entry in changed if entry.is_directory for path in entry.paths}
        new_directories = {e.path for e in changed if e.is_directory and e.action == "created"}
        new_roots = new_directories.intersection(self.roots)
        for entry in changed:
            # A root that was deleted with its parent needs that parent back.
            is_root_ancestor = entry.path in new_directories and not self.find_root(entry.path)
            if is_root_ancestor and any(is_within(root, entry.path) for root in new_roots):
                continue
            if entry.before.kind is Kind.DIRECTORY and entry.old_path in self.roots:
                raise errors.make_denied_error("remove a root", entry.old_path, "Name a path inside it.")
            denials = [self.get_read_denial(path, is_directory=entry.is_directory) for path in entry.paths]
            # A denied file may move with its directory if the same rule denies it at the destination.
            is_denial_unchanged = entry.carried and entry.source and denials[0] == denials[1]
            for path, reason in zip(entry.paths, denials, strict=True):
                if is_denial_unchanged and not self._is_internal(make_lock_key(path)):
                    reason = None
                # The built-in `.git` rule lets a repository be moved or deleted with its directory.
                repository, separator, _ = (path + os.sep).partition(f"{os.sep}.git{os.sep}")
                without = BUILTIN_RULES if separator and repository in changed_directories else None
                reason = reason or self._get_read_only_denial(path, entry.is_directory, without)
                if not reason and Kind.SYMLINK in (entry.before.kind, entry.after.kind):
                    reason = self._get_symlink_denial(path)
                if reason:
                    operation = _OPERATION_BY_ACTION.get(entry.action, "write")
                    raise errors.make_denied_error(operation, path, reason)

    def is_internal(self, path: str) -> bool:
        """Return whether the resolved `path`, in a root or not, belongs to txfs itself."""
        return self._is_internal(make_lock_key(path))

    def _is_internal(self, key: str) -> bool:
        return TEMP_PREFIX in key or (key + os.sep).startswith(self._internal_prefixes)

    def _get_read_only_denial(
        self, path: str, is_directory: bool, without: AccessRules | None = None
    ) -> str | None:
        for rules in _select_rules(self._read_only_rules, path):
            return _READ_ONLY_HINT + rules.format_origin("read_only")
        if self._any_read_only.may_match(key := make_lock_key(path)):
            for rules in _select_rules(self._rules, path):
                if rules.matches("read_only_paths", path, is_directory, without=without):
                    origin = rules.format_origin("read_only_paths", path, is_directory)
                    return f"The `read_only_paths` setting protects it.{origin}"
        if key in self._protected_symlinks:
            return "This symlink points to the txfs store or configuration."
        return None

    def _get_symlink_denial(self, path: str) -> str | None:
        """A plan has no entries below a symlink, but changing it retargets the paths below it."""
        for rules in _select_rules(self._rules, path):
            for setting in ("deny", "read_only_paths"):
                if rules.has_pattern_below(setting, path):
                    return f"The `{setting}` setting names a path below this symlink."
        return None


def _select_rules(candidates: Sequence[RootRules], path: str) -> Iterator[RootRules]:
    return (rules for rules in candidates if is_within(path, rules.directory))


def _has_extension(name_key: str, rules: RootRules) -> bool:
    """A whole name counts as an extension, so that `Makefile` can be allowed."""
    return f".{name_key}".endswith(rules.extensions)


def resolve_directory(sandbox: Sandbox, path_argument: str) -> str:
    """Resolve `path_argument`, which must be a readable, existing directory."""
    path = sandbox.resolve_path(path_argument)
    sandbox.check_read(path, is_directory=not os.path.isfile(path))
    with errors.translate_errors(path, "list"):
        kind = stat.stat_path(path).state.kind
    if kind is Kind.ABSENT:
        raise errors.make_directory_not_found_error(path)
    if kind is not Kind.DIRECTORY:
        raise errors.make_not_directory_error(path)
    return path
