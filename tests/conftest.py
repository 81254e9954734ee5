"""Fixtures for all tests."""

import os
import shutil

import pytest

from txfs import Workspace
from txfs.store.store import Store

_CLIENT_PREFIXES = ("CLAUDE_", "CODEX_", "COPILOT_", "GEMINI_", "OPENCODE_")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A scratch home directory, with the environment cleared of the user's settings."""
    directory = tmp_path.resolve() / "home"
    directory.mkdir()
    for name in list(os.environ):
        if name.startswith(("TXFS_", "WORKSPACE_MCP_", "XDG_", "GIT_", *_CLIENT_PREFIXES)):
            monkeypatch.delenv(name)
    # Without cached bytecode, each txfs process that a test starts would compile the package again.
    for name in ("ALLOWED_BASE_DIR", "TRANSPORT", "PORT", "FORCE_COLOR", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(directory))
    return directory


@pytest.fixture
def root(tmp_path):
    """An empty directory to serve."""
    directory = tmp_path.resolve() / "root"
    directory.mkdir()
    return directory


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A migrated store, created once because migration is slow. Copy it; never open it."""
    directory = tmp_path_factory.mktemp("empty").resolve() / "store"
    Store(str(directory)).close()
    return directory


@pytest.fixture
def no_store(home):
    """For first-use tests: makes `store` name a directory that does not exist yet."""
    return home / ".txfs"


@pytest.fixture
def store(home, request):
    """The default store of the scratch home, which commands and servers find without flags."""
    if "no_store" not in request.fixturenames:
        shutil.copytree(request.getfixturevalue("empty_store"), home / ".txfs", dirs_exist_ok=True)
    return home / ".txfs"


@pytest.fixture
async def ws(root, store):
    """A workspace with session `a`. Teardown verifies the store, and that no temporary files remain."""
    async with Workspace(root, store=store, session="a") as workspace:
        yield workspace
    if store.exists():
        async with Workspace(root, store=store) as inspector:
            assert (await inspector.check()).findings == []
    assert not list(root.rglob(".txfs-tmp-*"))


@pytest.fixture
def other(ws):
    """The same workspace as `ws`, with session `b`."""
    return ws.as_session("b")
