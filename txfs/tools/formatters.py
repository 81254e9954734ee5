"""Format workspace results as plain text. Paths and reasons are escaped to stay on one line."""

import bisect
import itertools
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from txfs.core.backup import BackupEntry, Tier, UnrestoredPath, format_omission
from txfs.core.model import BackupGroup, Change, Entry, Outcome, group_backups
from txfs.core.paths import escape_surrogates
from txfs.tools.definition import MAX_REPLY_CHARS, dump_json, truncate_text
from txfs.tools.serializers import JsonObject, PathFormatter

if TYPE_CHECKING:
    from txfs.store.reservations import Reservation

_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
UNCERTAIN_MARK = "[author uncertain]"
_TIER_NOUNS = {
    Tier.IGNORED: ("ignored path", "ignored paths"),
    Tier.SEALED: ("denied path", "denied paths"),
    Tier.REPOSITORY: ("git repository", "git repositories"),
}
_UNCERTAIN_ARGUMENT = "include_uncertain: true"
_MAX_BACKUPS_LISTED = 3
_MAX_FILES_LISTED = 100
_MAX_CHANGES_LISTED = 10
_MAX_NAME_LIST_CHARS = 1000


def escape_controls(text: str) -> str:
    """Escape line breaks, terminal controls and bidirectional overrides."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], escape_surrogates(text))


def format_size(count: int) -> str:
    """Format a byte count in SI units."""
    if count < 1000:
        return f"{count} B"
    exponent = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**exponent:.1f} {'kMGT'[exponent - 1]}B"


def format_time(seconds: float) -> str:
    """Format a Unix timestamp as local time."""
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (ValueError, OverflowError, OSError):  # A file can carry any timestamp.
        return "invalid time"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural."""
    plural = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_fields(record: JsonObject) -> str:
    """Format `key: value` lines. Values other than strings are JSON."""
    lines = (
        f"{key}: {value if isinstance(value, str) else dump_json(value)}" for key, value in record.items()
    )
    return "\n".join(map(escape_controls, lines))


def format_entry(format_path: PathFormatter, entry: Entry) -> str:
    """Format an entry's action and paths."""
    slash = "/" if entry.is_directory else ""
    source = f"{format_path(entry.source)}{slash} -> " if entry.source else ""
    pruned = " [content not stored]" if entry.pruned else ""
    uncertain = f" {UNCERTAIN_MARK}" if entry.uncertain else ""
    return escape_controls(f"{entry.action} {source}{format_path(entry.path)}{slash}{pruned}{uncertain}")


def format_change_ids(ids: Sequence[int]) -> str:
    """Format ids as `change 1` or `changes 1, 2`."""
    suffix = f" and {len(ids) - _MAX_CHANGES_LISTED} more" if len(ids) > _MAX_CHANGES_LISTED else ""
    noun = "changes" if len(ids) > 1 else "change"
    return f"{noun} {', '.join(map(str, ids[:_MAX_CHANGES_LISTED]))}{suffix}"


def format_change_notes(change: Change) -> str:
    """Format a change's reverted ids, flags and reason."""
    notes = [f"of {format_change_ids(change.reverts)}"] if change.reverts else []
    if change.undone:
        notes.append("[undone]")
    if change.uncertain and not any(entry.uncertain for entry in change.entries):
        notes.append(UNCERTAIN_MARK)  # For its backups, or for entries that are not listed.
    return " ".join([*notes, escape_controls(change.reason)]).strip()


def format_change(format_path: PathFormatter, change: Change) -> str:
    """Format a title line, and one line per entry."""
    title = f"change {change.id}  {format_time(change.time)}  {change.session}  {change.kind}"
    lines = [f"{title}  {format_change_notes(change)}".rstrip()]
    lines += [f"  {format_entry(format_path, entry)}" for entry in change.entries]
    if change.entries_left_out:
        lines.append(f"  and {change.entries_left_out:,} more")
    lines += format_backup_groups(format_path, change.backups)
    return "\n".join([*lines, *(f"  {escape_controls(note)}" for note in change.notes)])


def format_summary(
    format_path: PathFormatter,
    outcome: Outcome,
    max_files: int | None = _MAX_FILES_LISTED,
    option: str = _UNCERTAIN_ARGUMENT,
) -> list[str]:
    """Format the result of a write, without its diff. The first line has the change id."""
    entries = [entry for entry in outcome.entries if entry.action != "unchanged"]
    if outcome.dry_run:
        title = "Dry run; nothing was changed"
    elif outcome.transaction:
        title = f"Staged in transaction {outcome.transaction}"
    elif outcome.change:
        title = f"change {outcome.change}"
    elif outcome.unrestored:
        title = "Nothing was changed"
    else:
        title = "No change was needed, so nothing was recorded"
    if outcome.reverts:
        title += f"{_get_revert_verb(outcome)} {format_change_ids(outcome.reverts)}"
    notes = list(map(escape_controls, outcome.notes[:_MAX_FILES_LISTED]))
    backup_lines = format_backups(format_path, outcome.backups)
    notes = [*backup_lines, *format_unrestored(format_path, outcome.unrestored, option), *notes]
    if len(entries) == 1:
        version = entries[0].after.version if outcome.change and entries[0].after.has_content else None
        suffix = f" (version {version})" if version else ""
        return [f"{title}: {format_entry(format_path, entries[0])}{suffix}", *notes]
    if not entries:
        is_no_op = (outcome.reverts or outcome.dry_run) and not (outcome.backups or outcome.unrestored)
        return [f"{title}.{' The files are already in that state.' if is_no_op else ''}", *notes]
    counts = Counter(entry.action for entry in entries)
    totals = ", ".join(f"{count:,} {action}" for action, count in counts.items())
    listed = entries
    if max_files is not None and len(entries) > max_files:
        listed = [entry for entry in entries if not entry.carried][:max_files]
    lines = [f"{title}: {totals}", *(f"  {format_entry(format_path, entry)}" for entry in listed)]
    if len(listed) < len(entries):
        lines.append(f"  and {len(entries) - len(listed):,} more")
    return lines + notes


