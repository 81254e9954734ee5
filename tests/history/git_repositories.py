"""Real git repositories for the tests of attribution, blame and undo."""

import subprocess

from tests.support import make_numbered_lines, require_program, write_files

BASE = make_numbered_lines(20)


def run_script(directory, script):
    """Run a shell script as a person does, outside any recorded command. Return its output."""
    process = subprocess.run(["sh", "-c", script], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr + process.stdout
    return process.stdout


async def run_command(workspace, script):
    """Run a shell script as a recorded command of `workspace`'s session."""
    async with workspace.command(script):
        run_script(workspace.roots[0], script)


def substitute(number, text, path="f.txt"):
    """Return a portable command that replaces the line `number` of `path` with `text`."""
    return f"sed '{number}s/.*/{text}/' {path} > {path}.tmp && mv {path}.tmp {path}"


def replace_lines(replacements):
    """Return `BASE` with the given 1-based lines replaced."""
    lines = enumerate(BASE.splitlines(), 1)
    return "".join(f"{replacements.get(number, line)}\n" for number, line in lines)


def create_repository(home, directory):
    """Create `main` with f.txt and g.txt, and `topic`, on which a colleague edits f.txt and adds a file."""
    require_program("git")
    config = "[user]\nname = test\nemail = test@example.test\n[protocol.file]\nallow = always\n"
    write_files(home, {".gitconfig": config})
    write_files(directory, {"f.txt": BASE, "g.txt": "g\n"})
    run_script(
        directory,
        "git init -qb main --template= && git add -A && git commit -qm base && git checkout -qb topic && "
        f"mkdir lib && echo colleague > lib/new.txt && {substitute(18, 'colleague')} && "
        "git add -A && git commit -qm colleague && git checkout -q main",
    )


async def list_changes(workspace):
    """Return the kind and the relative paths of each change after the first scan, oldest first."""
    changes = [change for change in (await workspace.history()).changes if change.kind != "snapshot"]
    prefix = f"{workspace.roots[0]}/"
    summaries = (
        (
            change.kind,
            sorted(entry.path.removeprefix(prefix) for entry in change.entries if not entry.is_anchor),
        )
        for change in reversed(changes)
    )
    return [summary for summary in summaries if summary[1]]


async def get_authors(workspace, path="f.txt"):
    """Return the session of each line that blame attributes, by its text."""
    return {line.text: line.session for line in await workspace.blame(path) if line.session}
