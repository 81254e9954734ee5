"""Decide who made each difference that a scan found. The decision is a pure function of observed facts.

A change that is credited to the wrong author is later undone with the wrong work. So evidence comes before
timing, and a guess is marked as uncertain.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from txfs.core.paths import is_within
from txfs.store.commands import RunningCommand

BRIEF_COMMAND_SECONDS = 1.0
BURST_FILE_COUNT = 10
BURST_GAP_SECONDS = 0.2
"""The longest interval between two consecutive writes of one burst."""


@dataclass(frozen=True, slots=True)
class Observation:
    """Differences that must have one author, such as a file, or a moved directory with its contents."""

    paths: Sequence[str]
    change_time: float | None = None
    """The time of its last write. A deletion has none."""
    file_count: int = 1
    is_reversion: bool = False
    """Its files have returned to content that they had before."""
    is_ambiguous: bool = False
    """An earlier decision found that another session may be the author."""


class Link(IntEnum):
    """What connects a command to a path, weakest first."""

    NONE = 0
    UNLIKELY = 1
    """The command was running, but is known to write other paths, or had ended at the time of the write."""
    TESTING = 2
    """The command was running tests, which seldom write."""
    RUNNING = 3
    TARGET = 4
    """The command line names the path as a write target, or runs git and the content is an earlier one."""
    EDIT = 5
    """The client has reported that a built-in edit of the path succeeded."""


class Evidence(NamedTuple):
    """The facts about one observation and the command that has the strongest link to it."""

    link: Link
    has_ended: bool
    """The client has reported the command's end. Until then, it may have been refused and never run."""
    has_baseline: bool
    """The differences from before the command were recorded, so that they are not mixed with its own."""
    is_ambiguous: bool
    """Another session's command has an equally strong link."""
    is_brief: bool
    is_burst: bool


class Rule(NamedTuple):
    """A row of the attribution table."""

    name: str
    matches: Callable[[Evidence], bool]
    is_uncertain: bool


RULES = (
    Rule("no command", lambda e: e.link is Link.NONE, False),
    Rule("not ended", lambda e: not e.has_ended, True),
    Rule("no baseline", lambda e: not e.has_baseline, True),
    Rule("ambiguous", lambda e: e.is_ambiguous, True),
    Rule("built-in edit", lambda e: e.link is Link.EDIT, False),
    Rule("write target", lambda e: e.link is Link.TARGET, False),
    Rule("unlikely", lambda e: e.link is Link.UNLIKELY, True),
    Rule("brief command", lambda e: e.is_brief, False),
    Rule("burst", lambda e: e.is_burst, False),
    Rule("long command", lambda e: True, True),
)
"""The first matching rule wins."""


class Attribution(NamedTuple):
    """The decision on one observation."""

    author: RunningCommand | None
    """None for a change from outside."""
    is_uncertain: bool
    evidence: Evidence
    open_edits: tuple[RunningCommand, ...]
    """The built-in edits of all its paths that have not ended. One may turn out to be the author."""


def select_rule(evidence: Evidence) -> Rule:
    """Return the first of `RULES` that matches `evidence`."""
    return next(rule for rule in RULES if rule.matches(evidence))


def attribute(observations: Sequence[Observation], commands: Sequence[RunningCommand]) -> list[Attribution]:
    """Decide each of `observations`. `commands` are those that ran since the previous scan."""
    strongest = [_find_strongest(observation, commands) for observation in observations]
    unnamed_indexes = defaultdict(list)
    for index, (link, candidates) in enumerate(strongest):
        if link is Link.RUNNING:  # During a test run, a burst is more likely a copy that a person made.
            unnamed_indexes[id(candidates[0])].append(index)
    burst_indexes = {i for indexes in unnamed_indexes.values() for i in _find_bursts(observations, indexes)}
    edits = [command for command in commands if command.details.edit_paths and command.end_time is None]
    attributions = []
    for index, (observation, (link, candidates)) in enumerate(zip(observations, strongest, strict=True)):
        open_edits = tuple(
            edit for edit in edits if set(edit.details.edit_paths).issuperset(observation.paths)
        )
        author = candidates[0] if candidates else None
        # Git may have overwritten what an edit wrote.
        git_commands = [c for c in commands if link is Link.EDIT and _is_restored_by(c, observation)]
        evidence = Evidence(
            link,
            has_ended=bool(author and author.end_time is not None),
            has_baseline=bool(author and author.details.has_baseline),
            is_ambiguous=observation.is_ambiguous
            or len({each.session_id for each in (*candidates, *git_commands)}) > 1,
            is_brief=bool(author and _get_duration(author) < BRIEF_COMMAND_SECONDS),
            is_burst=index in burst_indexes,
        )
        if author and author.details.is_detached and link < Link.TARGET:
            author = None  # The process may have exited long ago, so it must not collect a person's edits.
        attributions.append(Attribution(author, select_rule(evidence).is_uncertain, evidence, open_edits))
    return attributions


def _get_duration(command: RunningCommand) -> float:
    return (command.end_time or math.inf) - command.start_time + command.details.replay_delay


def _is_restored_by(command: RunningCommand, observation: Observation) -> bool:
    return observation.is_reversion and command.details.effects.restores_versions


def _get_link(command: RunningCommand, observation: Observation) -> Link:
    effects, end_time = command.details.effects, command.end_time
    if effects.is_read_only or not any(is_within(path, command.subtree_root) for path in observation.paths):
        return Link.NONE
    is_late = (observation.change_time or 0) > (end_time or math.inf)
    if command.absent_paths is not None:
        if end_time is None:
            return Link.NONE
        is_declared = not set(command.details.edit_paths).isdisjoint(observation.paths)
        return Link.EDIT if is_declared and not is_late else Link.UNLIKELY
    if _is_restored_by(command, observation) or any(map(effects.names_path, observation.paths)):
        return Link.TARGET
    if effects.is_bounded:
        return Link.NONE if command.details.is_detached else Link.UNLIKELY
    if is_late:
        return Link.UNLIKELY
    return Link.TESTING if effects.is_test_run else Link.RUNNING


def _find_strongest(
    observation: Observation, commands: Sequence[RunningCommand]
) -> tuple[Link, list[RunningCommand]]:
    """Return the strongest link, and the commands that have it, the most probable author first."""
    links = [(_get_link(command, observation), command) for command in commands]
    strongest = max((link for link, _ in links), default=Link.NONE)
    candidates = [command for link, command in links if link is strongest is not Link.NONE]
    return strongest, sorted(
        candidates, key=lambda c: (c.end_time is None, c.details.is_detached, -c.start_time)
    )


def _find_bursts(observations: Sequence[Observation], indexes: list[int]) -> Iterator[int]:
    """Yield those of `indexes` that belong to a run of writes which is too fast for a person."""
    runs: list[list[int]] = []
    previous_time = -math.inf
    for change_time, index in sorted((observations[index].change_time or 0, index) for index in indexes):
        if change_time - previous_time > BURST_GAP_SECONDS:
            runs.append([])
        runs[-1].append(index)
        previous_time = change_time
    for run in runs:
        if sum(observations[index].file_count for index in run) >= BURST_FILE_COUNT:
            yield from run
