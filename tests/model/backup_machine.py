"""A state machine for the backup tiers: commands, a user's edits, undo, redo, restore and pruning.

Every written content is unique, so the model can tell which step wrote it.
"""

import asyncio
import itertools
import shutil
from contextlib import ExitStack

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.faults.injector import EIO, Fault
from tests.faults.trial import list_write_changes
from tests.model import reference
from tests.model.machine import faults, numbers, select_by_index, sessions
from tests.model.steps import Step
from tests.support import invoke_tool, snapshot_tree, write_files
from txfs import Options, TxfsError, Workspace
from txfs.core import operations as ops

SECRETS = [".env", "d/tls.key", "out/.env"]
BACKUP_PATHS = [*SECRETS, "x.log", "d/y.log", "out/a", "out/b", "out/s/c"]
FILES = [*BACKUP_PATHS, "a", "d/a"]
DIRECTORIES = ["out", "out/s", "d"]
SEALED_MARKER = "sealed-content"
SMALL_BUDGET_BYTES = 8192

edit_specs = st.one_of(
    st.tuples(st.sampled_from(["write", "write", "delete", "chmod"]), st.sampled_from(FILES)),
    st.tuples(st.just("delete"), st.sampled_from(DIRECTORIES)),
)


def get_unit(path):
    return "out" if reference.is_within(path, "out") else path


def list_destroyed_paths(step):
    """The backup files that `step` modified or deleted."""
    return [path for path in BACKUP_PATHS if step.before.get(path) not in (None, step.after.get(path))]


