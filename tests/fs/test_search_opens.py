"""A text search does not open denied files."""

import ctypes
import os
import struct
import sys

import pytest

from tests.support import write_files
from txfs import Options

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="Uses inotify")]

IN_OPEN = 0x20
DENIED = (".env", ".ENV.local", "server.PEM", "private/notes.txt", "a{b}.txt")
READABLE = (".env.example", "CACERT.pem", "a.txt", "ab.txt", "fixtures/test.pem", "venv/.env/lib.py")


@pytest.mark.parametrize(
    ("gitignore", "arguments"),
    [
        ("", {}),
        ("", {"include_ignored": True}),
        ("", {"globs": ["*.*"]}),
        ("!.env\n!.ENV.local\n!*.PEM\n!private/\n", {}),
    ],
)
async def test_search_opens_only_readable_files(ws, root, gitignore, arguments):
    write_files(root, dict.fromkeys(DENIED + READABLE, "needle\n") | {".gitignore": gitignore})
    restricted = ws.with_roots(root, Options(deny=["a{b}.txt", "!fixtures/test.pem", "private/"]))
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        names = {
            libc.inotify_add_watch(events.fileno(), bytes(root / name), IN_OPEN): name
            for name in DENIED + READABLE
        }
        hits = (await restricted.find_text("needle", **arguments)).items
        opened = {names[watch] for watch, *_ in struct.iter_unpack("iIII", events.read(65536))}
    assert {ws.show(hit.path) for hit in hits} == set(READABLE)
    assert opened == set(READABLE)
