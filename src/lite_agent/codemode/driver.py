"""Takes one program from step to step, and makes its calls.

Invariants:
- Call number n of a program is the nested call with the key n.
- Whenever more than one thing could happen next, the journal is told which did.
- A program that is run again gets only what the log has, in the journal's order, until it has made
  every logged call again. Nothing new starts before that, not even an approved call.
- A call that has started is waited for, also if the program ends or another call must wait.
"""

from __future__ import annotations

from collections import deque
from math import inf
from typing import Any

import anyio
from anyio.abc import TaskGroup

from lite_agent.codemode.catalog import Catalog
from lite_agent.codemode.executor import Call, Ended, Interpreter, Program, Reply, Step, Waiting
from lite_agent.codemode.notes import Journal
from lite_agent.core import Content, Pending, Text, ToolCall, ToolContext, ToolError, ToolResult
from lite_agent.foundation.jsonform import digest
from lite_agent.strategies.sandboxes.output import OutputBuffer

_MAX_ATTACHED = 8
_TICK_SECONDS = 0.1


class Stopped(Exception):
    """The program is not let go on. The message is for the model."""


class Driver:
    """One program in one interpreter. It outlives a suspension, if the process does."""

    def __init__(
        self, catalog: Catalog, interpreter: Interpreter, max_output: int, max_calls: int
    ) -> None:
        self.output = OutputBuffer(max_output)
        self.attached: deque[Content] = deque(maxlen=_MAX_ATTACHED)
        """The last pictures and documents that calls gave."""
        self._catalog, self._interpreter, self._max_calls = catalog, interpreter, max_calls
        self._untold = OutputBuffer(max_output)
        self._may_tell = max_output  # how many more characters go out as events
        self._made = 0
        self._open: dict[int, Call] = {}  # what the program has had no answer to
        self._ready: dict[int, Reply] = {}  # answers that it has not been given yet
        self._step: Step = Ended()

    @property
    def waits(self) -> bool:
        """Whether the program has calls to be made."""
        return isinstance(self._step, Waiting)

    @property
    def unmade(self) -> list[str]:
        """Once it has ended: the functions of the calls that it left waiting for a person."""
        return [call.function for call in self._open.values() if call.number not in self._ready]

    async def start(self, program: Program, journal: Journal) -> None:
        """Take the first step."""
        self._record_step(await self._interpreter.start(program, self._write), journal)

    def _write(self, text: str) -> None:
        self.output.write(text)
        if self._may_tell > 0:
            self._untold.write(text)

    def tell(self, ctx: ToolContext[Any]) -> None:
        """Emit what has been printed since the last time."""
        if text := self._untold.text():
            self._untold.clear()
            self._may_tell -= len(text)
            ctx.emit("code_output", {"call_id": ctx.tool_call.id, "text": text})

    def _record_step(self, step: Step, journal: Journal) -> None:
        self._step = step
        if isinstance(step, Ended):
            return
        for call in step.calls:
            self._made += 1
            if call.number != self._made:
                raise Stopped("The interpreter numbered its calls wrongly.")
            self._open[call.number] = call
        if self._made > self._max_calls:
            raise Stopped(f"The program was stopped: it made more than {self._max_calls:,} calls.")
        if not self._open:
            raise Stopped("The interpreter waits for nothing.")
        if step.readings:
            journal.add("seen", readings=step.readings)

    def _has_choice(self, step: Waiting) -> bool:
        """Whether more than one thing could happen next."""
        return len(self._open) > 1 or step.timeout is not None

    async def _answer(self, numbers: list[int], journal: Journal) -> None:
        replies = {number: self._ready.pop(number) for number in numbers}
        for number in numbers:
            del self._open[number]
        self._record_step(await self._interpreter.resume(replies), journal)

    async def catch_up(self, ctx: ToolContext[Any], journal: Journal) -> None:
        """Answer a program that has been started again from the log, or raise `Stopped`."""
        logged = {int(call.id.rpartition("/")[2]): (call, done) for call, done in ctx.calls_made}
        order = deque(journal.answered)
        while isinstance(step := self._step, Waiting):
            for call in step.calls:
                before, result = logged.pop(call.number, (None, None))
                local = self._local_reply(call)
                if before is not None and (local or not self._repeats(call, before)):
                    raise _divergence(f"call {call.number} is not the one to {before.name}")
                if reply := local or (result and self._reply(result)):
                    self._ready[call.number] = reply
            if self._has_choice(step) and not order:
                break
            numbers = order.popleft() if self._has_choice(step) else list(self._open)
            if not self._ready.keys() >= set(numbers):
                if self._has_choice(step):
                    raise _divergence("its calls come in another order")
                break
            await self._answer(numbers, journal)
        if logged:
            raise _divergence(f"it does not make its call to {logged[min(logged)][0].name}")
        if isinstance(self._step, Waiting):  # its readers have had this
            self._may_tell -= len(self._untold.text())
            self._untold.clear()

    def _repeats(self, call: Call, before: ToolCall) -> bool:
        tool, arguments = self._catalog.bind(call)
        return digest([tool.name, arguments]) == digest([before.name, before.arguments])

    async def finish(
        self, ctx: ToolContext[Any], journal: Journal, limit: anyio.CancelScope
    ) -> Ended | Pending:
        """Go on until the end, or until all that is left waits for a person."""
        if isinstance(self._step, Ended):
            return self._step
        async with anyio.create_task_group() as watch:
            watch.start_soon(_enforce_deadline, ctx, limit)
            try:
                return await self._serve(ctx, journal)
            except Stopped as error:
                stopped = error  # raised outside, where no group wraps it
            finally:
                watch.cancel_scope.cancel()
        raise stopped

    async def _serve(self, ctx: ToolContext[Any], journal: Journal) -> Ended | Pending:
        async with anyio.create_task_group() as tasks:
            in_flight = _RunningCalls(self, ctx, tasks)
            try:
                return await self._steps(ctx, journal, in_flight)
            except Stopped as error:
                stopped = error
        raise stopped

    async def _steps(
        self, ctx: ToolContext[Any], journal: Journal, in_flight: _RunningCalls
    ) -> Ended | Pending:
        due = [call for call in self._open.values() if call.number not in self._ready]
        while isinstance(step := self._step, Waiting):
            self.tell(ctx)
            has_choice = self._has_choice(step)
            for call in due:
                await in_flight.begin(call, alone=not has_choice)
            if not self._ready and in_flight.running:
                await in_flight.wait(self._ready, step.timeout)
            if not self._ready and not in_flight.running:
                return in_flight.pending[min(in_flight.pending)]
            if ctx.stopping:
                raise Stopped("The program was stopped, because the run was.")
            numbers = sorted(self._ready)
            if has_choice:
                journal.add("seen", answered=numbers)
            await self._answer(numbers, journal)
            due = list(self._step.calls) if isinstance(self._step, Waiting) else []
        return step

    def _local_reply(self, call: Call) -> Reply | None:
        """The answer to a call that reaches no tool."""
        if call.function == self._catalog.finder:
            return Reply(self._catalog.describe(call))
        try:
            self._catalog.bind(call)
        except ToolError as error:
            return Reply(error=str(error))
        return None

    async def make(self, ctx: ToolContext[Any], call: Call) -> Pending | None:
        """Make a call, and have its reply ready unless it must wait."""
        if call.function == self._catalog.finder:
            self._ready[call.number] = Reply(self._catalog.describe(call))
            return None
        try:
            outcome = await ctx.call(*self._catalog.bind(call), key=str(call.number))
        except ToolError as error:
            self._ready[call.number] = Reply(error=str(error))
            return None
        if isinstance(outcome, Pending):
            return outcome
        self._ready[call.number] = self._reply(outcome)
        return None

    def _reply(self, result: ToolResult) -> Reply:
        if result.is_error:
            return Reply(error=result.text)
        self.attached.extend(part for part in result.content if not isinstance(part, Text))
        return Reply(result.value)


