"""Render the work log, from which a new chat can resume."""

import re
import time
from collections.abc import Sequence

from txfs.core.model import Change
from txfs.core.paths import escape_surrogates, get_relative_path, is_within
from txfs.history.log import HistoryPage

FILE_NAME = "CLOUD.md"
CHANGE_KIND = "work_log"
_MARKUP = re.compile(r"[\\`*\[\]<>&]|(?<![^\W_])_|_(?![^\W_])")


def format_header(name: str, description: str = "") -> str:
    """Render the start of a new work log."""
    title = f"# Work log: {_escape_markdown(name)}"
    return "\n\n".join(filter(None, (title, description.strip(), "To resume, read the last entry."))) + "\n"


def format_log_entry(
    session: str,
    summary: str,
    decisions: Sequence[str],
    next_steps: Sequence[str],
    page: HistoryPage,
    directory: str,
) -> str:
    """Render one entry, with the changes of `page` oldest first."""
    changes = ["Earlier changes: see `txfs history`."] if page.before else []
    for change in reversed(page.changes):
        if change.kind not in ("snapshot", CHANGE_KIND):
            changes.append(_escape_markdown(_format_change(change, directory)))
    paragraphs = [f"## {time.strftime('%Y-%m-%d %H:%M')}, {_escape_markdown(session)}", summary.strip()]
    for title, items in {"Changes": changes, "Decisions": decisions, "Next steps": next_steps}.items():
        if items:
            bullets = ("- " + item.strip().replace("\n", "\n  ") for item in items)
            paragraphs += [f"### {title}", "\n".join(bullets)]
    return "\n" + "\n\n".join(filter(None, paragraphs)) + "\n"


def _format_change(change: Change, directory: str) -> str:
    files = [
        f"{entry.action} {get_relative_path(entry.path, directory)}"
        for entry in change.entries
        if not entry.carried and entry.path != directory and is_within(entry.path, directory)
    ]
    if change.entries_left_out:
        files.append(f"{change.entries_left_out:,} more")
    # The log is a file that tools can read, so it has counts and never a secret's name.
    files += (
        f"{group.action} {group.count:,} unversioned{' with no backup' if group.omission else ''}"
        for group in change.backups
    )
    reason = f" {change.reason.rstrip('.')}." if change.reason else ""
    undone = ", undone" if change.undone else ""
    return f"change {change.id} ({change.session}, {change.kind}{undone}):{reason} {', '.join(files)}"


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(escape_surrogates(text).split()))
