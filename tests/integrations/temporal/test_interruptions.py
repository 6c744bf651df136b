"""Aborts, shutdowns and retries, on a real Temporal server and PostgreSQL."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from lite_agent import Agent, LiteAgentError, ProviderError, SessionBusyError, tool
from lite_agent.integrations.temporal import watching
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy, PostgresCheckpointer
from lite_agent.testing import FakeProvider, call
from tests.integrations.temporal.site import Gate, until
from tests.support import add

pytestmark = pytest.mark.slow

NO_GRACE = {"graceful_shutdown_timeout": timedelta()}


def retried(site):
    async def condition():
        activities = (await site.handle().describe()).raw_description.pending_activities
        return activities and activities[0].attempt > 1

    return until(condition)


def passing(message="Busy."):
    return ProviderError(message, "overloaded", retry_after=0.01)


async def test_an_abort_ends_the_run_in_the_log_and_the_next_prompt_runs(site):
    gate = Gate()
    await site.worker(call("wait"), "Again.", tools=[gate.wait])
    sent = asyncio.create_task(site.fleet.send("Go.", session_id="s", request_id="r"))
    await gate.entered.wait()
    await site.fleet.start("Go.", session_id="s", request_id="r")
    await site.fleet.start("Kept.", session_id="s")
    await site.fleet.abort("s")
    assert (await sent).stop_reason == "aborted"
    assert (await site.fleet.result("s")).text == "Again."
    assert await site.endings() == ["aborted", "stop"]
    assert (await site.said())[-2:] == ["Kept.", "Again."]


async def test_an_abort_before_any_run_withdraws_only_the_first_prompt(site):
    await site.fleet.start("Withdrawn.", session_id="s")
    await site.fleet.start("Kept.", session_id="s")
    await site.fleet.abort("s")
    await site.worker("Done.")
    assert (await site.fleet.result("s")).text == "Done."
    assert await site.said() == ["Kept.", "Done."]


async def test_a_cancel_ends_the_run_in_the_log_and_drops_what_waits(site):
    gate = Gate()
    await site.worker(call("wait"), "Again.", tools=[gate.wait])
    sent = asyncio.create_task(site.fleet.send("Go.", session_id="s"))
    await gate.entered.wait()
    await site.fleet.start("Dropped.", session_id="s")
    await site.handle().cancel()
    assert (await sent).stop_reason == "aborted"
    assert (await site.fleet.result("s")).stop_reason == "aborted"
    assert await site.endings() == ["aborted"]
    assert (await site.fleet.send("More.", session_id="s")).text == "Again."
    assert "outcome unknown" in (await site.said())[2] and "Dropped." not in await site.said()


@pytest.mark.parametrize("how", ["start", "send"])
async def test_a_prompt_that_follows_a_cancel_at_once_runs(site, how):
    gate = Gate()
    await site.worker(call("wait"), "Again.", tools=[gate.wait])
    await site.fleet.start("Go.", session_id="s")
    await gate.entered.wait()
    await site.handle().cancel()
    await getattr(site.fleet, how)("More.", session_id="s")
    assert (await site.fleet.result("s")).text == "Again."
    assert (await site.said()).count("More.") == 1


async def test_a_prompt_is_refused_while_no_worker_ends_a_cancelled_workflow(site):
    fleet = site.another_fleet(heartbeat_timeout=1)
    await fleet.start("Go.", session_id="s")
    await site.handle().cancel()
    with pytest.raises(SessionBusyError, match="being cancelled"):
        await fleet.start("More.", session_id="s")


async def test_an_abort_is_logged_also_when_no_worker_has_the_run(site):
    gate = Gate()
    first = await site.worker(call("wait"), tools=[gate.wait], worker=NO_GRACE)
    await site.fleet.start("Go.", session_id="s")
    await gate.entered.wait()
    await first.shutdown()
    await site.fleet.abort("s")
    await site.worker(worker={"no_remote_activities": True})

    async def closing():
        events = (await site.handle().fetch_history()).events
        return sum(it.HasField("activity_task_scheduled_event_attributes") for it in events) == 2

    await until(closing)
    await site.worker(tools=[gate.wait])
    assert (await site.fleet.result("s")).stop_reason == "aborted"
    assert (await site.endings(), gate.times) == (["aborted"], 1)
    assert "outcome unknown" in (await site.said())[2]


async def test_a_repeated_approval_does_not_revive_an_aborted_run(site):
    gate = Gate()
    await site.worker(
        call("wait"), tools=[gate.wait], middleware=[Permission(Policy(default="ask"))]
    )
    waiting = await site.fleet.send("Go.", session_id="s")
    await site.fleet.abort("s")  # pending calls outlive it
    deciding = asyncio.create_task(site.fleet.decide("s", {waiting.pending[0].id: True}))
    await gate.entered.wait()
    await site.fleet.abort("s")
    assert (await deciding).stop_reason == "aborted"
    assert await site.fleet.decide("s", {waiting.pending[0].id: True}) == await deciding
    assert await site.endings() == ["suspended", "aborted"]


async def test_at_shutdown_a_running_tool_finishes_and_the_run_goes_on_elsewhere(site):
    gate = Gate()
    first = await site.worker(call("wait"), "From the first.", tools=[gate.wait])
    await site.fleet.start("Go.", session_id="s")
    await gate.entered.wait()
    stopping = asyncio.create_task(first.shutdown())
    await site.worker("From the second.", tools=[gate.wait])
    await site.handle().describe()
    gate.opened.set()
    await stopping
    assert (await site.fleet.result("s")).stop_reason == "stop"
    assert await site.said() == ["Go.", "", "Through.", "From the second."]
    assert await site.endings() == ["stop"]


async def test_at_shutdown_a_model_call_is_left_at_once(site):
    gate = Gate()
    hour = {"graceful_shutdown_timeout": timedelta(hours=1)}
    first = await site.worker(lambda request: gate.wait(), worker=hour)
    await site.fleet.start("Go.", session_id="s")
    await gate.entered.wait()
    await asyncio.wait_for(first.shutdown(), 30)
    await site.worker("Done.")
    await site.fleet.result("s")
    assert (await site.said(), await site.endings()) == (["Go.", "Done."], ["stop"])


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_tool_that_outlasts_the_shutdown_is_recovered_as_after_a_crash(site, idempotent):
    gate = Gate()
    tools = [tool(gate.wait, idempotent=idempotent, sequential=True), add]
    first = await site.worker([call("wait"), call("add", a=1, b=2)], tools=tools, worker=NO_GRACE)
    await site.fleet.start("Go.", session_id="s")
    await gate.entered.wait()
    await first.shutdown()
    gate.opened.set()
    await site.worker("Done.", tools=tools)
    assert (await site.fleet.result("s")).text == "Done."
    waited, added = (await site.fleet.sessions.state("s")).messages[2].parts
    assert (gate.times, waited.is_error, added.text) == (1 + idempotent, not idempotent, "3")


async def test_a_subagent_goes_on_elsewhere_too(site):
    def parent(*script):
        return [Agent(FakeProvider(script), tools=[add]).as_tool("child", "Adds.")]

    gate = Gate()
    tools = parent(call("add", a=1, b=2), lambda request: gate.wait())
    first = await site.worker(call("child", prompt="Add."), tools=tools, worker=NO_GRACE)
    await site.fleet.start("Go.", session_id="s")
    await gate.entered.wait()
    await first.shutdown()
    await site.worker("Done.", tools=parent(lambda request: f"It is {request.messages[-1].text}."))
    await site.fleet.result("s")
    assert await site.said() == ["Go.", "", "It is 3.", "Done."]


async def test_heartbeats_keep_a_run_that_outlasts_their_timeout(site):
    async def slow() -> str:
        await asyncio.sleep(2.2)
        return "Slept."

    await site.worker(call("slow"), "Done.", tools=[slow])
    await site.another_fleet(heartbeat_timeout=2, attempts=1).send("Go.", session_id="s")
    assert await site.said() == ["Go.", "", "Slept.", "Done."]


async def test_a_passing_error_is_retried_from_the_log(site):
    await site.worker(call("add", a=1, b=2), passing(), "Three.", passing(), "Yes.", tools=[add])
    assert (await site.fleet.send("Add.", session_id="s")).text == "Three."
    await site.fleet.steer("s", "Sure?")
    assert (await site.fleet.result("s")).text == "Yes."
    assert await site.said() == ["Add.", "", "3", "Three.", "Sure?", "Yes."]


async def test_a_heartbeat_timeout_that_means_never_works(site):
    await site.worker("Done.")
    sent = site.another_fleet(heartbeat_timeout=2**63).send("Go.", session_id="s")
    assert (await asyncio.wait_for(sent, 30)).text == "Done."


async def test_a_caller_waits_through_an_outage_but_not_through_a_refusal(site, monkeypatch):
    service = site.client.workflow_service
    read, statuses = service.get_workflow_execution_history, [RPCStatusCode.UNAVAILABLE] * 2

    async def failing(request, **options):
        if statuses:
            raise RPCError("No.", statuses.pop(), b"")
        return await read(request, **options)

    monkeypatch.setattr(service, "get_workflow_execution_history", failing)
    monkeypatch.setattr(watching, "_PAUSE_SECONDS", 0)
    await site.worker("Done.")
    assert ((await site.fleet.send("Go.", session_id="s")).text, statuses) == ("Done.", [])
    statuses += [RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.RESOURCE_EXHAUSTED]
    with pytest.raises(RPCError) as raised:
        await site.fleet.result("s")
    assert raised.value.status == RPCStatusCode.PERMISSION_DENIED


async def test_a_permanent_error_is_not_retried_and_attempts_run_out(site):
    await site.worker(
        ProviderError("No key.", "auth", status=401), passing(), passing("Still."), "Hi."
    )
    fleet = site.another_fleet(attempts=2)
    with pytest.raises(ProviderError, match="No key") as raised:
        await fleet.send("One.", session_id="s")
    assert (raised.value.kind, raised.value.status) == ("auth", 401)
    with pytest.raises(ProviderError, match="No key"):
        await fleet.result("s")
    with pytest.raises(ProviderError, match="Still"):
        await fleet.send("Two.", session_id="s")
    assert (await fleet.send("Three.", session_id="s")).text == "Hi."


async def test_a_session_that_a_zombie_holds_is_tried_again(site):
    await site.worker("Done.")
    async with site.store.lock("s"):
        await site.fleet.start("Go.", session_id="s")
        await retried(site)
    assert (await site.fleet.result("s")).text == "Done."


async def test_a_run_whose_end_temporal_did_not_hear_of_is_not_continued(site):
    class Deaf(Interceptor):
        def intercept_activity(self, next):
            return LoseTheFirst(next)

    class LoseTheFirst(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            reports.append(await super().execute_activity(input))
            if len(reports) == 1:
                raise ConnectionError
            return reports[-1]

    reports, worker = [], {"interceptors": [Deaf()]}
    await site.worker(call("add", a=1, b=2), "Too far.", tools=[add], max_turns=1, worker=worker)
    assert (await site.fleet.send("Go.", session_id="s")).stop_reason == "max_turns"
    assert (len(reports), await site.endings()) == (2, ["max_turns"])


async def test_a_run_that_dies_between_its_outcome_and_its_end_is_ended(site, monkeypatch):
    append, failures = PostgresCheckpointer.append, [ConnectionError()]

    async def failing(self, session_id, entries, head):
        if b'"kind":"run_ended","reason":"stop"' in entries[-1] and failures:
            raise failures.pop()
        return await append(self, session_id, entries, head)

    monkeypatch.setattr(PostgresCheckpointer, "append", failing)
    gate = Permission(Policy(default="ask"))
    await site.worker(call("add", a=1, b=2), "Three.", tools=[add], middleware=[gate])
    waiting = await site.fleet.send("Add.", session_id="s")
    assert (await site.fleet.decide("s", {waiting.pending[0].id: True})).text == "Three."
    assert (failures, await site.endings()) == ([], ["suspended", "stop"])


async def test_a_terminated_workflow_frees_its_session(site):
    gate = Gate()
    await site.worker(call("wait"), "Done.", tools=[gate.wait])
    sent = asyncio.create_task(site.fleet.send("Go.", session_id="s", request_id="r"))
    await gate.entered.wait()
    await site.handle().terminate()
    with pytest.raises(LiteAgentError, match="was terminated"):
        await sent
    assert (await site.fleet.send("Go.", session_id="s", request_id="r")).text == "Done."
    assert gate.times == 1
