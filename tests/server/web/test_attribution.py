"""Subagents, uncertain files and git's changes on the timeline."""

import os

from tests.history.hook_sessions import HookSession, update_last_change
from tests.server.web.conftest import get_text, select_texts


async def test_turn_is_shown_under_the_parent_and_undone_with_its_subagents(web_client, ws, root):
    agent = HookSession(ws, "chat")
    await agent.prompt("prompt")
    await agent.write("parent")
    await (await agent.start_subagent("a1")).write("child")
    name, page = await agent.get_name(), await web_client.open("/")
    assert select_texts(page, "#changes .turn .session") == [name, f"{name}.sub1"]
    assert f"subagent of {name}" in get_text(page.select_one("#status"))
    await web_client.confirm(await web_client.follow_link(page, "Undo turn"))
    assert os.listdir(root) == []


async def test_preview_offers_uncertain_files_and_skips_git(web_client, ws, root):
    agent = HookSession(ws, "chat")
    await agent.prompt("prompt")
    await agent.write("merged")
    update_last_change(ws, kind="git")
    await agent.write("own")
    await agent.run_uncertain("echo text > saved")
    page = await web_client.open("/")
    assert select_texts(page, "#changes .badge") == ["author uncertain", "git"]
    assert select_texts(await web_client.open("/blame?path=saved"), ".badge") == ["author uncertain"]
    preview = await web_client.follow_link(page, "Undo turn")
    assert select_texts(preview, ".file .name") == ["own"]
    assert "uncertain: saved" in get_text(preview)
    preview = await web_client.follow_link(preview, "Include the uncertain files")
    assert select_texts(preview, ".file .badge") == ["deleted", "deleted", "author uncertain"]
    await web_client.confirm(preview)
    assert os.listdir(root) == ["merged"]
