"""A Monty worker, driven from one step to the next. Everything here blocks.

Invariants:
- Monty stops with a snapshot whenever it wants something. The clock, files and sleeps are served
  here; a step ends only when the program is over, or waits for one of its calls to the host.
- `_blocked` is the snapshot where the last step ended, and the next one goes on from it.
- `start` and `resume` are on the path of every inner call: keep exchanges with the process few.
"""

from __future__ import annotations

import builtins
import json
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import pydantic_monty as monty

from lite_agent.codemode.executor import MAX_CALL_BYTES, Call, Ended, Program, Reply, Step, Waiting
from lite_agent.codemode.executors.monty_os import VirtualOS
from lite_agent.core import jsonable

# Tasks come from asyncio alone. Until a program names it, the interpreter stands still at a call,
# which saves an exchange with its process; after that, a call is a future.
_HOST = "__host_call__"
_PRELUDE = f"""\
import asyncio, json
ToolError = RuntimeError
__provided__ = {{}}
__tasks__ = False
def __function__(name):
    async def function(*positional, **keywords):
        if __tasks__:
            return await {_HOST}(name, positional, keywords)
        return {_HOST}(name, positional, keywords, "at once")
    return function
"""
_TARGETS = re.compile(r"\bfor\b([\w\s,()\[\]*]{1,200}?)\bin\b")
_DROPPED_TASK = re.compile(r"(?<![,(\[]\n)^[ \t]*asyncio\.create_task\(.*\)$", re.MULTILINE)
_GRACE_SECONDS = 2  # the host stops a step first; this is for a host that has died


def _discard(text: str) -> None:
    pass


class _Printer:
    """Monty holds this where the garbage collector cannot see, so between steps it is empty."""

    def __init__(self) -> None:
        self.write: Callable[[str], object] = _discard

    def __call__(self, stream: str, text: str) -> None:
        self.write(text)


