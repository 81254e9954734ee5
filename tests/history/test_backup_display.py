"""How history, diffs and the list of deleted files show ignored files, secrets and repositories."""

import json
import os
import subprocess
import sys

import pytest

from tests.history.test_backup_tiers import GITIGNORE, SECRET, run_git, run_shell
from tests.support import (
    invoke_tool_text,
    raises_code,
    require_program,
    run_cli,
    snapshot_tree,
    write_files,
)
from txfs import Options
from txfs.core.backup import UnrestoredPath
from txfs.core.model import ABSENT, Entry, Kind, Outcome, State
from txfs.history import backups
from txfs.tools import formatters
from txfs.tools.definition import MAX_REPLY_CHARS

SECRET_TEXT = "correct-horse"


@pytest.fixture
async def owner(ws, root):
    """The owner's view of a tree with ignored files, after the checkpoint `start`."""
    files = {".gitignore": GITIGNORE, "src/app.py": "app\n", "src/run.log": "one\n", ".env": SECRET}
    write_files(root, files | {"notes/todo.md": "todo\n", "notes/done.md": "done\n", "node_modules/a.js": ""})
    await ws.checkpoint("start")
    return ws.as_owner()


def list_backup_lines(workspace, change):
    return [formatters.format_backup_group(workspace.show, group) for group in change.backups]


async def list_deleted_paths(workspace, path=None, **filters):
    return [
        row.path and workspace.show(row.path) for row in (await workspace.list_deleted(path, **filters)).paths
    ]


async def test_change_with_only_backups_lists_counts_and_no_files(owner, ws):
    await run_shell(owner, "rm -r notes .env node_modules")
    change = (await owner.history()).changes[0]
    assert (change.entries, change.entries_left_out) == ([], 0)
    assert list_backup_lines(owner, change) == [
        "deleted 2 ignored paths: notes/done.md, notes/todo.md",
        "deleted 1 ignored path: node_modules/ [no backup: regenerable directories are not backed up]",
        "deleted 1 denied path: .env",
    ]
    assert (await owner.change(change.id)).backups == change.backups
    for tool, arguments in (("history", {"limit": 1}), ("diff", {})):
        reply = await invoke_tool_text(ws, tool, **arguments)
        assert "  deleted 1 denied path" in reply.splitlines() and "unchanged" not in reply
        record = await invoke_tool_text(ws, tool, response_format="json", **arguments)
        assert '"tier": "sealed", "action": "deleted", "count": 1, "paths": []' in record
    with raises_code("nothing_to_undo"):
        await ws.as_session("other").undo()


async def test_anchor_is_not_counted_as_an_omitted_file(owner):
    await run_shell(owner, "touch a b c; rm .env")
    change = (await owner.history(files_per_change=1)).changes[0]
    assert (len(change.entries), change.entries_left_out) == (1, 2)
    assert (await owner.load_changes([change.id])).page.changes[0].entries_left_out == 2


async def test_undo_lists_the_backups_that_it_restored(owner):
    await run_shell(owner, "rm -r notes; echo two > src/run.log")
    outcome = await owner.undo()
    lines = list_backup_lines(owner, await owner.change(outcome.change))
    assert lines == [line.strip() for line in formatters.format_backups(owner.show, outcome.backups)]
    assert lines[0].startswith("created 2 ignored paths") and lines[1].startswith("modified 1 ignored path")
    actions = [change.entries[0].action for change in (await owner.history("notes/todo.md")).changes]
    assert actions == ["created", "deleted"]


async def test_listing_loads_only_examples_of_a_large_change(owner, root, monkeypatch):
    write_files(root, {f"data/{number}": "" for number in range(200)})
    await run_shell(owner, "rm -r data")
    described, get_visible_path = [], backups.get_visible_path
    monkeypatch.setattr(backups, "get_visible_path", lambda *a: described.append(a) or get_visible_path(*a))
    (line,) = list_backup_lines(owner, (await owner.history()).changes[0])
    assert line.startswith("deleted 200 ignored paths: data/") and line.endswith("and 197 more")
    assert len(described) == 4
    (change,) = (await owner.history("data", files_per_change=5)).changes
    assert (len(change.entries), change.entries_left_out) == (5, 196)


