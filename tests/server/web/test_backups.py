"""The page shows a change's backups, and what an undo will not restore or did not restore."""

import pytest

from tests.history.test_backup_tiers import GITIGNORE, SECRET, run_shell
from tests.server.web.conftest import get_text, select_texts
from tests.support import write_files


@pytest.fixture(autouse=True)
async def scanned_tree(ws, root):
    files = {".gitignore": GITIGNORE, ".env": SECRET, "<b>.log": "one\n", "node_modules/a.js": ""}
    write_files(root, files)
    await ws.checkpoint()


async def test_undo_restores_a_secret_and_reports_what_has_no_backup(web_client, ws, root):
    (outcome,) = await run_shell(ws, "rm -r .env node_modules")
    assert "deleted 1 denied path: .env" in select_texts(await web_client.open("/"), ".backup-count")
    change = await web_client.open(f"/change?id={outcome.change}")
    assert "node_modules/ [no backup" in select_texts(change, ".backups li")[0]
    preview = await web_client.follow_link(change, "Undo")
    assert select_texts(preview, ".backups li") == ["created 1 denied path: .env"]
    result = await web_client.confirm(preview)
    assert select_texts(result, ".notice")[0].startswith("Partly restored.")
    for page in (preview, result):
        assert select_texts(page, ".unrestored")[0].startswith("Not restored: node_modules")
        assert not any(text in get_text(page) for text in ("Done", "already", "correct-horse"))
    assert (root / ".env").read_bytes() == SECRET


async def test_undo_that_can_restore_nothing_says_so(web_client, ws):
    (outcome,) = await run_shell(ws, "rm -r node_modules")
    preview = await web_client.open(f"/undo?change={outcome.change}")
    assert "Nothing can be restored." in get_text(preview) and "already" not in get_text(preview)
    assert select_texts(await web_client.confirm(preview), ".notice")[0].startswith("Nothing was restored.")


async def test_ignored_file_has_a_diff_by_path_and_a_secret_has_none(web_client, ws):
    script = "echo two | tee .env *.log"
    (outcome,) = await run_shell(ws, script)
    change = await web_client.open(f"/change?id={outcome.change}")
    assert select_texts(change, ".backups li")[0] == "modified 1 ignored path: <b>.log"
    diff = await web_client.follow_link(await web_client.open("/?path=<b>.log"), script)
    assert select_texts(diff, "td.code") == ["one", "two"]
    secret = await web_client.follow_link(await web_client.open("/?path=.env"), script)
    assert select_texts(secret, "td.code") == [] and "correct-horse" not in get_text(secret)
    result = await web_client.confirm(await web_client.follow_link(change, "Undo"))
    assert select_texts(result, ".notice")[0].startswith("Done.")
