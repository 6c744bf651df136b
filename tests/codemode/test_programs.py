import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from lite_agent import Agent, ConfigError, Image, ToolError, tool
from lite_agent.codemode import Capability, CodeMode, executions
from lite_agent.testing import FakeProvider, call
from tests.codemode.running import EXECUTORS, Heard, Shop, coder, executor_named, run


@pytest.fixture(params=EXECUTORS)
def executor(request):
    return executor_named(request.param)


@pytest.fixture
def anyio_backend():
    return "asyncio"


both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@both_loops
async def test_only_what_is_printed_comes_back(anyio_backend):
    model = FakeProvider([call("run_code", code="print(await add(a=2, b=3))"), "Done."])
    result = await Agent(model, tools=[CodeMode([add])]).send("Add.")
    assert [it.name for it in model.requests[0].tools] == ["run_code"]
    assert result.messages[-2].text == "5"


async def test_values_keep_their_types(executor):
    def echo(value: object = None, class_: int = 0) -> object:
        return value

    async with coder([add, echo], executor=executor) as agent:
        code = "print([await echo(it) for it in ('5', 5, None, {'a': (1,)}, {2}, 'é\\0')])"
        assert await run(agent, code) == "['5', 5, None, {'a': [1]}, [2], 'é\\x00']"
        assert await run(agent, "await add(1, b=2)") == "3"
        assert "Too many arguments for add(a: int, b: int)" in await run(agent, "await add(1,2,3)")
        assert "two values for 'a'" in await run(agent, "await add(1, a=2)")
        assert await run(agent, "async def m():\n  print(await add(1, 1))\nasyncio.run(m())") == "2"
        assert await run(agent, "```python\r\n  x = 4\r\n  print(x)\r\n```") == "4"


async def test_a_loop_variable_can_have_the_name_of_a_builtin(executor):
    async with coder(executor=executor) as agent:
        code = "print([id for id in [1]], {type: max for type, max in [(2, 3)]}, max(4, 5))"
        assert await run(agent, code) == "[1] {2: 3} 5"


async def test_failures_and_denials_are_exceptions(executor):
    def fail():
        raise ToolError("out of stock")

    shop = Shop()
    async with coder([fail, add, *shop.tools], deny=["pay"], executor=executor) as agent:
        for attempt, said in [("fail()", "out of stock"), ("pay(1)", "denied"), ("add(1)", "b")]:
            code = f"try:\n    await {attempt}\nexcept ToolError as error:\n    print('got', error)"
            text = await run(agent, code)
            assert text.startswith("got") and said in text
        text = await run(agent, "print('before')\n\nawait asyncio.gather(add(1, 2), fail())")
        assert text.startswith("before\nline 3: await asyncio.gather") and "out of stock" in text
    assert shop.effects == []


@both_loops
async def test_gathered_calls_run_together_and_none_waits_for_another(executor, anyio_backend):
    opened = anyio.Event()

    async def wait() -> str:
        await opened.wait()
        return "waited"

    async def release(n: int) -> None:
        opened.set()

    code = "async def f():\n    await release(await add(1, 2))\n"
    code += "print(await asyncio.gather(wait(), f()))"
    async with coder([wait, release, add], executor=executor, timeout=10) as agent:
        assert await run(agent, code) == "['waited', None]"


async def test_a_call_without_await_is_not_silently_dropped():
    shop = Shop()
    async with coder(shop.tools) as agent:
        assert "line 2: write `await pay(...)`" in await run(agent, "await note('a')\npay(1)")
        assert "with `await`" in await run(agent, "print(pay(1))")
    assert shop.effects == []


@pytest.mark.parametrize(
    "code",
    [
        "async def main():\n    await pay(1)\nmain()\nprint('done')",
        "receipt = pay(1)\nprint('done')",
        "[pay(n) for n in (1, 2)]\nprint('done')",
        "if not pay(1):\n    print('failed')",
        "import asyncio\nasyncio.gather(pay(1), pay(2))\nprint('done')",
    ],
)
async def test_a_coroutine_that_nothing_could_await_is_refused(code):
    shop = Shop()
    async with coder(shop.tools) as agent:
        assert "write `await " in await run(agent, f"await note('a')\n{code}")
    assert shop.effects == []


