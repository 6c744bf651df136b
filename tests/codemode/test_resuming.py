import json

import anyio
import pytest

from lite_agent import Agent, Answer, Approve, Pending, ToolContext, tool
from lite_agent.codemode import CodeMode, PythonExecutor, executions
from lite_agent.middleware import Permission
from lite_agent.strategies import MemoryCheckpointer, NoSandbox, Policy, SandboxSettings
from lite_agent.testing import FakeProvider, call
from tests.codemode.running import EXECUTORS, Heard, Shop, approve, coder, executor_named, run


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=EXECUTORS)
def executor(request):
    return executor_named(request.param)


any_executor = pytest.mark.parametrize("executor", ["monty"], indirect=True)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def boot(shop, executor):
    """Each agent that this makes has only the log in common with the last."""
    store = MemoryCheckpointer()

    def make(*more, **options):
        return coder(
            [*shop.tools, *more], store=store, ask=["pay"], **{"executor": executor} | options
        )

    return make


async def restarted(boot, *programs, decision=True):
    async with boot() as agent:
        for code in programs:
            waiting = await agent.send(code, session_id="s")
    async with boot() as agent:
        return (await approve(agent, waiting, decision)).text


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_wait_cannot_be_caught_and_nothing_is_doubled(boot, shop, anyio_backend):
    code = """print(await note('a'))
try:
    print(await pay(1))
except BaseException:
    await note('caught')
finally:
    print(await note('b'))"""
    heard = Heard()
    async with boot(layers=[heard]) as agent:
        waiting = await agent.send(code, session_id="s")
        assert shop.effects == ["a"]
        assert executions(await agent.state("s"))[0].status == "unfinished"
    async with boot(layers=[heard]) as agent:
        assert (await approve(agent, waiting)).text == "a\npaid\nb"
    assert shop.effects == ["a", 1, "b"]
    assert "".join(it["text"] for it in heard.custom("code_output")) == "a\npaid\nb\n"


@any_executor
async def test_a_refusal_is_an_exception_and_an_edit_holds(boot, shop):
    assert "denied" in await restarted(boot, "await pay(9)", decision=False)
    await restarted(boot, "await pay(9)", decision=Approve(arguments={"amount": 2}))
    assert shop.effects == [2]


async def test_a_gathers_approvals_are_pending_together(boot, shop):
    code = """async def late():
    await note('n')
    return await pay(3)
print(await asyncio.gather(pay(1), pay(1), late()))"""
    async with boot() as agent:
        waiting = await agent.send(code, session_id="s")
    assert [it.call.arguments["amount"] for it in waiting.pending] == [1, 1, 3]
    async with boot() as agent:
        waiting = await agent.send(session_id="s", decisions={waiting.pending[2].id: True})
    assert shop.effects == ["n", 3] and len(waiting.pending) == 2
    async with boot() as agent:
        assert (await approve(agent, waiting)).text == "['paid', 'paid', 'paid']"
    assert shop.effects == ["n", 3, 1, 1]


async def test_a_gather_that_fails_leaves_nothing_pending(boot, shop):
    async with boot() as agent:
        result = await agent.send("await asyncio.gather(pay(1), note())", session_id="s")
        assert (result.stop_reason, result.pending, shop.effects) == ("stop", (), [])
        assert await run(agent, "print(1)") == "1"


async def test_the_order_in_which_calls_finished_is_kept(boot, shop):
    second_done = anyio.Event()

    async def slow() -> None:
        await second_done.wait()

    async def signal() -> None:
        second_done.set()

    code = """order = []
async def first():
    await slow()
    order.append(1)
async def second():
    await note('x')
    order.append(2)
    await signal()
await asyncio.gather(first(), second())
await pay(order[0])
print(order)"""
    assert await restarted(lambda: boot(slow, signal), code) == "[2, 1]"
    assert shop.effects == ["x", 2]


async def test_clocks_and_chance_give_the_same_again(boot, shop):
    code = """import datetime, random, time
for _ in range(2):
    await note(f'{time.time()} {datetime.datetime.now()} {random.random()} {set("abcdefg")}')
await pay(random.random() + time.time())
await note('end')"""
    await restarted(boot, code)
    assert len(set(shop.effects)) == 4 and shop.effects[-1] == "end"


@pytest.mark.parametrize(
    "code",
    [
        "await note(await describe('extra'))\nawait pay(1)",
        "if 'extra(' not in await describe('extra'):\n    await note('a')\nawait pay(1)",
        "async def f():\n    await note('a')\n    await note(await describe('extra'))\n"
        "await asyncio.gather(pay(1), f())",
    ],
)
@any_executor
async def test_a_program_that_departs_is_stopped_before_any_effect(boot, shop, code):
    def extra(): ...

    async with boot() as agent:
        waiting = await agent.send(code, session_id="s")
    before = list(shop.effects)
    async with boot(extra) as agent:
        result = await approve(agent, waiting)
    assert "departed from its log" in result.text and not result.pending
    assert shop.effects == before


async def test_a_waiting_program_gets_its_earlier_variables_back(boot, shop):
    first = "import math\nprices = [2.5]\ndef total():\n    return math.floor(sum(prices))"
    second = "prices.append(5)\nawait pay(total())\nprint(prices)"
    assert await restarted(boot, first, second) == "[2.5, 5]"
    assert shop.effects == [7]


