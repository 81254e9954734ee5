"""`PathMatcher` follows git's semantics, apart from a trailing `/**`."""

import itertools
import random
import subprocess

import pytest

from tests.support import raises_code, require_program, write_files
from txfs.core.patterns import PathMatcher

NAMES = ("a", "b", "ab")
PARTS = (*NAMES, "*", "**", "a*", "?", "[!a]", "[[:alpha:]]b", r"\a")


def generate_pattern(generator):
    parts = generator.choices(PARTS, k=generator.randint(1, 3))
    if parts[-1] == "**":
        parts.append("*")
    return generator.choice(["", "", "/", "!", "!/"]) + "/".join(parts) + generator.choice(["", "", "/"])


def test_random_patterns_match_the_same_files_as_in_git(root):
    generator, git = random.Random(0), require_program("git")
    paths = ["/".join(names) for names in itertools.product(NAMES, repeat=3)]
    subprocess.run([git, "init", "-q", root], check=True)
    write_files(root, dict.fromkeys(paths, ""))
    for _ in range(100):
        lines = [generate_pattern(generator) for _ in range(3)]
        command = [git, "ls-files", "--others", "--ignored", *(f"--exclude={line}" for line in lines)]
        expected = subprocess.check_output(command, cwd=root, text=True).split()
        assert set(filter(PathMatcher(lines).match, paths)) == set(expected), lines


@pytest.mark.parametrize("pattern", ["docs/**", "/docs/**/", "docs/**\n"])
def test_trailing_globstar_also_matches_the_directory(pattern):
    matcher = PathMatcher([pattern])
    assert matcher.match("docs", is_directory=True) and matcher.match("docs/a.txt")
    assert not matcher.match("docs")


@pytest.mark.parametrize("pattern", ["!", "a\\", "a\\/b", "[z-a]"])
def test_invalid_pattern_is_rejected(pattern):
    with raises_code("invalid"):
        PathMatcher([pattern]).validate()
