import json
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import anyio
import uvicorn

from lite_agent import Agent
from lite_agent.integrations.mcp import MCPTools
from lite_agent.testing import FakeProvider

ROOT = Path(__file__).parents[3]


class Plain:
    """Starts plain_server.py, and reads its journal."""

    def __init__(self, journal):
        self.journal = journal

    def command(self, quirk=""):
        program = Path(__file__).with_name("plain_server.py")
        return [sys.executable, "-IS", str(program), str(self.journal), quirk]

    def tools(self, name="s", quirk="", **options):
        return MCPTools(name, self.command(quirk), **options)

    def lines(self, start=""):
        written = self.journal.read_text().splitlines() if self.journal.exists() else []
        return [it for it in written if it.startswith(start)]

    def pids(self):
        return [int(it.split()[1]) for it in self.lines("pid")]

    def living(self):
        return [it for it in self.pids() if is_alive(it)]


def is_alive(pid):
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")
        return not (stat.exists() and ") Z " in stat.read_text())
    except (ProcessLookupError, FileNotFoundError):
        return False


def results(run):
    return [part for message in run.messages if message.role == "tool" for part in message.parts]


async def play(server, *turns, **options):
    """The results of these turns' calls."""
    agent = Agent(FakeProvider([*turns, "Done."]), middleware=[server], **options)
    return results(await agent.send("Go."))


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.005)


class Prompt(uvicorn.Server):
    """Stops without uvicorn's pauses."""

    async def main_loop(self):
        while not self.should_exit:
            await anyio.sleep(0.01)

    async def shutdown(self, sockets=None):
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        await until(lambda: not self.server_state.connections)
        await self.lifespan.shutdown()


@contextmanager
def served(app):
    """Run an ASGI app on loopback, in a thread, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = Prompt(uvicorn.Config(app, log_config=None, ws="none", loop="asyncio"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.005)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


SAY = {"name": "say", "inputSchema": {"type": "object"}}


def scripted(folder, tools=(SAY,), version="", name="s"):
    """Starts scripted_server.py. `tools` is a list, or its JSON text."""
    listing = folder / "tools.json"
    listing.write_text(tools if isinstance(tools, str) else json.dumps(tools))
    program = Path(__file__).with_name("scripted_server.py")
    return MCPTools(name, [sys.executable, "-IS", program, listing, version], timeout=20)


async def observe(server, *turns):
    """The results of these turns' calls, and the run's diagnostics."""
    agent = Agent(FakeProvider([*turns, "Done."]), middleware=[server])
    async with agent.run("Go.") as run:
        heard = [event async for event in run if event.type == "diagnostic"]
        return results(await run.result()), heard
