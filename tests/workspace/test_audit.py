"""The audit log records every call, including failed ones, and no file content."""

import json
import subprocess
import sys

import pytest

from tests.support import invoke_tool, run_cli


@pytest.mark.slow
async def test_successful_and_failed_calls_are_logged_without_content(ws, root, store):
    await invoke_tool(ws, "write_file", path="a\nb.txt", content="secret text", session="writer")
    await invoke_tool(ws, "read_file", path=".env")
    await invoke_tool(ws, "rg_search", query="secret text(")
    await invoke_tool(ws, "no_such_tool")
    run_cli("undo", cwd=root)
    records = json.loads(run_cli("audit", "--json", cwd=root).stdout)["operations"]
    assert [(r["session"], r["tool"], r["outcome"], r["paths"]) for r in reversed(records)] == [
        ("writer", "write_file", "ok", [str(root / "a\nb.txt")]),
        ("a", "read_file", "denied", [str(root / ".env")]),
        ("a", "rg_search", "invalid", []),
        ("a", "no_such_tool", "invalid", []),
        ("cli", "txfs undo", "ok", [str(root / "a\nb.txt")]),
    ]
    assert len(run_cli("audit", "--refused", cwd=root).stdout.splitlines()) == 3
    for name in ("operations.jsonl", "operations.log"):
        text = (store / name).read_text()
        assert len(text.splitlines()) == 5 and "secret text" not in text


WRITER_SCRIPT = """
import sys
from txfs.store.audit_log import AuditLog
log = AuditLog(sys.argv[1])
for number in range(500):
    log.append(dict(time="t", session=sys.argv[2], tool=str(number), paths=[], outcome="", root=""), 60_000)
"""


@pytest.mark.slow
async def test_concurrent_appends_and_rotation_lose_no_record(ws, root, store):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, store, name]) for name in "abcd"]
    assert [writer.wait() for writer in writers] == [0] * 4
    records = await ws.audit(everywhere=True, limit=None)
    assert len({(record["session"], record["tool"]) for record in records}) == len(records) == 2000
    assert (store / "operations.jsonl.2").exists()
