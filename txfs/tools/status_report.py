"""Format and serialize the status report, and the coverage that it shares with the summaries of scans."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from txfs.core.backup import Tier, get_budget_setting, get_tier_setting
from txfs.core.paths import escape_surrogates
from txfs.tools.formatters import (
    escape_controls,
    format_backups,
    format_count,
    format_reservation,
    format_size,
    format_summary,
    format_time,
)
from txfs.tools.serializers import (
    JsonObject,
    PathFormatter,
    serialize_backup_entry,
    serialize_reservation,
    serialize_time,
)

if TYPE_CHECKING:
    from txfs.history.scan.coverage import BackupGroup, Coverage
    from txfs.history.scan.recorder import ScanResult
    from txfs.query.status import WorkspaceStatus

_MAX_LOST_PATHS = 10
_TIER_LABELS = {Tier.IGNORED: "ignored files", Tier.SEALED: "secrets", Tier.REPOSITORY: "git"}
_CAUSES = {
    "regenerable": "regenerable",
    "too large": "over `{setting}`",
    "over budget": "no room in `{setting}`",
    "too many files": "over `{setting}`",
    "denied": "denied by `{setting}` or `allowed_extensions`",
    "unreadable": "unreadable",
    "busy": "a program wrote to it during every attempt to save it",
    "not saved yet": "not saved yet",
    "only in git": "not saved yet, but git has it",
    "disabled": "`{setting}` is off",
    "no key": "no usable key in `{setting}`",
}
_SETTINGS = {
    "too large": "max_scan_file_bytes",
    "too many files": "max_backup_files",
    "denied": "deny",
    "no key": "key_file",
}


def _get_setting(group: "BackupGroup") -> str | None:
    """Return the setting that would change the omission of `group`."""
    if group.omission == "disabled":
        return get_tier_setting(group.tier)
    if group.omission == "over budget":
        return get_budget_setting(group.tier)
    return _SETTINGS.get(group.omission or "")


def _format_example(format_path: PathFormatter, path: str) -> str:
    return format_path(path.rstrip("/")) + "/" * path.endswith("/")


def _format_group(format_path: PathFormatter, group: "BackupGroup") -> str:
    parts = [format_count(group.directories, "directory")] if group.directories else []
    if group.files:
        size = "" if group.size is None else f", {format_size(group.size)}"
        parts.append(format_count(group.files, "file") + size)
    examples = [_format_example(format_path, path) for path in group.examples]
    suffix = ", ..." if group.has_more else ""
    return " and ".join(parts) + (f" ({', '.join(examples)}{suffix})" if examples else "")


def _iter_omissions(format_path: PathFormatter, coverage: "Coverage") -> Iterator[str]:
    for group in coverage.not_backed_up:
        cause = _CAUSES.get(group.omission or "", "the next scan saves them again")
        line = f"{_format_group(format_path, group)}: {cause.format(setting=_get_setting(group))}"
        if group.tier is Tier.REPOSITORY and group.omission == "over budget":
            line += f", {'but' if group.has_unpushed_pack else 'so not even'} unpushed commits are saved"
        yield line
    if special := coverage.left_out.get("special"):
        yield format_count(special.count, "special file")


def format_omissions(format_path: PathFormatter, coverage: "Coverage") -> Iterator[str]:
    """Yield lines that describe what a scan saved in no tier, and the limit that stopped it."""
    if parts := list(_iter_omissions(format_path, coverage)):
        yield escape_controls(f"Not covered: {'; '.join(parts)}.")
    if coverage.stopped_by:
        yield f"The scan stopped at `{coverage.stopped_by}`. Pass a directory, or raise that limit."


def format_coverage(format_path: PathFormatter, coverage: "Coverage") -> Iterator[str]:
    """Yield a scan's versioned totals, then its backups and its omissions."""
    yield f"{format_count(coverage.files, 'file')}, {format_size(coverage.size)}"
    parts = [f"{_TIER_LABELS[each.tier]}: {_format_group(format_path, each)}" for each in coverage.backed_up]
    if parts:
        yield escape_controls(f"Backed up {'; '.join(parts)}.")
    yield from format_omissions(format_path, coverage)


def format_checkpoint(format_path: PathFormatter, result: "ScanResult") -> Iterator[str]:
    """Yield lines that describe a new checkpoint, and the external changes that its scan recorded."""
    assert result.coverage
    totals, *details = format_coverage(format_path, result.coverage)
    yield f"checkpoint {result.checkpoint}, as of change {result.change}: {totals}"
    yield from details
    for outcome in result.outcomes:
        yield f"Changed outside txfs, and now recorded as {format_summary(format_path, outcome)[0]}"
        yield from format_backups(format_path, outcome.backups)


def format_protection(format_path: PathFormatter, status: "WorkspaceStatus") -> Iterator[str]:
    """Yield the lines of the status report that say what is protected."""
    coverage, sections = status.coverage, dict[str, list[str]]()
    if len(status.unscanned_roots) < len(status.roots):
        sections["Protected"] = [
            f"versioned: {format_count(coverage.files, 'file')}, {format_size(coverage.size)}",
            *(f"{_TIER_LABELS[g.tier]}: {_format_group(format_path, g)}" for g in coverage.backed_up),
        ]
    sections["Not protected"] = [
        *(f"{root}: no scan has run yet. `txfs checkpoint` runs one" for root in status.unscanned_roots),
        *(
            f"{root}: its scan is incomplete or out of date. `txfs checkpoint` runs one, or names the limit"
            for root in status.partly_scanned_roots
        ),
        *_iter_omissions(format_path, coverage),
    ]
    sections["Destroyed without a backup"] = [
        line
        for loss in status.losses
        for line in (
            f"change {loss.change}: {format_time(loss.time)}  {loss.session}  {loss.reason}".rstrip(),
            *format_backups(format_path, loss.entries),
        )
    ]
    for title, lines in sections.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {escape_controls(line)}" for line in lines)


