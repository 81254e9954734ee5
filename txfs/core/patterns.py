"""Match gitignore patterns one path component at a time. No I/O.

Matching every full path against every pattern would take many times longer than a tree walk, so each
directory keeps only the remainders of the patterns that can still match below it.
"""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from txfs.core.errors import TxfsError

_GLOBSTAR = "**"
_WILDCARD = re.compile(r"[*?\[]")
_NOT_LITERAL = re.compile(r"\[.*\]|[*?]", re.S)
_ESCAPE_OR_BRACKET = re.compile(r"\\(.)|\[([!^]?+)(\]?+(?:\[:\w+:\]|\\.|[^\]])*+)\]", re.S)
_BRACKET_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.S)
_ASCII_LIMIT = 128
_CHARACTER_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "cntrl": "\x01-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": "!-/:-@[-`{-~",
    "space": " \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class PathPattern(NamedTuple):
    """A parsed pattern. Each of `parts` is `**` or an `fnmatch` pattern, and the last is never `**`."""

    parts: tuple[str, ...]
    negated: bool = False
    directories_only: bool = False


def parse_glob(glob: str, *, negated: bool = False) -> PathPattern:
    """Parse a glob that is anchored at the start of the walk."""
    parts = [part for part in _ESCAPE_OR_BRACKET.sub(_convert_to_fnmatch, glob).split("/") if part]
    parts = [_GLOBSTAR if part.startswith(_GLOBSTAR) and not part.strip("*") else part for part in parts]
    if parts[-1:] == [_GLOBSTAR]:
        parts.append("*")
    return PathPattern(tuple(parts), negated, glob.endswith("/"))


def parse_gitignore(lines: Iterable[str]) -> Iterator[PathPattern]:
    """Parse the lines of an ignore file, skipping comments and blank lines."""
    for line in lines:
        text = line.rstrip(" ")
        if _ends_with_escape(text):
            text = line[: len(text) + 1]
        glob = text.removeprefix("!")
        if glob.strip("/") and not text.startswith("#"):
            yield parse_glob(glob if "/" in glob.removesuffix("/") else f"**/{glob}", negated=glob != text)


def is_anchored(pattern: str) -> bool:
    """Return whether the matches of `pattern` depend on its base directory."""
    return "/" in pattern.rstrip("/ ") and not pattern.startswith("**/")


def _ends_with_escape(text: str) -> bool:
    return (len(text) - len(text.rstrip("\\"))) % 2 == 1


def _convert_to_fnmatch(token: re.Match[str]) -> str:
    """Rewrite the syntax that `fnmatch` lacks: backslash escapes, `[^...]` and named classes."""
    if token[1]:
        return f"[{token[1]}]" if _WILDCARD.match(token[1]) else token[1]
    characters, ranges = set[str](), ""
    for low, high in _iter_ranges(token[3]):
        characters.update(map(chr, range(ord(low), min(ord(high) + 1, _ASCII_LIMIT))))
        if ord(high) >= _ASCII_LIMIT:
            ranges += f"{max(low, chr(_ASCII_LIMIT))}-{high}"
    # `fnmatch` reads `]` literally only if it is first, `-` only if it is last, and `!` unless it is first.
    # NUL, which no name contains, keeps `!` from being first.
    first, last = ("]" if "]" in characters else "\0"), ("-" if "-" in characters else "")
    return f"[{'!' if token[2] else ''}{first}{''.join(sorted(characters - set(']-/')))}{ranges}{last}]"


def _iter_ranges(members: str) -> Iterator[tuple[str, str]]:
    """Yield the inclusive character ranges of the `members` of a bracket expression."""
    for class_name, low, high in _BRACKET_MEMBER.findall(members):
        if class_name:
            yield from _iter_ranges(_CHARACTER_CLASSES.get(class_name, ""))
        else:
            yield low, high or low


@lru_cache(maxsize=4096)
def _compile_parts(parts: tuple[str, ...]) -> Callable[[str], object]:
    """Return a predicate for names that match any of `parts`. `fnmatch` bounds the backtracking."""
    if not any(map(_WILDCARD.search, parts)):
        return frozenset(parts).__contains__
    # Most patterns name an extension, and one search for a dot serves them all.
    extensions = {part for part in parts if part.startswith("*.") and "*" not in part[1:]}
    choices = [fnmatch.translate(part) for part in parts if part not in extensions]
    if extensions:
        choices.append(rf"(?s:.*)\.(?:{'|'.join(fnmatch.translate(part[2:]) for part in extensions)})")
    return re.compile("|".join(choices)).match