def is_revert_complete(outcome: Outcome) -> bool:
    """Return whether all of `outcome.reverts` is reverted. A change that is kept whole is not among them."""
    reverted_ids = {None, *outcome.reverts}
    return all(each.uncertain_change not in reverted_ids for each in outcome.unrestored)


def _get_revert_verb(outcome: Outcome) -> str:
    if is_revert_complete(outcome):
        return ". It would revert" if outcome.dry_run else " reverted"
    if outcome.backups or any(entry.action != "unchanged" for entry in outcome.entries):
        return ". It would partly revert" if outcome.dry_run else " partly reverted"
    return ". It cannot revert" if outcome.dry_run or not outcome.change else " could not revert"


def format_backups(format_path: PathFormatter, entries: Sequence[BackupEntry]) -> list[str]:
    """Format a change's ignored files, secrets and repositories as one line for each tier and action."""
    return format_backup_groups(format_path, group_backups((entry, 1) for entry in entries))


def format_backup_groups(format_path: PathFormatter, groups: Sequence[BackupGroup]) -> list[str]:
    """Format one indented line for each group."""
    return [f"  {format_backup_group(format_path, group)}" for group in groups]


def format_backup_group(format_path: PathFormatter, group: BackupGroup) -> str:
    """Format a count with a few examples. Secrets, and paths without a backup, are named more fully."""
    singular, plural = _TIER_NOUNS[group.tier]
    line = f"{group.action} {group.count:,} {singular if group.count == 1 else plural}"
    limit = _MAX_FILES_LISTED if group.omission or group.tier is Tier.SEALED else _MAX_BACKUPS_LISTED
    paths = [format_path(each.path) + "/" * each.is_directory for each in group.entries[:limit] if each.path]
    line += f": {_join_names(paths, group.count)}" if paths else ""
    line += f" [no backup: {format_omission(group.tier, group.omission)}]" if group.omission else ""
    return escape_controls(line)


def format_unrestored(
    format_path: PathFormatter, unrestored: Sequence[UnrestoredPath], option: str = _UNCERTAIN_ARGUMENT
) -> list[str]:
    """Format the paths that were not restored as one line for each reason. Offer `option` for kept ones."""
    groups: dict[str, list[UnrestoredPath]] = defaultdict(list)
    for each in unrestored:
        groups[each.reason].append(each)
    lines = []
    for reason, group in groups.items():
        names = list(dict.fromkeys(format_path(each.path) for each in group if each.path))
        if hidden_count := sum(not each.path for each in group):
            names.insert(0, format_count(hidden_count, "denied path"))
        listed = _join_names(names[:_MAX_FILES_LISTED], len(names))
        if change_ids := list_uncertain_change_ids(group):
            changes = format_change_ids(change_ids)
            offer = f" To revert that too, add {option}, or undo {changes} by id." if option else ""
            lines.append(f"Kept, because the author is uncertain: {listed} ({changes}).{offer}")
        else:
            lines.append(f"Not restored: {listed} ({reason}).")
    return list(map(escape_controls, lines))


def list_uncertain_change_ids(unrestored: Sequence[UnrestoredPath]) -> list[int]:
    """Return the ids of the changes whose uncertain entries were kept, newest first."""
    return sorted({each.uncertain_change for each in unrestored if each.uncertain_change}, reverse=True)


def _join_names(names: Sequence[str], total: int) -> str:
    """Join the first `names` that fit a line, and count the rest of `total`."""
    lengths = list(itertools.accumulate(len(escape_controls(name)) + 2 for name in names))
    count = max(1, bisect.bisect(lengths, _MAX_NAME_LIST_CHARS))
    return ", ".join(names[:count]) + (f" and {total - count:,} more" if total > count else "")


def format_outcome(format_path: PathFormatter, outcome: Outcome) -> str:
    """Format the summary and the diff of a write, truncated to the reply limit."""
    title, *lines = format_summary(format_path, outcome)
    if sum(len(line) + 1 for line in (title, *lines)) > MAX_REPLY_CHARS // 2:
        # What was not restored goes first, since truncation keeps the start.
        unrestored = set(format_unrestored(format_path, outcome.unrestored))
        lines.sort(key=lambda line: line not in unrestored)
    text = "\n".join([title, *lines])
    if outcome.diff:
        text += f"\n\n{outcome.diff}"
    hint = (
        f"`diff` with change {outcome.change} has all of it." if outcome.change else "Try one path at a time."
    )
    return truncate_text(text, hint)


def format_reservation(format_path: PathFormatter, reservation: "Reservation") -> str:
    """Format a reservation's path, session, expiry and reason."""
    reason = f" ({reservation.reason})" if reservation.reason else ""
    expiry = format_time(reservation.expires)
    return escape_controls(f"{format_path(reservation.path)}: {reservation.session} until {expiry}{reason}")