class BackupMachine(RuleBasedStateMachine):
    def __init__(self, directory, empty_store, event_counts):
        super().__init__()
        self.root, self.store, self.event_counts = directory / "root", directory / "store", event_counts
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(empty_store, self.store)
        self.counter = itertools.count()
        write_files(self.root, {".gitignore": "*.log\nout/\n"})
        for path in FILES:
            self.apply_edit("write", path)
        self.tree, self.steps, self.checkpoints = snapshot_tree(self.root), [], {}
        self.reverted_ids, self.tool_written_paths = set(), set()
        self.pruned_step_count = 0
        """The steps before this index may have lost their backups."""
        self.cleanup = ExitStack()
        self.run = self.cleanup.enter_context(asyncio.Runner()).run
        self.ws = Workspace(self.root, store=self.store)

    @initialize(uses_watchers=st.booleans())
    def start(self, uses_watchers):
        if uses_watchers:
            watchers = self.ws.enable_watchers()
            self.run(watchers.__aenter__())
            self.cleanup.callback(lambda: self.run(watchers.__aexit__(None, None, None)))
        self.create_checkpoint()

    def teardown(self):
        with self.cleanup:
            findings = self.run(self.ws.check()).findings
            self.run(self.ws.close())
        assert findings == []

    @invariant()
    def check_disk_matches_model(self):
        assert snapshot_tree(self.root) == self.tree

    @property
    def changes(self):
        return [step for step in self.steps if step.id]

    def record_step(self, change_id=None, session=None, kind=""):
        self.steps.append(Step(self.tree, snapshot_tree(self.root), change_id, session, kind))
        self.tree = self.steps[-1].after

    # Commands and external edits

    def apply_edit(self, verb, name):
        path = self.root / name
        if verb == "write":
            marker = SEALED_MARKER if name in SECRETS else "content"
            write_files(self.root, {name: f"{marker} {next(self.counter)}\n"})
        elif path.is_dir():
            shutil.rmtree(path)
        elif path.exists():
            path.unlink() if verb == "delete" else path.chmod(path.stat().st_mode ^ 0o100)

    @rule(session=sessions, specs=st.lists(edit_specs, min_size=1, max_size=4))
    def run_command(self, session, specs):
        ws, key = self.ws.as_session(session), str(next(self.counter))
        self.check_reply(self.run(ws.begin_command(key)), is_owner=False)
        for spec in specs:
            self.apply_edit(*spec)
        outcomes = self.run(ws.end_command(key)).outcomes
        self.check_reply(outcomes, is_owner=False)
        self.record_step(outcomes[0].change if outcomes else None, session, "run")
        assert outcomes or not list_destroyed_paths(self.steps[-1]), "history omits the command"

    @rule(spec=edit_specs, scans=st.booleans())
    def edit_externally(self, spec, scans):
        self.apply_edit(*spec)
        self.record_step()
        if scans:
            self.run(self.ws.record())

    @rule(path=st.sampled_from([path for path in BACKUP_PATHS if path not in SECRETS]))
    def write_through_tool(self, path):
        """History then has a version of an ignored file too. No rule undoes it, but a restore reverts it."""
        if path in self.tree:
            content = f"content {next(self.counter)}\n"
            self.run(self.ws.as_session("C").apply([ops.Append(path, content)]))
            self.record_step()
            self.tool_written_paths.add(path)

    @rule()
    def create_checkpoint(self):
        self.run(self.ws.checkpoint(name := f"checkpoint-{next(self.counter)}"))
        self.checkpoints[name] = self.tree

    @precondition(lambda self: len(self.changes) > 1)
    @rule(deletes_checkpoints=st.booleans(), age=st.none() | st.integers(0, 4))
    def prune_backups(self, deletes_checkpoints, age):
        """With `age`, also undo a change, since random undos rarely need a pruned backup."""
        for name in list(self.checkpoints) if deletes_checkpoints else ():
            self.run(self.ws.delete_checkpoint(name))
            del self.checkpoints[name]
        limited_ws = self.ws.with_roots(self.root, Options(max_backup_bytes=SMALL_BUDGET_BYTES))
        self.run(limited_ws.gc())
        self.pruned_step_count = len(self.steps)
        if age is not None:
            self.undo_by_id("A", age, is_owner=True, force=False, fault=None)

    # Undo, redo and restore

    def attempt_revert(self, session, is_owner, call, fault):
        """Check what holds for every undo and restore. Return its outcome and its change, or Nones."""
        ws, outcome, known_ids = self.ws.as_session(session).as_owner(is_owner), None, self.list_change_ids()
        with Fault(*fault or (EIO, float("inf"))) as fault:
            try:
                outcome = self.run(call(ws))
            except TxfsError as error:
                self.check_reply(str(error), is_owner=is_owner)
                assert fault.failed_call or error.code in ("conflict", "nothing_to_undo"), error
        self.event_counts["faults"] += bool(fault.failed_call)
        self.check_reply((outcome, outcome and outcome.contents), is_owner=is_owner)
        new_ids = self.list_change_ids() - known_ids
        change = self.run(self.ws.change(new_ids.pop())) if new_ids else None
        self.record_step(change and change.id, session, change and change.kind)
        step = self.steps[-1]
        assert change or step.before == step.after, "the tree changed without a change"
        for path in set(BACKUP_PATHS) - self.tool_written_paths:
            assert path in step.after or path not in step.before, f"{path} was deleted"
            assert is_owner or path not in SECRETS or step.before.get(path) == step.after.get(path)
        return outcome, change

    def list_change_ids(self):
        return {change.id for change in self.run(list_write_changes(self.ws)) if change.kind != "run"}

    def check_restored_or_reported(self, outcome, path, state, *, is_owner, must_restore):
        if self.tree.get(path) == state:
            self.event_counts["restored secrets" if path in SECRETS else "restored ignored files"] += 1
            return
        is_hidden = path in SECRETS and not is_owner
        assert is_hidden or not must_restore, f"{path} was not restored: {outcome.unrestored}"
        reasons = [
            each.reason
            for each in outcome.unrestored
            if (reference.is_within(path, self.ws.show(each.path)) if each.path else is_hidden)
        ]
        assert reasons, f"{path} was neither restored nor reported: {outcome.unrestored}"
        self.event_counts["pruned backups" if "pruned" in reasons[0] else "reported files"] += 1

    def revert_and_check(self, session, is_owner, call, fault):
        outcome, change = self.attempt_revert(session, is_owner, call, fault)
        *earlier_steps, undo = self.steps
        target_ids = set(outcome.reverts if outcome else change.reverts if change else ())
        targets = [step for step in earlier_steps if step.id in target_ids]
        # Lines are merged in these, which `WorkspaceMachine` checks.
        versioned = {self.ws.show(e.path) for i in target_ids for e in self.run(self.ws.change(i)).entries}
        for path in sorted(set(BACKUP_PATHS) - (versioned & self.tool_written_paths)):
            writers = [step for step in targets if path in list_destroyed_paths(step)]
            if undo.before.get(path) != undo.after.get(path):
                assert undo.after[path] in [step.before[path] for step in writers], f"{path} is wrong"
                assert undo.before.get(path) in [None, *(step.after.get(path) for step in writers)], (
                    f"later content of {path} was overwritten"
                )
            # A repeated undo retries only what the first one skipped.
            if outcome and writers and target_ids.isdisjoint(self.reverted_ids):
                index = self.steps.index(writers[0])
                changed_units = {
                    get_unit(other)
                    for step in earlier_steps[index + 1 :]
                    for other in reference.find_differing_paths(step.before, step.after)
                }
                must_restore = get_unit(path) not in changed_units and index >= self.pruned_step_count
                # A secret that a tool may not restore keeps the other files of its directory as they are.
                must_restore &= is_owner or get_unit(path) != "out"
                self.check_restored_or_reported(
                    outcome, path, writers[0].before[path], is_owner=is_owner, must_restore=must_restore
                )
        if change:
            self.event_counts[change.kind] += 1
            self.reverted_ids = (self.reverted_ids | target_ids) - {
                reverted_id for step in targets for reverted_id in self.run(self.ws.change(step.id)).reverts
            }

    @precondition(lambda self: self.changes)
    @rule(session=sessions, age=st.integers(0, 4), is_owner=st.booleans(), force=st.booleans(), fault=faults)
    def undo_by_id(self, session, age, is_owner, force, fault):
        change_id = select_by_index(self.changes[::-1], age).id
        self.revert_and_check(
            session, is_owner, lambda ws: ws.undo(change_id, force=force, with_diff=True), fault
        )

    @precondition(lambda self: self.changes)
    @rule(steps=st.integers(1, 3), is_owner=st.booleans(), redoes=st.booleans())
    def undo(self, steps, is_owner, redoes):
        session = self.changes[-1].session
        self.revert_and_check(session, is_owner, lambda ws: ws.undo(steps=steps, with_diff=True), None)
        if redoes:
            self.redo(session, is_owner, None)

    @precondition(lambda self: any(step.kind == "undo" for step in self.steps))
    @rule(session=sessions, is_owner=st.booleans(), fault=faults)
    def redo(self, session, is_owner, fault):
        self.revert_and_check(session, is_owner, lambda ws: ws.redo(with_diff=True), fault)

    @precondition(lambda self: self.checkpoints)
    @rule(
        session=sessions,
        index=numbers,
        named_path=st.none() | st.sampled_from([*BACKUP_PATHS, "out"]),
        is_owner=st.booleans(),
        fault=faults,
    )
    def restore(self, session, index, named_path, is_owner, fault):
        """A named checkpoint is never pruned, and only a named path is overwritten."""
        name = select_by_index(list(self.checkpoints), index)
        expected, is_owner = self.checkpoints[name], is_owner or named_path in SECRETS
        if named_path not in expected:
            named_path = None
        outcome, change = self.attempt_revert(
            session,
            is_owner,
            lambda ws: ws.restore(name, path=named_path, confirm=True, force=True, with_diff=True),
            fault,
        )
        step = self.steps[-1]
        self.event_counts["restore"] += bool(change)
        for path in BACKUP_PATHS:
            is_selected = path in expected and (not named_path or reference.is_within(path, named_path))
            if path in self.tool_written_paths and path not in expected:
                continue  # Versioned history decides whether it is deleted.
            if step.before.get(path) != step.after.get(path):
                assert is_selected and step.after.get(path) == expected[path], f"{path} is wrong"
                may_overwrite = named_path or path in self.tool_written_paths
                assert may_overwrite or path not in step.before, f"{path} was overwritten"
            if outcome and is_selected:
                must_restore = path not in step.before or path == named_path
                self.check_restored_or_reported(
                    outcome, path, expected[path], is_owner=is_owner, must_restore=must_restore
                )

    # Replies

    def check_reply(self, reply, *, is_owner):
        text = repr(reply)
        assert SEALED_MARKER not in text
        assert is_owner or not any(name in text for name in (".env", "tls.key")), "a secret is named"

    @precondition(lambda self: self.changes)
    @rule(index=numbers, path=st.sampled_from([".", "out", "d", *SECRETS]), is_owner=st.booleans())
    def read_through_tools(self, index, path, is_owner):
        change_id, ws = select_by_index(self.changes, index).id, self.ws.as_owner(is_owner)
        for name, arguments in [
            ("history", {"path": path}),
            ("diff", {"path": path, "change": change_id}),
            ("read_file", {"path": path, "at": str(change_id)}),
            ("status", {}),
        ]:
            result = self.run(invoke_tool(ws, name, **arguments))
            assert "[invalid]" not in result.blocks[0], result
            # An error repeats the path that the caller gave.
            self.check_reply(result, is_owner=is_owner or path in SECRETS)
        self.event_counts["tool reads"] += 1
