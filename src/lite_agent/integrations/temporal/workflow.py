"""A session's workflow. It takes orders one at a time, and knows nothing of the conversation.

Invariants:
- A run carries out one order, and more only while the backlog is too big to pass on. It then
  completes, or continues as new if orders or calls wait. So no history grows with the
  conversation, and a client hears of its order by a run's last event, which needs no worker.
- Every signal leads to the end of the run that got it.
- The log alone judges a prompt or a decision: one that is early simply waits its turn.
- Histories are a stored format. A change in the commands needs `workflow.patched`.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from lite_agent.integrations.temporal import payloads
from lite_agent.integrations.temporal.payloads import Baton, Failure, Order, Report, Step

# Heartbeats tell whether a run is alive, but Temporal insists on a limit.
_LONGEST_RUN = timedelta(days=365)
# A worker whose clock is behind finds nothing expired, and is asked again.
_SHORTEST_TIMER = 0.5


@workflow.defn(name=payloads.WORKFLOW)
class SessionWorkflow:
    """Lives while a session has work to do or a call that waits."""

    @workflow.init
    def __init__(self, baton: Baton) -> None:
        self._baton = replace(baton, answers={})
        self._signalled = False
        self._aborted = False
        self._cancelled = False
        self._live: Order | None = None

    @workflow.signal(name=payloads.SUBMIT)
    def submit(self, order: Order) -> None:
        """Put an order in line."""
        self._signalled = True
        if order.kind != "wake" or self._baton.backlog[-1:] != [order]:
            self._baton.backlog.append(order)

    @workflow.signal(name=payloads.ABORT)
    def abort(self) -> None:
        """End the order whose turn it is. Of those behind it, only other prompts stay."""
        self._signalled = self._aborted = True
        backlog, self._baton.backlog = self._baton.backlog, []
        for order in backlog:
            is_other = _is_another_prompt(order, self._live or backlog[0])
            if is_other and workflow.patched("abort-keeps-prompts"):
                self._baton.backlog.append(order)
            else:
                self._answer(order, Report(ran=order.kind == "prompt"))

    @workflow.run
    async def run(self, baton: Baton) -> Baton:
        """Carry out the next order."""
        baton = self._baton
        while order := await self._next_order():
            self._live = order
            report = await self._carry_out(order)
            self._live = None
            self._answer(order, report)
            stuck = order.kind == "wake" and report.failure and report.wake_at == baton.wake_at
            baton.waiting, baton.wake_at = report.waiting, None if stuck else report.wake_at
            if self._cancelled or _can_be_passed_on(baton.backlog):
                break
        if self._cancelled:
            raise asyncio.CancelledError
        if baton.backlog or baton.waiting:
            workflow.continue_as_new(baton)
        return baton

    async def _next_order(self) -> Order | None:
        baton, timeout = self._baton, None
        if not (baton.backlog or self._signalled):
            if baton.wake_at is not None:
                timeout = max(baton.wake_at - workflow.time(), _SHORTEST_TIMER)
                timeout = min(timeout, _LONGEST_RUN.total_seconds())
            try:
                await workflow.wait_condition(lambda: self._signalled, timeout=timeout)
            except TimeoutError:
                return Order("wake")
        return baton.backlog.pop(0) if baton.backlog else None

    async def _carry_out(self, order: Order) -> Report:
        self._aborted = False
        step = self._start(order)
        try:
            await workflow.wait_condition(lambda: step.done() or self._aborted)
        except asyncio.CancelledError:
            self._cancelled = True
        if interrupted := self._aborted or self._cancelled:
            step.cancel()
        try:
            return await step
        except ActivityError as error:
            failure = _failure(error)
        if interrupted:  # no worker had the run, or its worker died, so the abort is not logged
            with suppress(ActivityError):
                return await self._start(Order("close"))
        return Report(failure=failure, waiting=self._baton.waiting, wake_at=self._baton.wake_at)

    def _start(self, order: Order) -> workflow.ActivityHandle[Report]:
        silence = min(self._baton.heartbeat_timeout, _LONGEST_RUN.total_seconds())
        return workflow.start_activity(
            payloads.ACTIVITY,
            Step(self._baton.session_id, order),
            result_type=Report,
            start_to_close_timeout=_LONGEST_RUN,
            heartbeat_timeout=timedelta(seconds=silence),
            retry_policy=RetryPolicy(
                maximum_interval=timedelta(seconds=30), maximum_attempts=self._baton.attempts
            ),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )

    def _answer(self, order: Order, report: Report) -> None:
        if order.ticket:
            self._baton.answers[order.ticket] = report
        if report.ran:
            self._baton.last = report


def _is_another_prompt(order: Order, than: Order) -> bool:
    is_repeat = order.request_id is not None and order.request_id == than.request_id
    return order.kind == "prompt" and order is not than and not is_repeat


def _can_be_passed_on(backlog: list[Order]) -> bool:
    return sum(order.size() for order in backlog) <= payloads.BACKLOG_BYTES


def _failure(error: ActivityError) -> Failure:
    cause = error.cause
    if isinstance(cause, ApplicationError) and cause.details:
        return Failure(**cause.details[0])
    return Failure("LiteAgentError", f"No worker finished the run. The last attempt: {cause}")
