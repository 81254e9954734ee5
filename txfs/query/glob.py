"""Compile the globs that callers send, and search a directory tree by glob."""

import os
import re
import time
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import bracex

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.paths import join_path, to_directory_prefix
from txfs.core.patterns import PathMatcher, PatternSet, parse_gitignore, parse_glob
from txfs.fs.sandbox.access import Sandbox, resolve_directory
from txfs.fs.walk import TreeWalker
from txfs.query.results import SearchResults, check_pattern

_MAX_ALTERNATIVES = 500
_MAX_SUGGESTIONS = 5
_SUGGESTION_TIMEOUT_SECONDS = 1.0
_MIN_SIMILARITY = 70

_DirectoryNames = list[tuple[str, list[str]]]
"""Directory paths, each with the names of its entries."""


def expand_patterns(patterns: Iterable[str]) -> list[str]:
    """Expand braces, and add the NFC and NFD forms, either of which a name may have on disk."""
    globs: dict[str, None] = {}
    for pattern in patterns:
        check_pattern("glob", pattern)
        try:
            expanded = bracex.expand(pattern, keep_escapes=True, limit=_MAX_ALTERNATIVES)
        except (bracex.ExpansionLimitException, RecursionError):
            raise _make_expansion_error(pattern) from None
        for each in expanded:
            anchored_pattern = "/" + each.removeprefix("./") if each.startswith("./") else each
            forms = (
                anchored_pattern,
                unicodedata.normalize("NFC", anchored_pattern),
                unicodedata.normalize("NFD", anchored_pattern),
            )
            globs |= dict.fromkeys(forms)
        if len(globs) > 3 * _MAX_ALTERNATIVES:
            raise _make_expansion_error(pattern)
    return list(globs)


def _make_expansion_error(pattern: str) -> TxfsError:
    return TxfsError("too_large", "Pattern has too many alternatives", pattern[:200], "Simplify it.")


def compile_glob(pattern: str) -> PatternSet:
    """Compile a shell glob, which is anchored at the searched directory."""
    return PatternSet(parse_glob(glob) for glob in expand_patterns([pattern]) if glob.strip("/"))


def compile_exclusions(patterns: Sequence[str]) -> PatternSet:
    """Compile exclusion `patterns` in gitignore syntax."""
    return PatternSet(parse_gitignore(expand_patterns(patterns)))


class GlobFilter:
    """Selects a file if it or an ancestor matches a positive glob, and no glob that starts with `!`."""

    def __init__(self, globs: Sequence[str]) -> None:
        lines = expand_patterns(globs)
        self._positive = [line for line in lines if not line.startswith("!")]
        self._include = PathMatcher(self._positive)
        self._exclude = PathMatcher([line[1:] for line in lines if line.startswith("!")])
        self._include.validate()
        self._exclude.validate()

    def matches(self, relative_path: str) -> bool:
        """Whether the file at `relative_path` is selected."""
        return (not self._positive or self._include.match(relative_path)) and not self._exclude.match(
            relative_path
        )

    def get_basename_globs(self) -> list[str]:
        """Return basename globs of which every selected file or an ancestor matches one; [] if impossible."""
        basenames = [line.rstrip("/").rpartition("/")[2] for line in self._positive]
        return (
            [] if any(not name.strip("*") or set(name) & set("\\[{} #!") for name in basenames) else basenames
        )


@dataclass(frozen=True, slots=True)
class GlobMatch:
    """A path that matches the glob."""

    path: str
    is_folder: bool


def search_files(
    sandbox: Sandbox,
    results: SearchResults[GlobMatch],
    path_argument: str,
    pattern: str,
    exclude: Sequence[str],
    include_ignored: bool,
) -> None:
    """Add the paths under `path_argument` that match `pattern` to `results`, or suggest similar ones."""
    root = results.top = resolve_directory(sandbox, path_argument)
    pattern = pattern.removeprefix(to_directory_prefix(root))
    if ".." in pattern.split("/") or os.path.isabs(pattern):
        hint = "Pass the directory as `path`, and a pattern relative to it."
        raise TxfsError("invalid", "The pattern points outside the directory", pattern[:200], hint)
    walker = TreeWalker(sandbox, root, include_ignored=include_ignored, exclude=compile_exclusions(exclude))
    patterns_by_path = {root: compile_glob(pattern)}
    visited: _DirectoryNames = []
    is_complete = True
    for directory in walker.walk():
        progress.report_progress(len(visited), None, "Searching directories")
        patterns, names = patterns_by_path.pop(directory.path), [*directory.files, *directory.directories]
        results.record_directory(directory)
        for name in sorted(patterns.match_names(names, directory.directories)):
            results.add(GlobMatch(join_path(directory.path, name), name in directory.directories))
        if results.should_stop():
            return
        visited.append((directory.path, [] if results.items else names))
        for name in list(directory.directories):
            if child_patterns := patterns.descend(name):
                patterns_by_path[join_path(directory.path, name)] = child_patterns
            else:
                del directory.directories[name]
                is_complete = False
    if not results.items:
        results.suggestions = _suggest_paths(pattern, visited if is_complete else _collect_names(walker))


def _collect_names(walker: TreeWalker) -> _DirectoryNames:
    deadline, visited = time.monotonic() + _SUGGESTION_TIMEOUT_SECONDS, []
    for directory in walker.walk():
        visited.append((directory.path, [*directory.files, *directory.directories]))
        if time.monotonic() > deadline:
            break
    return visited


def _suggest_paths(pattern: str, visited: _DirectoryNames) -> list[str]:
    """Return paths that match the last component of `pattern` at any depth or in any case, or fuzzily."""
    from rapidfuzz import fuzz, process

    basename = pattern.rstrip("/").rpartition("/")[2].lower()
    lowered = {name.lower() for _, names in visited for name in names}
    basename_matches = list(compile_glob(basename).match_names(lowered, ())) if basename else []
    if not basename_matches and (letters := re.sub(r"[*?]", "", basename)):
        fuzzy_matches = process.extract(
            letters, lowered, scorer=fuzz.ratio, limit=_MAX_SUGGESTIONS, score_cutoff=_MIN_SIMILARITY
        )
        basename_matches = [name for name, *_ in fuzzy_matches]
    selected = set(basename_matches)
    paths = (
        join_path(directory, name)
        for directory, names in visited
        for name in sorted(names)
        if name.lower() in selected
    )
    return list(islice(paths, _MAX_SUGGESTIONS)) if selected else []