class Session:
    """Monty has no exception classes of a program's own, so `ToolError` is `RuntimeError`."""

    def __init__(
        self,
        stack: ExitStack,
        functions: Sequence[str],
        seconds: float,
        memory: int,
        saved: bytes | None,
    ) -> None:
        self.stack = stack
        self.alive = True
        self.interrupted = threading.Event()
        pool = stack.enter_context(monty.Monty(min_processes=0, max_processes=1))
        checkout = pool.checkout(
            limits={
                "max_memory": memory,
                "max_turn_duration_secs": seconds + _GRACE_SECONDS,
                "max_suspensions": 2**31 - 1,
            },
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"},
        )
        self._repl = stack.enter_context(checkout)
        self._functions = list(functions)
        self._os = VirtualOS()
        self._write: Callable[[str], object] = _discard
        self._printer = _Printer()
        if saved is None or self._restore(saved) != self._functions:
            self._repl.feed_run(_prelude(functions))
        self.pid = self._repl.worker_pid
        self._begin(Program(""))

    def _restore(self, saved: bytes) -> object:
        """Load what `save` gave, and say which functions it has."""
        head, _, dump = saved.partition(b"\n")
        try:
            about = json.loads(head)
            if about["monty"] != monty.__version__:
                raise ValueError(f"it is from Monty {about['monty']}")
            self._repl.load_session(dump)
            self._os = VirtualOS(about["files"])
            return about["functions"]
        except (monty.MontyError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"The saved state cannot be restored: {error}") from error

    def save(self) -> bytes | None:
        """A line of JSON, and Monty's dump."""
        about = {"monty": monty.__version__, "functions": self._functions}
        try:
            dump = self._repl.dump()
        except monty.MontyError:
            self.alive = False
            return None
        return json.dumps({**about, "files": self._os.saved()}).encode() + b"\n" + dump

    def _begin(self, program: Program) -> None:
        self._code = program.code
        self._made = 0
        self._ids: dict[int, int] = {}  # Monty's id of each unanswered call, by its number
        self._timers: dict[int, float] = {}  # when each sleep ends, by Monty's id
        self._blocked: monty.FutureSnapshot | monty.FunctionSnapshot | None = None
        self._os.begin(program)

    def start(self, program: Program, write: Callable[[str], object]) -> Step:
        """Take a program's first step."""
        self._begin(program)
        self._write = write

        def feed() -> monty.SyncSnapshot:
            lines = [f"{name} = __provided__[{name!r}]" for name in program.rebind]
            lines += _shadowing(program.code)
            if "asyncio" in program.code:
                lines.append("__tasks__ = True")
            if "random" in program.code:
                lines.append(f"import random as __random__\n__random__.seed({program.seed})")
            if lines:
                self._repl.feed_run("\n".join(lines))
            return self._repl.feed_start(program.code, print_callback=self._printer)

        return self._drive(feed)

    def resume(self, replies: Mapping[int, Reply]) -> Step:
        """Take the next step."""
        blocked = self._blocked
        assert blocked is not None, "only a waiting program is resumed"
        results = {self._ids.pop(number): _result(reply) for number, reply in replies.items()}
        if isinstance(blocked, monty.FunctionSnapshot):
            return self._drive(lambda: blocked.resume(results[blocked.call_id]))
        # A task that has failed no longer waits for its calls.
        results = {id: it for id, it in results.items() if id in blocked.pending_call_ids}
        if not replies:
            results = self._wake()
        return self._drive(lambda: blocked.resume(results) if results else blocked)

    def _drive(self, proceed: Callable[[], monty.SyncSnapshot]) -> Step:
        self._printer.write = self._write
        try:
            step = self._advance(proceed)
        finally:
            self._printer.write = _discard
        if isinstance(step, Ended):
            self._write = _discard
        return step

    def _advance(self, proceed: Callable[[], monty.SyncSnapshot]) -> Step:
        calls: list[Call] = []
        try:
            at = proceed()
            while not isinstance(at, monty.MontyComplete):
                if isinstance(at, monty.FunctionSnapshot):
                    if (answered := self._answer(at, calls)) is None:
                        self._blocked = at
                        return Waiting(calls, None, self._os.take_readings())
                    at = answered
                elif isinstance(at, monty.NameLookupSnapshot):
                    at = at.resume()
                elif self._is_for_host(at):
                    first = min(self._timers.values(), default=None)
                    timeout = None if first is None else max(0, first - time.monotonic())
                    return Waiting(calls, timeout, self._os.take_readings())
                else:
                    gone = _result(Reply(error="The program that made this call has ended."))
                    at = at.resume(self._wake() or dict.fromkeys(at.pending_call_ids, gone))
            if dropped := _DROPPED_TASK.search(self._code):
                line = self._code.count("\n", 0, dropped.start()) + 1
                self._write(f"\n[line {line}: a task that is not awaited may not have run.]\n")
            return Ended(None, _shown(at), self._os.changed_files())
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            said = error.display("type-msg")
            # After a limit, the heap is full or in no known state.
            self.alive = not said.startswith(("MemoryError", "TimeoutError: time limit"))
            return Ended("\n".join([*self._places(error), said]), None, self._os.changed_files())
        except monty.MontyError as error:
            self.alive = False
            return Ended(f"The interpreter died: {error}")

    def _is_for_host(self, at: monty.FutureSnapshot) -> bool:
        self._blocked, pending = at, set(at.pending_call_ids)
        self._timers = {id: end for id, end in self._timers.items() if id in pending}
        return not pending.isdisjoint(self._ids.values())

    def _wake(self) -> dict[int, Any]:
        """End the sleep that ends first."""
        if not self._timers:
            return {}
        first = min(self._timers, key=self._timers.__getitem__)
        self.interrupted.wait(max(0, self._timers.pop(first) - time.monotonic()))
        return {first: {"return_value": None}}

    def _answer(self, at: monty.FunctionSnapshot, calls: list[Call]) -> monty.SyncSnapshot | None:
        """Go on from a call out of the interpreter; None if it stands still for the host."""
        name = at.function_name
        try:
            if not at.is_os_function:
                if name != _HOST:
                    raise NameError(f"name {name!r} is not defined")
                function, positional, keywords, *at_once = _plain(at.args)
                calls.append(Call(self._made + 1, str(function), list(positional), dict(keywords)))
                self._made += 1
                self._ids[self._made] = at.call_id
                if at_once:
                    return None
                result: Any = {"future": ...}
            elif name == "asyncio.sleep":
                self._timers[at.call_id] = time.monotonic() + min(at.args[0], 1e6)
                result = {"future": ...}
            elif name == "time.sleep":
                self.interrupted.wait(min(at.args[0], 1e6))
                result = {"return_value": None}
            else:
                result = {"return_value": self._os.answer(name, at.args, at.kwargs)}
        except NotImplementedError:
            return at.resume_not_handled()
        except Exception as error:
            result = {"exception": error}
        return at.resume(result)

    def _places(self, error: monty.MontyRuntimeError | monty.MontySyntaxError) -> list[str]:
        lines, places = self._code.split("\n"), []
        for frame in error.traceback():
            source = (frame.source_line or "").strip().partition("\n")[0]
            own = lines[frame.line - 1].strip() if 0 < frame.line <= len(lines) else None
            if own is not None and source in own:
                places.append(f"line {frame.line}: {own[:200]}")
            elif _HOST not in source:
                places.append(f"line {frame.line} of an earlier program: {source[:200]}")
        if not places and isinstance(self._blocked, monty.FutureSnapshot):
            # A gathered call has no frame above it.
            line = self._code.encode()[: self._blocked.position.start].count(b"\n")
            places.append(f"line {line + 1}: {lines[line].strip()[:200]}")
        return places if len(places) <= 8 else [*places[:4], "...", *places[-4:]]


