"""Serialize workspace results to the JSON objects that tools and commands both print."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from txfs.core.backup import BackupEntry
from txfs.core.model import BackupGroup, Change, Entry, Outcome

if TYPE_CHECKING:
    from txfs.history.blame import BlamedLine
    from txfs.history.diff import Diff
    from txfs.query.files import FileText
    from txfs.store.checkpoints import Checkpoint
    from txfs.store.reservations import Reservation

JsonObject = dict[str, Any]
PathFormatter = Callable[[str], str]


def serialize_time(seconds: float | None) -> str | None:
    """Return local ISO 8601 time, or None if `seconds` is missing or out of range."""
    try:
        return None if seconds is None else datetime.fromtimestamp(seconds).astimezone().isoformat()
    except (ValueError, OverflowError, OSError):  # A file can carry any timestamp.
        return None


def serialize_file_text(format_path: PathFormatter, file: "FileText") -> JsonObject:
    """Serialize a page of a file."""
    record = {
        "path": format_path(file.path),
        "content": file.content if file.encoding else None,
        "version": file.version,
        "encoding": file.encoding,
        "total_lines": file.total_lines,
        "truncated": file.truncated,
        "size": file.size,
        "line_start": file.line_start,
        "line_end": file.line_end,
    }
    optional = {
        "encoding_guessed": file.guessed,
        "encoding_uncertain": file.is_uncertain,
        "has_invalid_bytes": file.has_invalid_bytes,
        "binary_cause": file.binary_cause,
        "next_line": file.next_line,
        "next_offset": file.next_offset,
        "mime_type": file.mime_type,
    }
    return record | {name: value for name, value in optional.items() if value}


def serialize_entry(format_path: PathFormatter, entry: Entry) -> JsonObject:
    """Serialize one path of a change."""
    record: JsonObject = {"path": format_path(entry.path), "action": entry.action}
    if entry.source:
        record["from"] = format_path(entry.source)
    if entry.is_directory:
        record["directory"] = True
    if entry.pruned:
        record["pruned"] = True
    if entry.uncertain:
        record["uncertain"] = True
    return record


def serialize_change(format_path: PathFormatter, change: Change) -> JsonObject:
    """Serialize a change with its entries."""
    record = {
        "id": change.id,
        "time": serialize_time(change.time),
        "session": change.session,
        "kind": change.kind,
        "reason": change.reason,
        "undone": change.undone,
        "files": [serialize_entry(format_path, each) for each in change.entries],
    }
    optional = {
        "files_left_out": change.entries_left_out,
        "backups": serialize_backup_groups(format_path, change.backups),
        "notes": change.notes,
        "reverts": change.reverts,
        "branch": change.branch,
        "turn": change.turn,
        "uncertain": change.uncertain,
    }
    return record | {name: value for name, value in optional.items() if value}


def serialize_history(
    format_path: PathFormatter, changes: Sequence[Change], before: int | None
) -> JsonObject:
    """Serialize a page of changes. `before` is the cursor of the next page."""
    return {"changes": [serialize_change(format_path, each) for each in changes], "before": before}


def serialize_outcome(format_path: PathFormatter, outcome: Outcome) -> JsonObject:
    """Serialize the result of a write."""
    return {
        "change": outcome.change,
        "dry_run": outcome.dry_run,
        "reverts": outcome.reverts,
        "files": [serialize_entry(format_path, each) for each in outcome.entries],
        "diff": outcome.diff,
        "notes": outcome.notes,
        "backups": [serialize_backup_entry(format_path, each) for each in outcome.backups],
        "unrestored": [
            {"path": each.path and format_path(each.path), "reason": each.reason}
            | ({"uncertain_change": each.uncertain_change} if each.uncertain_change else {})
            for each in outcome.unrestored
        ],
    }


def serialize_backup_entry(format_path: PathFormatter, entry: BackupEntry) -> JsonObject:
    """Serialize what a change did to an ignored path, a secret or a repository."""
    return {
        "path": entry.path and format_path(entry.path),
        "tier": entry.tier.name.lower(),
        "action": entry.action,
        "type": "directory" if entry.is_directory else "file",
        "no_backup": entry.omission,
    }


def serialize_backup_groups(format_path: PathFormatter, groups: Sequence[BackupGroup]) -> list[JsonObject]:
    """Serialize the counts of a change's backups. `paths` has some of the names that the caller may learn."""
    return [
        {
            "tier": group.tier.name.lower(),
            "action": group.action,
            "count": group.count,
            "paths": [format_path(entry.path) for entry in group.entries if entry.path],
            "no_backup": group.omission,
        }
        for group in groups
    ]


def serialize_diff(format_path: PathFormatter, diff: "Diff") -> JsonObject:
    """Serialize a complete diff."""
    return {
        "diff": diff.patch,
        "files": [serialize_entry(format_path, each) for each in diff.entries],
        "truncated": False,
        "next_offset": None,
        "files_left_out": 0,
    } | ({"backups": serialize_backup_groups(format_path, diff.backups)} if diff.backups else {})


def serialize_blame(lines: Sequence["BlamedLine"]) -> JsonObject:
    """Serialize the author of each line."""
    keys = "line", "text", "change", "session"
    records = [
        {key: getattr(line, key) for key in keys} | ({"uncertain": True} if line.uncertain else {})
        for line in lines
    ]
    return {"lines": records}


def serialize_checkpoint(format_path: PathFormatter, checkpoint: "Checkpoint") -> JsonObject:
    """Serialize a stored checkpoint."""
    return {
        "name": checkpoint.name,
        "path": format_path(checkpoint.path),
        "change": checkpoint.change,
        "session": checkpoint.session,
        "time": serialize_time(checkpoint.time),
    }


def serialize_reservation(format_path: PathFormatter, reservation: "Reservation") -> JsonObject:
    """Serialize a path reservation."""
    return {
        "path": format_path(reservation.path),
        "session": reservation.session,
        "reason": reservation.reason,
        "expires": serialize_time(reservation.expires),
    }
