"""The model's change log, and what an undo of part of it must do to the tree."""

from dataclasses import dataclass, field

from tests.model import reference


@dataclass(eq=False)
class Effect:
    """The effect of one step on one file, symlink or directory."""

    step: "Step" = field(repr=False)
    file_id: int | None
    old_path: str | None
    """None if the step created it."""
    new_path: str | None
    """None if the step deleted it."""
    paths: set
    carried: bool = False
    reverts: list = field(default_factory=list)
    undone: bool = False

    @property
    def is_move(self):
        return len(self.paths) > 1

    def set_undone(self, undone):
        self.undone = undone
        for effect in self.reverts:
            effect.set_undone(not undone)


@dataclass(eq=False)
class Step:
    """A change to the tree. One made outside txfs has no `id`."""

    before: dict
    after: dict
    id: int | None = None
    session: str | None = None
    kind: str = ""
    turn: int | None = None
    effects: list = field(default_factory=list)

    @property
    def active_effects(self):
        return [effect for effect in self.effects if not effect.undone]

    @property
    def reverts_only_own_session(self):
        sessions = {target.step.session for effect in self.effects for target in effect.reverts}
        return sessions == {self.session}


def get_paths(effects):
    return {path for effect in effects for path in effect.paths}


def list_active_effects(steps):
    return [effect for step in steps for effect in step.active_effects]


def predict_undo(steps, tree, targets):
    """Return `tree` with the effects `targets` (oldest first) reverted, or None if others overlap them."""
    earlier, expected = [], dict(tree)
    for step in steps[steps.index(targets[0].step) :]:
        reverted = [effect for effect in step.effects if effect in targets]
        kept = [effect for effect in step.effects if effect not in targets]
        if _overlaps(earlier, kept) or _overlaps(reverted, _without_parent_directories(kept, reverted)):
            return None
        earlier += reverted
    for step in reversed(dict.fromkeys(effect.step for effect in targets)):
        paths = get_paths(effect for effect in targets if effect.step is step)
        expected = {path: state for path, state in expected.items() if path not in paths}
        expected |= {path: state for path, state in step.before.items() if path in paths}
    return reference.add_parent_directories(expected)


def _overlaps(effects, others):
    shares_file = {effect.file_id for effect in effects} & {other.file_id for other in others}
    return bool(shares_file) or reference.are_related(get_paths(effects), get_paths(others))


def _without_parent_directories(kept, reverted):
    """A directory that a step created or deleted does not block the undo of a path inside it."""

    def is_parent(effect):
        path, step = min(effect.paths), effect.step
        is_directory = all(
            tree.get(path, reference.DIRECTORY)[1] is None for tree in (step.before, step.after)
        )
        is_inside = any(reference.is_within(path, other) for other in get_paths(reverted))
        return is_directory and not effect.is_move and not is_inside

    return [effect for effect in kept if not is_parent(effect)]


def _get_changed_lines(effects):
    """The lines that `effects` added to a path, and those that they removed from one."""
    added, removed = set(), set()
    for effect in effects:
        before = reference.count_lines(effect.step.before, [effect.old_path])
        after = reference.count_lines(effect.step.after, [effect.new_path])
        added |= set(after if effect.is_move else after - before)
        removed |= set(before if effect.is_move else before - after)
    return added, removed


def check_merged_undo(steps, tree, targets, actual):
    """Assert that `actual` is `tree` with only the lines and symlinks of `targets` reverted."""
    added, removed = _get_changed_lines(targets)
    old_lines, new_lines = reference.count_lines(tree), reference.count_lines(actual)
    assert set(old_lines - new_lines) <= added, "the undo removed a line that its targets did not add"
    assert set(new_lines - old_lines) <= removed, "the undo added a line that its targets did not remove"
    later_steps = steps[steps.index(targets[0].step) :]
    others = [effect for step in later_steps for effect in step.effects if effect not in targets]
    expected = (
        (removed & set(reference.count_lines(targets[0].step.before))) - added - _get_changed_lines(others)[1]
    )
    assert expected <= set(new_lines), "the undo did not restore a line that its targets removed"
