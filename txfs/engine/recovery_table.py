"""The recovery decision table: pure functions from the state on disk to an action. No I/O.

Content cannot distinguish a lost write from the user's own `git checkout`, and after an exchange the
scratch path holds the old file. So the status of each step is derived from inode locations.
"""

from collections.abc import Collection
from enum import Enum, auto

from txfs.engine.journal import JournalStep, StepAction
from txfs.fs.stat import FileStat


class StepStatus(Enum):
    """The status of one journal step, as determined from the disk."""

    PENDING = auto()
    """The inode is still at the step's source."""
    APPLIED = auto()
    LOST = auto()
    """The inode is missing, and the user path is unchanged."""
    SUPERSEDED = auto()
    """The inode is missing, and the user path has been modified since."""


class RecoveryAction(Enum):
    """The action that recovery applies to a prepared change."""

    ROLL_BACK = auto()
    ROLL_FORWARD = auto()
    """Apply the remaining steps, or roll back if one cannot be applied."""
    FINALIZE = auto()
    """Record the change in history without any further rename."""


def get_step_status(step: JournalStep, source: FileStat, target: FileStat) -> StepStatus:
    """Return the status of `step`, given the current stats of its two paths."""
    if step.action is StepAction.SET_MODE:
        statuses = {step.source_identity.mode: StepStatus.PENDING, step.mode: StepStatus.APPLIED}
        status = statuses.get(source.state.mode) if step.source_identity.matches(source) else None
        return status or StepStatus.SUPERSEDED
    if step.action is StepAction.DISCARD and target.state.exists:
        return StepStatus.APPLIED
    if step.source_identity.matches(source):
        return StepStatus.PENDING
    match step.action:
        case StepAction.DISCARD | StepAction.REMOVE_DIRECTORY:
            return StepStatus.SUPERSEDED if source.state.exists else StepStatus.APPLIED
        case StepAction.MOVE_TO_SCRATCH:
            return StepStatus.APPLIED if target.state.exists else StepStatus.SUPERSEDED
    if step.source_identity.matches(target) or (step.action is StepAction.SWAP and source.state.exists):
        return StepStatus.APPLIED
    if step.displaced_identity:
        return StepStatus.LOST if step.displaced_identity.matches(target) else StepStatus.SUPERSEDED
    return StepStatus.SUPERSEDED if target.state.exists else StepStatus.LOST


def choose_recovery_action(statuses: Collection[StepStatus]) -> RecoveryAction:
    """Return the action for a prepared change, given the statuses of all its steps.

    | PENDING | APPLIED | SUPERSEDED | action       | reason                                          |
    | yes     | yes     |            | ROLL_FORWARD | the change is partly visible                    |
    | yes     | no      |            | ROLL_BACK    | nothing was renamed                             |
    | no      | yes     |            | FINALIZE     | no step remains                                 |
    | no      | no      | yes        | FINALIZE     | it may have been acknowledged, then overwritten |
    | no      | no      | no         | ROLL_BACK    | the files are unchanged                         |
    """
    if StepStatus.PENDING in statuses:
        return RecoveryAction.ROLL_FORWARD if StepStatus.APPLIED in statuses else RecoveryAction.ROLL_BACK
    return RecoveryAction.ROLL_BACK if set(statuses) == {StepStatus.LOST} else RecoveryAction.FINALIZE


def can_skip_step(step: JournalStep, status: StepStatus) -> bool:
    """Return whether a roll-forward may treat `step` as applied."""
    if step.action is StepAction.DISCARD:
        # Nothing is removed before the last step, so a discarded file would be at its scratch path.
        return status is StepStatus.APPLIED
    return status in (StepStatus.APPLIED, StepStatus.SUPERSEDED)


def can_revert_step(step: JournalStep, source: FileStat, target: FileStat) -> bool:
    """Return whether `step` is applied and its result is still there. Later steps are already reverted."""
    match step.action:
        case StepAction.SET_MODE:
            return get_step_status(step, source, target) is StepStatus.APPLIED
        case StepAction.REMOVE_DIRECTORY:
            return not source.state.exists
        case StepAction.MOVE_TO_SCRATCH | StepAction.DISCARD | StepAction.MOVE:
            return target.state.exists and not source.state.exists
    return step.source_identity.matches(target) and source.state.exists == (step.action is StepAction.SWAP)
