"""Load the patterns of `.gitignore`, `core.excludesFile` and `info/exclude`.

`git config` resolves includes and the system file's location, and starts no program that a configuration
names. Its result is cached until a config file changes.
"""

import math
import os
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from txfs.core.errors import TxfsError
from txfs.core.options import MIB
from txfs.core.paths import get_relative_path, iter_ancestors, join_path
from txfs.core.patterns import PatternSet, parse_gitignore
from txfs.fs import stat
from txfs.fs.git import find_common_directory, find_git_directory
from txfs.fs.git_index import FileSignature, TrackedPaths, get_file_signature, load_tracked_paths
from txfs.fs.git_process import run_git

IGNORE_FILE = ".gitignore"
_RETRY_SECONDS = 60
_MAX_CACHED_SETTINGS = 4096
_CONFIG_VARIABLES = ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "PATH", "GIT_CONFIG_")


class _CachedSetting(NamedTuple):
    value: str
    signatures: dict[str, FileSignature]
    """The signatures of the configuration files that determine `value`."""
    expiry: float

    def is_current(self) -> bool:
        is_unchanged = all(
            get_file_signature(path) == signature for path, signature in self.signatures.items()
        )
        return is_unchanged and time.monotonic() < self.expiry


_setting_cache: dict[tuple[str, ...], _CachedSetting] = {}


@dataclass(frozen=True, slots=True)
class ExcludeRules:
    """The rules of `core.excludesFile` and `info/exclude`, as they apply in one directory."""

    rules: PatternSet
    tracked: TrackedPaths
    """These and their parent directories are exempt from `rules`, and from every `.gitignore`."""

    def descend(self, name: str) -> "ExcludeRules":
        """Return the rules in the subdirectory `name`."""
        return ExcludeRules(self.rules and self.rules.descend(name), self.tracked.descend(name))


NO_EXCLUDE_RULES = ExcludeRules(PatternSet(()), TrackedPaths())


def load_gitignore_rules(directory: str) -> PatternSet:
    """Return the patterns of the `.gitignore` in `directory`."""
    return _parse_files(_read_ignore_file(join_path(directory, IGNORE_FILE)))


def load_exclude_rules(directory: str) -> ExcludeRules:
    """Return the exclude rules of the repository that contains `directory`, as they apply in `directory`.

    A `.gitignore` above `directory` can override them with `!`, but ignores nothing itself. If they exclude
    `directory` itself, the result has no patterns.
    """
    for current in (directory, *iter_ancestors(directory)):
        if git_directory := find_git_directory(current):
            break
    else:
        return NO_EXCLUDE_RULES
    rules = _parse_files(*_read_exclude_files(current, git_directory).values())
    tracked = load_tracked_paths(current, git_directory)
    for name in filter(None, get_relative_path(directory, current).split("/")):
        if rules:
            rules = PatternSet([*rules, *(rule for rule in load_gitignore_rules(current) if rule.negated)])
            rules = PatternSet(()) if rules.match_names([name], [name]).get(name) else rules.descend(name)
        tracked, current = tracked.descend(name), join_path(current, name)
    return ExcludeRules(rules, tracked)


@lru_cache(maxsize=1024)
def _parse_files(*contents: bytes) -> PatternSet:
    # Git matches bytes, so the patterns are decoded as names are.
    text = "\n".join(os.fsdecode(content).removeprefix("\ufeff") for content in contents)
    return PatternSet(parse_gitignore(text.replace("\r\n", "\n").split("\n")))


def _read_ignore_file(path: str) -> bytes:
    """As in git, an ignore file that is a symlink or cannot be read has no patterns."""
    try:
        with stat.open_file(path) as (file, _):
            return file.read(MIB)
    except (OSError, ValueError, TxfsError):
        return b""


def _read_exclude_files(worktree: str, git_directory: str) -> dict[str, bytes]:
    """Return each exclude file's content by path, lowest precedence first. Git follows symlinks to these."""
    info_exclude = os.path.join(find_common_directory(git_directory), "info", "exclude")
    paths = filter(None, (_get_excludes_file(git_directory), info_exclude))
    resolved_paths = (os.path.realpath(os.path.join(worktree, path)) for path in paths)
    return {path: content for path in resolved_paths if (content := _read_ignore_file(path))}


def _get_excludes_file(git_directory: str) -> str:
    variables = (f"{name}={os.environ[name]}" for name in os.environ if name.startswith(_CONFIG_VARIABLES))
    key = (git_directory, *variables)
    setting = _setting_cache.get(key)
    if not (setting and setting.is_current()):
        if len(_setting_cache) >= _MAX_CACHED_SETTINGS:
            _setting_cache.clear()
        setting = _setting_cache[key] = _load_setting(git_directory)
    return setting.value


def _load_setting(git_directory: str) -> _CachedSetting:
    home = os.environ.get("HOME") or os.path.expanduser("~")
    xdg_directory = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.join(home, ".config"), "git")
    value = os.path.join(xdg_directory, "ignore")
    # Git lists only the files that have entries, but creating any of these can change the value.
    dependencies = {
        os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
        os.environ.get("GIT_CONFIG_GLOBAL", os.path.join(home, ".gitconfig")),
        os.path.join(xdg_directory, "config"),
        os.path.join(find_common_directory(git_directory), "config"),
        os.path.join(git_directory, "config.worktree"),
    }
    start_time = time.time()
    entries = _list_config(git_directory)
    for origin, key, entry_value in entries or ():
        dependencies.add(origin)
        if key == "core.excludesfile":
            value = os.path.expanduser(entry_value)
        elif key.startswith(("include.", "includeif.")):
            dependencies.add(os.path.join(os.path.dirname(origin), os.path.expanduser(entry_value)))
            if key.startswith("includeif.onbranch:"):
                dependencies.add(os.path.join(git_directory, "HEAD"))
    signatures = {path: get_file_signature(path) for path in dependencies}
    change_times = (signature[-1] / 1e9 for signature in signatures.values() if signature)
    if any(start_time - stat.CLOCK_LAG_SECONDS <= changed <= time.time() for changed in change_times):
        return _CachedSetting(value, signatures, -math.inf)  # The file may have changed after git read it.
    return _CachedSetting(
        value, signatures, time.monotonic() + _RETRY_SECONDS if entries is None else math.inf
    )


def _list_config(git_directory: str) -> list[tuple[str, str, str]] | None:
    """Return each entry's file, key and value, or None if git is not installed or fails."""
    output = run_git(git_directory, git_directory, "config", "--list", "--show-origin", "--null")
    if output is None:
        return None
    fields = output.split("\0")
    return [
        (os.path.join(git_directory, origin.removeprefix("file:")), *entry.partition("\n")[::2])
        for origin, entry in zip(fields[::2], fields[1::2], strict=False)
    ]
