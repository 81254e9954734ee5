"""Search and rewrite code by syntax, with ast-grep.

A first pass over the tree only selects candidate files. Those are then read under the access rules, decoded,
and matched in a temporary copy, so that every offset refers to text that txfs has in memory.
"""

import io
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from txfs.core import errors, progress
from txfs.core.errors import TxfsError
from txfs.core.paths import join_path
from txfs.fs import stat
from txfs.fs.sandbox.access import Sandbox, resolve_directory
from txfs.fs.walk import TreeWalker
from txfs.query.child_process import ChildProcess, find_program, run_child_process
from txfs.query.glob import GlobFilter
from txfs.query.results import SearchResults, check_pattern
from txfs.query.text_search import MAX_COMMAND_BYTES, LineMatch, read_excerpt
from txfs.text.document import ByteSplice, TextDocument
from txfs.text.encoding import BINARY_SAMPLE_BYTES, UTF8, describe_nul, detect_wide_codec, encode, is_binary
from txfs.text.line_endings import copy_line_endings, find_line_endings, normalize_line_endings

_COPY_BATCH_SIZE = 50
_SKIPPED_FILE = re.compile(r"^sg: entity\|file\|(.*): skipped=(\w+)$", re.M)
_PARSED_FILE = re.compile(r"^sg: entity\|file\|(.*): language=\w+$", re.M)
_CONFIG_FILE = "sgconfig.yml"


@dataclass(frozen=True, kw_only=True)
class SyntaxQuery:
    """An ast-grep `pattern`, with an optional `rewrite` template."""

    pattern: str
    lang: str | None = None
    globs: Sequence[str] = ()
    rewrite: str | None = None


class RewrittenFile(NamedTuple):
    """A file's content before and after a rewrite."""

    path: str
    old: bytes
    new: bytes
    nested_count: int
    """The number of matches that were skipped because they are inside another."""
    guessed_encoding: str | None


class _MatchedFile(NamedTuple):
    path: str
    data: bytes
    document: TextDocument
    matches: list[dict[str, Any]]


def search_syntax(
    sandbox: Sandbox, results: SearchResults[LineMatch], path_argument: str, query: SyntaxQuery
) -> None:
    """Add the first line of each match under `path_argument` to `results`."""
    for path, _, document, matches in _SyntaxSearch(sandbox, results, query).search_tree(path_argument):
        source, starts = io.BytesIO(document.text), {}
        for match in reversed(matches):
            starts[match["range"]["start"]["line"] + 1] = match["range"]["byteOffset"]["start"]
        for line, start in sorted(starts.items()):
            offset = document.text.rfind(b"\n", 0, start) + 1
            results.add(LineMatch(path, line, read_excerpt(source, offset, start - offset)))


def compute_rewrites(
    sandbox: Sandbox, results: SearchResults[RewrittenFile], path_argument: str, query: SyntaxQuery
) -> None:
    """Add the rewritten content of each matching file under `path_argument` to `results`. Write nothing."""
    size = 0
    for matched in _SyntaxSearch(sandbox, results, query).search_tree(path_argument):
        results.add(_apply_rewrites(matched))
        if (size := size + len(matched.data)) > sandbox.options.max_change_bytes // 8:
            raise TxfsError(
                "too_large", "Too much to rewrite at once", results.top, "Narrow it with `globs`."
            )


def rewrite_file_content(
    sandbox: Sandbox, results: SearchResults[Any], path: str, data: bytes, query: SyntaxQuery
) -> bytes:
    """Rewrite `data`, the content of a file that has changed since it was searched."""
    matched_files = list(_SyntaxSearch(sandbox, results, query).search_contents([(path, data)]))
    if results.timed_out or path in results.unsearched:
        raise TxfsError("stale", "File changed during the rewrite", path, "Try again.")
    return _apply_rewrites(matched_files[0]).new if matched_files else data


def _apply_rewrites(matched: _MatchedFile) -> RewrittenFile:
    document, splices = matched.document, list[ByteSplice]()
    spans = ((m["replacementOffsets"]["start"], m["replacementOffsets"]["end"], m) for m in matched.matches)
    for start, end, match in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not splices or start >= splices[-1][1]:
            splices.append((start, end, normalize_line_endings(match["replacement"].encode())))
    endings = find_line_endings(document.text, (end for _, end, _ in splices))
    splices = [
        (start, end, copy_line_endings(document.text[start:end], replacement, ending))
        for (start, end, replacement), ending in zip(splices, endings, strict=True)
    ]
    with errors.translate_errors(matched.path):
        document.apply_splices(splices)
        new = document.to_bytes()
    nested_count = len(matched.matches) - len(splices)
    return RewrittenFile(matched.path, matched.data, new, nested_count, document.guessed_encoding)


def _is_wide_text(path: str) -> bool:
    try:
        with stat.open_file(path) as (file, _):
            return detect_wide_codec(file.read(BINARY_SAMPLE_BYTES)) is not None
    except (OSError, TxfsError):
        return True  # The full read reports the error.


