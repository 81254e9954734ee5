"""The `audit` command, which queries the audit log."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from txfs.cli import output
from txfs.cli.context import TxfsCommand, json_option, make_absolute, open_workspace
from txfs.tools import formatters

if TYPE_CHECKING:
    from txfs.store.audit_log import AuditRecord
    from txfs.workspace import Workspace

_OUTCOME_STYLES = {"ok": "green", "dry_run": "dim", "cancelled": "yellow"}


def _format_record(workspace: "Workspace", record: "AuditRecord") -> output.StyledLine:
    omitted = [f"and {record['more_paths']:,} more"] if "more_paths" in record else []
    return [
        (f"{formatters.format_time(datetime.fromisoformat(record['time']).timestamp())}  ", "dim"),
        (record["session"], output.get_session_style(record["session"])),
        (f"  {record['tool']}  ", "bold"),
        (f"{record['outcome']}  ", _OUTCOME_STYLES.get(record["outcome"], "red")),
        (f"change {record['change']}  " if "change" in record else "", "yellow"),
        (", ".join([*map(workspace.show, record["paths"]), *omitted]), ""),
    ]


@click.command(cls=TxfsCommand)
@click.argument("path", type=click.Path(), required=False)
@click.option("--of-session", metavar="NAME", help="Only calls made by this session.")
@click.option("--tool", metavar="NAME", help="Only calls of this tool.")
@click.option("--since", metavar="REVISION", help="Only calls after this revision.")
@click.option("--refused", is_flag=True, help="Only calls that were refused or failed.")
@click.option("--all", "everywhere", is_flag=True, help="Include calls in every root.")
@click.option("-n", "--limit", type=click.IntRange(0), help="Maximum count; 0 for all [50 on a terminal].")
@json_option
async def audit(path: str | None, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List agents' tool calls, including reads and refusals, newest first.

    \b
    Examples:
      txfs audit --refused --since yesterday
      txfs audit src/app.py --tool read_file
    """
    if limit is None and output.is_terminal() and not as_json:
        limit = 50
    async with open_workspace() as workspace:
        records = await workspace.audit(path and make_absolute(path), limit=limit or None, **filters)
        if as_json:
            output.print_json({"operations": records})
            return
        output.print_lines(_format_record(workspace, record) for record in records)
        if not records:
            output.print_message(
                f"No matching calls in {', '.join(workspace.roots)}. --all searches every root."
            )
        elif len(records) == limit:
            output.print_message("There may be older calls: add --limit 0.")