@pytest.mark.parametrize(
    "code",
    [
        "later = [pay(n) for n in [1]]\nawait asyncio.gather(*later)",
        "async def main():\n    await pay(1)\njob = main()\nasyncio.run(job)",
        "def each(note):\n    note('a')\neach(len)\nawait pay(1)",
    ],
)
async def test_a_call_that_is_awaited_later_or_is_no_tools_runs(code):
    shop = Shop()
    async with coder(shop.tools) as agent:
        await run(agent, code)
    assert shop.effects == [1]


async def test_the_model_is_told_of_calls_that_were_not_made(executor):
    shop = Shop()
    async with coder(shop.tools, ask=["pay"], executor=executor) as agent:
        assert "with `await`" in await run(agent, "print(note('a')[0])")
        text = await run(agent, "asyncio.create_task(pay(1))\nprint(await note('paid'))")
        said = text.splitlines()  # between these, CPython also names the task
        assert (said[0], said[-1]) == ("paid", "[Not awaited to the end, and not made: pay]")
        assert "line 1" in await run(agent, "asyncio.create_task(pay(2))\nprint('ok')")
    assert shop.effects == ["paid"]


@both_loops
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("code", ["x = await note('a')", "await pay(1)"])
async def test_an_agent_that_is_dropped_leaves_no_process(executor, code, anyio_backend):
    def children():
        """Those that run: Monty may reap a dead worker only when it starts the next."""
        found = set()
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                state, parent = (path / "stat").read_text().rpartition(")")[2].split()[:2]
                if state != "Z" and int(parent) == os.getpid():
                    found.add(path.name)
        return found

    before, agent = children(), coder(Shop().tools, ask=["pay"], executor=executor)
    await run(agent, code)
    started = children() - before
    assert started
    del agent
    for _ in range(100):  # under a deadline, asyncio would keep the run's cancelled timers
        await anyio.sleep(0.05)
        gc.collect()
        if not started & children():
            break
    assert not started & children()


@both_loops
@pytest.mark.parametrize(
    "endless", ["while True:\n    pass", "await asyncio.sleep(999)", "await hang()"]
)
async def test_a_program_is_stopped_at_the_timeout(executor, endless, anyio_backend):
    async def hang():
        await anyio.sleep_forever()

    async with coder([hang], executor=executor, timeout=0.25) as agent:
        text = await run(agent, f"x = 1\n{endless}")
        assert "timed out after 0.25 s" in text and "variables were lost" in text
        assert [it.status for it in executions(await agent.state("s"))] == ["stopped"]


async def test_a_memory_hog_is_stopped_and_the_run_goes_on(executor):
    small = type(executor)(memory_bytes=2**27)
    async with coder(executor=small) as agent:
        assert "MemoryError" in await run(
            agent, "x = []\nwhile True:\n    x.append('y' * 10**7 + str(len(x)))"
        )
        assert await run(agent, "print(1)") == "1"


@pytest.mark.slow
async def test_waiting_for_a_person_is_not_counted():
    async def slow(ctx, pending):
        await anyio.sleep(2)
        return True

    async with coder([add], ask=["add"], handler=slow, timeout=1) as agent:
        assert await run(agent, "print(await add(1, 2))") == "3"


async def test_output_errors_arguments_and_calls_are_bounded(executor):
    heard = Heard()
    async with coder(
        [add], executor=executor, max_output=200, max_calls=5, layers=[heard]
    ) as agent:
        text = await run(agent, "for i in range(20000):\n    print(i)")
        assert len(text) < 300 and text.startswith("0\n1\n") and text.endswith("19999")
        assert sum(len(it["text"]) for it in heard.custom("code_output")) < 500
        assert len(await run(agent, "raise ValueError('x' * 10**5)")) < 5000
        assert "larger than" in await run(agent, "await add(['x' * 10**6] * 17)")
        assert "more than 5 calls" in await run(agent, "while True:\n    await add(1, 2)")