class _SyntaxSearch:
    def __init__(self, sandbox: Sandbox, results: SearchResults[Any], query: SyntaxQuery) -> None:
        self._sandbox = sandbox
        self._results = results
        self._query = query
        self._command = [find_program("ast-grep", "pip install 'ast-grep-cli>=0.51,<1'"), "run"]
        # An empty configuration keeps ast-grep from reading one in the tree, which can load native code.
        self._command += [f"--config={_CONFIG_FILE}", "--inspect=entity", "--color=never"]
        for name in ("pattern", "lang", "rewrite"):
            if (value := getattr(query, name)) is not None:
                if value or name != "rewrite":  # An empty `rewrite` deletes the match.
                    check_pattern(name, value)
                encode(value, UTF8)
        self._command += [f"--pattern={query.pattern}", *([f"--lang={query.lang}"] if query.lang else [])]

    def search_tree(self, path_argument: str) -> Iterator[_MatchedFile]:
        for batch in self._batch_paths(path_argument):
            candidates = iter(self._select_candidates(batch))
            while not self._results.should_stop() and (
                paths := list(itertools.islice(candidates, _COPY_BATCH_SIZE))
            ):
                yield from self.search_contents(list(self._read_files(paths)))
            if self._results.should_stop():
                return

    def _batch_paths(self, path_argument: str) -> Iterator[list[str]]:
        results, globs = self._results, GlobFilter(self._query.globs)
        path = self._sandbox.resolve_readable_path(path_argument)
        if os.path.isfile(path):
            results.top = os.path.dirname(path)
            yield [path]
            return
        results.top = resolve_directory(self._sandbox, path_argument)
        batch, size, count = [], 0, 0
        for directory in TreeWalker(self._sandbox, results.top).walk():
            results.record_directory(directory)
            for name, entry in sorted(directory.files.items()):
                if entry.is_file(follow_symlinks=False) and globs.matches(directory.relative_path + name):
                    batch.append(join_path(directory.path, name))
                    size += len(batch[-1]) + 3
                if size > MAX_COMMAND_BYTES:
                    progress.report_progress(count := count + len(batch), None, "Searching files")
                    yield batch
                    batch, size = [], 0
        yield batch

    @contextmanager
    def _make_temp_directory(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="txfs-") as directory:
            Path(directory, _CONFIG_FILE).write_text("ruleDirs: []\n")
            yield directory

    def _select_candidates(self, paths: list[str]) -> list[str]:
        """Return the `paths` that match, and those whose content or name ast-grep cannot process as is."""
        printable = [path for path in paths if path.isprintable()] or [_CONFIG_FILE]
        with self._make_temp_directory() as directory:
            command = [*self._command, "--files-with-matches", "--", *printable]
            with run_child_process(command, self._results, cwd=directory) as child:
                selected = set(os.fsdecode(child.stdout.read()).splitlines())
        self._check_exit(child)
        selected |= {
            name for name, reason in _SKIPPED_FILE.findall(child.stderr) if "empty" not in reason.lower()
        }
        # UTF-16 or UTF-32 without a BOM can be valid UTF-8, which ast-grep parses without a match.
        selected |= set(
            filter(_is_wide_text, set(_PARSED_FILE.findall(child.stderr)) & set(paths) - selected)
        )
        return [path for path in paths if path in selected or not path.isprintable()]

    def _read_files(self, paths: list[str]) -> Iterator[tuple[str, bytes]]:
        for path in paths:
            try:
                with stat.open_file(path) as (file, status):
                    if status.st_size > self._sandbox.options.max_file_size_bytes:
                        self._results.unsearched[path] = "over `max_file_size_bytes`"
                    else:
                        yield path, file.readall()
            except (OSError, TxfsError) as error:
                self._results.unsearched[path] = getattr(error, "strerror", None) or "unreadable"

    def search_contents(self, files: list[tuple[str, bytes]]) -> Iterator[_MatchedFile]:
        copies: dict[str, _MatchedFile] = {}
        rewrite = [] if self._query.rewrite is None else [f"--rewrite={self._query.rewrite}"]
        with self._make_temp_directory() as directory:
            for number, (path, data) in enumerate(files):
                if is_binary(data):
                    self._results.unsearched[path] = f"binary: {describe_nul(data)}"
                    continue
                name = f"{number}{os.path.splitext(path)[1]}"  # The extension selects the language.
                copies[name] = _MatchedFile(path, data, TextDocument(data), [])
                Path(directory, name).write_bytes(copies[name].document.text)
            if not copies:
                return
            command = [*self._command, *rewrite, "--json=stream", *copies]
            with run_child_process(command, self._results, cwd=directory) as child:
                for match in map(json.loads, filter(lambda line: line.endswith(b"\n"), child.stdout)):
                    fields = {key: match.get(key) for key in ("range", "replacement", "replacementOffsets")}
                    copies[match["file"]].matches.append(fields)
        self._check_exit(child)
        for name, reason in _SKIPPED_FILE.findall(child.stderr):
            if name in copies and copies[name].document.text:
                self._results.unsearched[copies[name].path] = (
                    "too large to parse" if "Large" in reason else reason
                )
        yield from (matched for matched in copies.values() if matched.matches)

    def _check_exit(self, child: ChildProcess) -> None:
        messages = [line for line in child.stderr.splitlines() if not line.startswith(("sg: ", "See also"))]
        if child.exit_code > 1:
            hint = "A pattern is one piece of valid code, with $NAME for a node and $$$ for several."
            detail = "\n".join(filter(None, messages))[:1000]
            raise TxfsError("invalid", "ast-grep rejected the pattern or language", hint=hint, detail=detail)
        if any("contains an ERROR node" in line for line in messages):
            self._results.suggestions = ["The pattern is not valid code in this language."]
