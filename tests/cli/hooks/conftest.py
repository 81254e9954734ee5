"""Fixtures for tests of hook replies."""

import itertools
from contextlib import aclosing

import pytest

from tests.cli.hooks.agents import FakeAgent
from txfs.cli.hooks.handler import HookHandler


@pytest.fixture
async def make_agent(ws, root):
    """Return a function that starts an agent in a new conversation, and submits its first prompt."""
    numbers = itertools.count()
    async with aclosing(HookHandler(use_watchers=False)) as handler:

        async def deliver(client, event):
            defaults = {"directories": [], "flags": {}, "project": None, "cwd": str(root)}
            return await handler.handle_message({"client": client, "event": event} | defaults)

        async def start_agent(client="claude"):
            agent = FakeAgent(client, root, deliver, f"chat {next(numbers)}")
            await agent.submit_prompt("work")
            return agent

        yield start_agent
