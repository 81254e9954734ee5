"""Real servers, started together on an empty store, make mixed changes to the same files."""

import asyncio
import random
import re
from collections import Counter

import pytest

from tests.support import call_mcp_tool, connect_stdio, parse_change_id, write_files
from txfs import Workspace

FILES = [f"shared/{number}.txt" for number in range(4)]
EXPECTED_ERROR_CODES = {"stale", "locked", "conflict"}


class Agent:
    """Every operation adds unique lines, so the count of each line shows how often it was applied."""

    def __init__(self, name, client):
        self.name, self.client = name, client
        self.random = random.Random(name)
        self.applied_lines = {}
        self.undone = []
        self.acknowledged = []
        self.error_counts = Counter()

    async def try_tool(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        text = result.content[0].text
        if not result.is_error:
            return text
        code = re.search(r"\[(\w+)\]$", text)[1]
        assert code in EXPECTED_ERROR_CODES, text
        assert code != "locked" or "reserved" in text, text
        self.error_counts[code] += 1
        return None

    async def record_change(self, lines, tool, **arguments):
        if text := await self.try_tool(tool, **arguments):
            self.acknowledged.append(parse_change_id(text))
            self.applied_lines[parse_change_id(text)] = lines
        return text

    async def append(self, line, path, _):
        await self.record_change([(path, line)], "append_file", path=path, content=f"{line}\n")

    async def edit(self, line, path, _):
        edits = [{"old_text": "header\n", "new_text": f"header\n{line}\n"}]
        await self.record_change([(path, line)], "edit_file", path=path, edits=edits)

    async def rewrite(self, line, path, _):
        content = await call_mcp_tool(self.client, "read_file", path=path, max_chars=10**6)
        await self.record_change([(path, line)], "write_file", path=path, content=f"{content}{line}\n")

    async def apply_batch(self, line, *paths):
        operations = [{"op": "append", "path": path, "content": f"{line}\n"} for path in paths]
        await self.record_change([(path, line) for path in paths], "apply_changes", operations=operations)

    async def run_transaction(self, line, *paths):
        name = (await call_mcp_tool(self.client, "transaction", action="begin")).split()[1]
        staged = [
            await self.try_tool("append_file", path=p, content=f"{line}\n", transaction=name) for p in paths
        ]
        lines = [(path, line) for path in paths]
        if not (all(staged) and await self.record_change(lines, "transaction", action="commit", id=name)):
            await call_mcp_tool(self.client, "transaction", action="rollback", id=name)

    async def reserve(self, line, path, _):
        if await self.try_tool("lock_paths", paths=[path]):
            error_counts = self.error_counts.total()
            await self.rewrite(line, path, _)
            assert self.error_counts.total() == error_counts, "another session wrote a reserved file"
            await call_mcp_tool(self.client, "lock_paths", paths=[path], release=True)

    async def undo(self, *_):
        if self.applied_lines:
            change = self.random.choice(list(self.applied_lines)[-5:])
            if text := await self.try_tool("undo", change=change):
                self.acknowledged.append(parse_change_id(text))
                self.undone.append((change, self.applied_lines.pop(change)))

    async def redo(self, *_):
        if self.undone and (text := await self.try_tool("redo")):
            self.acknowledged.append(parse_change_id(text))
            self.applied_lines.update([self.undone.pop()])

    async def run_operations(self, count):
        actions = [self.append, self.edit, self.apply_batch] * 3 + [self.rewrite, self.undo] * 2
        actions += [self.run_transaction, self.reserve, self.redo]
        for number in range(count):
            await self.random.choice(actions)(f"{self.name}.{number}", *self.random.sample(FILES, 2))


@pytest.mark.parametrize(
    ("server_count", "operations"),
    [(4, 150), pytest.param(8, 5000, marks=[pytest.mark.long, pytest.mark.timeout(1800)])],
)
@pytest.mark.slow
async def test_files_contain_each_acknowledged_change_exactly_once(root, store, server_count, operations):
    write_files(root, dict.fromkeys(FILES, "header\n"))
    start_barrier = asyncio.Barrier(server_count)

    async def run(number):
        async with connect_stdio(root) as client:
            agent = Agent(f"agent{number}", client)
            await start_barrier.wait()
            await agent.run_operations(operations // server_count)
            return agent

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(run(number)) for number in range(server_count)]
    agents = [task.result() for task in tasks]

    expected = [line for agent in agents for lines in agent.applied_lines.values() for line in lines]
    actual = [(path, line) for path in FILES for line in (root / path).read_text().split()[1:]]
    assert Counter(actual) == Counter(expected)
    acknowledged = sorted(change for agent in agents for change in agent.acknowledged)
    print(len(acknowledged), "acknowledged;", sum((agent.error_counts for agent in agents), Counter()))
    assert len(acknowledged) > operations / 2
    async with Workspace(root, store=store) as workspace:
        changes = (await workspace.history(limit=None)).changes
    assert sorted(change.id for change in changes) == acknowledged
    assert len({change.session for change in changes}) == server_count
    assert sorted(path.name for path in (root / "shared").iterdir()) == [f"{n}.txt" for n in range(4)]
