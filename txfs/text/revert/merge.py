"""Revert some versions of a text file and keep the others, by tracking each line through the history.

1. A version is interpreted as a shortest line diff. Adjacent changed lines are one replacement, and
   a moved line is a deletion and an insertion. The content gives no more information than that.
2. Where repeated lines allow several shortest diffs, every line they disagree on counts as changed.
3. A revert removes the lines that its targets wrote and restores the lines that they removed. All other
   lines stay, whether adjacent to a target's lines or inserted among them.
4. It conflicts if an enabled version changed or removed a line that must be removed. The exception is a
   pure insertion that has since been deleted, exactly and entirely: that part is already reverted.
5. It conflicts if a restored line could go on either side of another line.
6. Undo and redo disable and enable versions, so restored lines keep their identity. Reverting an undo
   reverses its toggles. An undo whose content differs from the toggled result is an ordinary version.
7. The BOM, with the encoding it declares, and the final newline belong to the file and not to a line.
   The latest enabled version that set them decides. All other bytes are preserved exactly.
8. It conflicts if it would mix line endings or encodings from before and after a conversion.
9. In a version that `may_return`, a hunk that exactly reverses or repeats an earlier one is an undo or a
   redo of that hunk. If the whole content is that of an earlier version, blame is as it was then.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from txfs.core.model import compute_digest
from txfs.text.encoding import UTF8, decode, is_binary
from txfs.text.lines import split_lines
from txfs.text.revert.envelope import UnicodeSignature, UnwrappedFile, is_utf8, unwrap_content, wrap_content
from txfs.text.revert.mixed_encodings import filter_non_ascii, has_mixed_encodings, has_mixed_line_endings
from txfs.text.revert.weave import DisabledVersions, VersionId, Weave, WeaveConflict, WeaveRevert


@dataclass(frozen=True)
class FileVersion:
    """The whole content after a change. For an undo, `reverts` has the ids of the versions it reverted."""

    id: int
    content: bytes
    reverts: frozenset[int] = frozenset()
    may_return: bool = False
    """Another program wrote it, so it can be an undo that is not declared, such as `git stash`."""


@dataclass(frozen=True)
class RevertConflict:
    """The versions `blocking_ids` prevent `replacement` from replacing `current` at the 1-based `line`."""

    blocking_ids: tuple[int, ...]
    line: int
    current: str
    replacement: str


def revert_versions(
    base: bytes, versions: Iterable[FileVersion], targets: Set[int], kept_returns: Set[int] = frozenset()
) -> bytes | list[RevertConflict]:
    """Return the last version's content without the edits of `targets`, or the conflicts that prevent it.

    Of the targets in `kept_returns`, the hunks that rule 9 covers stay, as do those that bring back a line.
    """
    history = _FileHistory(base, versions)
    revert = history.weave.plan_revert(targets, kept_returns)
    result = history.build_file(revert)
    conflicts = list(history.weave.find_conflicts(revert))
    conflicts = conflicts or history.find_conversion_conflicts(revert, result)
    return _describe_conflicts(history.weave, revert, conflicts) if conflicts else wrap_content(result)


def blame_lines(base: bytes, versions: Iterable[FileVersion]) -> list[int | None]:
    """Return the id of the version that wrote each line of the last content; None for a line of `base`."""
    history = _FileHistory(base, ())
    weave, version_ids, counts_by_digest = history.weave, list[int](), {compute_digest(base): 0}
    for version in versions:
        digest, earlier_lines = compute_digest(version.content), None
        if version.may_return and digest in counts_by_digest:
            earlier_lines = weave.plan_revert(set(version_ids[counts_by_digest[digest] :])).visible
        history.record(version)
        if earlier_lines and not version.reverts and len(earlier_lines) == len(weave.visible):
            weave.inherit_authors(version.id, earlier_lines)
        version_ids.append(version.id)
        counts_by_digest[digest] = len(version_ids)
    authors = weave.compute_authors()
    content = wrap_content(history.build_file(history.weave.plan_revert(frozenset())))
    if is_utf8(content) or is_binary(content):
        return authors
    # EBCDIC does not end lines with byte 0x0A, so the weave tracked such a file as one line.
    line_count = len(split_lines(decode(content).text))
    return authors if line_count == len(authors) else authors[-1:] * line_count


@dataclass(frozen=True, slots=True)
class _FinalNewline:
    """Whether a version left the final newline out. With `line`, it applies only while that line is last."""

    version_id: VersionId
    is_missing: bool
    line: int | None = None


class _FileHistory:
    """A weave of the lines, with the history of the BOM and of the final newline."""

    def __init__(self, base: bytes, versions: Iterable[FileVersion]) -> None:
        file = unwrap_content(base)
        self.weave = Weave(file.body)
        self._signatures: dict[VersionId, UnicodeSignature] = {None: file.signature}
        self._final_newlines = [_FinalNewline(None, file.lacks_final_newline)]
        for version in versions:
            self.record(version)

    def record(self, version: FileVersion) -> None:
        if not (version.reverts and self._try_record_undo(version)):
            file = unwrap_content(version.content)
            if version.may_return:
                self.weave.record_return(version.id, file.body)
            self._record_version(version.id, file)

    def build_file(self, revert: WeaveRevert) -> UnwrappedFile:
        body = b"".join(self.weave.get_texts(revert.visible))
        return UnwrappedFile(body, self._get_signature(revert.disabled), self._lacks_final_newline(revert))

    def find_conversion_conflicts(self, revert: WeaveRevert, result: UnwrappedFile) -> list[WeaveConflict]:
        weave, lines = self.weave, revert.visible
        is_mismatch = self._has_signature_mismatch(result)
        if is_mismatch or has_mixed_encodings(weave, revert):
            lines = filter_non_ascii(lines, weave.get_texts(lines))
        elif not has_mixed_line_endings(weave, revert):
            return []
        blocking_ids = set(map(weave.get_inserter_id, set(lines).difference(revert.restored)))
        if is_mismatch:
            blocking_ids.update(self._signatures)
        return weave.make_file_conflicts(revert, blocking_ids)

    def _has_signature_mismatch(self, file: UnwrappedFile) -> bool:
        return file.signature != UnicodeSignature() and len(self._signatures) > 1 and not is_utf8(file.body)

    def _try_record_undo(self, version: FileVersion) -> bool:
        revert = self.weave.plan_revert(version.reverts)
        result = self.build_file(revert)
        if (
            self._has_signature_mismatch(result)
            or wrap_content(result) != version.content
            or any(self.weave.find_conflicts(revert))
        ):
            return False
        self.weave.record_undo(version.id, revert, result.body)
        return True

    def _record_version(self, version_id: int, file: UnwrappedFile) -> None:
        weave, is_missing = self.weave, file.lacks_final_newline
        was_missing = self._lacks_final_newline(weave)
        weave.record_version(version_id, file.body)
        if file.signature != self._get_signature(weave.disabled):
            self._signatures[version_id] = file.signature
        if weave.visible and weave.get_writer_id(weave.visible[-1]) == version_id:
            self._final_newlines.append(_FinalNewline(version_id, is_missing, weave.visible[-1]))
        if is_missing != was_missing or is_missing != self._lacks_final_newline(weave):
            self._final_newlines.append(_FinalNewline(version_id, is_missing))

    def _get_signature(self, disabled: DisabledVersions) -> UnicodeSignature:
        return next(self._signatures[each] for each in reversed(self._signatures) if each not in disabled)

    def _lacks_final_newline(self, state: Weave | WeaveRevert) -> bool:
        applicable_lines = (None, *state.visible[-1:])
        return next(
            newline.is_missing
            for newline in reversed(self._final_newlines)
            if newline.line in applicable_lines and newline.version_id not in state.disabled
        )


def _describe_conflicts(
    weave: Weave, revert: WeaveRevert, conflicts: list[WeaveConflict]
) -> list[RevertConflict]:
    """Merge overlapping `conflicts`, and convert them to line numbers and decoded text."""
    merged: list[WeaveConflict] = []
    for conflict in sorted(conflicts, key=lambda conflict: conflict.start):
        if merged and conflict.start < merged[-1].end:
            previous = merged.pop()
            end = max(previous.end, conflict.end)
            conflict = WeaveConflict(previous.start, end, previous.blocking_ids | conflict.blocking_ids)
        merged.append(conflict)

    body = b"".join(weave.get_texts(weave.visible + revert.restored))
    codec = UTF8 if is_utf8(body) or is_binary(body) else decode(body).encoding
    version_ids = [step.version_id for step in weave.steps if step.version_id is not None]
    results = []
    for conflict in merged:
        region = weave.find_slice(weave.visible, conflict.start, conflict.end)
        restored = revert.restored[weave.find_slice(revert.restored, conflict.start, conflict.end)]
        current = b"".join(weave.get_texts(weave.visible[region])).decode(codec, "replace")
        replacement = b"".join(weave.get_texts(restored)).decode(codec, "replace")
        blocking_ids = conflict.blocking_ids - revert.targets
        ordered_ids = tuple(each for each in version_ids if each in blocking_ids)
        results.append(RevertConflict(ordered_ids, region.start + 1, current, replacement))
    return results
