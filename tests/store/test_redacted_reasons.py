"""A credential in a reason reaches no file of the store."""

from txfs import Workspace

SECRET = "hunter2" + "-correct-horse"


async def test_reasons_are_redacted_before_they_are_stored(root, store):
    reason = f"deploy with DB_PASSWORD={SECRET} to staging"
    async with Workspace(root, store=store) as ws:
        await ws.write_file("a.txt", "a", reason=reason)
        await ws.lock_paths(["a.txt"], reason=reason)
        await ws.begin(reason=reason)
        async with ws.command(reason):
            (root / "a.txt").write_text("b")
        reasons = {change.reason for change in (await ws.history()).changes}
    assert reasons == {"deploy with DB_PASSWORD=[REDACTED] to staging"}
    assert [
        path for path in store.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()
    ] == []
