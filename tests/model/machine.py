"""A state machine that compares txfs with a model, under several sessions, external edits and crashes.

Every written line is unique, so the model can check which changes an undo preserved without merging.
"""

import asyncio
import itertools
import os
import shutil
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.faults.filesystems import FILESYSTEMS, MOUNT_POINT_NAME
from tests.faults.injector import EIO, ENOSPC, KILL, Fault
from tests.faults.trial import list_write_changes
from tests.model import reference
from tests.model.read_set import ReadSet
from tests.model.steps import Effect, Step, check_merged_undo, get_paths, list_active_effects, predict_undo
from tests.support import snapshot_tree, write_files
from txfs import TxfsError, Workspace
from txfs.core import operations as ops
from txfs.core.model import REVERTING_KINDS
from txfs.core.options import Options

PATHS = ["a", "b", "d", "e", "d/a", "d/b", "d/s", "d/s/a", "e/a", "e/s/a"]
PATHS += [f"{MOUNT_POINT_NAME}/a", f"{MOUNT_POINT_NAME}/d"]
SYMLINKS = {"d/link": "nowhere", "link": "d/a"}
DELTA_PADDING = "-" * 1024 + "\n"
"""Makes a file large enough to be stored as a delta, which pruning must keep together with its base."""

sessions = st.sampled_from("AB")
numbers = st.integers(0, 23)
paths = st.sampled_from(PATHS)
verbs = st.sampled_from(["edit", "insert", "cut", "append", "write", "move", "copy", "delete", "mkdir"])
operation_specs = st.tuples(verbs, numbers, paths, numbers)
faults = st.one_of(st.none(), st.tuples(st.sampled_from([KILL, EIO, ENOSPC]), st.integers(0, 30)))


def select_by_index(choices, number, default=None):
    return choices[number % len(choices)] if choices else default


def get_contents(*trees):
    return {data for state in trees for _, data in state.values() if data is not None}


@dataclass
class ModelTransaction:
    id: str
    first_step_index: int
    operations: list = field(default_factory=list)


