"""The sink's queue, and the thread that empties it.

Invariants:
- `put` never waits for the network. The lock is not held during a call.
- One batch is sent at a time, oldest first. It is sent again only if no connection was made.
- Every step is acknowledged by the deployment or counted in `dropped`.
- The thread lives while there are steps, so there is nothing to open. An exit flushes them.
"""

from __future__ import annotations

import atexit
import json
import logging
import threading
import time
from collections import deque
from typing import Any, TypeAlias

from lite_agent.core import LiteAgentError
from lite_agent.foundation.redaction import Redactor
from lite_agent.integrations.convex.deployment import Convex
from lite_agent.integrations.convex.failures import UnreachableError

log = logging.getLogger("lite_agent.convex")

Step: TypeAlias = dict[str, Any]

_QUEUE_BYTES = 32 * 2**20
_BATCH_BYTES = 2**20
_BATCH_STEPS = 100
_LINGER = 0.1
_LONGEST_PAUSE = 30.0


class Forwarder:
    """Sends steps to a mutation, in batches. It can be used from any thread."""

    def __init__(
        self, convex: Convex, mutation: str, max_queued: int, flush_timeout: float
    ) -> None:
        self.dropped = 0
        self._convex, self._mutation, self._max_queued = convex, mutation, max_queued
        self._flush_timeout = flush_timeout
        self._redactor = Redactor()
        self._changed = threading.Condition()
        self._queue: deque[Step] = deque()
        self._bytes = 0
        self._overflowed = False
        self._deadline: float | None = None  # of the flush that is going on
        self._since_flush = 0  # steps that came after it began, from agents that are still open
        self._thread: threading.Thread | None = None

    @property
    def is_idle(self) -> bool:
        """Whether no step is queued or on its way."""
        return self._thread is None

    def put(self, step: Step) -> None:
        """Queue a step. If there is no room, the oldest go."""
        with self._changed:
            self._queue.append(step)
            self._bytes += _size(step)
            self._since_flush += 1
            self._trim()
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="lite-agent convex", daemon=True)
                thread.start()
                self._thread = thread
                atexit.register(self.flush)

    def drop(self, count: int, why: object = None) -> None:
        """Count steps as lost, and say why, unless that has been said."""
        with self._changed:
            self.dropped += count
        if why is not None:
            log.warning("%d steps for %s were dropped: %s", count, self._mutation, why)

    def flush(self) -> None:
        """Block until the steps so far are sent. What cannot be sent in time is dropped."""
        with self._changed:
            if self._thread is not None and self._thread.is_alive():  # a forked child's is not
                self._deadline, self._since_flush = time.monotonic() + self._flush_timeout, 0
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._deadline is None)

    @property
    def _owed(self) -> int:
        """How many of the queued steps a flush waits for."""
        return max(len(self._queue) - self._since_flush, 0)

    def _trim(self) -> None:
        while len(self._queue) > self._max_queued or self._bytes > _QUEUE_BYTES:
            self._bytes -= _size(self._queue.popleft())
            self.dropped += 1
            if not self._overflowed:
                self._overflowed = True
                log.warning("The queue for %s is full: its oldest steps go.", self._mutation)

    def _work(self) -> None:
        pause = _LINGER
        while batch := self._take(pause):
            last_try = self._deadline is not None
            try:
                self._send(batch)
            except UnreachableError as error:
                self._put_back(batch)
                if last_try:
                    self._give_up(error)
                elif pause <= _LINGER:
                    log.warning("%s Its steps wait.", error)
                pause = min(2 * max(pause, _LINGER), _LONGEST_PAUSE)
                continue
            except Exception as error:  # a token's function can raise anything
                ours = isinstance(error, LiteAgentError)
                self.drop(len(batch), error if ours else type(error).__name__)
            pause = 0 if len(self._queue) >= _BATCH_STEPS else _LINGER

    def _take(self, pause: float) -> list[Step]:
        """The next batch, once more steps have had time to come. With none, the thread is over."""
        with self._changed:
            self._changed.wait_for(lambda: self._deadline is not None, pause)
            if self._deadline is not None:
                if self._owed and time.monotonic() >= self._deadline:
                    self._give_up("the time to close was up")
                if not self._owed:
                    self._deadline = None
                    self._changed.notify_all()
            batch: list[Step] = []
            room = _BATCH_BYTES
            while self._queue and len(batch) < _BATCH_STEPS and room > 0:
                batch.append(self._queue.popleft())
                room -= _size(batch[-1])
                self._bytes -= _size(batch[-1])
            if not batch:
                self._thread, self._overflowed = None, False
                atexit.unregister(self.flush)
            return batch

    def _send(self, batch: list[Step]) -> None:
        self._redactor.read_environment()
        steps = [self._cleaned(step) for step in batch]
        timeout = time.monotonic() + self._convex._timeout
        answer = self._convex._start("mutation", self._mutation, {"steps": steps}, self._wake)
        with self._changed:
            while not answer.done():
                left = min(timeout, self._deadline or timeout) - time.monotonic()
                if left <= 0:
                    raise LiteAgentError("no answer came in time, though they may have arrived")
                self._changed.wait(left)
        answer.result()

    def _cleaned(self, step: Step) -> Step:
        event = self._redactor.clean(json.loads(step["event"] or "null"))
        return step | {"event": event and json.dumps(event, separators=(",", ":"))}

    def _wake(self, _: object) -> None:
        with self._changed:
            self._changed.notify_all()

    def _put_back(self, batch: list[Step]) -> None:
        with self._changed:
            self._queue.extendleft(reversed(batch))
            self._bytes += sum(map(_size, batch))
            self._trim()

    def _give_up(self, why: object) -> None:
        with self._changed:
            count = self._owed
            for _ in range(count):
                self._bytes -= _size(self._queue.popleft())
        self.drop(count, why)


def _size(step: Step) -> int:
    return len(step["event"] or "") + len(step["session"]["id"])
