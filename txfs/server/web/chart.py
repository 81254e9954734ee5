"""Compute the timeline chart's layout: x in percent, y in pixels.

Half of the width is proportional to time and half is distributed evenly, so that a burst of changes stays
legible. A long pause is compressed and labelled.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from txfs.core.model import Change
from txfs.server.web.rendering import format_clock, format_day
from txfs.store.checkpoints import Checkpoint
from txfs.store.sessions import OUTSIDE_SESSION_NAME

_TOP_PIXELS = 30
_LANE_PIXELS = 34  # Must match timeline.css.
_MAX_LANES = 9
_MAX_ARCS_PER_CHANGE = 12
_PAUSE_SECONDS = 15 * 60
_MIN_PAUSE_STEPS = 5
_MARGIN_PERCENT = 2.5
_MAX_STEP_PERCENT = 12
_TICK_PERCENT = 13
_CHARACTER_PERCENT = 0.85
_FLAG_PERCENT = 2
_TICK_INTERVALS_SECONDS = (3600, 1800, 600, 300, 60, 30, 10, 5, 1)
_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "min": 60}


class _ChangeMarker(NamedTuple):
    x: float
    y: int
    change: Change


class _CheckpointFlag(NamedTuple):
    x: float
    checkpoint: Checkpoint
    label: str
    is_label_on_left: bool


class _AxisLabel(NamedTuple):
    x: float
    text: str


class ChartLayout(NamedTuple):
    """The coordinates of everything that chart.html draws."""

    lanes: dict[str, int]
    """The y of each session's lane. Sessions beyond the maximum share the lane ""."""
    top: int
    bottom: int
    markers: list[_ChangeMarker]
    turns: list[list[_ChangeMarker]]
    arcs: list[tuple[_ChangeMarker, _ChangeMarker]]
    """From an undo to each change that it reverted."""
    flags: list[_CheckpointFlag]
    pauses: list[_AxisLabel]
    ticks: list[_AxisLabel]


def sort_events(changes: Sequence[Change], checkpoints: Sequence[Checkpoint]) -> list[Change | Checkpoint]:
    """Merge both in commit order. A checkpoint follows the last change that it includes."""
    events: list[Change | Checkpoint] = [*changes, *checkpoints]
    return sorted(events, key=lambda e: (e.id, 0) if isinstance(e, Change) else (e.change, e.time))


def compute_layout(changes: Sequence[Change], checkpoints: Sequence[Checkpoint]) -> ChartLayout:
    """Lay out `changes`, which are newest first, and `checkpoints`."""
    events, lanes = sort_events(changes, checkpoints), _assign_lanes(changes)
    times = list(itertools.accumulate((event.time for event in events), max))  # The clock is not monotonic.
    positions = _compute_x_positions(times)
    positioned = list(zip(positions, events, strict=True))
    markers = {
        event.id: _ChangeMarker(x, lanes.get(event.session) or lanes[""], event)
        for x, event in positioned
        if isinstance(event, Change)
    }
    turns: dict[tuple[int, str], list[_ChangeMarker]] = {}
    arcs = []
    for marker in markers.values():
        change = marker.change
        if change.turn is not None:
            turns.setdefault((change.turn, change.session), []).append(marker)
        arcs += [
            (marker, markers[target]) for target in change.reverts[:_MAX_ARCS_PER_CHANGE] if target in markers
        ]
    flags = list(
        _compute_checkpoint_flags([(x, event) for x, event in positioned if isinstance(event, Checkpoint)])
    )
    samples = list(zip(positions, times, strict=True))
    pauses = [
        _AxisLabel(round((x0 + x1) / 2, 2), _format_duration(t1 - t0))
        for (x0, t0), (x1, t1) in itertools.pairwise(samples)
        if t1 - t0 > _PAUSE_SECONDS
    ]
    ticks: list[_AxisLabel] = []
    for _, tick in sorted(_iter_tick_candidates(samples)):
        if all(abs(tick.x - other.x) >= _TICK_PERCENT for other in ticks):
            ticks.append(tick)
    bottom = _TOP_PIXELS + _LANE_PIXELS * len(lanes)
    return ChartLayout(
        lanes, _TOP_PIXELS, bottom, [*markers.values()], [*turns.values()], arcs, flags, pauses, ticks
    )


