"""Detect a revert that would combine lines from before and after a conversion (rule 8 of `merge`)."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

from txfs.text.revert.envelope import is_utf8
from txfs.text.revert.weave import VersionId, Weave, WeaveRevert


def has_mixed_line_endings(weave: Weave, revert: WeaveRevert) -> bool:
    """Whether `revert` gives mixed line endings to a uniform file, unless it reverts the conversion."""
    if not revert.restored or len(_count_endings(weave.get_texts(revert.visible))) < 2:
        return False
    counts: Counter[bool] = Counter()
    converter_id = None
    for step in weave.steps:
        was_mixed = len(counts) == 2
        counts += _count_endings(weave.texts.read(step.added))
        counts -= _count_endings(weave.texts.read(step.removed))
        if was_mixed and len(counts) < 2:
            converter_id = step.version_id
    return len(counts) < 2 and converter_id not in revert.targets


def has_mixed_encodings(weave: Weave, revert: WeaveRevert) -> bool:
    """Whether the result of `revert` is not UTF-8, and has non-ASCII lines that may differ in encoding.

    Legacy encodings cannot be distinguished reliably. But a conversion replaces every non-ASCII line, so each
    version that does so starts an epoch, and the lines written in one epoch share an encoding.
    """
    texts = weave.get_texts(revert.visible)
    if all(map(bytes.isascii, weave.get_texts(revert.restored))) or is_utf8(b"".join(texts)):
        return False
    epochs: dict[VersionId, VersionId] = {}  # By writer, since there can be quadratically many line ids.
    epoch, non_ascii_count = None, 0
    for step in weave.steps:
        non_ascii_count -= sum(not text.isascii() for text in weave.texts.read(step.removed))
        added = filter_non_ascii(chain.from_iterable(step.added), weave.texts.read(step.added))
        if added and not non_ascii_count:
            writer_id = weave.get_writer_id(added[0])
            epoch = epochs.get(writer_id, writer_id)  # An undo resumes the epoch of the lines it restores.
        epochs[step.version_id] = epoch
        non_ascii_count += len(added)
    return len({epochs[weave.get_writer_id(line)] for line in filter_non_ascii(revert.visible, texts)}) > 1


def filter_non_ascii(lines: Iterable[int], texts: list[bytes]) -> list[int]:
    """Return the `lines` whose corresponding item of `texts` is not ASCII."""
    return [line for line, text in zip(lines, texts, strict=True) if not text.isascii()]


def _count_endings(texts: list[bytes]) -> Counter[bool]:
    return Counter(text.endswith(b"\r\n") for text in texts)
