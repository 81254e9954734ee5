"""Commands for sessions and reservations: `status`, `lock` and `unlock`."""

import re

import click

from txfs.cli import output
from txfs.cli.context import TxfsCommand, json_option, make_absolute, open_workspace
from txfs.tools import formatters, serializers, status_report

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smh]?)")
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


@click.command(cls=TxfsCommand)
@json_option
async def status(as_json: bool) -> None:
    """Show what is protected, active sessions, reservations, transactions and store health.

    \b
    Example:
      txfs status --json
    """
    async with open_workspace() as workspace:
        result = await workspace.status()
        if as_json:
            output.print_json(status_report.serialize_status(workspace.show, result) | {"truncated": False})
            return
        rows = (line.partition(":") for line in status_report.format_status(workspace.show, result))
        output.print_lines(
            [(label + colon, "" if label[0] == " " else "bold"), (value, "")] for label, colon, value in rows
        )


def _parse_duration(context: click.Context, parameter: click.Parameter, text: str) -> float:
    if not (match := _DURATION.fullmatch(text)):
        raise click.BadParameter("use seconds, or a duration such as 90s, 30m or 2h.")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


@click.command(cls=TxfsCommand)
@click.argument("paths", type=click.Path(), nargs=-1, required=True)
@click.option(
    "--ttl",
    "ttl_seconds",
    default="1h",
    metavar="DURATION",
    callback=_parse_duration,
    help="How long the reservation lasts, up to 24h [1h].",
)
@click.option("--reason", default="", help="Shown to an agent whose write is refused.")
@json_option
async def lock(paths: tuple[str, ...], ttl_seconds: float, reason: str, as_json: bool) -> None:
    """Reserve files or directories against every agent. Your own commands still work there.

    \b
    Examples:
      txfs lock src/parser.py
      txfs lock docs --ttl 30m --reason "Rewriting the guide"
    """
    async with open_workspace() as workspace:
        absolute_paths = list(map(make_absolute, paths))
        reserved = await workspace.lock_paths(absolute_paths, reason=reason, ttl_seconds=ttl_seconds)
        if as_json:
            records = [serializers.serialize_reservation(workspace.show, item) for item in reserved]
            output.print_json({"reserved": records})
        else:
            output.print_lines(
                f"Reserved {formatters.format_reservation(workspace.show, item)}" for item in reserved
            )


@click.command(cls=TxfsCommand)
@click.argument("paths", type=click.Path(), nargs=-1)
@click.option("--all", "release_all", is_flag=True, help="Release every reservation in this root.")
@json_option
async def unlock(paths: tuple[str, ...], release_all: bool, as_json: bool) -> None:
    """Release reservations, whichever session owns them.

    \b
    Examples:
      txfs unlock src
      txfs unlock --all
    """
    if bool(paths) == release_all:
        raise click.UsageError("Pass either PATHS or --all.")
    async with open_workspace() as workspace:
        released = await workspace.unlock_paths(list(map(make_absolute, paths)), anyones=True)
        if as_json:
            records = [serializers.serialize_reservation(workspace.show, item) for item in released]
            output.print_json({"released": records})
        else:
            lines = [f"Released {formatters.format_reservation(workspace.show, item)}" for item in released]
            output.print_lines(lines or ["No matching reservations."])
