"""A workspace, and an agent that makes the calls that a test gives it."""

import os

import pytest

from lite_agent import Agent
from lite_agent.sdk.files import Files
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call

both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


class Desk:
    def __init__(self, root, **options):
        self.root, self.files = root, Files(root, **options)
        self.middleware, self.store = [], MemoryCheckpointer()

    def put(self, contents):
        for name, content in contents.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def agent(self, *script):
        return Agent(
            FakeProvider(list(script)),
            tools=self.files.tools,
            middleware=self.middleware,
            checkpointer=self.store,
        )

    async def many(self, calls):
        result = await self.agent(list(calls), "Done.").send("Go.", session_id="s")
        return result.messages[-2].parts

    async def ok(self, tool, **arguments):
        (result,) = await self.many([call(tool, **arguments)])
        assert not result.is_error, result.text
        return result.text

    async def refused(self, tool, **arguments):
        before = snapshot(self.root.parent)
        (result,) = await self.many([call(tool, **arguments)])
        assert result.is_error, result.text
        assert snapshot(self.root.parent) == before
        return result.text

    async def records(self):
        return (await self.agent().state("s")).entries(Files.UNDO)


def snapshot(root):
    """Everything below a folder: its mode, and its bytes or its target."""
    found = {}
    for path in root.rglob("*"):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[str(path.relative_to(root))] = path.lstat().st_mode, content
    return found
