"""Bracket expressions and repeated wildcards match the same names as in git."""

import string
import subprocess

import pytest

from tests.support import raises_code, require_program, write_files
from txfs import Options, Workspace
from txfs.core.patterns import PathMatcher

CLASS_NAMES = "alnum alpha blank cntrl digit graph lower print punct upper xdigit".split()  # noqa: SIM905
MEMBERS = (r"\!a", r"a\-c", r"a\]", r"\]-a", r"A-\]", r"\^a", r"+-\-", "]a", "a-", "-a", "a/b", r"\\", "a&&b")


@pytest.mark.skipif("sys.platform != 'linux'", reason="needs case-sensitive names with any character")
def test_patterns_match_the_same_files_as_in_git(root):
    git = require_program("git")
    paths = [f"x{character}" for character in f"{string.punctuation}abcAZ0 \t".replace("/", "")]
    paths += ["d/file", "d/e/f/file"]
    subprocess.run([git, "init", "-q", root], check=True)
    write_files(root, dict.fromkeys(paths, ""))
    members = [*MEMBERS, *(f"[:{name}:]" for name in CLASS_NAMES)]
    cases = [[f"x[{negation}{member}]"] for member in members for negation in ("", "!")]
    for lines in [*cases, ["d/***/file"], ["x*", "!//xa"], ["*", "!d/***"]]:
        command = [git, "ls-files", "-z", "--others", "--ignored", *(f"--exclude={line}" for line in lines)]
        expected = set(subprocess.check_output(command, cwd=root, text=True).split("\0")) - {""}
        assert set(filter(PathMatcher(lines).match, paths)) == expected, lines


def test_range_includes_non_ascii_characters():
    assert list(filter(PathMatcher(["[y-é]"]).match, "ayzàéü")) == list("yzàé")


async def test_deny_with_uppercase_class_is_enforced(root, store):
    write_files(root, {"KEY1": "secret"})
    async with Workspace(root, store=store, options=Options(deny=["[[:upper:]]*1"])) as workspace:
        with raises_code("denied"):
            await workspace.read_file("KEY1")
