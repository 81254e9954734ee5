"""Format the results of a simulation."""

import statistics
from collections import Counter

from tests.bench.measure import format_duration, get_p99


def list_wrong_attributions(results):
    return [each for each in results.attributions if each.miscredited_writes and not each.entry.is_uncertain]


def format_summary(results):
    """Return a Markdown table of the metrics."""
    wrong, undos = list_wrong_attributions(results), results.undos
    excused_count = sum(each.is_save_in_brief_command for each in wrong)
    # A stash or a switch changes many files, which would dilute the share.
    without_git = [each for each in results.attributions if not all(w.call.is_git for w in each.writes)]
    outcomes = Counter(undo.outcome for undo in undos)
    own_removed_count = sum(len(undo.own_removed) for undo in undos)
    own_count = own_removed_count + sum(len(undo.own_left) for undo in undos)
    notice_count = sum(map(len, results.notices_by_agent.values())) - len(results.refusals)
    latencies = statistics.median(results.latencies), get_p99(results.latencies)
    rows = [
        ("Actions", f"{len(results.calls)} in {results.duration:.0f} s", ""),
        ("Refusals; notices", f"{len(results.refusals)}; {notice_count}", ""),
        ("Edits overwritten", len(results.overwrites), ""),
        ("... without both sessions being told", sum(bool(o.untold_actors) for o in results.overwrites), 0),
        ("Changes recorded, per file", len(results.attributions), ""),
        ("... credited to the wrong author, unmarked", len(wrong) - excused_count, 0),
        ("... the same, for a person's save in a sub-second command", excused_count, ""),
        ("... marked uncertain", _format_uncertain_share(results.attributions), "under 5%"),
        ("... the same, without the changes of git commands", _format_uncertain_share(without_git), ""),
        ("Writes missing from history", len(_list_unrecorded_writes(results)), ""),
        ("Session undos", ", ".join(f"{count} {name}" for name, count in sorted(outcomes.items())), ""),
        ("... files refused, when undone one by one", sum(len(undo.refused_paths) for undo in undos), ""),
        ("... own tokens removed", f"{own_removed_count} of {own_count}", ""),
        ("... other agents' tokens removed", sum(len(undo.agents_removed) for undo in undos), 0),
        ("... the person's tokens removed", sum(len(undo.person_removed) for undo in undos), ""),
        ("Hook latency, p50; p99", "; ".join(map(format_duration, latencies)), ""),
        ("Problems in `txfs status`", len(results.problems), ""),
    ]
    lines = (f"| {label} | {value} | {target} |" for label, value, target in rows)
    return "\n".join(["| Metric | Result | Target |", "| --- | --: | --- |", *lines])


def _format_uncertain_share(attributions):
    return f"{statistics.mean(each.entry.is_uncertain for each in attributions):.1%}"


def _list_unrecorded_writes(results):
    recorded = {token for each in results.attributions for token in each.entry.added}
    return [write for write in results.writes if not write.call.is_git and write.added - recorded]


def format_details(results):
    """Yield a line for each miss. Times are seconds since the first action."""
    yield f"Sessions: {results.agents_by_session}"
    yield from (f"Problem: {problem}" for problem in results.problems)
    for each in results.overwrites:
        if each.untold_actors:
            lost, write = _format_write(results, each.lost_write), _format_write(results, each.write)
            yield f"Not told: {', '.join(each.untold_actors)}, that {write} replaced {lost}"
    for each in list_wrong_attributions(results):
        label = "Save in a sub-second command" if each.is_save_in_brief_command else "Wrong author"
        yield f"{label}: change {each.entry.change} ({each.entry.kind}) credits {each.credited_actor} with"
        for write in each.miscredited_writes:
            yield f"    {_format_write(results, write)}, during {_format_open_calls(results, write)}"
    yield from (f"Missing: {_format_write(results, write)}" for write in _list_unrecorded_writes(results))
    totals, uncertain = Counter(), Counter()
    for each in results.attributions:
        actions = " + ".join(sorted({write.call.action for write in each.writes}))
        totals[actions] += 1
        uncertain[actions] += each.entry.is_uncertain
    yield from (f"Uncertain: {count} of {totals[name]} by {name}" for name, count in uncertain.most_common())
    for undo in results.undos:
        yield f"Undo of {undo.agent}: {undo.outcome}. {undo.error[:300]!r}"
        yield f"    removed {sorted(undo.agents_removed | undo.person_removed)}, left {len(undo.own_left)}"
        yield from (f"    refused {path}: {error[:200]!r}" for path, error in undo.refused_paths.items())


def _format_call(call):
    return f"{call.actor} {call.command or call.action!r}"


def _format_write(results, write):
    return f"{_format_call(write.call)} in {write.path} at {write.time - results.calls[0].start_time:.2f}"


def _format_open_calls(results, write):
    calls = (call for call in results.calls if call.start_time <= write.time <= call.end_time)
    return ", ".join(f"{_format_call(call)} ({call.duration:.2f} s)" for call in calls)