async def test_a_limit_on_steps_is_a_stop_reason():
    model = FakeProvider([call("run_code", code="print(1)")] * 3 + ["Done."])
    async with Agent(model, tools=[CodeMode(max_steps=2)]) as agent:
        result = await agent.send("Go.")
    assert result.stop_reason == "max_turns"
    assert [it.parts[0].is_error for it in result.messages if it.role == "tool"] == [0, 0, 1]


async def test_code_output_and_inner_calls_are_events():
    heard = Heard()
    async with coder([add], layers=[heard]) as agent:
        await run(agent, "print('a')\nprint(await add(1, 2))")
    (start,), (end,) = heard.custom("code_start"), heard.custom("code_end")
    assert start["code"].startswith("print('a')") and end["status"] == "ok"
    assert [it["text"] for it in heard.custom("code_output")] == ["a\n", "3\n"]
    uses = [(it.call.name, it.parent_id) for it in heard.events if it.type == "tool_use"]
    assert uses == [("run_code", None), ("add", start["call_id"])]


async def test_executions_are_listed_with_their_files(executor):
    async with coder(executor=executor) as agent:
        await run(
            agent,
            "import os\nwith open('b', 'w') as f:\n    f.write('1,2')\nos.rename('b', 'a.csv')",
        )
        await run(agent, "print(open('a.csv').read())\n1 / 0")
        first, second = executions(await agent.state("s"))
    assert [(it.path, it.content) for it in first.files] == [("a.csv", b"1,2")]
    assert (second.status, second.output, second.files) == ("error", "1,2\n", ())


async def test_the_host_is_out_of_reach(executor, tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    async with coder(executor=executor) as agent:
        assert "FileNotFoundError" in await run(agent, f"print(open({str(secret)!r}).read())")
        await run(agent, f"open({str(secret)!r}, 'w').write('changed')")
    assert secret.read_text() == "hidden"


@pytest.mark.slow
async def test_raw_output_and_a_dying_cpython_do_not_break_the_protocol():
    async with coder([add], executor=executor_named("python")) as agent:
        code = "import os\nos.write(1, b'{\"ended\"\\xff\\n')\n"
        code += "os.system('echo child; cat')\nprint(await add(1, 2))"
        assert await run(agent, code) == '{"ended"\ufffd\nchild\n3'
        assert "exit code 7" in await run(agent, "os._exit(7)")
        assert await run(agent, "print(await add(2, 2))") == "4"


async def test_a_picture_that_a_call_gives_reaches_the_model():
    picture = Image.from_bytes(b"png", "image/png")
    async with coder([tool(lambda: picture, name="shoot")]) as agent:
        result = await agent.send("await shoot()")
    assert result.messages[-2].parts[0].content[-1] == picture


async def test_a_capability_is_gated_by_its_tools_names_and_closed_with_the_agent():
    class Service:
        closed = 0

        def find(self, key: str) -> dict:
            return {"key": key}

        async def aclose(self):
            self.closed += 1

    service, heard = Service(), Heard()
    db = Capability("db", "A store.", {"find": service.find, "sum": tool(add)})
    assert await db.call("find", key="k") == {"key": "k"}
    with pytest.raises(ToolError, match="key"):
        await db.call("find")
    async with coder([db], layers=[heard]) as agent:
        assert await run(agent, "print(await db.find('k'), await db.sum(1, 2))\ndb = 0") == (
            "{'key': 'k'} 3"
        )
        assert await run(agent, "print(await db.sum(2, 2))") == "4"
    judged = [it.call.name for it in heard.events if it.type == "permission_decision"]
    assert judged[:3] == ["run_code", "db_find", "add"] and service.closed == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda: CodeMode(add),
        lambda: CodeMode([add, Capability("add", "", [])]),
        lambda: CodeMode([tool(add, name="m_add"), Capability("m", "", [add])]),
        lambda: CodeMode(timeout=0),
        lambda: CodeMode(executor="monty"),
        lambda: Capability("my-db", "", []),
        lambda: Capability("db", "", [add, add]),
    ],
)
def test_what_cannot_work_is_refused(build):
    with pytest.raises(ConfigError):
        build()


def test_a_fenced_program_may_hold_any_amount_of_blank_space():
    code = "x = 1" + "\n" * 190_000 + "print(x)"
    assert CodeMode().validate({"code": f"```python\n{code}\n```\n"}) == {"code": code}
