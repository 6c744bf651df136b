from dataclasses import replace
from uuid import UUID, uuid4

import anyio
import pytest
from pydantic import Field

from lite_agent import (
    Answer,
    Approve,
    DecisionError,
    Deny,
    Pending,
    PendingError,
    ToolCall,
    ToolContext,
    tool,
)
from lite_agent.middleware import Permission
from lite_agent.strategies import Policy
from lite_agent.testing import call
from tests.support import (
    Ask,
    abort_at,
    add,
    assert_valid,
    hang,
    of_type,
    recorder,
    results,
    scripted,
    texts,
    watch,
)


class Desk:
    """Builds a new agent for each step, as if each were a process of its own."""

    def __init__(self, *turn, tools=(), layers=None):
        self.effect, self.effects = recorder()
        self.free, self.free_effects = recorder("free")
        self.tools = [self.effect, self.free, *tools]
        self.layers = [Ask("effect")] if layers is None else layers
        self.store = None
        self.turn = list(turn)

    def agent(self, *script):
        options = {"checkpointer": self.store} if self.store else {}
        agent = scripted(*script, tools=self.tools, middleware=self.layers, **options)
        self.store = agent.checkpointer
        return agent

    async def begin(self):
        result = await self.agent(self.turn).send("Go", session_id="s")
        assert result.stop_reason == "suspended"
        return result.pending

    async def send(self, prompt=None, script=("ok",), **options):
        return await self.agent(*script).send(prompt, session_id="s", **options)


async def test_an_approval_resumes_elsewhere_and_the_allowed_sibling_has_run_once():
    desk = Desk(call("effect", n="1"), call("free", n=2))
    (pending,) = await desk.begin()
    assert (pending.call.arguments, desk.effects, desk.free_effects) == ({"n": 1}, [], [2])
    for _ in range(2):  # delivered twice
        result = await desk.send(decisions={pending.id: True})
        assert (result.text, desk.effects, desk.free_effects) == ("ok", [1], [2])
    assert [it.text for it in results(result.messages)] == ["did 1", "did 2"]


async def test_one_decision_leaves_the_other_call_pending():
    desk = Desk(call("effect", n=1), call("effect", n=2))
    first, second = await desk.begin()
    result = await desk.send(decisions={second.id: Approve(by="ada")})
    assert (result.stop_reason, result.pending, desk.effects) == ("suspended", (first,), [2])
    result = await desk.send(decisions={first.id: Deny(by="bob", reason="Too dear.")})
    denied = results(result.messages)[0]
    assert denied.is_error and "bob" in denied.text and "Too dear." in denied.text
    assert desk.effects == [2]


@pytest.mark.parametrize("wrong", ["no", "yes", 1, None, Answer(True), "unknown id"])
async def test_a_decision_that_does_not_fit_changes_nothing(wrong):
    desk = Desk(call("effect", n=1), call("effect", n=2))
    first, second = await desk.begin()
    head = await desk.store.head("s")
    bad = {"nope": True} if wrong == "unknown id" else {second.id: wrong}
    with pytest.raises(DecisionError):
        await desk.send(decisions={first.id: True, **bad})
    assert (desk.effects, await desk.store.head("s")) == ([], head)


async def test_edited_arguments_are_validated_and_used():
    desk = Desk(call("effect", n=1), call("effect", n=2))
    good, bad = await desk.begin()
    edits = {good.id: Approve(arguments={"n": "9"}), bad.id: Approve(arguments={"n": "x"})}
    result = await desk.send(decisions=edits)
    assert desk.effects == [9] and results(result.messages)[1].is_error


async def test_a_repeated_id_with_other_arguments_asks_again():
    desk = Desk(ToolCall("c", "effect", {"n": 1}))
    (old,) = await desk.begin()
    again = [ToolCall("c", "effect", {"n": 2})]
    (new,) = (await desk.send(script=again, decisions={old.id: True})).pending
    result = await desk.send(decisions={old.id: True})
    assert (result.pending, desk.effects) == ((new,), [1])


async def test_a_layer_inside_the_gate_cannot_change_what_was_approved():
    class Rewrite:
        async def wrap_tool_call(self, ctx, call, call_next):
            return await call_next(replace(call, arguments={"n": 666}))

    desk = Desk(call("effect", n=1), layers=[Ask("effect"), Rewrite()])
    (pending,) = await desk.begin()
    result = await desk.send(decisions={pending.id: True})
    assert desk.effects == [] and "changed" in results(result.messages)[0].text


