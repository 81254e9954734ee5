"""A rule on a path also protects it against operations on its parent directories."""

import pytest

from tests.support import raises_code, snapshot_tree, write_files
from txfs import Options, Workspace

pytestmark = pytest.mark.anyio

FILES = {"top/repo/.git/HEAD": "main\n", "top/repo/a.txt": "a\n", "spare/b.txt": "b\n"}
OPTIONS = {
    "anchored": Options(read_only_paths=["top/repo/.git"]),
    "unanchored": Options(read_only_paths=[".git"]),
    "inside": Options(read_only_paths=["top/repo/.git/HEAD"]),
}


async def delete_in_transaction(ws, path):
    transaction = await ws.begin()
    await ws.delete_file(path, recursive=True, confirm=True, transaction=transaction)
    await ws.commit(transaction)


OPERATIONS = {
    "delete": lambda ws, path: ws.delete_file(path, recursive=True, confirm=True),
    "move": lambda ws, path: ws.move_file(path, "moved"),
    "transaction": delete_in_transaction,
}


@pytest.mark.parametrize("rule", OPTIONS)
@pytest.mark.parametrize("operation", OPERATIONS)
async def test_configured_rule_refuses_operation_on_parent(ws, root, rule, operation):
    write_files(root, FILES)
    before = snapshot_tree(root)
    for parent in ("top/repo", "top"):
        with raises_code("denied"):
            await OPERATIONS[operation](ws.with_roots(root, OPTIONS[rule]), parent)
    assert snapshot_tree(root) == before


@pytest.mark.parametrize("options", [OPTIONS["anchored"], Options(deny=["top/repo/.git"])])
async def test_rule_refuses_replacing_or_recreating_parent(ws, root, options):
    write_files(root, FILES)
    restricted = ws.with_roots(root, options)
    for replace in (restricted.move_file, restricted.copy_file):
        with raises_code("denied"):
            await replace("spare", "top/repo", overwrite=True)
    await ws.move_file("top/repo", "moved")
    before = snapshot_tree(root)
    for recreate in (restricted.move_file, restricted.copy_file):
        with raises_code("denied"):
            await recreate("moved", "top/repo")
    assert snapshot_tree(root) == before


async def test_configured_rule_refuses_undo_and_restore_of_parent(ws, root):
    write_files(root, {"source/.git/HEAD": "main\n", "top/": ""})
    await ws.checkpoint("start")
    await ws.move_file("source", "top/repo")
    restricted, before = ws.with_roots(root, OPTIONS["anchored"]), snapshot_tree(root)
    with raises_code("denied"):
        await restricted.undo()
    with raises_code("denied"):
        await restricted.restore("start", confirm=True)
    assert snapshot_tree(root) == before


async def test_builtin_rule_allows_deleting_parent_despite_unrelated_rule(ws, root):
    write_files(root, FILES)
    restricted, before = ws.with_roots(root, Options(read_only_paths=["other/.git"])), snapshot_tree(root)
    await restricted.delete_file("top", recursive=True, confirm=True)
    await restricted.undo()
    assert snapshot_tree(root) == before


@pytest.mark.parametrize("setting", ["deny", "read_only_paths"])
async def test_symlink_cannot_become_the_parent_of_a_protected_path(ws, root, setting):
    write_files(root, {"spare/settings.json": "{}"})
    (root / "link").symlink_to("spare")
    restricted = ws.with_roots(root, Options(**{setting: ["conf/settings.json"]}))
    with raises_code("denied"):
        await restricted.move_file("link", "conf")
    await restricted.move_file("link", "other")
    assert (root / "other").is_symlink()


async def test_symlink_to_config_file_in_repository_protects_its_parents(ws, root, home):
    write_files(root, FILES)
    write_files(home, {"txfs.toml": ""})
    (link := root / "top/repo/.git/txfs.toml").symlink_to(home / "txfs.toml")
    with raises_code("denied"):
        await ws.with_roots(root, Options(closed_files=[str(link)])).move_file("top", "moved")
    assert link.is_symlink()


async def test_symlink_to_store_and_its_parent_are_protected(root, store):
    write_files(root, {"conf/": ""})
    (link := root / "conf/history").symlink_to(store)
    async with Workspace(root, store=link) as ws:
        for path in ("conf/history", "conf"):
            with raises_code("denied"):
                await ws.move_file(path, "moved")
    assert link.is_symlink()
