"""Stop a real txfs process inside a store transaction."""

import os
import subprocess
import sys
from contextlib import contextmanager

_SCRIPT = """
import os, signal, sys
from txfs.store.store import Store

with Store(sys.argv[1])._db.transaction():
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@contextmanager
def stall_store(store):
    """Yield the pid of a stopped process that holds the store's writer lock until the block ends."""
    with subprocess.Popen([sys.executable, "-P", "-c", _SCRIPT, str(store)]) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            yield process.pid
        finally:
            process.kill()