class WorkspaceMachine(RuleBasedStateMachine):
    def __init__(self, directory, empty_store, event_counts):
        super().__init__()
        self.root, self.store, self.event_counts = directory / "root", directory / "store", event_counts
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(empty_store, self.store)
        self.counter = itertools.count()
        write_files(
            self.root, {name: self.generate_text(4) for name in ("a", "d/a")} | {f"{MOUNT_POINT_NAME}/": ""}
        )
        (self.root / "a").chmod(0o755)
        write_files(self.root, {"d/s/a": self.generate_text(2) + DELTA_PADDING + self.generate_text(2)})
        for name, target in SYMLINKS.items():
            (self.root / name).symlink_to(target)
        self.tree, self.steps, self.checkpoints, self.transactions = snapshot_tree(self.root), [], {}, {}
        self.seen_contents = defaultdict(set)
        """The contents that each session has read or written."""
        self.read_sets, self.turns = defaultdict(ReadSet), {}
        self.options = Options()
        self.prunable = set()
        """The contents that the manual allows the store to have pruned."""
        self.cleanup = ExitStack()
        self.run = self.cleanup.enter_context(asyncio.Runner()).run
        self.ws = Workspace(self.root, store=self.store)

    @initialize(name=st.sampled_from(list(FILESYSTEMS)))
    def choose_filesystem(self, name):
        self.cleanup.enter_context(FILESYSTEMS[name])

    def teardown(self):
        with self.cleanup:
            findings = self.run(self.ws.check()).findings
            self.run(self.ws.close())
        assert findings == []

    @invariant()
    def check_disk_matches_model(self):
        assert snapshot_tree(self.root) == self.tree

    def generate_text(self, lines=1):
        return "".join(f"<{next(self.counter)}>\n" for _ in range(lines))

    def passes_through_symlink(self, path):
        return any(reference.is_within(path, symlink) for symlink in reference.list_symlinks(self.tree))

    def select_existing_path(self, state, number):
        return select_by_index([p for p in sorted(state) if p != MOUNT_POINT_NAME], number, "a")

    def build_operation(self, state, verb, index, path, detail):
        """Build an operation that usually succeeds in `state`."""
        file, existing_path = (
            select_by_index(reference.list_files(state), index, path),
            self.select_existing_path(state, index),
        )
        if verb in ("edit", "insert", "cut"):
            content = state[file][1] if file in reference.list_files(state) else b""
            line = select_by_index(content.decode().splitlines(True), detail, "absent")
            new = {"edit": self.generate_text(), "insert": line + self.generate_text(), "cut": ""}[verb]
            return ops.Edit(file, [ops.Replace(line, new)])
        return {
            "append": ops.Append(file if detail % 4 else path, self.generate_text()),
            "write": ops.Write(path, self.generate_text(detail % 4).encode(), overwrite=True),
            "move": ops.Move(existing_path, path, overwrite=detail % 4 != 1),
            "copy": ops.Copy(existing_path, path, overwrite=detail % 4 != 1),
            "delete": ops.Delete(existing_path, confirm=True, recursive=True),
            "mkdir": ops.MakeDirectory(path),
        }[verb]

    def build_operations(self, specs):
        """Return the operations and the resulting tree, which is None if they must be refused."""
        state, operations = self.tree, []
        for spec in specs:
            operations.append(self.build_operation(state, *spec))
            try:
                state = reference.apply_operations(state, operations[-1:])
            except reference.RefusedError:
                return operations, None
        return operations, state

    @property
    def is_store_limited(self):
        return self.options.max_store_bytes != Options.max_store_bytes

    @property
    def changes(self):
        return [step for step in self.steps if step.id]

    def attempt_call(self, session, call, fault=None):
        """Return the resulting change, or None and the reason: an error code, or "fault"."""
        outcome = error_code = None
        with Fault(*fault or (EIO, float("inf"))) as fault:
            try:
                outcome = self.run(call(self.ws.as_session(session)))
            except TxfsError as error:
                error_code = error.code
        if fault.killed:
            self.restart()
        recorded = self.run(list_write_changes(self.ws))[::-1]
        assert [change.id for change in recorded[: len(self.changes)]] == [step.id for step in self.changes]
        change, *extra_changes = recorded[len(self.changes) :] or [None]
        assert not extra_changes
        if not fault.killed and error_code != "incomplete":
            assert (change and change.id) == (outcome and outcome.change), "history differs from the reply"
        if fault.killed or (fault.failed_call and error_code in ("io", "incomplete")):
            self.event_counts["faults"] += 1
            error_code = "fault"
        assert error_code not in ("io", "incomplete", "locked")
        if not change:
            self.allow_pruning()
            return None, error_code
        change = self.run(self.ws.change(change.id))
        if fault.failed_call:
            paths = {self.ws.show(path) for entry in change.entries for path in entry.paths}
            self.read_sets[session].invalidate(paths)
        return change, None

    def record_step(self, change, after, reverts=()):
        step = Step(self.tree, after, change.id, change.session, change.kind, self.turns.get(change.session))
        for entry in change.entries:
            old_path, new_path = self.ws.show(entry.old_path), self.ws.show(entry.path)
            effect = Effect(
                step,
                entry.file,
                old_path if entry.before.exists else None,
                new_path if entry.after.exists else None,
                {old_path, new_path},
                entry.carried,
                [target for target in reverts if target.file_id == entry.file],
            )
            effect.set_undone(False)
            step.effects.append(effect)
            old, new = self.tree.get(old_path), after.get(new_path)
            if new and (not old or old[1] in self.seen_contents[change.session]):
                self.seen_contents[change.session].add(new[1])
        assert get_paths(step.effects) >= reference.find_differing_paths(self.tree, after), (
            "history omits a modified path"
        )
        assert all(target.undone for target in reverts), "the undo has no entry for one of its targets"
        self.steps.append(step)
        self.event_counts[change.kind] += 1
        self.read_sets[change.session].apply_own_change(step)
        self.tree = after
        self.prunable -= self.get_saved_contents(step)
        self.allow_pruning()

    def get_saved_contents(self, step):
        """The contents that `step` replaced or wrote. A move saves no content."""
        effects = [effect for effect in step.effects if not effect.is_move]
        states = [(step.before.get(e.old_path), step.after.get(e.new_path)) for e in effects]
        return {state[1] for old, new in states if old != new for state in (old, new) if state}

    def allow_pruning(self):
        """With a small `max_store_bytes`, any write may prune all but checkpoints and the latest change."""
        if not self.is_store_limited:
            return
        protected, latest = get_contents(*self.checkpoints.values()), self.changes[-1]
        if self.run(self.ws.history(limit=1)).changes[0].id == latest.id:
            protected |= self.get_saved_contents(latest)
        self.prunable |= get_contents(self.tree, *(step.before for step in self.steps)) - protected

    def check_result(self, change, error_code, after, allowed_error_codes=()):
        if after is None:
            assert error_code, "it should have been refused"
        elif change:
            self.record_step(change, after)
        else:
            assert error_code in ("fault", *allowed_error_codes) or (
                error_code is None and after == self.tree
            ), error_code

    # Session operations

    @rule(session=sessions, specs=st.lists(operation_specs, min_size=1, max_size=4), fault=faults)
    def apply_batch(self, session, specs, fault):
        self.apply_and_check(session, *self.build_operations(specs), fault)

    def apply_and_check(self, session, operations, after, fault):
        read_set, before = self.read_sets[session], self.tree
        must_be_stale, may_be_stale = read_set.predict_stale(before, operations) if after else (False, False)
        may_be_stale |= any(isinstance(operation, ops.Write) for operation in operations)
        self.seen_contents[session].update(
            state[1] for state in (after or {}).values() if state not in before.values()
        )
        change, error_code = self.attempt_call(session, lambda ws: ws.apply(operations), fault)
        if must_be_stale:
            assert error_code in ("stale", "fault"), (
                "it removed a file that had changed since the session read it"
            )
            self.event_counts["stale removals"] += 1
        self.check_result(change, error_code, after, ["stale"] * may_be_stale)
        if after and error_code in (None, "fault"):
            self.record_supplied_content(session, before, operations, is_certain=not fault)

    def record_supplied_content(self, session, before, operations, *, is_certain):
        """A full write counts as a read. The model tracks that exactly only for a single operation."""
        read_set, state, paths = self.read_sets[session], before, []
        if not any(isinstance(operation, ops.Write | ops.Append) for operation in operations):
            return
        for operation in operations:
            paths += reference.resolve_operands(state, operation)
            state = reference.apply_operations(state, [operation])
        if len(operations) > 1 or not is_certain:
            read_set.invalidate(
                path for path in reference.list_files(state) if reference.are_related([path], paths)
            )
        elif isinstance(operations[0], ops.Write) or paths[0] not in before:
            read_set.contents[paths[0]] = state[paths[0]][1]

    @precondition(lambda self: reference.list_symlinks(self.tree))
    @rule(
        session=sessions,
        verb=st.sampled_from(["write", "append", "move", "delete"]),
        index=numbers,
        destination=paths,
        fault=faults,
    )
    def use_symlink(self, session, verb, index, destination, fault):
        symlink, after = select_by_index(reference.list_symlinks(self.tree), index), None
        operation = {
            "write": ops.Write(symlink, self.generate_text(2).encode(), overwrite=True),
            "append": ops.Append(symlink, self.generate_text()),
            "move": ops.Move(symlink, destination, overwrite=True),
            "delete": ops.Delete(symlink, confirm=True),
        }[verb]
        with suppress(reference.RefusedError):
            after = reference.apply_operations(self.tree, [operation])
            self.event_counts["symlink operations"] += 1
        self.apply_and_check(session, [operation], after, fault)

    @rule(session=sessions, spec=operation_specs)
    def apply_single(self, session, spec):
        self.apply_batch(session, [spec], None)

    @rule(session=sessions, index=numbers, line=numbers, verb=st.sampled_from(["edit", "insert", "cut"]))
    def edit_line(self, session, index, line, verb):
        self.apply_batch(session, [(verb, index % 2, "a", line)], None)

    @rule(session=sessions, index=numbers)
    def read_file(self, session, index):
        if path := select_by_index(reference.list_files(self.tree), index):
            assert (
                self.run(self.ws.as_session(session).read_file(path)).content.encode() == self.tree[path][1]
            )
            self.seen_contents[session].add(self.tree[path][1])
            self.read_sets[session].contents[path] = self.tree[path][1]

    @precondition(lambda self: reference.list_files(self.tree))
    @rule(session=sessions, index=numbers, rereads=st.booleans(), deletes_parent=st.booleans())
    def delete_after_external_edit(self, session, index, rereads, deletes_parent):
        path = select_by_index(reference.list_files(self.tree), index)
        self.read_file(session, index)
        self.modify_externally(
            reference.apply_operations(self.tree, [ops.Append(path, self.generate_text())])
        )
        if rereads:
            self.read_file(session, index)
        if deletes_parent and os.path.dirname(path) not in ("", MOUNT_POINT_NAME):
            path = os.path.dirname(path)
        operations = [ops.Delete(path, confirm=True, recursive=True)]
        self.apply_and_check(session, operations, reference.apply_operations(self.tree, operations), None)

    @rule(session=sessions, index=numbers, reads_first=st.booleans())
    def overwrite_file(self, session, index, reads_first):
        if not (path := select_by_index(reference.list_files(self.tree), index)):
            return
        if reads_first:
            self.read_file(session, index)
        old, write = self.tree[path][1], ops.Write(path, self.generate_text(3).encode())
        change, error_code = self.attempt_call(session, lambda ws: ws.apply([write]))
        assert error_code or not old or old in self.seen_contents[session], (
            "it replaced what it had never seen"
        )
        self.seen_contents[session].add(write.content)
        allowed_error_codes = () if reads_first else ("stale", "needs_confirm")
        self.check_result(
            change, error_code, reference.apply_operations(self.tree, [write]), allowed_error_codes
        )
        if change:
            self.read_sets[session].contents[path] = write.content

    @rule(session=sessions, spec=operation_specs)
    def stage_operation(self, session, spec):
        ws = self.ws.as_session(session)
        if session not in self.transactions:
            self.transactions[session] = ModelTransaction(self.run(ws.begin()), len(self.steps))
        transaction = self.transactions[session]
        with suppress(reference.RefusedError):
            operation = self.build_operation(
                state := reference.apply_operations(self.tree, transaction.operations), *spec
            )
            self.seen_contents[session].update(
                data for _, data in reference.apply_operations(state, [operation]).values()
            )
            change, error_code = self.attempt_call(
                session, lambda ws: ws.apply([operation], transaction=transaction.id)
            )
            assert not change
            assert error_code in (None, "stale") or self.steps[transaction.first_step_index :]
            transaction.operations += [] if error_code else [operation]

    @precondition(lambda self: self.transactions)
    @rule(index=numbers, fault=faults)
    def commit_transaction(self, index, fault):
        """The staged operations apply as one batch at commit time, or not at all."""
        session = select_by_index(sorted(self.transactions), index)
        transaction, after = self.transactions[session], None
        with suppress(reference.RefusedError):
            after = reference.apply_operations(self.tree, transaction.operations)
        change, error_code = self.attempt_call(session, lambda ws: ws.commit(transaction.id), fault)
        self.check_result(
            change, error_code, after, ["stale"] if self.steps[transaction.first_step_index :] else []
        )
        if error_code in (None, "fault"):
            self.read_sets[session].invalidate(reference.list_files(self.tree))
        if error_code == "fault":
            return
        if error_code:
            self.run(self.ws.rollback(transaction.id))
        del self.transactions[session]

    # Undo and restore

    def revert_and_check(self, session, targets, call, fault, *, force=False):
        """`targets` are effects, oldest first. Return the change, if one was made."""
        prunable = set(self.prunable)
        change, error_code = self.attempt_call(session, call, fault)
        if error_code == "fault":
            return None
        if not targets:
            assert error_code == "nothing_to_undo", error_code
            return None
        moves = {(target.step, target.new_path) for target in targets if target.is_move}
        carried = [target for target in targets if target.is_move and target.carried]
        if any((target.step, os.path.dirname(target.new_path)) not in moves for target in carried):
            assert error_code == "invalid", "it separated a file from the directory that it moved with"
            return None
        expected = predict_undo(self.steps, self.tree, targets)
        if error_code == "unavailable" and self.may_need_pruned_content(targets, expected, prunable):
            self.event_counts["undos of pruned content"] += 1
            return None
        if not change:
            # A move saves no content, so force cannot restore a file that was deleted externally.
            assert error_code == ("unavailable" if force else "conflict") and not expected, error_code
            self.event_counts["conflicts"] += 1
            return None
        assert sorted(change.reverts) == sorted({target.step.id for target in targets})
        actual = snapshot_tree(self.root)
        if expected:
            assert actual == expected
        elif not force:
            check_merged_undo(self.steps, self.tree, targets, actual)
            self.event_counts["merged undos"] += 1
        self.record_step(change, actual, targets)
        return change

    def may_need_pruned_content(self, targets, expected, prunable):
        """A merge reads the versions in between. An exact undo needs only the content that it writes."""
        if not expected:
            return bool(prunable)
        oldest = {target.file_id: target for target in reversed(targets)}
        newest = {target.file_id: target for target in targets}
        for file_id, first in oldest.items():
            old, current = first.step.before.get(first.old_path), self.tree.get(newest[file_id].new_path)
            if old and old[1] in prunable and not (current and current[1] == old[1]):
                return True
        return False

    def list_active_steps(self, session):
        return [step for step in self.changes if step.session == session and step.active_effects]

    def list_undoable_steps(self, session):
        return [step for step in self.list_active_steps(session) if step.kind not in REVERTING_KINDS]

    @precondition(lambda self: self.changes)
    @rule(session=sessions, age=st.integers(0, 5), force=st.booleans(), fault=faults)
    def undo_by_id(self, session, age, force, fault):
        step = select_by_index(self.changes[::-1], age)
        self.revert_and_check(
            session, step.active_effects, lambda ws: ws.undo(step.id, force=force), fault, force=force
        )

    @precondition(lambda self: self.changes)
    @rule(session=sessions, steps=st.integers(1, 4), fault=faults)
    def undo(self, session, steps, fault):
        targets = list_active_effects(self.list_undoable_steps(session)[-steps:])
        self.revert_and_check(session, targets, lambda ws: ws.undo(steps=steps), fault)

    @rule(index=numbers, line=numbers)
    def undo_after_overlapping_edit(self, index, line):
        """Random edits rarely modify the same line, so this rule makes conflicts frequent."""
        self.edit_line("A", index, line, "edit")
        self.edit_line("B", index, line, "edit")
        self.undo("A", 1, None)

    @precondition(lambda self: any(step.kind == "undo" for step in self.steps))
    @rule(session=sessions, steps=st.integers(1, 2), fault=faults)
    def redo(self, session, steps, fault):
        undos = [step for step in self.list_active_steps(session) if step.kind == "undo"]
        self.revert_and_check(
            session, list_active_effects(undos[-steps:]), lambda ws: ws.redo(steps=steps), fault
        )

    @precondition(lambda self: self.changes)
    @rule(session=sessions, index=numbers, age=st.none() | st.integers(0, 2), fault=faults)
    def undo_by_path(self, session, index, age, fault):
        """The part of one change under a path: the change `age` steps back, or else the session's latest."""
        step = select_by_index(self.changes[::-1], age or 0)
        # The destination of a later move must select the file's earlier changes too.
        moves = [move for move in self.changes if any(effect.is_move for effect in move.effects)]
        path_source = moves[-1] if moves and index % 2 else step
        path = select_by_index(sorted(get_paths(path_source.effects)), index // 2)
        if self.passes_through_symlink(path):
            return
        file_id, change_id = self.find_file_id(path), None if age is None else step.id
        targets = []
        for candidate in [step] if change_id else self.list_undoable_steps(session):
            targets = [
                effect
                for effect in candidate.active_effects
                if effect.file_id == file_id
                or any(reference.is_within(other, path) for other in effect.paths)
            ] or targets
        if self.revert_and_check(session, targets, lambda ws: ws.undo(change_id, path=path), fault):
            self.event_counts["undos by path"] += 1

    def find_file_id(self, path):
        """The file that history last saw at `path`, which a `path` argument follows through moves."""
        if path in self.tree and self.tree[path][1] is None:
            return None
        for change in self.run(self.ws.history(limit=None)).changes:
            entries = [e for e in self.run(self.ws.change(change.id)).entries if e.action != "unchanged"]
            for entry in sorted(entries, key=lambda e: (self.ws.show(e.path) != path, not e.after.exists)):
                if path in map(self.ws.show, entry.paths):
                    return None if entry.is_directory else entry.file
        return None

    @rule(session=sessions, specs=st.lists(operation_specs, max_size=2))
    def start_turn(self, session, specs):
        self.turns[session] = self.run(self.ws.as_session(session).begin_turn("prompt"))
        for spec in specs:
            self.apply_single(session, spec)

    @precondition(lambda self: any(step.turn for step in self.steps))
    @rule(session=sessions, age=st.none() | st.integers(0, 2), fault=faults)
    def undo_by_turn(self, session, age, fault):
        """Any session's turn by its id, or else the turn of this session's latest change."""
        if age is None:
            turn = next((step.turn for step in self.list_undoable_steps(session)[::-1]), None)
        else:
            turn = select_by_index([step.turn for step in self.changes[::-1] if step.turn], age)
        steps = [step for step in self.changes if turn and step.turn == turn]
        targets = list_active_effects(step for step in steps if step.kind not in REVERTING_KINDS)
        if self.revert_and_check(session, targets, lambda ws: ws.undo(turn=age is None or turn), fault):
            self.event_counts["undos by turn"] += 1

    @precondition(lambda self: self.changes)
    @rule(session=sessions, author=st.none() | sessions, fault=faults)
    def undo_by_session(self, session, author, fault):
        """A session's work includes its undos of other sessions' changes."""
        if author and not any(step.session == author for step in self.steps):
            return
        steps = [
            step for step in self.list_active_steps(author or session) if not step.reverts_only_own_session
        ]
        if self.revert_and_check(
            session, list_active_effects(steps), lambda ws: ws.undo(all=True, of_session=author), fault
        ):
            self.event_counts["undos by session"] += 1

    @precondition(lambda self: self.changes)
    @rule(index=numbers)
    def read_at_revision(self, index):
        step = select_by_index(self.changes, index)
        for path in reference.find_differing_paths(step.before, step.after) & set(
            reference.list_files(step.after)
        ):
            # A file that only moves is not read.
            if step.after[path] not in step.before.values() and step.after[path][1] not in self.prunable:
                assert self.run(self.ws.read_bytes(path, at=step.id)) == step.after[path][1]

    @rule()
    def create_checkpoint(self):
        self.run(self.ws.checkpoint(name := f"checkpoint-{next(self.counter)}"))
        self.checkpoints[name] = self.tree
        self.allow_pruning()

    @precondition(lambda self: self.checkpoints and self.is_store_limited)
    @rule(index=numbers)
    def delete_checkpoint(self, index):
        self.run(self.ws.delete_checkpoint(name := select_by_index(list(self.checkpoints), index)))
        del self.checkpoints[name]
        self.allow_pruning()

    @precondition(lambda self: self.checkpoints)
    @rule(session=sessions, index=numbers, force=st.booleans(), fault=faults)
    def restore(self, session, index, force, fault):
        name = select_by_index(list(self.checkpoints), index)
        result = self.attempt_call(session, lambda ws: ws.restore(name, confirm=True, force=force), fault)
        self.check_result(*result, self.checkpoints[name], [] if force else ["conflict"])

    @rule()
    def scan_tree(self):
        self.run(self.ws.record())
        self.allow_pruning()

    @rule()
    def gc(self):
        """Under the default `max_store_bytes`, it may remove nothing that history refers to."""
        self.event_counts["pruned versions"] += self.run(self.ws.gc()).versions
        self.allow_pruning()

    @precondition(lambda self: len(self.changes) > 1)
    @rule(max_store_bytes=st.sampled_from([1, 400]), runs_gc=st.booleans())
    def limit_store(self, max_store_bytes, runs_gc):
        """The limit lasts for the rest of the run. Without `runs_gc`, the next write prunes."""
        self.options = Options(max_store_bytes=max_store_bytes)
        self.restart()
        if runs_gc:
            self.gc()

    @rule()
    def restart(self):
        self.run(self.ws.close())
        self.ws = Workspace(self.root, store=self.store, options=self.options)

    # External edits

    def modify_externally(self, after):
        changed = reference.find_differing_paths(self.tree, after)
        for name in sorted(changed & self.tree.keys(), reverse=True):
            (self.root / name).rmdir() if self.tree[name][1] is None else (self.root / name).unlink()
        for name in sorted(changed & after.keys()):
            mode, data = after[name]
            if mode == "link":
                (self.root / name).symlink_to(data)
                continue
            write_files(self.root, {name + "/" * (data is None): data})
            (self.root / name).chmod(mode)
        step = Step(self.tree, after)
        step.effects = [Effect(step, None, path, path, {path}) for path in sorted(changed)]
        self.steps.append(step)
        self.tree = after
        self.event_counts["external edits"] += 1

    @rule(spec=operation_specs)
    def edit_externally(self, spec):
        if after := self.build_operations([spec])[1]:
            self.modify_externally(after)

    @rule(index=numbers, path=paths, target_index=numbers, retargets=st.booleans())
    def symlink_externally(self, index, path, target_index, retargets):
        """Simulate `ln -sfn`: replace `path` with a symlink."""
        path = select_by_index(reference.list_symlinks(self.tree), index, path) if retargets else path
        target = os.path.relpath(select_by_index(PATHS, target_index), os.path.dirname(path) or ".")
        after = {other: state for other, state in self.tree.items() if not reference.is_within(other, path)}
        with suppress(reference.RefusedError):
            self.modify_externally(reference.add_parent_directories(after | {path: ("link", target)}))

    @rule(index=numbers, mode=st.sampled_from([0o600, 0o644, 0o755]))
    def chmod_externally(self, index, mode):
        if path := select_by_index(reference.list_files(self.tree), index):
            self.modify_externally(self.tree | {path: (mode, self.tree[path][1])})

    @precondition(lambda self: self.steps)
    @rule(age=st.integers(0, 5))
    def revert_externally(self, age):
        """Simulate `git checkout`."""
        self.modify_externally(select_by_index(self.steps[::-1], age).before)
