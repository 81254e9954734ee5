"""Time workloads in interleaved bursts, and print the results as Markdown table rows."""

import statistics
import time

HEADING = "| Work | txfs | p99 | Peer | p99 | Ratio | Target |\n| --- | --: | --: | --: | --: | --: | --- |"


def time_call(workload, *arguments, **kwargs):
    start = time.perf_counter()
    workload(*arguments, **kwargs)
    return time.perf_counter() - start


def time_interleaved(rounds, *workloads, burst=1, before=lambda: None):
    """Return the durations of each workload, called with a unique number. The first burst is a warm-up."""
    times = [[] for _ in workloads]
    for first in range(0, rounds + burst, burst):
        for workload, samples in zip(workloads, times, strict=True):
            for number in range(first, first + burst):
                before()
                samples.append(time_call(workload, number))
    return [samples[burst:] for samples in times]


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def get_p99(times):
    return sorted(times)[len(times) * 99 // 100]


def _format_cells(times):
    p99 = format_duration(get_p99(times)) if len(times) >= 100 else ""
    return f"{format_duration(statistics.median(times))} | {p99}"


def _format_target(value, target, unit=""):
    return "" if target is None else f"{target:g}{unit}" + (", **missed**" if value > target else "")


def print_comparison(label, txfs_durations, peer_durations, target=None):
    ratio = statistics.median(txfs_durations) / statistics.median(peer_durations)
    cells = f"{_format_cells(txfs_durations)} | {_format_cells(peer_durations)}"
    print(f"| {label} | {cells} | {ratio:.2g} | {_format_target(ratio, target)} |", flush=True)


def print_size_comparison(label, txfs_bytes, peer_bytes, target):
    ratio = txfs_bytes / peer_bytes
    sizes = f"{txfs_bytes / 1e6:.0f} MB | | {peer_bytes / 1e6:.0f} MB |"
    print(f"| {label} | {sizes} | {ratio:.2g} | {_format_target(ratio, target)} |")


def print_limit(label, value, target, unit):
    print(
        f"| {label} | {value:.3g} {unit} | | | | | {_format_target(value, target, ' ' + unit)} |", flush=True
    )
