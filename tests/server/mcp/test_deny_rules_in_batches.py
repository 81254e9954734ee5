"""A denied file stays denied under a temporary name inside a batch."""

import pytest

from tests.support import invoke_tool, write_files


@pytest.mark.parametrize("secret", [".kube/config", ".docker/config.json", ".config/gcloud/credentials.db"])
async def test_batch_cannot_copy_denied_file_by_moving_its_directory(ws, root, secret):
    write_files(root, {secret: "token: hunter2\n"})
    directory, rest = secret.split("/", 1)
    operations = [
        {"op": "move", "source": directory, "destination": "tmp"},
        {"op": "copy", "source": f"tmp/{rest}", "destination": "out.txt"},
        {"op": "move", "source": "tmp", "destination": directory},
    ]
    result = await invoke_tool(ws, "apply_changes", operations=operations)
    assert not (root / "out.txt").exists(), (root / "out.txt").read_text()
    assert "[denied]" in result.blocks[0]


async def test_failed_edit_in_batch_does_not_reveal_denied_file(ws, root):
    write_files(root, {".kube/config": "user: me\ntoken: hunter2\n"})
    operations = [
        {"op": "move", "source": ".kube", "destination": "tmp"},
        {"op": "edit", "path": "tmp/config", "edits": [{"old_text": "user: me\ntoken: x", "new_text": ""}]},
    ]
    assert "hunter2" not in (await invoke_tool(ws, "apply_changes", operations=operations)).blocks[0]
