"""Calls that run against both release 0.1.0 and the working tree. Use only the documented Python API."""

import hashlib
import os
from pathlib import Path

from txfs import Options, TxfsError, Workspace

TRANSACTION_FILE = "transaction-id"
SECRET_LOCATIONS = ("prompt", "reason", "command", "reservation", "problem", "transaction", "deleted")
SECRETS = {location: f"Zq7{location}4Xw9Kp2" for location in (*SECRET_LOCATIONS, "interrupted")}
SECRETS["truncated"] = "AKIA" + "ZQ7EXAMPLE"


def read_tree(root):
    """Map each path below `root` to its mode, and to its content hash or symlink target."""
    tree = {}
    for path in root.rglob("*"):
        content = os.readlink(path) if path.is_symlink() else None
        if content is None and path.is_file():
            content = hashlib.sha256(path.read_bytes()).hexdigest()
        tree[str(path.relative_to(root))] = [path.lstat().st_mode, content]
    return tree


def describe_entries(entries):
    return [[entry.action, entry.path, entry.source] for entry in entries]


async def send_repeatable_requests(workspace, transaction):
    """Neither append is idempotent, so a second effect would show in the files."""
    await workspace.write_file("staged.txt", "First.\n", transaction=transaction, request_id="request-1")
    await workspace.append_file("staged.txt", "Second.\n", transaction=transaction, request_id="request-2")
    return await workspace.append_file("report.txt", "Appended once.\n", request_id="request-3")


async def probe_store(root: Path, store: Path):
    """Read the whole history, then continue working in it. Returns the results as JSON values."""
    results = {}

    async def record_write(name, call):
        try:
            outcome = await call
            result = {"change": outcome.change, "entries": describe_entries(outcome.entries)}
        except TxfsError as error:
            result = {"error": error.code}
        results[name] = result | {"tree": read_tree(root)}

    async def get_patch(change):
        try:
            return (await alice.diff(change, exact=False)).patch
        except TxfsError as error:
            return error.code

    options = Options(max_file_size_bytes=32 * 2**20)
    async with Workspace(root, store=store, session="alice", options=options) as alice:
        bob, carol = alice.as_session("bob"), alice.as_session("carol")
        changes = (await alice.history(limit=None)).changes[::-1]
        results["recovered tree"] = read_tree(root)
        results["history"] = [
            [c.id, c.session, c.kind, c.turn, c.undone, c.reverts, describe_entries(c.entries)]
            for c in changes
        ]
        results["times"] = [[change.id, change.time] for change in changes]
        results["reasons"] = [change.reason for change in changes]
        # The patch of a binary file holds only a message.
        text_changes = [c for c in changes if not any(e.path.endswith(".bin") for e in c.entries)]
        results["diffs"] = [await get_patch(change.id) for change in text_changes]
        results["blame"] = [[b.line, b.text, b.change, b.session] for b in await alice.blame("notes.txt")]
        results["checkpoints"] = [checkpoint.name for checkpoint in await alice.checkpoints()]
        large = next(c.id for c in changes if any(e.path.endswith("large.bin") for e in c.entries))
        results["large"] = hashlib.sha256(await alice.read_bytes("large.bin", at=large)).hexdigest()

        transaction = (root.parent / TRANSACTION_FILE).read_text()
        await record_write("repeated request", send_repeatable_requests(alice, transaction))
        await record_write("reused request id", alice.append_file("report.txt", "x", request_id="request-3"))
        await record_write("reserved", bob.write_file("reserved.txt", "bob\n"))
        await record_write("reservation owner", carol.write_file("reserved.txt", "carol\n"))
        await record_write("overwrite unread", bob.write_file("script.sh", "bob\n"))
        await record_write("overwrite read", carol.write_file("script.sh", "carol\n"))
        await record_write("denied", (await alice.in_known_roots()).write_file("private", "x"))
        await record_write("commit", alice.commit(transaction))
        await record_write("redo", bob.redo())
        await record_write("undo pruned", alice.undo(2))
        await record_write("undo merged", alice.undo(next(c.id for c in changes if c.turn)))
        await record_write("undo recovered", alice.undo(of_session="dave"))
        await record_write("undo turn", alice.undo(turn=next(c.turn for c in changes if c.turn), force=True))
        await record_write("restore", carol.restore("baseline", confirm=True, force=True))
        await record_write("undo restore", carol.undo())
    return results
