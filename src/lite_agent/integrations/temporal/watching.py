"""Hearing from a session's workflow by the events of its runs. No worker is needed for it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowHistoryEventFilterType
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from lite_agent.core import LiteAgentError
from lite_agent.integrations.temporal.payloads import SUBMIT, Baton, Order, Report

T = TypeVar("T")

# The SDK gives up on these after 10 seconds, and a run can outlast a restart of the server.
_OUTAGES = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)
_PAUSE_SECONDS = 1.0

_SIGNS_OF_WORK = (
    "workflow_execution_signaled_event_attributes",
    "activity_task_scheduled_event_attributes",
    "timer_fired_event_attributes",
)


class Watcher:
    """Follows one workflow from run to run."""

    def __init__(self, client: Client, workflow_id: str) -> None:
        self._client = client
        self._id = workflow_id

    async def answer(self, run_id: str | None, ticket: str) -> Report:
        """Wait for the report on an order that this run of the workflow was given."""
        while True:
            baton, run_id = await self._end_of(run_id)
            if baton is None:
                return Report()
            if ticket in baton.answers:
                return baton.answers[ticket]
            if run_id is None:
                raise LiteAgentError(f"The workflow {self._id!r} ended, and did not answer.")

    async def rest(self) -> Report | None:
        """Wait until no order is left, and give the last report, if Temporal still has one."""
        try:
            description = await self._client.get_workflow_handle(self._id).describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return None
            raise
        run_id: str | None = description.run_id
        while True:
            handle = self._client.get_workflow_handle(self._id, run_id=run_id)
            events = (await _through_outages(handle.fetch_history)).events
            given = await self._baton(events[0].workflow_execution_started_event_attributes.input)
            signs = any(it.WhichOneof("attributes") in _SIGNS_OF_WORK for it in events)
            if not (given.backlog or signs):
                return given.last
            baton, run_id = await self._end_of(run_id)
            if baton is None or run_id is None:
                return baton.last if baton else Report()

    async def is_cancelled(self, run_id: str | None) -> bool:
        """Whether a run has been asked to cancel. Its history may not show that yet."""
        handle = self._client.get_workflow_handle(self._id, run_id=run_id)
        description = await _through_outages(handle.describe)
        return description.raw_description.workflow_extended_info.cancel_requested

    async def came_too_late(self, run_id: str | None, order: Order) -> bool:
        """Wait for a run's end, and say whether a cancel from before the order has dropped it."""
        if (await self._end_of(run_id))[0] is not None:
            return False
        handle = self._client.get_workflow_handle(self._id, run_id=run_id)
        for event in reversed((await _through_outages(handle.fetch_history)).events):
            if event.HasField("workflow_execution_cancel_requested_event_attributes"):
                break
            signal = event.workflow_execution_signaled_event_attributes
            if signal.signal_name == SUBMIT:
                heard = await self._decoded(signal.input, Order)
                if (heard.ticket, heard.request_id) == (order.ticket, order.request_id):
                    return True
        return False

    async def _end_of(self, run_id: str | None) -> tuple[Baton | None, str | None]:
        """What a run ends with, or None if it is cancelled; and the next run's id."""
        event = await _through_outages(lambda: self._last_event(run_id))
        match event.WhichOneof("attributes"):
            case "workflow_execution_continued_as_new_event_attributes":
                continued = event.workflow_execution_continued_as_new_event_attributes
                return await self._baton(continued.input), continued.new_execution_run_id
            case "workflow_execution_completed_event_attributes":
                completed = event.workflow_execution_completed_event_attributes
                return await self._baton(completed.result), None
            case "workflow_execution_canceled_event_attributes":
                return None, None
        raise LiteAgentError(
            f"The workflow {self._id!r} was terminated, or failed. The session's log stands: "
            "send the prompt again with its request_id, or the decisions, to go on."
        )

    async def _last_event(self, run_id: str | None) -> HistoryEvent:
        handle = self._client.get_workflow_handle(self._id, run_id=run_id)
        closing = WorkflowHistoryEventFilterType.CLOSE_EVENT
        while True:
            events = handle.fetch_history_events(wait_new_event=True, event_filter_type=closing)
            async for event in events:
                return event

    async def _baton(self, payloads: Payloads) -> Baton:
        return await self._decoded(payloads, Baton)

    async def _decoded(self, payloads: Payloads, kind: type[T]) -> T:
        context = WorkflowSerializationContext(
            namespace=self._client.namespace, workflow_id=self._id
        )
        converter = self._client.data_converter.with_context(context)
        value: T = (await converter.decode(payloads.payloads, [kind]))[0]
        return value


async def _through_outages(read: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await read()
        except RPCError as error:
            if error.status not in _OUTAGES:
                raise
        await asyncio.sleep(_PAUSE_SECONDS)
