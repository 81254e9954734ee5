"""`history` with `text` selects the changes that `git log -G` selects."""

import subprocess

from tests.support import invoke_tool_text, require_program, run_cli

VERSIONS = [
    "import os\nTAX_RATE = 0.07\nfee = 1\n\ntotal = fee * 2\n",
    "import os\nTAX_RATE = 0.09\nfee = 1\n\ntotal = fee * 2\n",
    "import re\nTAX_RATE = 0.09\nfee = 2\n\ntotal = fee * 2\n",
    "import re\nfee = 2\n\ntotal = fee * 2\nTAX_RATE = 0.09\n",
    "import re\nfee = 2\n\ntotal = fee * 2\nTAX_RATE = 0.09",
    "import re\r\nfee = 2\n\ntotal = fee * 2\nTAX_RATE = 0.09",
    "# café\nimport re\r\nfee = 2\n\ntotal = fee * 2 # tax_rate\nTAX_RATE = 0.09",
    "# café!\nimport re\r\nfee = 2\n\ntotal = fee * 2 # tax_rate\nTAX_RATE = 0.09",
    "",
]
PATTERNS = {"TAX_RATE": "TAX_RATE", "fee": "fee", "import": "import", "café": "café", "e * 2": r"e \* 2"}


async def test_text_filter_matches_git_log_g(ws, root):
    def run_git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output([require_program("git"), *identity, *arguments], cwd=root, text=True)

    run_git("init", "-q")
    for content in VERSIONS:
        outcome = await ws.write_file("tax.py", content.encode(), overwrite=True)
        run_git("add", "tax.py")
        run_git("commit", "-qm", str(outcome.change))
    for text, pattern in PATTERNS.items():
        expected = [int(subject) for subject in run_git("log", "--format=%s", f"-G{pattern}").split()]
        assert expected
        assert [change.id for change in (await ws.history(text=text)).changes] == expected, text


async def test_tool_and_command_find_a_changed_value(ws, root):
    await ws.write_file("tax.py", VERSIONS[0])
    await ws.write_file("tax.py", VERSIONS[1], reason="Raise the rate")
    await ws.write_file("tax.py", VERSIONS[2], reason="Raise the fee")
    tool_output = await invoke_tool_text(ws, "history", text="TAX_RATE")
    for output in tool_output, run_cli("history", "--text", "TAX_RATE", cwd=root).stdout:
        assert "Raise the rate" in output
        assert "Raise the fee" not in output
