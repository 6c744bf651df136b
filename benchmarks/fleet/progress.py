"""Tells a stuck session from a slow machine: on a slow one, answers keep coming."""

import asyncio
import json
import time
from collections.abc import Awaitable

from temporalio.api.enums.v1 import EventType
from temporalio.client import Client

from lite_agent.integrations.temporal import Fleet, Outcome

_SESSIONS_SHOWN = 3


class Progress:
    """The sessions that wait for an answer. `deadline` passes if none comes for `patience`."""

    def __init__(self, patience: float) -> None:
        self.deadline = asyncio.timeout(patience)
        self.longest_silence = 0.0
        self._patience, self._heard_at = patience, time.monotonic()
        self._waiting: set[str] = set()

    async def answer(self, id: str, asking: Awaitable[Outcome]) -> Outcome:
        self._waiting.add(id)
        outcome = await asking
        self._waiting.remove(id)
        now = time.monotonic()
        self.longest_silence, self._heard_at = max(self.longest_silence, now - self._heard_at), now
        if not self.deadline.expired():
            self.deadline.reschedule(asyncio.get_running_loop().time() + self._patience)
        return outcome

    async def stuck(self, client: Client, fleet: Fleet) -> list[str]:
        """A fault, and where the first few sessions stand."""
        shown = sorted(self._waiting)[:_SESSIONS_SHOWN]
        return [
            f"No answer came for {self._patience:g} s; sessions that wait: {len(self._waiting)}",
            *[await _standing(client, fleet, id) for id in shown],
        ]


async def _standing(client: Client, fleet: Fleet, id: str) -> str:
    handle = client.get_workflow_handle(fleet.workflow_id(id))
    description, now = (await handle.describe()).raw_description, time.time()
    lines = [f"{id}:"]
    for event in (await handle.fetch_history()).events:
        age = now - event.event_time.ToMilliseconds() / 1000
        lines.append(f"  {age:.1f} s ago: {EventType.Name(event.event_type)}")
    for it in description.pending_activities:
        lines.append(f"  attempt {it.attempt}; last failure: {it.last_failure.message or 'none'}")
    entries = await fleet.sessions.export(id) if (await fleet.sessions.state(id)).head else b""
    lines.append(f"  log: {[json.loads(it).get('kind') for it in entries.splitlines()]}")
    return "\n".join(lines)
