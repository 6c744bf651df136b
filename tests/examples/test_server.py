"""The FastAPI example on a real uvicorn, over loopback."""

import json
import socket
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
import uvicorn

from examples import server as example
from lite_agent.testing import call
from tests.support import scripted

RUN, PROMPT = "/sessions/ada/runs/1", {"prompt": "Report, please."}


@pytest.fixture
def anyio_backend():
    return "asyncio"  # uvicorn runs on nothing else


@asynccontextmanager
async def serving(agent):
    """Gives a client, and an event that is set once the server has let go of a first request."""
    app, let_go = example.create_app(agent), anyio.Event()

    async def observed(scope, receive, send):
        await app(scope, receive, send)
        let_go.set()

    server = uvicorn.Server(uvicorn.Config(observed, log_config=None, lifespan="on", ws="none"))
    with anyio.fail_after(30), socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listener])
            async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=None) as client:
                yield client, let_go
            server.should_exit = True


def events_in(text):
    """The whole events of a stream."""
    events = []
    for block in text.split("\n\n")[:-1]:
        id, data = block.splitlines()
        events.append(json.loads(data.removeprefix("data: ")))
        assert id == f"id: {events[-1]['seq']}"
    return events


async def hang_up_once_the_tool_runs(client):
    """Post on a socket of its own, and close that in the middle of the response."""
    body = json.dumps(PROMPT)
    head = f"POST {RUN} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    async with await anyio.connect_tcp(client.base_url.host, client.base_url.port) as connection:
        await connection.send(f"{head}\r\n\r\n{body}".encode())
        received = ""
        while True:
            received += (await connection.receive()).decode()
            events = events_in(received.partition("\r\n\r\n")[2])
            if events and events[-1]["type"] == "tool_call_start":
                return events


def gated_agent():
    gate, effects = anyio.Event(), []

    async def work() -> str:
        effects.append("begun")
        await gate.wait()
        effects.append("ended")
        return "worked"

    return scripted(call("work"), "All done.", tools=[work]), gate, effects


@pytest.mark.parametrize("comes_back", ["while it runs", "after its end"])
async def test_a_client_that_hung_up_gets_the_rest_of_the_run(comes_back):
    agent, gate, effects = gated_agent()
    async with serving(agent) as (client, let_go):
        before = await hang_up_once_the_tool_runs(client)
        await let_go.wait()
        assert effects == ["begun"] and (await agent.state("ada")).running

        if comes_back == "after its end":
            gate.set()
            while (await agent.state("ada")).running:
                await anyio.lowlevel.checkpoint()
        headers = {"Last-Event-ID": str(before[-1]["seq"])}
        async with client.stream("GET", RUN, headers=headers) as response:
            gate.set()
            events = before + events_in((await response.aread()).decode())

    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert "".join(it["text"] for it in events if it["type"] == "text_delta") == "All done."
    assert (events[-1]["type"], events[-1]["stop_reason"]) == ("done", "stop")
    assert effects == ["begun", "ended"]


async def test_a_request_that_is_sent_again_is_taken_once():
    agent, gate, effects = gated_agent()
    async with serving(agent) as (client, _):
        await hang_up_once_the_tool_runs(client)
        async with client.stream("POST", RUN, json=PROMPT) as while_live:
            gate.set()
            await while_live.aread()
        afterwards = await client.post(RUN, json=PROMPT)

    assert events_in(while_live.text)[-1]["text"] == "All done."
    assert afterwards.text == while_live.text
    assert effects == ["begun", "ended"] and len(agent.model.requests) == 2


async def test_bad_requests_get_a_status_and_shutdown_closes_the_live_run():
    agent, _, _ = gated_agent()
    async with serving(agent) as (client, _):
        await hang_up_once_the_tool_runs(client)
        busy = await client.post("/sessions/ada/runs/2", json=PROMPT)
        blank = await client.post("/sessions/bob/runs/1", json={"prompt": " "})
        unknown = await client.get("/sessions/bob/runs/1")

    assert [it.status_code for it in (busy, blank, unknown)] == [409, 422, 404]
    state = await agent.state("ada")
    assert not state.running and state.messages[-1].parts[0].is_error


async def test_the_reporter_answers_and_only_the_latest_finished_runs_are_kept(monkeypatch):
    monkeypatch.setattr(example, "SECONDS_A_PAGE", 0)
    monkeypatch.setattr(example, "FINISHED_RUNS_KEPT", 1)
    paths = [f"/sessions/ada/runs/{number}" for number in range(3)]
    async with serving(example.reporter()) as (client, _):
        answers = [events_in((await client.post(it, json=PROMPT)).text)[-1] for it in paths]
        statuses = [(await client.get(path)).status_code for path in paths]

    assert [done["text"] for done in answers] == ["The report has 10 pages."] * 3
    assert statuses == [404, 200, 200]
