"""The executor's suite: `lite-agent conformance executor MODULE:FACTORY`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import anyio

from lite_agent.codemode.executor import Ended, Program, Reply, Step, Waiting
from lite_agent.testing.conformance.kit import Case, Suite, show

SUITE = Suite("executor", "`factory()` returns an `Executor` of code mode.")

_FUNCTIONS = ("add", "file.read")


class _Harness:
    """An interpreter, and what it has printed."""

    def __init__(self, case: Case, executor: Any, interpreter: Any) -> None:
        self.case, self.executor, self.interpreter = case, executor, interpreter
        self._printed: list[str] = []

    @classmethod
    async def open(cls, case: Case, executor: Any = None, saved: bytes | None = None) -> _Harness:
        executor = executor or await case.make()
        case.step(f"it = await executor.open({_FUNCTIONS}, 10, {show(saved)})", kind="open")
        interpreter = await executor.open(_FUNCTIONS, 10, saved)
        case.stack.push_async_callback(interpreter.aclose)
        return cls(case, executor, interpreter)

    @property
    def output(self) -> str:
        return "".join(self._printed)

    async def start(self, code: str, **options: Any) -> Step:
        self._printed.clear()
        program = replace(Program(code), **options)
        self.case.step(f"await it.start({program}, write)")
        step: Step = await self.interpreter.start(program, self._printed.append)
        return step

    async def resume(self, replies: dict[int, Reply]) -> Step:
        self.case.step(f"await it.resume({show(replies)})")
        step: Step = await self.interpreter.resume(replies)
        return step

    def waiting(self, step: Step) -> Waiting:
        if not isinstance(step, Waiting):
            self.case.fail("Waiting(...)", show(step))
        return step

    def ended(self, step: Step, output: str | None = None) -> Ended:
        if not isinstance(step, Ended) or step.error is not None:
            self.case.fail("Ended() with no error", show(step))
        if output is not None:
            self.case.equal(self.output, output, "the output")
        return step

    def failed(self, step: Step, *words: str) -> None:
        error = step.error if isinstance(step, Ended) else None
        if not error or not all(word in error for word in words):
            self.case.fail(f"Ended(error=...) that holds {show(words)}", show(step))


@SUITE.rule(
    "run.output",
    "What a program prints goes to `write`, whole and before its step ends, whatever it is.",
    hint="Keep the program's output apart from your own messages.",
)
async def _output(case: Case) -> None:
    it = await _Harness.open(case)
    text = '{"calls": [], "ended": [null, null]}\né\u2028\U0001f600\r\0'
    step = await it.start(f"print({text!r} * 5000, end='')\n'last'")
    case.equal(it.ended(step, text * 5000).value, "'last'", "the value")


@SUITE.rule(
    "run.errors",
    "An error gives its type, its message and the program's own line, and variables outlast it.",
    hint="Put nothing before the code, and leave your own frames out.",
)
async def _errors(case: Case) -> None:
    it = await _Harness.open(case)
    step = await it.start("x = 5\ndef f():\n    return {}['key']\nf()")
    it.failed(step, "line 4", "line 3", "KeyError", "key")
    it.failed(await it.start("\nx = = 1"), "line 2", "SyntaxError")
    it.failed(await it.start("unknown(1)"), "line 1", "NameError")
    it.ended(await it.start("print(x)"), "5\n")


@SUITE.rule(
    "calls.data",
    "A call has its number, its function's full name and its arguments, and returns its reply.",
    hint="Number the calls from 1 in each program.",
)
async def _calls(case: Case) -> None:
    it = await _Harness.open(case)
    for _ in range(2):
        step = await it.start("print((await file.read((1, None), path={'é': 2.5}))['a'])")
        calls = it.waiting(step).calls
        seen = [(c.number, c.function, list(c.positional), dict(c.keywords)) for c in calls]
        case.equal(seen, [(1, "file.read", [[1, None]], {"path": {"é": 2.5}})], "the calls")
        it.ended(await it.resume({1: Reply({"a": [True, 2**70]})}), f"[True, {2**70}]\n")


@SUITE.rule(
    "calls.errors",
    "A reply with an error raises `ToolError`, which the program can catch.",
    hint="Provide the name `ToolError`.",
)
async def _call_errors(case: Case) -> None:
    it = await _Harness.open(case)
    await it.start("try:\n    await add()\nexcept ToolError as e:\n    print(e)\nawait add()")
    it.waiting(await it.resume({1: Reply(error="first")}))
    case.equal(it.output, "first\n", "the output")
    it.failed(await it.resume({2: Reply(error="second")}), "line 5", "second")


@SUITE.rule(
    "calls.gathered",
    "Gathered calls come in one step, and may be answered in any order.",
    hint="Take a step only when every task waits.",
)
async def _gathered(case: Case) -> None:
    it = await _Harness.open(case)
    code = "async def f(n):\n    print(await add(n))\nawait asyncio.gather(f(1), f(2), f(3))"
    numbers = {c.positional[0]: c.number for c in it.waiting(await it.start(code)).calls}
    case.equal(sorted(numbers), [1, 2, 3], "the arguments of the first step's calls")
    it.waiting(await it.resume({numbers[3]: Reply("c")}))
    it.waiting(await it.resume({numbers[1]: Reply("a")}))
    it.ended(await it.resume({numbers[2]: Reply("b")}), "c\na\nb\n")


@SUITE.rule(
    "calls.timers",
    "A task that sleeps beside a call gives the step a timeout, and wakes when that is resumed.",
    hint="`resume({})` means that the timeout has come.",
)
async def _timers(case: Case) -> None:
    it = await _Harness.open(case)
    code = "async def f():\n    await asyncio.sleep(0.3)\n    await add(2)\n"
    step = it.waiting(await it.start(code + "await asyncio.gather(add(1), f())"))
    if len(step.calls) == 1:  # or else the machine was so slow that the sleep is over
        case.equal(step.timeout is None, False, "timeout is None")
        case.equal([c.number for c in it.waiting(await it.resume({})).calls], [2], "the new calls")
    it.ended(await it.resume({1: Reply(), 2: Reply()}))


@SUITE.rule(
    "variables.apart",
    "Variables last in an interpreter, and no other sees them.",
    hint="Give each `open` a namespace, or a process, of its own.",
)
async def _apart(case: Case) -> None:
    it = await _Harness.open(case)
    it.ended(await it.start("add = secret = 1"))
    it.ended(await it.start("print(secret, add)"), "1 1\n")
    it.waiting(await it.start("await add()", rebind=["add"]))
    other = await _Harness.open(case, it.executor)
    other.failed(await other.start("print(secret)"), "NameError")


@SUITE.rule(
    "variables.saved",
    "Optional: what `save` gives is restored by `open`, and other bytes raise `ValueError`.",
    hint="Return None from `save` if any variable would be missing.",
)
async def _saved(case: Case) -> None:
    it = await _Harness.open(case)
    it.ended(await it.start("import math\na = [1]\nb = a\nasync def f():\n    await add(b)"))
    if (saved := await it.interpreter.save()) is None:
        case.not_offered("`save` gives None.")
    other = await _Harness.open(case, it.executor, saved)
    step = other.waiting(await other.start("a.append(math.floor(2.5))\nawait f()"))
    case.equal(list(step.calls[0].positional), [[1, 2]], "the arguments")
    try:
        await _Harness.open(case, it.executor, saved[: len(saved) // 2])
    except ValueError:
        return
    case.fail("ValueError", "an interpreter")


@SUITE.rule(
    "replay.alike",
    "Unless it permits effects, a seed and the readings make a program run alike anywhere.",
    hint="Seed `random`, record the clock, and fix the order of sets.",
)
async def _alike(case: Case) -> None:
    it = await _Harness.open(case)
    if it.executor.permits_effects:
        case.not_offered("It permits effects, so its programs are not run again.")
    code = (
        "import datetime, random, time\n"
        "await add(random.random(), time.time(), str(datetime.datetime.now()), "
        "list({str(n) for n in range(30)}))"
    )
    first = it.waiting(await it.start(code, seed=7))
    other = await _Harness.open(case, it.executor)
    again = other.waiting(await other.start(code, seed=7, readings=first.readings))
    case.equal(again.calls, first.calls, "the calls")
    case.equal(list(again.readings), [], "the new readings")


@SUITE.rule(
    "files.made",
    "Optional: the files that a program writes are reported by it, and by no later one.",
    hint="Compare the working folder before and after.",
)
async def _files(case: Case) -> None:
    it = await _Harness.open(case)
    name = f"made-{os.urandom(4).hex()}.bin"
    step = await it.start(f"with open({name!r}, 'wb') as f:\n    f.write(b'\\xff1')")
    if isinstance(step, Ended) and step.error:
        case.not_offered("Programs cannot write files.")
    files = [(file.path, file.size, file.content) for file in it.ended(step).files]
    later = it.ended(await it.start(f"from pathlib import Path\nPath({name!r}).unlink()"))
    case.equal((files, list(later.files)), ([(name, 2, b"\xff1")], []), "the files of each")


@SUITE.rule(
    "host.environment",
    "A program does not see the host's environment.",
    hint="Build the interpreter's environment from nothing.",
)
async def _environment(case: Case) -> None:
    name = f"CONFORMANCE_SECRET_{os.urandom(4).hex()}"
    os.environ[name] = "leaked"
    case.stack.callback(os.environ.pop, name)
    it = await _Harness.open(case)
    await it.start(f"import os\nprint(os.getenv({name!r}))")
    case.equal("leaked" in it.output, False, "the variable was printed")


@SUITE.rule(
    "limits.cancel",
    "An endless loop leaves the event loop free, can be cancelled, and is ended by `aclose`.",
    hint="Run programs in another process, and kill it.",
)
async def _cancel(case: Case) -> None:
    it = await _Harness.open(case)
    with anyio.move_on_after(0.1):
        case.fail("no end", show(await it.start("while True:\n    pass")))
    began = anyio.current_time()
    case.step("await it.aclose()")
    await it.interpreter.aclose()
    case.equal(anyio.current_time() - began < 8, True, "it was stopped before its time was up")
    case.equal(it.interpreter.alive, False, "alive")


@SUITE.rule(
    "limits.memory",
    "A program that asks for 64 GiB at once ends with an error.",
    hint="Limit the interpreter's memory.",
)
async def _memory(case: Case) -> None:
    it = await _Harness.open(case)
    it.failed(await it.start("x = 'x' * 2**36"))


SUITE.on_trio(_gathered)