def format_status(format_path: PathFormatter, status: "WorkspaceStatus") -> Iterator[str]:
    """Yield the lines of the status report."""
    roots = (f"{root} (missing)" if root in status.missing_roots else root for root in status.roots)
    yield escape_controls(f"Roots: {', '.join(roots)}{' (read-only)' if status.read_only else ''}")
    yield f"Session: {status.session}"
    sections = {
        "Other sessions": [
            f"{session.name}: {'active' if session.active else 'last seen ' + format_time(session.last_seen)}"
            + (f", latest change {session.last_change}" if session.last_change else "")
            + (f", subagent of {session.parent}" if session.parent else "")
            for session in status.sessions
        ],
        "Reservations": [format_reservation(format_path, each) for each in status.reservations],
        "Open transactions": [
            f"{each.transaction.id}: {each.transaction.session}, {format_count(len(each.paths), 'path')} "
            f"staged, expires {format_time(each.transaction.expires)} {each.transaction.reason}".rstrip()
            for each in status.transactions
        ],
    }
    for title, lines in sections.items():
        yield f"{title}:{'' if lines else ' none'}"
        yield from (f"  {escape_controls(line)}" for line in lines)
    yield from format_protection(format_path, status)
    health = format_count(len(status.problems), "problem") if status.problems else "healthy"
    usage = f"{format_size(status.store_bytes)} of {format_size(status.max_store_bytes)}"
    usage += f", and {format_size(status.backup_bytes)} of backups" if status.backup_bytes else ""
    yield escape_controls(f"Store: {status.store}, {usage}, {health}")
    for problem in status.problems:
        yield escape_controls(f"  {format_time(problem.time)} {format_path(problem.path)}: {problem.message}")


def _serialize_tiers(format_path: PathFormatter, coverage: "Coverage") -> JsonObject:
    def serialize_group(group: "BackupGroup") -> JsonObject:
        record = {
            "tier": group.tier.name.lower(),
            "files": group.files,
            "bytes": group.size,
            "examples": [_format_example(format_path, path) for path in group.examples],
        }
        if group.omission:
            record |= {
                "directories": group.directories,
                "reason": group.omission,
                "setting": _get_setting(group),
            }
        return record | ({"unpushed_commits_saved": True} if group.has_unpushed_pack else {})

    return {
        "backed_up": list(map(serialize_group, coverage.backed_up)),
        "not_backed_up": list(map(serialize_group, coverage.not_backed_up)),
    }


def serialize_scan_result(format_path: PathFormatter, result: "ScanResult") -> JsonObject:
    """Serialize a scan that has coverage."""
    assert result.coverage
    left_out = {
        cause: {"count": omission.count, "examples": list(map(format_path, omission.examples))}
        for cause, omission in result.coverage.left_out.items()
    }
    return {
        "checkpoint": result.checkpoint,
        "change": result.change,
        "files": result.coverage.files,
        "bytes": result.coverage.size,
        "left_out": left_out,
        **_serialize_tiers(format_path, result.coverage),
        "stopped_by": result.coverage.stopped_by,
        "recorded": [each.change for each in result.outcomes],
    }


def serialize_status(format_path: PathFormatter, status: "WorkspaceStatus") -> JsonObject:
    """Serialize the workspace status."""
    return {
        "roots": list(map(escape_surrogates, status.roots)),
        "missing_roots": list(map(escape_surrogates, status.missing_roots)),
        "read_only": status.read_only,
        "session": status.session,
        "sessions": [
            {
                "name": session.name,
                "active": session.active,
                "last_seen": serialize_time(session.last_seen),
                "last_change": session.last_change,
            }
            | ({"parent": session.parent} if session.parent else {})
            for session in status.sessions
        ],
        "reservations": [serialize_reservation(format_path, each) for each in status.reservations],
        "transactions": [
            {
                "id": each.transaction.id,
                "session": each.transaction.session,
                "reason": each.transaction.reason,
                "expires": serialize_time(each.transaction.expires),
                "staged_paths": len(each.paths),
            }
            for each in status.transactions
        ],
        "coverage": {
            "unscanned_roots": list(map(escape_surrogates, status.unscanned_roots)),
            "partly_scanned_roots": list(map(escape_surrogates, status.partly_scanned_roots)),
            "files": status.coverage.files,
            "bytes": status.coverage.size,
            **_serialize_tiers(format_path, status.coverage),
        },
        "losses": [
            {
                "change": loss.change,
                "time": serialize_time(loss.time),
                "session": loss.session,
                "reason": loss.reason,
                "path_count": len(loss.entries),
                "paths": [
                    serialize_backup_entry(format_path, each) for each in loss.entries[:_MAX_LOST_PATHS]
                ],
            }
            for loss in status.losses
        ],
        "store": {
            "path": escape_surrogates(status.store),
            "bytes": status.store_bytes,
            "max_bytes": status.max_store_bytes,
            "backup_bytes": status.backup_bytes,
            "healthy": not status.problems,
            "problems": [
                {"time": serialize_time(each.time), "path": format_path(each.path), "message": each.message}
                for each in status.problems
            ],
        },
    }
