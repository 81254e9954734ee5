"""Commands that maintain the store: `check`, `gc`, `forget` and `relink`."""

import dataclasses
import sys
from typing import Any

import click

from txfs.cli import output
from txfs.cli.context import TxfsCommand, json_option, make_absolute, open_workspace, yes_option
from txfs.core.errors import TxfsError
from txfs.tools.formatters import format_count, format_size

_MAX_LISTED_LINES = 20


def _print_result(result: Any, as_json: bool, lines: list[str], **extra_keys: object) -> None:
    if as_json:
        output.print_json(dataclasses.asdict(result) | extra_keys)
    else:
        output.print_lines(lines)


def _truncate_lines(lines: list[str]) -> list[str]:
    if len(lines) <= _MAX_LISTED_LINES:
        return lines
    return [*lines[:_MAX_LISTED_LINES], f"  and {len(lines) - _MAX_LISTED_LINES:,} more"]


@click.command(cls=TxfsCommand)
@click.option("--repair", is_flag=True, help="Drop corrupt versions.")
@click.option(
    "--reset-key", is_flag=True, help="If the backup key is lost, discard all backups and use a new key."
)
@json_option
async def check(repair: bool, reset_key: bool, as_json: bool) -> None:
    """Verify the database, every stored version and the journal. Exits 1 on any finding.

    \b
    Example:
      txfs check
    """
    from txfs.engine.maintenance.check import REPAIR_HINTS

    async with open_workspace(needs_roots=False) as workspace:
        report = await workspace.check(repair=repair, reset_key=reset_key)
    lines = [f"Dropped {format_count(report.dropped, 'corrupt version')}."] if report.dropped else []
    if report.discarded:
        lines.append(f"Discarded {format_count(report.discarded, 'backup version')} whose key is lost.")
    for part, hint in REPAIR_HINTS.items():
        if messages := [f"  {finding.message}" for finding in report.findings if finding.part == part]:
            lines += [f"Problems with the {part} in {report.store}:", *_truncate_lines(messages), hint]
    if report.ok:
        versions = format_count(report.versions, "version")
        verified = f"{versions}, {format_size(report.size)}"
        if report.backup_versions:
            backups = format_count(report.backup_versions, "backup version")
            verified += f", and {backups}, {format_size(report.backup_size)}"
        lines.append(f"The store is consistent: verified {verified}.")
    _print_result(report, as_json, lines, ok=report.ok)
    sys.exit(0 if report.ok else 1)


@click.command(cls=TxfsCommand)
@json_option
async def gc(as_json: bool) -> None:
    """Prune history and backups to their limits, and reclaim the store's free space.

    \b
    Examples:
      txfs gc
      TXFS_MAX_STORE_BYTES=500MB txfs gc
    """
    async with open_workspace(needs_roots=False) as workspace:
        result = await workspace.gc()
    sizes = f"{format_size(result.bytes_before)} -> {format_size(result.bytes_after)}"
    _print_result(result, as_json, [f"{sizes}; {format_count(result.versions, 'version')} pruned."])


@click.command(cls=TxfsCommand)
@click.argument("path", type=click.Path())
@yes_option
@json_option
async def forget(path: str, yes: bool, as_json: bool) -> None:
    """Erase every stored version of a file or directory. This cannot be undone.

    The file on disk and the record of who changed it are kept.

    \b
    Example:
      txfs forget config/secrets.yml
    """
    async with open_workspace() as opened:
        workspace = await opened.with_followed_roots()
        result = await workspace.forget(make_absolute(path), dry_run=not yes)
        path_lines = _truncate_lines([f"  {workspace.show(erased)}" for erased in result.paths])
        if result.paths_elsewhere:
            path_lines.append(f"  and {result.paths_elsewhere:,} in other roots, with identical content")
        versions = format_count(result.versions, "stored version")
        if not yes:
            if as_json or not output.is_interactive():
                cause = f"Permanently erasing {versions} requires confirmation"
                raise TxfsError("needs_confirm", cause, result.path, "Pass --yes.", "\n".join(path_lines))
            output.print_lines(path_lines)
            click.confirm(f"Permanently erase {versions}?", abort=True)
            await workspace.forget(make_absolute(path))
        _print_result(result, as_json, [f"Erased {versions}.", *(path_lines if yes else [])])


@click.command(cls=TxfsCommand)
@click.argument("old", type=click.Path())
@click.argument("new", type=click.Path())
@json_option
async def relink(old: str, new: str, as_json: bool) -> None:
    """Reattach the history of a directory that was moved from OLD to NEW.

    \b
    Example:
      mv ~/draft ~/project && txfs relink ~/draft ~/project
    """
    old, new = make_absolute(old), make_absolute(new)
    async with open_workspace(needs_roots=False) as workspace:
        result = await workspace.with_roots(new).relink(old, new)
    paths = format_count(result.files, "path")
    _print_result(result, as_json, [f"Relinked the history of {paths} to {result.new}."])
