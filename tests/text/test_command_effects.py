"""The write targets, read-only commands and paths that a shell command line shows."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from txfs.text.command_effects import infer_effects
from txfs.text.command_paths import list_command_paths

pytestmark = pytest.mark.skipif(os.name == "nt", reason="POSIX paths")


def infer(command):
    return infer_effects(command, "/p", {"/p", "/p/src"}.__contains__)


def list_targets(command):
    return [target.removeprefix("/p/") for target in infer(command).targets if "/.git/" not in target]


@pytest.mark.parametrize(
    "command",
    [
        "ls -la src",
        "/bin/cat a.py | head -3 && wc -l < a.py",
        "rg 'a > b' . 2>&1 >/dev/null",
        'grep -rn ">" . # > comment',
        "echo \\> a",
        "git -C src --no-pager diff; git status; git stash list",
        "sed -n '1,20p' a.py",
        "find . -name '*.py' | xargs grep x",
        "cd src && LC_ALL=C sort a | uniq -c",
        'echo "$(git rev-parse HEAD)" `pwd`',
        "cat <<'EOF'\nrm a > b $(rm c)\nEOF",
        "bash -lc 'ls'",
        "if [ -f a ]; then cat a; fi",
        "diff <(ls a) <(ls b)",
    ],
)
def test_read_only_command(command):
    assert infer(command).is_read_only


@pytest.mark.parametrize(
    "command",
    [
        "",
        "pytest tests/test_a.py",
        "./ls",
        "ls; make",
        "ls $(make)",
        'ls "`make`"',
        "ls ${x:-$(make)}",
        "cat <<EOF\n$(make)\nEOF",
        "find . -delete",
        "find . -exec rm {} +",
        "ls | xargs rm",
        "sed -n 'w out' a",
        "sed 's/a/b/w out' a",
        "sort -o a a",
        "uniq a b",
        "awk '{print > \"a\"}' b",
        "git diff --output=a",
        "git stash",
        "git commit -am x",
        'rm "$unknown"',
        "rm {a,b}",
        "cd $unknown && rm a",
        "cd - && rm a",
        "sh script.sh",
        'echo "unterminated',
        "(" * 100 + "ls" + ")" * 100,
        "ls " + "a " * 60_000 + "; make",
    ],
    ids=lambda command: command[:30],
)
def test_command_with_unknown_writes_has_no_target(command):
    assert (list_targets(command), infer(command).is_bounded) == ([], False)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo x>a; echo y >> 'b c' 2>d &>e", ["a", "b c", "d", "e"]),
        ("sed -i s/a/b/ a b", ["a", "b"]),
        ("sed -Ei.bak -e s/a/b/ -e s/c/d/ a", ["a", "a.bak"]),
        ("sed -i '' 's/a/b/' src/*.py", ["src/*.py"]),
        ("rm -f a && rm -rf -- -b", ["a", "-b/**"]),
        ("mv a b", ["b/**", "a/**"]),
        ("mv a src", ["src/a/**", "a/**"]),
        ("cp ../x/a .", ["a/**"]),
        ("cp -t src a", ["src/a/**"]),
        ("ls | tee -a log", ["log"]),
        ("touch -r a b; mkdir -p -m 700 c; chmod +x d; chmod -w e", ["b", "c", "d", "e"]),
        ("cd src && touch a; (cd .. && touch b); touch c", ["src/a", "b", "src/c"]),
        ("cat > a <<EOF\nit's > b\nEOF\ntouch c", ["a", "c"]),
        ("cat <<-'EOF' | tee a\n\trm b\n\tEOF", ["a"]),
        ("sh -c 'cd src; rm a' && rm b", ["src/a", "b"]),
        ('for f in a b; do sed -i s/x/y/ "$f"; done', ["a", "b"]),
        ('d=src; timeout 5 rm "$d/a" $PWD/b', ["src/a", "b"]),
        ("git mv a b && git -C src rm c", ["b/**", "a/**", "src/c"]),
    ],
)
def test_write_targets(command, expected):
    assert (list_targets(command), infer(command).is_bounded) == (expected, True)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sed -i s/a/b/ a && pytest b", ["a"]),
        ("python x.py > out", ["out"]),
        ("perl -pi -e s/a/b/ a", ["a"]),
        ("git checkout main -- a", ["a"]),
        ("git commit -m \"$(cat <<'EOF'\nit's ) > b\nEOF\n)\" && touch a", ["a"]),
    ],
)
def test_write_targets_beside_unknown_writes(command, expected):
    assert (list_targets(command), infer(command).is_bounded) == (expected, False)


def test_wildcard_stays_in_its_directory_and_subtree_includes_descendants():
    effects = infer("rm src/*.py; rm -r build; mkdir out")
    paths = ["src/a.py", "src/x/a.py", "src/a.pyc", "build", "build/x/y", "builder", "out", "out/a"]
    assert [path for path in paths if effects.names_path(f"/p/{path}")] == [
        "src/a.py",
        "build",
        "build/x/y",
        "out",
    ]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("make &", True),
        ("(make) & ls", True),
        ("setsid make", True),
        ("a & b & wait", False),
        ("a && b 2>&1", False),
    ],
)
def test_background_process(command, expected):
    assert infer(command).is_background is expected


def test_paths_include_option_values_and_nested_scripts():
    command = "cd ../a && sh -c 'touch ../b/x' --out=/c/y; python <<EOF\nprint( '/d/z' )\nEOF"
    assert {"/p", "/a", "/b/x", "/c/y", "/d/z"} <= set(list_command_paths(command, "/p"))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [*"'\"`$(){}<>&|;\\\n #*=\0", "<<", "a", "rm ", "sed -i ", "sh -c ", "git ", "cp ", "for "]
        )
    )
)
def test_any_text_yields_absolute_targets(parts):
    command = "".join(parts)
    paths = [*infer(command).targets, *list_command_paths(command, "/p")]
    assert all(path.startswith("/") and "\0" not in path for path in paths)
