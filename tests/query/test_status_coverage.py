"""`status`, the summaries of scans and `install --hooks` say what is protected, and what is not."""

import json
import os

import pytest
from click.testing import CliRunner

from tests.history.test_backup_tiers import run_git, run_shell
from tests.support import invoke_tool_text, write_files
from txfs import Options
from txfs.cli import output
from txfs.cli.commands.install import install
from txfs.cli.install import probe
from txfs.tools.status_report import format_checkpoint, format_protection

FILES = {
    ".gitignore": "*.db\nnode_modules/\n",
    "app.py": "app\n",
    "big": "x" * 2000,
    ".env": "A=1\n",
    "dev.db": "rows\n",
    "node_modules/a/index.js": "x",
    "private/a": "a",
}


@pytest.fixture
def owner(ws, root):
    write_files(root, FILES)
    return ws.with_roots(root, Options(max_scan_file_bytes=1000, deny=["private/"])).as_owner()


async def get_lines(workspace):
    return list(format_protection(workspace.show, await workspace.status()))


async def test_status_lists_each_tier_and_the_setting_behind_each_omission(owner, root):
    assert await get_lines(owner) == [
        "Not protected:",
        f"  {root}: no scan has run yet. `txfs checkpoint` runs one",
    ]
    summary = list(format_checkpoint(owner.show, await owner.checkpoint()))
    assert summary[1] == "Backed up ignored files: 1 file, 5 B (dev.db); secrets: 1 file, 4 B (.env)."
    assert await get_lines(owner) == [
        "Protected:",
        "  versioned: 2 files, 23 B",
        "  ignored files: 1 file, 5 B (dev.db)",
        "  secrets: 1 file, 4 B (.env)",
        "Not protected:",
        "  1 directory (node_modules/): regenerable",
        "  1 file, 2.0 kB (big): over `max_scan_file_bytes`",
        "  1 directory (private/): denied by `deny` or `allowed_extensions`",
    ]


async def test_status_reports_losses_and_gives_tools_no_sealed_names(owner):
    (outcome,) = await run_shell(owner, "rm -r node_modules priv* dev.db")
    (loss,) = (await owner.status()).losses
    assert loss.change == outcome.change
    assert [owner.show(each.path) for each in loss.entries] == ["node_modules", "private"]
    text = await invoke_tool_text(owner.as_owner(False), "status")
    document = await invoke_tool_text(owner.as_owner(False), "status", response_format="json")
    assert "secrets: 1 file\n" in text and f"change {outcome.change}:" in text
    assert json.loads(document)["coverage"]["not_backed_up"][0]["setting"] == "max_scan_file_bytes"
    assert not any(name in text + document for name in (".env", "private"))


async def test_status_names_a_repository_that_does_not_fit(ws, root):
    write_files(root, {"data": os.urandom(200_000)})
    run_git(root, "init", "-q", "--template=")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "first")
    limited = ws.with_roots(root, Options(max_git_backup_bytes=100_000))
    await limited.record()
    assert (await get_lines(limited))[-1].endswith(
        "(.git/): no room in `max_git_backup_bytes`, so not even unpushed commits are saved"
    )


@pytest.mark.slow
def test_install_offers_the_first_scan_under_the_rules_of_the_new_server(root, store, monkeypatch):
    write_files(root, FILES)
    monkeypatch.setattr(output, "is_interactive", lambda: True)
    # The probed server must be this source tree, also where that is not the installed one.
    monkeypatch.setattr(probe, "_INHERITED_VARIABLES", (*probe._INHERITED_VARIABLES, "PYTHONPATH"))
    arguments = ["claude", str(root), "--hooks", "--deny", "private/"]
    result = CliRunner().invoke(install, arguments, input="y\n", catch_exceptions=False)
    assert "secrets: 1 file, 4 B (.env)" in result.output and "(private/): denied" in result.output