def _assign_lanes(changes: Sequence[Change]) -> dict[str, int]:
    sessions = list(dict.fromkeys(change.session for change in reversed(changes)))
    sessions.sort(key=lambda name: name == OUTSIDE_SESSION_NAME)
    if len(sessions) > _MAX_LANES:
        latest = list(dict.fromkeys(change.session for change in changes))[: _MAX_LANES - 1]
        sessions = [*(name for name in sessions if name in latest), ""]
    return {name: _TOP_PIXELS + _LANE_PIXELS * row + _LANE_PIXELS // 2 for row, name in enumerate(sessions)}


def _compute_x_positions(times: Sequence[float]) -> list[float]:
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    short_gaps = [gap for gap in gaps if gap <= _PAUSE_SECONDS]
    mean_gap = sum(short_gaps) / len(short_gaps) if any(short_gaps) else 1
    pause_steps = max(_MIN_PAUSE_STEPS, len(short_gaps) / 10)
    steps = [pause_steps if gap > _PAUSE_SECONDS else 1 + gap / mean_gap for gap in gaps]
    scale = min((100 - 2 * _MARGIN_PERCENT) / (sum(steps) or 1), _MAX_STEP_PERCENT)
    return [round(_MARGIN_PERCENT + scale * step, 2) for step in itertools.accumulate(steps, initial=0.0)]


def _compute_checkpoint_flags(positioned: Sequence[tuple[float, Checkpoint]]) -> Iterator[_CheckpointFlag]:
    """Yield flags newest first, with labels truncated to fit. Only the newest label may extend left."""
    right = 100.0
    for index, (x, checkpoint) in reversed(list(enumerate(positioned))):
        name = checkpoint.name if checkpoint.kept else checkpoint.name.removeprefix("checkpoint-")
        left = positioned[index - 1][0] if index else 0
        right_chars, left_chars = (
            int((gap - _FLAG_PERCENT) / _CHARACTER_PERCENT) for gap in (right - x, x - left)
        )
        is_label_on_left = (
            right_chars < len(name) and left_chars > right_chars and index == len(positioned) - 1
        )
        max_chars = left_chars if is_label_on_left else right_chars
        if len(name) > max_chars:
            name = name[: max_chars - 1] + "…" if max_chars > 3 else ""
        yield _CheckpointFlag(x, checkpoint, name, is_label_on_left)
        right = x - len(name) * _CHARACTER_PERCENT if is_label_on_left else x


def _iter_tick_candidates(samples: Sequence[tuple[float, float]]) -> Iterator[tuple[int, _AxisLabel]]:
    """Yield (rank, tick) for (x, time) samples. Starts of activity rank first, then round times."""
    start_time = samples[0][1]
    shows_seconds = samples[-1][1] - start_time < 180
    active_seconds = sum(
        t1 - t0 for (_, t0), (_, t1) in itertools.pairwise(samples) if t1 - t0 <= _PAUSE_SECONDS
    )
    time_format = "%H:%M:%S" if shows_seconds else "%H:%M"
    min_interval = max(1 if shows_seconds else 60, min(active_seconds / 30, 3600))
    intervals = [interval for interval in _TICK_INTERVALS_SECONDS if interval >= min_interval]

    def make_start_label(x: float, timestamp: float) -> _AxisLabel:
        clock = format_clock(timestamp, time_format)
        return _AxisLabel(
            x, clock if format_day(start_time) == "Today" else f"{format_day(timestamp)} {clock}"
        )

    yield -2, make_start_label(*samples[0])
    for (x0, t0), (x1, t1) in itertools.pairwise(samples):
        if t1 - t0 > _PAUSE_SECONDS:
            yield -1, make_start_label(x1, t1)
            continue
        for rank, interval in enumerate(intervals):
            if (timestamp := t1 - (t1 + time.localtime(t1).tm_gmtoff) % interval) > t0:
                x = x0 + (x1 - x0) * (timestamp - t0) / (t1 - t0)
                yield rank, _AxisLabel(round(x, 2), format_clock(round(timestamp), time_format))
                break


def _format_duration(seconds: float) -> str:
    return next(f"{seconds / size:.0f} {unit}" for unit, size in _SECONDS_BY_UNIT.items() if seconds >= size)