@any_executor
async def test_without_them_it_is_stopped(boot, shop, monkeypatch):
    monkeypatch.setattr("lite_agent.codemode.notes.MAX_SAVED_BYTES", 10)
    text = await restarted(boot, "x = 1", "await pay(1)\nawait note(str(x))")
    assert "variables of earlier programs were lost" in text and shop.effects == []


async def test_variables_outlast_a_wait_in_one_process(boot):
    async with boot() as agent:
        await run(agent, "x = 1")
        assert (await approve(agent, await agent.send("y = await pay(1)", session_id="s"))).text
        assert await run(agent, "print(x, y)") == "1 paid"


@any_executor
async def test_variables_belong_to_one_line_of_history(boot):
    async with boot() as agent:
        await run(agent, "x = [1]")
        head = (await agent.state("s")).head
        await run(agent, "x.append(2)")
        other = await run(agent, "print(x)", "other")
        assert "NameError" in other and "lost" not in other
        fork = await agent.sessions.fork("s")
        assert "lost" in await run(agent, "x.append(3)", fork)
        assert await run(agent, "print(x)") == "[1, 2]"
        await agent.sessions.rewind("s", head)
        text = await run(agent, "print(x)")
        assert "lost" in text and "NameError" in text


@any_executor
async def test_after_a_restart_the_model_is_told_once(boot):
    async with boot() as agent:
        await run(agent, "x = 1")
    async with boot() as agent:
        assert await run(agent, "print(2)") == "[The variables of earlier programs were lost.]\n2"
        assert await run(agent, "print(3)") == "3"


async def test_more_sessions_than_interpreters_keep_their_variables(boot):
    async with boot(max_interpreters=1) as agent:
        for session in "ab":
            await run(agent, f"x = {session!r}", session)
        assert [await run(agent, "print(x)", session) for session in "ab"] == ["a", "b"]


async def test_a_turns_programs_keep_their_order_across_a_wait(shop):
    turn = [call("run_code", code="x = await pay(1)"), call("run_code", code="await note(x)")]
    async with Agent(
        FakeProvider([turn, "Done."]),
        tools=[CodeMode(shop.tools)],
        middleware=[Permission(Policy(ask=["pay"], default="allow"))],
        checkpointer=MemoryCheckpointer(),
    ) as agent:
        waiting = await agent.send("Go.", session_id="s")
        assert len(waiting.pending) == 1
        await approve(agent, waiting)
    assert shop.effects == [1, "paid"]


@any_executor
async def test_a_question_in_a_program_is_answered_later(boot):
    @tool(resumable=True)
    async def ask(ctx: ToolContext):
        answer = await ctx.request_input("Which?")
        return answer if isinstance(answer, Pending) else answer.value

    assert await restarted(lambda: boot(ask), "print(await ask())", decision=Answer("b")) == "b"


@pytest.mark.slow
@pytest.mark.parametrize("restart", [False, True])
async def test_code_with_effects_of_its_own_is_never_run_again(shop, tmp_path, restart):
    executor = PythonExecutor(NoSandbox(SandboxSettings(workdir=tmp_path)))
    async with coder(shop.tools, ask=["pay"], executor=executor) as agent:
        code = "print('x', file=open('trace', 'a'))\nprint(await pay(1))"
        waiting = await agent.send(code, session_id="s")
        if restart:
            await agent.aclose()
        text = (await approve(agent, waiting)).text
    assert (tmp_path / "trace").read_text() == "x\n"
    assert ("is not run again" in text, shop.effects) == (restart, [] if restart else [1])


async def test_a_crash_after_any_entry_repeats_no_effect(shop):
    code = """async def chain(name):
    await note(await note(name) + '2')
await asyncio.gather(chain(x + 'a'), chain(x + 'b'))
print(await note('end'))"""
    whole = MemoryCheckpointer()
    async with coder(shop.tools, store=whole) as agent:
        await run(agent, "x = '>'")
        first = await whole.head("s")
        await run(agent, code)
    lines, endings = await whole.read("s"), set()
    for cut in range(first + 2, len(lines)):
        entries = [json.loads(it) for it in lines[:cut]]
        made = {it["call"]["id"]: it["call"] for it in entries if it["kind"] == "nested"}
        started = [made.get(it["call_id"]) for it in entries if it["kind"] == "started"]
        store, again = MemoryCheckpointer(), Shop()
        await store.append("s", lines[:cut], 0)
        async with coder(again.tools, store=store) as agent:
            text = (await agent.send(session_id="s", take_over=True)).text
        effects = [it["arguments"]["text"] for it in started if it] + again.effects
        assert len(effects) == len(set(effects)) and "departed" not in text, cut
        assert text != "end" or sorted(effects) == sorted(shop.effects), cut
        endings.add("unknown" if "outcome unknown" in text else text)
    assert {"end", "unknown"} <= endings


async def test_an_abort_ends_the_program_and_the_session_goes_on(boot):
    async with boot() as agent:
        await run(agent, "x = 1")
        async with agent.run("await note('a')\nwhile True:\n    pass", session_id="s") as running:
            async for event in running:
                if event.type == "tool_result":
                    running.abort()
            assert (await running.result()).stop_reason == "aborted"
        assert await run(agent, "print(2)") == "[The variables of earlier programs were lost.]\n2"
