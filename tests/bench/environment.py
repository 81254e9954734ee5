"""A scratch directory with its own home, the two source trees, and the programs under test."""

import glob
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

from tests.bench.client import StdioClient
from tests.history.releases import unpack_release
from txfs.cli.hooks.channel import stop_listeners

SCRIPTS = sysconfig.get_path("scripts")
TXFS_EXECUTABLE = os.path.join(SCRIPTS, "txfs")


class BenchEnvironment(ExitStack):
    def __init__(self, directory, trees, baseline):
        super().__init__()
        self.directory, self._trees, self.baseline = directory, trees.resolve(), baseline
        self.store = self.make_directory("home") / ".txfs"
        self.env = {"HOME": str(self.store.parent), "PATH": SCRIPTS + os.pathsep + os.environ["PATH"]}
        self.callback(shutil.rmtree, directory)
        self.callback(stop_listeners, str(self.store))

    def make_directory(self, name):
        (self.directory / name).mkdir(parents=True, exist_ok=True)
        return self.directory / name

    def run(self, *command, **kwargs):
        return subprocess.run(
            list(map(str, command)), env=self.env, capture_output=True, check=True, **kwargs
        )

    def start_server(self, *command):
        return self.enter_context(closing(StdioClient(command, self.env)))

    def start_txfs(self, root, *flags):
        server = self.start_server(TXFS_EXECUTABLE, "serve", root, *flags)
        server("status")
        return server

    def start_reference(self, root):
        program = shutil.which("mcp-server-filesystem")
        return self.start_server(
            program or sys.exit("Put @modelcontextprotocol/server-filesystem on the PATH."), root
        )

    def init_shadow_git(self, root):
        """Return a function that checkpoints `root` into a separate git repository, as other agents do."""
        git = "git", f"--git-dir={self.directory / 'shadow'}", f"--work-tree={root}"
        self.run("git", "init", "-q", "--bare", self.directory / "shadow")
        return lambda *_: (self.run(*git, "add", "-A", cwd=root), self.run(*git, "write-tree", cwd=root))

    def copy_small_tree(self):
        """Return a copy of the unpacked Django wheel."""
        if not (tree := self._trees / "django").exists():
            unpack_release("django<6", tree)
        return shutil.copytree(tree, self.directory / "django")

    def get_large_tree(self):
        """Return Debian's linux-source. It is shared between groups, which must revert their changes."""
        if not (tree := self._trees / "linux").exists():
            archives = glob.glob("/usr/src/linux-source-*.tar.xz") or sys.exit(
                "Install Debian's linux-source."
            )
            tree.mkdir(parents=True)
            self.run("tar", "xf", archives[0], "--strip-components=1", "-C", tree)
            rules = tree / ".gitignore"
            rules.write_text(rules.read_text().replace("\n/*\n", "\n"))
        self.callback((tree / "README").write_bytes, (tree / "README").read_bytes())
        os.sync()
        subprocess.run(["rg", "-c", "nothing has this", tree], env=self.env, check=False)  # Fills the cache.
        return tree


@cache
def _load_stdlib_source():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text(encoding="utf-8") for file in files)


def make_source_text(size, tag=0):
    """Return about `size` characters of code from an offset derived from `tag`, with a marker line."""
    source = _load_stdlib_source()
    start = tag * 1_299_709 % (len(source) - size)
    middle = start + size // 2
    return f"# {tag}\n{source[start:middle]}\nmarker = 0\n{source[middle : start + size]}\n"
