"""A conversation that sends client-independent hook events to a workspace."""

import itertools
import subprocess
import time
from contextlib import closing
from pathlib import Path

from txfs.core.model import Identity
from txfs.store.database import Database
from txfs.store.spool import ClientToolCall, HookEvent


def update_last_change(workspace, *, kind=None, uncertain=False):
    """Set what attribution decides, without waiting for its thresholds. Return the change's id."""
    with closing(Database(workspace.store)) as db, db.transaction():
        [[change_id]] = db.execute_sql("SELECT max(id) FROM changes")
        params = {"id": change_id, "kind": kind, "flag": uncertain}
        db.execute_sql("UPDATE entries SET uncertain = :flag WHERE change_id = :id", params)
        db.execute_sql(
            "UPDATE changes SET uncertain = :flag, kind = coalesce(:kind, kind) WHERE id = :id", params
        )
    return change_id


class HookSession:
    def __init__(self, workspace, conversation, parent=None):
        self.conversation, self.parent, self.turn = conversation, parent, None
        identity = Identity(conversation=conversation, parent_conversation=parent, client="claude")
        self.ws = workspace.as_session(identity)
        self._counter = itertools.count(1)

    async def send(self, phase, **fields):
        event = HookEvent(
            time_ns=time.time_ns(),
            phase=phase,
            client="claude",
            conversation=self.conversation,
            parent_conversation=self.parent,
            turn=self.turn,
            roots=tuple(self.ws.roots),
            options=self.ws.options,
            **fields,
        )
        await self.ws.record_hook_event(event, lambda: None)

    async def prompt(self, text, **fields):
        self.turn = f"{self.conversation} turn {next(self._counter)}"
        await self.send("prompt", prompt=text, **fields)

    async def start_subagent(self, name):
        subagent = HookSession(self.ws, f"{self.conversation}/{name}", self.conversation)
        await subagent.prompt("Instructions from the parent")
        return subagent

    async def write(self, name, content="text\n"):
        path = Path(self.ws.roots[0], name)
        call = ClientToolCall(key=f"call {next(self._counter)}", kind="edit", paths=(str(path),))
        await self.send("before", tool_call=call)
        path.write_text(content)
        await self.send("after", tool_call=call)

    async def run_uncertain(self, command):
        """Run `command`, mark all entries of its change as uncertain, and return the change's id."""
        call = ClientToolCall(key=f"call {next(self._counter)}", reason=command)
        await self.send("before", tool_call=call)
        subprocess.run(command, shell=True, cwd=self.ws.roots[0], check=True)
        await self.send("after", tool_call=call)
        return update_last_change(self.ws, uncertain=True)

    async def get_name(self):
        return (await self.ws.status()).session