def _prelude(functions: Sequence[str]) -> str:
    lines = [_PRELUDE]
    for group in dict.fromkeys(it.partition(".")[0] for it in functions if "." in it):
        lines.append(f"class {group}:\n    pass\n{group} = {group}()")
    lines += [f"{name} = __function__({name!r})" for name in functions]
    roots = dict.fromkeys(it.partition(".")[0] for it in functions)
    return "\n".join(lines + [f"__provided__[{root!r}] = {root}" for root in roots])


def _shadowing(code: str) -> list[str]:
    """In `[id for id in ids]`, Monty 1.7 reads the built-in `id` unless a global has that name."""
    names = set(re.findall(r"\w+", " ".join(_TARGETS.findall(code)))) & vars(builtins).keys()
    names -= {"_", "True", "False", "None", "__debug__"}
    return [f"try:\n    {it} = {it}\nexcept NameError:\n    pass" for it in sorted(names)]


def _result(reply: Reply) -> Any:
    if reply.error is not None:
        return {"exception": RuntimeError(_encodable(reply.error))}
    return {"return_value": _encodable(reply.value)}


def _encodable(value: Any) -> Any:
    """Monty's strings cannot hold a lone surrogate."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, list):
        return [_encodable(it) for it in value]
    if isinstance(value, dict):
        return {_encodable(key): _encodable(it) for key, it in value.items()}
    return value


def _plain(value: object) -> Any:
    if not _fits(value, MAX_CALL_BYTES):
        raise ValueError(f"The arguments are larger than {MAX_CALL_BYTES:,} bytes.")
    return jsonable(value, _fields)


def _fields(value: object) -> object:
    if isinstance(value, monty.MontyClassProxy) and value.is_dataclass:
        return value.attributes
    raise TypeError(f"An argument must be JSON data, not {type(value).__name__}.")


def _shown(done: monty.MontyComplete) -> str | None:
    if (value := done.output) is None:
        return None
    try:
        if _fits(value, 2**20):
            return repr(value)
    except (ValueError, RecursionError):
        pass
    return "(a value too large to show)"


def _fits(value: object, room: int) -> bool:
    """Parts that are shared count each time, as they do when they are written out."""
    ahead = [value]
    while ahead and room >= 0:
        item = ahead.pop()
        if isinstance(item, monty.MontyClassProxy):
            item = item.attributes
        if isinstance(item, str | bytes):
            room -= len(item)
        elif isinstance(item, int) and item.bit_length() > 10_000:
            return False  # Python refuses to write it out
        elif isinstance(item, dict | list | tuple | set | frozenset):
            room -= 8 * len(item)
            ahead += [*item, *item.values()] if isinstance(item, dict) else item
    return room >= 0