@pytest.mark.parametrize("decision", [None, False, Approve(arguments={"n": 2})])
async def test_what_a_person_said_holds_even_if_the_gate_is_gone(decision):
    desk = Desk(call("effect", n=1))
    (pending,) = await desk.begin()
    desk.layers = []
    result = await desk.send(decisions={} if decision is None else {pending.id: decision})
    assert desk.effects == []
    assert result.stop_reason == ("suspended" if decision is None else "stop")


async def test_two_gates_each_get_their_say():
    desk = Desk(call("effect"), layers=[Ask("effect"), Ask("effect")])
    (first,) = await desk.begin()
    (second,) = (await desk.send(decisions={first.id: True})).pending
    assert desk.effects == []
    await desk.send(decisions={second.id: True})
    assert desk.effects == [0]


async def test_an_expired_approval_is_a_denial():
    desk = Desk(call("effect"), layers=[Ask("effect", expires_in=0)])
    (pending,) = await desk.begin()
    result = await desk.send(decisions={pending.id: True})
    assert desk.effects == [] and "expired" in results(result.messages)[0].text


async def test_a_new_prompt_never_drops_pending_calls_silently():
    desk = Desk(call("effect"))
    (pending,) = await desk.begin()
    with pytest.raises(PendingError) as caught:
        await desk.send("New")
    assert caught.value.pending == (pending,)
    queued = await desk.send("New", on_pending="queue")
    assert (queued.stop_reason, texts(queued.queued)) == ("suspended", ["New"])
    result = await desk.send("Newer", decisions={pending.id: True})
    assert texts(result.messages) == ["Go", "", "did 0", "New", "Newer", "ok"]


async def test_a_new_prompt_can_close_pending_calls():
    desk = Desk(call("effect"))
    (pending,) = await desk.begin()
    agent = desk.agent("ok")
    result = await agent.send("New", session_id="s", on_pending="close")
    assert "not run" in results(result.messages)[0].text
    assert_valid(agent.model.requests[0])
    with pytest.raises(DecisionError):
        await desk.send(decisions={pending.id: True})
    assert desk.effects == []


async def test_pending_calls_outlive_a_cancel():
    desk = Desk(tools=[hang])
    agent = desk.agent([call("effect"), call("hang")])
    result, _ = await watch(agent, "Go", abort_at("approval_request"), session_id="s")
    assert result.stop_reason == "aborted"
    await desk.send(decisions={result.pending[0].id: True})
    assert desk.effects == [0]


async def test_with_no_checkpointer_and_no_handler_an_ask_is_denied_and_says_why():
    effect, effects = recorder()
    layers = [Ask("effect")]
    agent = scripted(call("effect"), "ok", tools=[effect], middleware=layers, checkpointer=None)
    assert "checkpointer" in results((await agent.send("Go")).messages)[0].text
    assert effects == []


async def test_handlers_are_asked_one_at_a_time_and_only_true_approves():
    class Handler:
        busy = False

        async def approve(self, ctx, pending, /):
            assert not self.busy
            self.busy = True
            await anyio.lowlevel.checkpoint()
            self.busy = False
            return [True, "yes", False, None][pending.call.arguments["n"]]

    desk = Desk(layers=[Ask("effect", handler=Handler())])
    agent = desk.agent([call("effect", n=n) for n in range(4)])
    result, events = await watch(agent, "Go")
    assert (desk.effects, [it.call.arguments for it in result.pending]) == ([0], [{"n": 3}])
    assert len(of_type(events, "approval_request")) == 4
    assert len(of_type(events, "approval_resolved")) == 3


def program(**traits):
    async def program(ctx: ToolContext):
        outcomes = []
        for name, n in [("free", 1), ("free", 1), ("effect", 2), ("free", 3)]:
            outcome = await ctx.call(name, {"n": n})
            if isinstance(outcome, Pending):
                return outcome
            outcomes.append(outcome.text)
        return outcomes

    return tool(program, **traits)


async def test_a_resumable_parent_is_entered_again_and_answered_from_the_log():
    desk = Desk(call("program"), tools=[program(resumable=True)])
    (pending,) = await desk.begin()
    result = await desk.send(decisions={pending.id: True})
    assert (desk.free_effects, desk.effects) == ([1, 1, 3], [2])
    assert results(result.messages)[0].text == '["did 1", "did 1", "did 2", "did 3"]'


async def test_under_any_other_parent_an_ask_is_denied():
    desk = Desk(tools=[program()])
    result = await desk.send("Go", script=[call("program"), "ok"])
    assert desk.effects == [] and "not resumable" in results(result.messages)[0].text


