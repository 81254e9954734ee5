"""Which version of each file a session has read, and so which deletes and overwrites are `stale`."""

from tests.model import reference
from txfs.core import operations as ops

UNKNOWN = object()
"""The session may have read any version, or none."""


class ReadSet:
    def __init__(self):
        self.contents = {}

    def apply_own_change(self, step):
        """A session's own change renames its read set entries, and updates those that were current."""
        updates = {}
        for effect in step.effects:
            old, new = step.before.get(effect.old_path, (0, None))[1], step.after.get(effect.new_path)
            is_file = bool(new) and isinstance(new[1], bytes)
            if isinstance(old, bytes) and effect.old_path in self.contents:
                updates.setdefault(effect.old_path, None)
                if is_file:
                    content = self.contents[effect.old_path]
                    updates[effect.new_path] = new[1] if content == old else content
            elif is_file:
                updates[effect.new_path] = None
        for path, content in updates.items():
            # A change that recovery finishes does not update the read set.
            if self.contents.get(path) is UNKNOWN:
                continue
            if content is None:
                self.contents.pop(path, None)
            else:
                self.contents[path] = content

    def invalidate(self, paths):
        self.contents |= dict.fromkeys(paths, UNKNOWN)

    def predict_stale(self, tree, operations):
        """Whether the deletes, moves and copies in `operations` must be `stale`, and whether they may be."""
        files = reference.list_files(tree)
        possibly_outdated = {
            path for path in files if self.contents.get(path, tree[path][1]) != tree[path][1]
        }
        outdated = {path for path in possibly_outdated if self.contents[path] is not UNKNOWN}
        must_be_stale, may_be_stale, state, earlier_paths = False, False, tree, []
        for operation in operations:
            paths = reference.resolve_operands(state, operation)
            is_delete = isinstance(operation, ops.Delete)
            if is_delete or (isinstance(operation, ops.Move | ops.Copy) and paths[0] != paths[1]):
                if reference.are_related(paths[-1:], earlier_paths):
                    may_be_stale |= reference.are_related(possibly_outdated, earlier_paths + paths[-1:])
                else:
                    may_be_stale |= any(reference.is_within(path, paths[-1]) for path in possibly_outdated)
                    must_be_stale |= any(reference.is_within(path, paths[-1]) for path in outdated)
            state, earlier_paths = reference.apply_operations(state, [operation]), earlier_paths + paths
        return must_be_stale, may_be_stale