async def test_filters_apply_to_backups_and_a_glob_cannot_guess_a_secret_name(owner, ws):
    await run_shell(owner, "rm .env notes/todo.md; echo two > src/run.log")
    for arguments in ({"path": "src", "limit": 1}, {"path": "*.log"}, {"kind": "modified"}):
        (change,) = (await ws.history(**arguments)).changes
        assert list_backup_lines(ws, change) == ["modified 1 ignored path: src/run.log"]
    assert (await ws.history(".e*")).changes == [] and await list_deleted_paths(ws, ".e*") == []
    assert len((await owner.history(".env")).changes) == 1
    with raises_code("denied"):
        await ws.history(".env")


async def test_backups_are_listed_and_undone_under_allowed_extensions(owner, root):
    limited = owner.with_roots(root, Options(allowed_extensions=[".md", ".gitignore"]))
    await run_shell(limited, "rm notes/todo.md")
    assert (await limited.history()).changes[0].backups[0].count == 1
    await limited.undo()
    assert (root / "notes/todo.md").exists()


async def test_ignored_file_has_history_diff_and_content_by_path(owner, ws, root):
    (edit,) = await run_shell(owner, "echo two > src/run.log")
    (deletion,) = await run_shell(owner, "rm src/run.log")
    page = await ws.history("src/run.log")
    assert [(c.entries[0].action, c.backups) for c in page.changes] == [("deleted", []), ("modified", [])]
    assert "-one\n+two\n" in (await ws.diff(edit.change, path="src/run.log")).patch
    assert (await ws.diff(edit.change, path="src")).patch == ""
    assert await ws.read_bytes("src/run.log", at="start") == b"one\n"
    assert (await ws.read_file("src/run.log", at=edit.change)).content == "two\n"
    with raises_code("unavailable"):
        await ws.read_file("src/run.log", at=deletion.change)
    assert [change.id for change in (await ws.history("src/run.log", text="one")).changes] == [edit.change]
    assert "-one\n" in (await ws.diff(path="src/run.log", of_session=page.changes[0].session)).patch
    write_files(root, {"src/run.log": "three\n"})
    assert "-one\n+three\n" in (await ws.diff(start="start", path="src/run.log")).patch
    assert "-two\n+one\n" in (await ws.diff(start=edit.change, end="start", path="src/run.log")).patch


async def test_range_diff_of_an_ignored_directory_combines_tool_edits_and_commands(owner, ws):
    written = await ws.append_file("notes/todo.md", "tool\n")
    await run_shell(owner, "echo shell >> notes/todo.md; echo new > notes/new.md")
    await ws.checkpoint("end")
    for end in ("end", None):
        diff = await ws.diff(start="start", end=end, path="notes")
        assert [(ws.show(e.path), e.action) for e in diff.entries] == [
            ("notes/new.md", "created"),
            ("notes/todo.md", "modified"),
        ]
        assert " todo\n+tool\n+shell\n" in diff.patch
    assert await ws.read_bytes("notes/todo.md", at=written.change) == b"todo\ntool\n"
    assert await ws.read_bytes("notes/todo.md", at="end") == b"todo\ntool\nshell\n"


async def test_secret_stays_sealed_after_its_denial_is_lifted(owner, root):
    os.symlink(".env", root / "link.log")
    await owner.checkpoint("start")
    (outcome,) = await run_shell(owner, "echo X > .env")
    with raises_code("denied"):
        await owner.diff(outcome.change, path=".env")
    lifted = owner.with_roots(root, Options(deny=["!.env"]))
    await run_shell(lifted, "echo Y > .env; rm link.log")
    for path in (".env", "link.log"):
        with raises_code("denied"):
            await owner.read_bytes(path, at="start")
        with raises_code("unavailable"):
            await lifted.read_bytes(path, at="start")
        assert (await lifted.history(path, text=SECRET_TEXT)).changes == []
        for arguments in ({"change": outcome.change}, {"start": "start"}, {"start": "now", "end": "start"}):
            assert SECRET_TEXT not in (await lifted.diff(path=path, exact=False, **arguments)).patch
    assert [line.text for line in await lifted.blame(".env")] == ["Y"]


async def test_repository_is_one_count_and_its_content_is_never_shown(owner, root):
    run_git(root, "init", "-q")
    await owner.checkpoint("start")
    (outcome,) = await run_shell(owner, "rm -rf .git")
    assert list_backup_lines(owner, await owner.change(outcome.change)) == ["deleted 1 git repository: .git/"]
    assert (await owner.history(".git/HEAD")).changes == []
    assert (await owner.diff(start="start", path=".git")).entries == []
    with raises_code("unavailable"):
        await owner.read_bytes(".git/HEAD", at="start")