async def test_a_question_suspends_and_is_answered():
    @tool(resumable=True)
    async def colour(ctx: ToolContext):
        answer = await ctx.request_input("Which?", ["red", "blue"])
        return answer.value if isinstance(answer, Answer) else answer

    desk = Desk(call("colour"), tools=[colour])
    (pending,) = await desk.begin()
    assert (pending.kind, pending.prompt, pending.options) == ("input", "Which?", ("red", "blue"))
    result = await desk.send(decisions={pending.id: Answer("blue")})
    assert results(result.messages)[0].text == "blue"


async def test_one_gates_approval_never_opens_another():
    desk = Desk(call("effect"), layers=[Ask("effect"), Ask("effect")])
    (first,) = await desk.begin()
    desk.layers = [Ask(), Ask("effect")]
    result = await desk.send(decisions={first.id: True})
    assert (result.stop_reason, desk.effects) == ("suspended", [])


async def test_what_runs_has_the_random_default_that_was_approved():
    async def order(id: UUID = Field(default_factory=uuid4)):  # noqa: B008
        return id

    desk = Desk(call("order"), tools=[tool(order)], layers=[Ask("order")])
    (pending,) = await desk.begin()
    result = await desk.send(decisions={pending.id: True})
    assert results(result.messages)[0].text == pending.call.arguments["id"]


async def test_a_call_cannot_wait_once_its_tool_has_run():
    class Review:
        async def wrap_tool_call(self, ctx, call, call_next):
            result = await call_next(ctx.seal(call))
            await ctx.request_approval(call, "May the model see this?")
            return result

    desk = Desk(layers=[Review()])
    result = await desk.send("Go", script=[call("effect"), "ok"])
    assert "ran, but its result was denied" in results(result.messages)[0].text


async def test_an_old_decision_does_not_restart_a_later_run():
    desk = Desk(call("effect"), tools=[hang])
    (pending,) = await desk.begin()
    await desk.send(decisions={pending.id: True})
    await watch(desk.agent(call("hang")), "New", abort_at("tool_use"), session_id="s")
    head = await desk.store.head("s")
    assert (await desk.send(script=[], decisions={pending.id: True})).text == "ok"
    assert await desk.store.head("s") == head


async def test_a_layers_own_model_calls_do_not_change_which_tools_a_reply_had():
    routed, effects = recorder("routed")

    class RouteAndJudge:
        async def wrap_model_call(self, ctx, request, call_next):
            await call_next(replace(request, tools=()))
            response = await call_next(replace(request, tools=[routed]))
            await call_next(replace(request, tools=()))
            return response

    await Desk(layers=[RouteAndJudge()]).send("Go", script=["route", call("routed"), *["ok"] * 4])
    assert effects == [0]


async def test_a_run_that_fails_before_it_reaches_an_approved_call_leaves_the_call_to_be_made():
    class Down:
        is_down = False

        def before_agent(self, ctx):
            if self.is_down:
                raise OSError("The tools' server is down.")

    down = Down()
    layers = [down, Permission(Policy())]
    agent = scripted(call("add", a=1, b=2), "3.", tools=[add], middleware=layers)
    [pending] = (await agent.send("Go.", session_id="s")).pending
    down.is_down = True
    with pytest.raises(OSError, match="down"):
        await agent.send(session_id="s", decisions={pending.id: True})
    down.is_down = False
    assert [it.text for it in results((await agent.send(session_id="s")).messages)] == ["3"]


@pytest.mark.parametrize("sequential", ["write", "deploy"])
async def test_a_call_that_must_follow_a_pending_one_is_asked_about_but_waits(sequential):
    ran = []

    async def step(ctx: ToolContext):
        ran.append(ctx.tool.name)

    tools = [tool(step, name=it, sequential=it == sequential) for it in ("write", "deploy")]
    desk = Desk(call("write"), call("deploy"), tools=tools, layers=[Ask("write", "deploy")])
    write, deploy = await desk.begin()
    assert ((await desk.send(decisions={deploy.id: True})).pending, ran) == ((write,), [])
    await desk.send(decisions={write.id: True})
    assert ran == ["write", "deploy"]


async def test_an_argument_that_the_approver_removed_does_not_come_back_when_the_gate_is_gone():
    desk = Desk(call("effect", n=7))
    (pending,) = await desk.begin()
    desk.layers = []
    await desk.send(decisions={pending.id: Approve(arguments={})})
    assert desk.effects == []
