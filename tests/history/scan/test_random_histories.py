"""Random external and txfs changes: every checkpoint restores exactly, and every command undoes exactly."""

import os
import random
import shutil
from contextlib import AsyncExitStack, suppress

import pytest

from tests.support import snapshot_tree, write_files
from txfs import TxfsError


def generate_path(rng):
    return "/".join(rng.choices("abc", k=rng.randint(1, 3)))


def modify_externally(rng, root):
    path, destination = root / generate_path(rng), root / generate_path(rng)
    actions = [
        lambda: write_files(root, {generate_path(rng): rng.choice(["same", str(rng.random())])}),
        lambda: write_files(root, {generate_path(rng): str(rng.random())}),
        lambda: path.mkdir(parents=True),
        lambda: path.unlink(),
        lambda: shutil.rmtree(path),
        lambda: path.rename(destination),
        lambda: path.is_file() and path.chmod(rng.choice([0o600, 0o755])),
        lambda: os.symlink("nowhere/at/all", path),
    ]
    with suppress(OSError):
        rng.choice(actions)()


async def modify_through_txfs(rng, ws):
    path = generate_path(rng)
    actions = [
        lambda: ws.append_file(path, f"{rng.random()}\n"),
        lambda: ws.move_file(path, generate_path(rng), overwrite=True),
        lambda: ws.delete_file(path, confirm=True, recursive=True),
        lambda: ws.undo(),
    ]
    with suppress(TxfsError):
        await rng.choice(actions)()


QUICK_SEEDS = (0, 1, 14, 37, 46, 81, 173)
SEEDS = [pytest.param(seed, marks=[] if seed in QUICK_SEEDS else pytest.mark.long) for seed in range(300)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
async def test_every_checkpoint_and_command_reverts_exactly(ws, root, seed):
    rng, trees = random.Random(seed), {}
    async with AsyncExitStack() as stack:
        if seed % 2:
            await stack.enter_async_context(ws.enable_watchers())
        for _ in range(25):
            for _ in range(rng.randint(1, 6)):
                modify_externally(rng, root) if rng.random() < 0.6 else await modify_through_txfs(rng, ws)
            if rng.random() < 0.3:
                before = snapshot_tree(root)
                async with ws.command() as scan_result:
                    for _ in range(5):
                        modify_externally(rng, root)
                if scan_result.outcomes:
                    await ws.undo()
                assert snapshot_tree(root) == before
            trees[(await ws.checkpoint()).checkpoint] = snapshot_tree(root)
            if rng.random() < 0.4:
                modify_externally(rng, root)
                name = rng.choice(list(trees))
                await ws.restore(name, confirm=True)
                assert snapshot_tree(root) == trees[name]
