"""Simulated edits by a user's editor, and the checks that txfs preserves them."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.faults.injector import REMOVE_FILE, REPLACE_PATH, ConcurrentModifier
from tests.faults.trial import exclude_scratch, list_open_writes
from tests.model.reference import are_related
from tests.support import get_store, snapshot_tree
from txfs.core.model import compute_digest

EXTERNAL_CONTENT = b"what the user typed\n"
EDIT_METHODS = ["in-place", "by-rename", "delete"]


@dataclass
class ExternalEdit:
    """When called, writes or deletes the file `name` by one of `EDIT_METHODS`."""

    root: Path = field(repr=False)
    name: str
    method: str
    content: bytes = EXTERNAL_CONTENT
    is_saved: bool = False
    overwritten_content: bytes | None = None
    """The content that the edit itself overwrote or deleted, which txfs need not have saved."""

    def __call__(self):
        path = self.root / self.name
        with suppress(IsADirectoryError, NotADirectoryError, FileExistsError):
            self.overwritten_content = path.read_bytes() if path.exists() else None
            if self.method == "delete":
                path.unlink(missing_ok=True)
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            written_path = path if self.method == "in-place" else self.root.parent / "swap-file"
            written_path.write_bytes(self.content)
            written_path.replace(path)
            self.is_saved = True


def iter_edit_paths(trial, method):
    """Yield every file of the scenario and, for in-place edits, a new file in every directory."""
    for name, (mode, content) in sorted((trial.before | trial.after).items()):
        if content is None:
            if method == "in-place":
                yield f"{name}/fresh"
        elif mode != "link":
            yield name


def collect_contents(snapshot):
    return {data for _, data in snapshot.values() if isinstance(data, bytes)}


def collect_backup_contents(trial, ws):
    """Return the decrypted content of every backup version of the scenario's paths."""
    store = get_store(ws)
    histories = (store.backups.list_versions(str(trial.root / name)) for name in trial.before | trial.after)
    versions = [version for history in histories for version in history if version.state.digest]
    content = versions and store.open_backup_content(os.path.expanduser(ws.options.key_file))
    return {b"".join(content.read_blocks(v.id, v.state.digest, v.state.size)) for v in versions}


async def check_no_data_loss(trial, ws, *edits):
    """Assert that all content that no edit destroyed is in the tree, in history or in a backup."""
    changes = (await ws.history(limit=None, files_per_change=None)).changes
    actual = snapshot_tree(trial.root)
    assert actual == exclude_scratch(actual), "a scratch path remains"
    assert not list_open_writes(ws)
    recorded = {state.digest for c in changes for e in c.entries for state in (e.before, e.after)}
    expected = collect_contents(trial.before) | {edit.content for edit in edits if edit.is_saved}
    expected -= collect_contents(actual) | collect_backup_contents(trial, ws)
    for data in expected - {edit.overwritten_content for edit in edits}:
        assert compute_digest(data) in recorded, f"{data} is lost; the tree is {actual}"
        assert get_store(ws).blobs.read(compute_digest(data)) == data


async def check_other_files_atomic(trial, ws, edit):
    """Assert that the other files are all old or all new, or return True if `status` lists relocations."""
    actual = snapshot_tree(trial.root)
    if relocated := {str(trial.root / name) for name in actual if re.search("recovered-[^/]*$", name)}:
        assert relocated <= {problem.path for problem in (await ws.status()).problems}
        return True

    # A repository that another program has begun to recreate is left alone as a whole.
    edited_path = re.sub(r"(?<=\.git)/.*", "", edit.name)

    def differs_from(expected):
        for name in expected.keys() | actual.keys():
            contents = {state[1] for state in (expected.get(name), actual.get(name)) if state} - {None}
            is_external = contents & {EXTERNAL_CONTENT, edit.overwritten_content}
            if is_external or are_related([name], [edited_path]):
                continue
            if contents and expected.get(name) != actual.get(name):
                return True
        return False

    assert not differs_from(trial.before) or not differs_from(trial.after), f"partial change: {actual}"
    return False


class EditInjector(ConcurrentModifier):
    """Makes an `ExternalEdit` before one call. `is_undetectable` if it hits the documented race window."""

    is_undetectable = False

    def intercept(self, name, call, *arguments, **keywords):
        was_pending = not self.next_call
        try:
            return super().intercept(name, call, *arguments, **keywords)
        finally:
            if was_pending and self.next_call in (REPLACE_PATH, REMOVE_FILE):
                self.is_undetectable = arguments[-1] == str(self.modify.root / self.modify.name)
