"""A FastAPI endpoint whose run survives a closed connection. It needs `fastapi` and `uvicorn`.

    python examples/server.py
    curl -N localhost:8000/sessions/ada/runs/1 --json '{"prompt": "Report, please."}'  # Ctrl-C
    curl -N localhost:8000/sessions/ada/runs/1 -H 'Last-Event-ID: 7'

The open agent owns each run, and a response only reads it. There is no authentication here: a
real server checks that the session is the caller's.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import repeat
from typing import Annotated

import anyio
import uvicorn
from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

from lite_agent import (
    Agent,
    ConfigError,
    ModelRequest,
    Run,
    SessionBusyError,
    ToolCall,
    ToolContext,
)
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call

FINISHED_RUNS_KEPT = 100
SECONDS_A_PAGE = 1.0


def create_app(agent: Agent) -> FastAPI:
    runs: dict[tuple[str, str], Run] = {}

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with agent:  # at shutdown, live runs are aborted with their work logged
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/sessions/{session_id}/runs/{request_id}")
    async def start(
        session_id: str, request_id: str, prompt: Annotated[str, Body(embed=True)]
    ) -> StreamingResponse:
        """The client names the run, so that a request which it sends twice is taken once."""
        try:
            run = await agent.start(prompt, session_id=session_id, request_id=request_id)
        except SessionBusyError as error:
            raise HTTPException(409, str(error)) from error
        except ConfigError as error:
            raise HTTPException(422, str(error)) from error
        finished = [key for key, old in runs.items() if old.done]
        for key in finished[:-FINISHED_RUNS_KEPT]:
            del runs[key]
        runs.setdefault((session_id, request_id), run)
        return await attach(session_id, request_id)

    @app.get("/sessions/{session_id}/runs/{request_id}")
    async def attach(
        session_id: str, request_id: str, last_event_id: Annotated[int, Header()] = 0
    ) -> StreamingResponse:
        """Stream a run's events, from the one after the last that the client has."""
        run = runs.get((session_id, request_id))
        if run is None:
            raise HTTPException(404, "There is no such run, or it ended long ago.")
        events = run.events(after=last_event_id)
        lines = (f"id: {event.seq}\ndata: {event.to_json()}\n\n" async for event in events)
        return StreamingResponse(lines, media_type="text/event-stream")

    return app


async def write_report(ctx: ToolContext) -> str:
    """Write the report, which takes a while."""
    for page in range(1, 11):
        await anyio.sleep(SECONDS_A_PAGE)
        ctx.progress(f"Page {page}", page / 10)
    return "The report has 10 pages."


def reply(request: ModelRequest) -> ToolCall | str:
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("write_report")


def reporter() -> Agent:
    model = FakeProvider(repeat(reply))
    return Agent(model, tools=[write_report], checkpointer=MemoryCheckpointer())


if __name__ == "__main__":
    uvicorn.run(create_app(reporter()))
