"""Undo all the work of one session, compare the tokens, and put the tree and the store back."""

from dataclasses import dataclass

from tests.bench.attribution.repository import PERSON, find_tokens


@dataclass
class UndoResult:
    agent: str
    error: str
    """Why the undo of the whole session was refused. Each file was then undone separately."""
    refused_paths: dict[str, str]
    own_removed: set[str]
    own_left: set[str]
    agents_removed: set[str]
    person_removed: set[str]

    @property
    def outcome(self):
        if self.error:
            return "conflicted"
        if self.agents_removed or self.person_removed:
            return "removed others' tokens"
        return "left own tokens" if self.own_left else "exact"


def measure_undo(installation, repository, agent, session, authors, paths):
    """Undo `session`. `authors` maps tokens to actors, and `paths` are those credited to the session."""
    before, refused_paths = repository.read_tree(), {}
    with installation.preserve_store():
        result = installation.run("undo", "--of-session", session, "--all", "--yes", "--json", check=False)
        error = (result.stdout + result.stderr or "Failed.") if result.returncode else ""
        if error:  # Otherwise a refusal would count as an undo that removed nobody's tokens.
            refused_paths = _undo_each_path(installation, session, paths)
        after = repository.read_tree()
    for path in after.keys() - before.keys():
        (repository.root / path).unlink()
    for path, content in before.items() - after.items():
        (repository.root / path).write_text(content)
    old_tokens, new_tokens = find_tokens("".join(before.values())), find_tokens("".join(after.values()))
    removed = old_tokens - new_tokens
    foreign = {token for token in removed if agent not in authors[token]}
    person_removed = {token for token in foreign if PERSON in authors[token]}
    own_left = {token for token in new_tokens if authors[token] == {agent}}
    return UndoResult(
        agent, error, refused_paths, removed - foreign, own_left, foreign - person_removed, person_removed
    )


def _undo_each_path(installation, session, paths):
    refused_paths = {}
    with installation.start_server() as server:
        for path in sorted(paths):
            arguments = {"of_session": session, "all": True, "path": path}
            result = server.request("tools/call", {"name": "undo", "arguments": arguments})
            if result.get("isError") and "Nothing to undo" not in (text := result["content"][0]["text"]):
                refused_paths[path] = text
    return refused_paths
