"""`lite-agent serve`, over real sockets."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import anyio
import httpx
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from lite_agent.cli import main
from lite_agent.cli.serve import _listen
from tests.components import missing
from tests.integrations.agui.client import Thread

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[2] / "examples" / "agui_server.py"
STREAMS = 500
WAITING = """
import anyio
from lite_agent import Agent
from lite_agent.testing import FakeProvider

agent = Agent(FakeProvider([lambda request: anyio.sleep_forever()]))
"""
FRONTEND = """
from lite_agent import Agent, ToolContext
from lite_agent.integrations.agui import client_state, set_client_state
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy
from lite_agent.testing import FakeProvider, call

def pay(ctx: ToolContext):
    set_client_state(ctx, {"paid": client_state(ctx)["paid"] + 1})
    return "Paid."

model = FakeProvider([[call("pay"), call("paint")], "Both."])
agent = Agent(model, tools=[pay], middleware=[Permission(Policy(ask=["pay"], allow=["paint"]))])
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextmanager
def serving(reference, folder, *options, **environment):
    command = [sys.executable, "-m", "lite_agent", "serve", reference, "--port", "0", *options]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving on http://127.0.0.1:"), line + process.stderr.read()
            yield process, int(line.rpartition(":")[2])
            process.send_signal(signal.SIGTERM)
            assert process.communicate(timeout=30)[1] == ""
        finally:
            process.kill()


def test_the_command_refuses_an_open_port_without_a_hook(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    assert main(["serve", f"{EXAMPLE}:agent", "--host", "0.0.0.0"]) == 2
    assert "add --authorize" in capsys.readouterr().err
    for site, cause in [("https://site.test", "add --authorize"), ("*", "takes a URL")]:
        assert main(["serve", f"{EXAMPLE}:agent", "--allow-origin", site]) == 2
        assert cause in capsys.readouterr().err
    assert main(["serve", f"{EXAMPLE}:pay"]) == 2
    assert "serves an Agent" in capsys.readouterr().err


@pytest.mark.slow
def test_the_example_works_with_the_official_client(tmp_path):
    if not shutil.which("npm"):
        missing("npm is not on PATH")
    quiet = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", "."]
    subprocess.run(["npm", "install", *quiet, "@ag-ui/client@1.0"], cwd=tmp_path, check=True)
    script = shutil.copy(HERE / "official_client.mjs", tmp_path)
    page = "https://site.test"
    with serving(f"{EXAMPLE}:app", tmp_path, "--allow-origin", "https://Site.test:443/") as (
        _,
        port,
    ):
        url = f"http://127.0.0.1:{port}"
        ran = subprocess.run(["node", script, url], capture_output=True, text=True, timeout=60)
        assert (ran.returncode, ran.stderr) == (0, "")
        theirs, watcher = json.loads(ran.stdout), Thread()
        headers = {"authorization": "Bearer demo", "origin": page}
        path = f"/threads/{theirs['threadId']}/events"
        answer = httpx.get(url + path, headers=headers, trust_env=False)
    assert answer.headers["access-control-allow-origin"] == page
    assert answer.headers["access-control-allow-credentials"] == "true"
    for frame in answer.text.split("\n\n")[:-1]:
        watcher.take(frame)
    assert theirs["messages"] == list(watcher.messages.values())
    assert watcher.said[-1] == ("assistant", "Paid 3 for ada.")

    (tmp_path / "frontend.py").write_text(FRONTEND)
    script = shutil.copy(HERE / "official_frontend.mjs", tmp_path)
    with serving("frontend.py:agent", tmp_path) as (_, port):
        command = ["node", script, f"http://127.0.0.1:{port}"]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, "")
    said = ["Pay and paint.", None, "Paid.", "Painted.", "Both."]
    assert json.loads(ran.stdout) == {"state": {"paid": 2}, "said": said}


@pytest.mark.slow
def test_ctrl_c_ends_an_open_stream_with_its_outcome(tmp_path):
    (tmp_path / "waiting.py").write_text(WAITING)
    thread = Thread()
    with serving("waiting:agent", tmp_path) as (process, port):
        url, order = f"http://127.0.0.1:{port}", thread.order("Go.")
        with httpx.stream("POST", url, json=order, trust_env=False) as answer:
            pieces = answer.iter_text()
            text = next(pieces)
            process.send_signal(signal.SIGINT)
            for frame in (text + "".join(pieces)).split("\n\n")[:-1]:
                thread.take(frame)
        assert process.stderr.readline() == "lite-agent: Interrupted.\n"
    assert thread.outcome == {"type": "cancelled"}


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has this timeout")
def test_the_system_closes_the_socket_of_a_stalled_reader():
    with (
        _listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 60_000


async def events(port, thread, order, taken):
    """One connection, until `taken()` says to drop it."""
    body = json.dumps(order)
    head = ["POST / HTTP/1.1", "Host: localhost", "Content-Type: application/json"]
    head += [f"Content-Length: {len(body)}", f"Last-Event-ID: {thread.last_id or ''}"]
    async with await anyio.connect_tcp("127.0.0.1", port) as line:
        await line.send("\r\n".join([*head, "", body]).encode())
        answer = BufferedByteReceiveStream(line)
        assert b" 200 " in await answer.receive_until(b"\r\n\r\n", 2**16)
        while thread.last_id != "end":
            size = await answer.receive_until(b"\r\n", 16)
            chunk = await answer.receive_exactly(int(size, 16) + 2)
            for frame in chunk.decode().split("\n\n")[:-1]:
                thread.take(frame)
                if taken():
                    return


@pytest.mark.slow
async def test_two_servers_hold_500_streams_through_reconnects_and_a_kill(postgres, tmp_path):
    environment = {"FOLDER": str(tmp_path), "DATABASE": postgres.fresh_url()}
    threads = [Thread(f"t{number}") for number in range(STREAMS)]
    holding, connections = set(), []

    async def talk(thread, ports):
        random, order = Random(thread.id), thread.order(thread.id)

        def drops():
            if thread.types[-1] == "TOOL_CALL_CHUNK":
                holding.add(thread.id)  # this connection stays open until the tool goes on
                return False
            return random.random() < 0.3

        while thread.last_id != "end":
            connections.append(random.choice(ports))
            with suppress(OSError, anyio.IncompleteRead, anyio.BrokenResourceError):
                await events(connections[-1], thread, order, drops)

    with (
        serving(f"{HERE}/served.py:agent", tmp_path, **environment) as (_, one),
        serving(f"{HERE}/served.py:agent", tmp_path, **environment) as (victim, two),
        anyio.fail_after(180),
    ):
        ports, effects = [one, two], tmp_path / "effects"
        async with anyio.create_task_group() as tasks:
            for thread in threads:
                tasks.start_soon(talk, thread, ports)
            while len(holding) < STREAMS or len(effects.read_text().split()) < STREAMS:
                await anyio.sleep(0.1)
            ports.remove(two)
            victim.kill()
            (tmp_path / "go").touch()

    assert len(connections) > 2 * STREAMS
    assert sorted(effects.read_text().split()) == sorted(it.id for it in threads)
    results = set()
    for thread in threads:
        prompt, first, result, last = [text for _, text in thread.said]
        assert (first, last) == (f"I will wait {prompt}.", f"All done for {prompt}.")
        assert thread.outcome == {"type": "success"}
        results.add("unknown" if "outcome unknown" in result else result)
    assert results == {"held", "unknown"}
