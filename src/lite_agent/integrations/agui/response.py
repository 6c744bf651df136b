"""A response of server-sent events that a slow or vanished client cannot hold open."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

import ag_ui.core as ag
import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lite_agent.integrations.agui.stream import Frame

SEND_SECONDS = 30.0
KEEP_ALIVE_SECONDS = 15.0

_PIECE_BYTES = 2**16

Tell: TypeAlias = Callable[[Iterable[Frame]], Awaitable[None]]


class EventResponse(Response):
    """Runs `work` until it returns or the client leaves. Telling nothing keeps the line alive."""

    media_type = "text/event-stream"

    def __init__(self, work: Callable[[Tell], Awaitable[None]]) -> None:
        self._work = work
        self.status_code = 200
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the response."""
        last_sent = anyio.current_time()

        async def tell(frames: Iterable[Frame]) -> None:
            nonlocal last_sent
            text = "".join(f"id: {id}\ndata: {_json(event)}\n\n" for id, event in frames)
            if not text and anyio.current_time() - last_sent < KEEP_ALIVE_SECONDS:
                return
            body = (text or ":\n\n").encode()
            for start in range(0, len(body), _PIECE_BYTES):
                piece = body[start : start + _PIECE_BYTES]
                tasks.cancel_scope.deadline = anyio.current_time() + SEND_SECONDS
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            tasks.cancel_scope.deadline, last_sent = float("inf"), anyio.current_time()

        async def until_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(until_gone)
            await self._work(tell)
            tasks.cancel_scope.deadline = anyio.current_time() + SEND_SECONDS
            await send({"type": "http.response.body", "body": b""})
            tasks.cancel_scope.cancel()


def _json(event: ag.BaseEvent) -> str:
    try:
        return event.model_dump_json(by_alias=True)
    except ValueError:  # a lone surrogate, which only an escape can carry
        return json.dumps(event.model_dump(by_alias=True))