async def test_change_that_only_rewrote_a_ref_names_it(owner, ws, root):
    run_git(root, "init", "-q")
    run_git(root, "commit", "-qm", "first", "--allow-empty")
    run_git(root, "branch", "topic")
    await run_shell(owner, "git branch -D topic")
    line = f"  deleted refs/heads/topic in .git at {run_git(root, 'rev-parse', 'HEAD')[:12]}"
    assert (await invoke_tool_text(ws, "history")).splitlines()[1] == line


async def test_root_below_the_anchor_lists_and_restores_its_own_backups(owner, root):
    (outcome,) = await run_shell(owner, "rm .env src/run.log")
    inner = owner.with_roots(root / "src")
    change = (await inner.history()).changes[0]
    assert list_backup_lines(inner, change) == ["deleted 1 ignored path: run.log"]
    assert await list_deleted_paths(inner) == ["run.log"]
    await inner.undo(outcome.change, path="run.log")
    assert (root / "src/run.log").exists()


async def test_deleted_list_omits_what_is_back_moved_or_without_a_backup(owner, ws, root):
    await run_shell(owner, "rm -r notes .env node_modules; mv src lib")
    assert await list_deleted_paths(owner) == [".env", "notes"]
    reply = await invoke_tool_text(ws, "history", deleted=True)
    assert "1 denied path" in reply and ".env" not in reply and "notes/ (ignored, 2 files)" in reply
    (root / "lib/app.py").unlink()  # No scan has seen this yet.
    write_files(root, {".env": "new", "notes/todo.md": "new"})
    assert await list_deleted_paths(owner) == ["lib/app.py", "notes/done.md"]
    assert await list_deleted_paths(owner, "*.md") == ["notes/done.md"]
    page = await owner.list_deleted(limit=1)
    assert [row.change.session for row in page.paths] == ["outside"]
    assert await list_deleted_paths(owner, before=page.before) == ["notes/done.md"]


async def test_undo_of_each_listed_path_restores_the_tree(owner, root):
    before = snapshot_tree(root)
    await run_shell(owner, "rm -r src notes .env")
    for row in (await owner.list_deleted()).paths:
        assert (await owner.undo(row.change.id, path=row.path)).unrestored == []
    assert snapshot_tree(root) == before


async def test_file_deleted_twice_is_listed_with_its_latest_deletion(owner):
    await run_shell(owner, "rm src/app.py src/run.log")
    await run_shell(owner, "echo new | tee src/app.py src/run.log")
    (outcome,) = await run_shell(owner, "rm src/app.py src/run.log")
    assert [row.change.id for row in (await owner.list_deleted()).paths] == [outcome.change] * 2


@pytest.mark.long
async def test_each_printed_command_restores_its_path(owner, root, store, tmp_path):
    write_files(root, {"-it's $(a) [b]*.log": "quoted", "line\nbreak": "versioned"})
    run_git(root, "init", "-q")
    before = snapshot_tree(root)
    await run_shell(owner, "rm -rf src .git .env ./-it* line*")
    listing = run_cli("history", "--deleted", "--json", "-C", root, "--store", store, cwd=tmp_path)
    rows = json.loads(listing.stdout)["deleted"]
    assert [row["tier"] for row in rows] == ["ignored", "sealed", "repository", "versioned", "versioned"]
    script = "\n".join(['txfs() { "$0" -m txfs "$@"; }', *(row["command"] for row in rows)])
    subprocess.run([require_program("bash"), "-ec", script, sys.executable], cwd=tmp_path, check=True)
    assert snapshot_tree(root) == before
    assert await list_deleted_paths(owner) == []


def test_unrestored_lines_survive_truncation():
    entries = [Entry(f"{number}{'x' * 3000}", ABSENT, State(Kind.FILE)) for number in range(100)]
    unrestored = [UnrestoredPath(entry.path, reason) for reason in ("first", "second") for entry in entries]
    text = formatters.format_outcome(str, Outcome(2, entries, reverts=[1], unrestored=unrestored))
    assert len(text) <= MAX_REPLY_CHARS and "characters omitted" in text
    assert "and 99 more (first)." in text and "and 99 more (second)." in text