class PatternSet:
    """The patterns that apply in one directory. The last one that matches a name takes precedence."""

    def __init__(self, patterns: Iterable[PathPattern]) -> None:
        expanded = []
        for pattern in patterns:
            expanded.append(pattern)
            while pattern.parts[0] == _GLOBSTAR:
                pattern = pattern._replace(parts=pattern.parts[1:])
                expanded.append(pattern)
        self._by_precedence = tuple(dict.fromkeys(reversed(expanded)))
        self._name_patterns = [pattern for pattern in self._by_precedence if len(pattern.parts) == 1]
        self._directory_parts = tuple({each.parts[0] for each in expanded if each.parts[1:]} - {_GLOBSTAR})
        self._children: dict[tuple[str, ...], PatternSet] = {}

    def __bool__(self) -> bool:
        return bool(self._by_precedence)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PatternSet) and self._by_precedence == other._by_precedence

    def __iter__(self) -> Iterator[PathPattern]:
        return reversed(self._by_precedence)

    @cached_property
    def _matches_any(self) -> Callable[[str], object]:
        return _compile_parts(tuple(pattern.parts[0] for pattern in self._name_patterns))

    def match_names(self, names: Iterable[str], directories: Collection[str]) -> dict[str, bool]:
        """Map each matched name to False if its pattern is negated. `directories` is a subset of `names`."""
        matches = {}
        for name in filter(self._matches_any, names) if self._name_patterns else ():
            for parts, negated, directories_only in self._name_patterns:
                if (not directories_only or name in directories) and _compile_parts(parts)(name):
                    matches[name] = not negated
                    break
        return matches

    def descend(self, name: str) -> "PatternSet":
        """Return the patterns that apply in the subdirectory `name`."""
        matched = tuple(part for part in self._directory_parts if _compile_parts((part,))(name))
        if matched not in self._children:
            child = PatternSet(
                pattern if pattern.parts[0] == _GLOBSTAR else pattern._replace(parts=pattern.parts[1:])
                for pattern in self
                if pattern.parts[1:] and pattern.parts[0] in (_GLOBSTAR, *matched)
            )
            self._children[matched] = self if child == self else child
        return self._children[matched]


class PathMatcher:
    """Match full relative paths, with forward slashes, against patterns from settings or arguments."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = [line if line.endswith("\\ ") else line.rstrip() for line in lines]
        self._patterns: list[PathPattern] = []
        for line in self._lines:
            if line.startswith("!") and "//" in line:  # In git, an empty component matches nothing.
                continue
            for pattern in parse_gitignore([line]):
                self._patterns.append(pattern)
                # Unlike in git, `a/**` also matches `a/`, so a rule covers the directory with its content.
                if line.rstrip("/").endswith("/**") and (parent := _strip_globstars(pattern.parts[:-1])):
                    self._patterns.append(PathPattern(parent, pattern.negated, directories_only=True))
        self._positive_parts = [pattern.parts for pattern in self._patterns if not pattern.negated]
        self._literals = [(_find_literal(p[:-1]), _find_literal(p[-1:])) for p in self._positive_parts]
        # A path can match only if it contains a literal of some pattern. Most paths contain none.
        literals = [re.escape(max(pair, key=len)) for pair in self._literals]
        self.may_match = re.compile("|".join(literals) if literals else "(?!)").search
        self._get_directory_patterns = lru_cache(maxsize=256)(self._descend_to)

    def validate(self) -> None:
        """Raise for an invalid pattern now, instead of on the first path that may match."""
        for line in self._lines:
            brackets = (token[3] or "" for token in _ESCAPE_OR_BRACKET.finditer(line))
            ranges = (pair for members in brackets for pair in _iter_ranges(members))
            has_empty_range = any(low > high for low, high in ranges)
            is_incomplete = line == "!" or any(map(_ends_with_escape, line.split("/")))
            if (has_empty_range or is_incomplete) and not line.startswith("#"):
                raise TxfsError("invalid", "Not a valid pattern", line, "Use gitignore syntax.")

    @cached_property
    def _root_patterns(self) -> PatternSet:
        self.validate()
        return PatternSet(self._patterns)

    def _descend_to(self, directory: str) -> PatternSet | None:
        """Return the patterns that apply in `directory`, or None if it or an ancestor matches."""
        patterns = self._root_patterns
        for name in filter(None, directory.split("/")):
            if patterns.match_names([name], [name]).get(name):
                return None
            patterns = patterns.descend(name)
        return patterns

    def match(self, relative_path: str, *, is_directory: bool = False) -> bool:
        """Return whether the path or an ancestor matches. As in git, `!` has no effect below a match."""
        if not relative_path or not self.may_match(relative_path):
            return False
        directory, _, name = relative_path.rpartition("/")
        patterns = self._get_directory_patterns(directory)
        return patterns is None or patterns.match_names([name], [name] if is_directory else []).get(
            name, False
        )

    def get_required_substrings(self, directory: str, names: str) -> list[str]:
        """Return substrings of the joined `names`, one of which each matching name in `directory` has."""
        return [last for parent, last in self._literals if last in names and parent in directory]

    def has_pattern_below(self, relative_path: str) -> bool:
        """Return whether the path matches the leading components of a pattern, up to any `**`."""
        names = relative_path.split("/")
        prefixes = (parts[: len(names)] for parts in self._positive_parts if len(parts) > len(names))
        return any(
            _GLOBSTAR not in parts and all(map(fnmatch.fnmatchcase, names, parts)) for parts in prefixes
        )


def _find_literal(parts: Sequence[str]) -> str:
    """Return the longest substring of `parts` that has no wildcard."""
    return max((literal for part in parts for literal in _NOT_LITERAL.split(part)), key=len, default="")


def _strip_globstars(parts: tuple[str, ...]) -> tuple[str, ...]:
    while parts[-1:] == (_GLOBSTAR,):
        parts = parts[:-1]
    return parts