class _RunningCalls:
    """The calls that are under way in this run."""

    def __init__(self, driver: Driver, ctx: ToolContext[Any], tasks: TaskGroup) -> None:
        self.running = 0
        self.pending: dict[int, Pending] = {}
        self._driver, self._ctx, self._tasks = driver, ctx, tasks
        self._landed: anyio.Event | None = None

    async def begin(self, call: Call, *, alone: bool) -> None:
        self.running += 1
        if alone:
            await self._make(call)
        else:
            self._tasks.start_soon(self._make, call)

    async def _make(self, call: Call) -> None:
        if pending := await self._driver.make(self._ctx, call):
            self.pending[call.number] = pending
        self.running -= 1
        if self._landed:
            self._landed.set()

    async def wait(self, ready: dict[int, Reply], timeout: float | None) -> None:
        """Until a reply is ready, no call runs, or the timeout."""
        with anyio.move_on_after(timeout):
            while self.running and not ready:
                self._landed = anyio.Event()
                await self._landed.wait()


async def _enforce_deadline(ctx: ToolContext[Any], limit: anyio.CancelScope) -> None:
    """Take over a scope's deadline, and stop its clock while a person is being asked."""
    left, limit.deadline = limit.deadline - anyio.current_time(), inf
    while left > 0:
        began, was_asking = anyio.current_time(), ctx.is_asking
        await anyio.sleep(min(left, _TICK_SECONDS))
        if not was_asking and not ctx.is_asking:
            left -= anyio.current_time() - began
    limit.cancel()


def _divergence(how: str) -> Stopped:
    return Stopped(
        "The program was stopped. Run again after an interruption, it departed from its log: "
        f"{how}. No new call was made."
    )
