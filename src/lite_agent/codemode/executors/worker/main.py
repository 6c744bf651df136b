"""Runs the host's programs, one at a time, in one namespace."""

import ast
import asyncio
import base64
import contextlib
import inspect
import io
import itertools
import json
import linecache
import os
import resource
import sys
import traceback
import types
from typing import Any

from .calls import Calls, ToolError
from .channel import Channel
from .errors import PROGRAM, describe
from .folder import Folder
from .loop import Loop, Selector
from .pickling import Pickler, Unpickler
from .repeatable import Repeatable


class Worker:
    """`setup` is the host's first message. The programs' namespace becomes `__main__`."""

    def __init__(self, channel: Channel, setup: dict[str, Any]) -> None:
        limits, effects = setup["limits"], setup["effects"]
        self._channel, self._max_saved = channel, limits["call"]
        works_in_place = effects and os.access(".", os.W_OK)
        self._folder = Folder(scratch=not works_in_place, max_bytes=limits["files"])
        self._repeatable = Repeatable(limits["readings"])
        self._calls = Calls(channel, self._repeatable, limits["call"])
        selector = Selector()
        selector.idle = self._calls.exchange
        self._loop = Loop(selector)
        asyncio.set_event_loop(self._loop)
        vars(asyncio)["run"] = lambda main, **_: self._loop.run_until_complete(main)
        if not effects:
            self._repeatable.install()
        self._provided: dict[str, Any] = {"ToolError": ToolError, "asyncio": asyncio, "json": json}
        self._provided |= self._calls.provide(setup["functions"], self._loop)
        self._running_module = sys.modules["__main__"]  # held, as it is still being run
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        self._variables = vars(main)
        self._variables.update(self._provided)
        self._programs = itertools.count(1)

    def run(self, code: str, seed: int, readings: list[float], rebind: list[str]) -> None:
        """Run a program to its end, and tell the host."""
        name, before = f"{PROGRAM}{next(self._programs)}>", self._folder.listing()
        linecache.cache[name] = (len(code), None, code.split("\n"), name)
        self._repeatable.begin(seed, readings)
        self._channel.last_printed = ""
        self._variables.update({it: self._provided[it] for it in rebind})
        error = value = None
        spent = False  # whether the variables are gone
        try:
            last = self._evaluate(code, name)
            value = None if last is None else repr(last)[: 2**20]
        except BaseException as raised:
            if spent := isinstance(raised, MemoryError):
                traceback.clear_frames(raised.__traceback__)
                self._variables.clear()
            if not isinstance(raised, SystemExit) or raised.code:
                error = describe(raised, name)
        if (remarks := self._end_tasks(name)) and error is None:
            self._channel.remark("\n".join(remarks), value)
        self._channel.send(ended=[error, value], files=self._folder.changed(before), spent=spent)

    def _evaluate(self, code: str, name: str) -> object:
        """Run code that may `await`, and give the value of its last expression."""
        tree = ast.parse(code, name)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            keep = ast.Assign([ast.Name("__last__", ast.Store())], last.value)
            tree.body[-1] = ast.fix_missing_locations(ast.copy_location(keep, last))
        compiled = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        running = eval(compiled, self._variables)
        if compiled.co_flags & inspect.CO_COROUTINE:
            self._loop.run_until_complete(running)
        return self._variables.pop("__last__", None)

    def _end_tasks(self, name: str) -> list[str]:
        """Cancel what a program has left running, and give the lines that tell the model so."""
        remarks, unsent = self._loop.take_neglected(name), self._calls.unsent
        self._calls.reset()
        self._loop.end_tasks()
        self._calls.reset()  # of calls that they made as they ended
        if not remarks:
            return []
        if unsent:
            remarks.append(f"[Calls not made: {', '.join(unsent)[:1000]}]")
        return [*remarks, "[Await each task. Calls that had begun are not taken back.]"]

    def save(self) -> str | None:
        """The variables and the scratch files, if all of them can be pickled."""
        stream = io.BytesIO()
        try:
            own = {name: it for name, it in self._variables.items() if not name.startswith("__")}
            Pickler(stream, self._variables, self._provided).dump((own, self._folder.saved()))
        except Exception:
            return None
        fits = stream.tell() <= self._max_saved
        return base64.b64encode(stream.getvalue()).decode() if fits else None

    def restore(self, saved: str) -> None:
        """Take up what `save` gave."""
        stream = io.BytesIO(base64.b64decode(saved))
        variables, files = Unpickler(stream, self._variables, self._provided).load()
        self._variables.update(variables)
        self._folder.restore(files)


def main() -> None:
    """Serve the host until it goes."""
    channel = Channel()
    setup = channel.receive()
    for limit in (resource.RLIMIT_DATA, *([] if setup["effects"] else [resource.RLIMIT_FSIZE])):
        with contextlib.suppress(ValueError, OSError):  # the sandbox's own is lower
            resource.setrlimit(limit, (setup["memory"], setup["memory"]))
    worker = Worker(channel, setup)
    try:
        if setup["saved"] is not None:
            worker.restore(setup["saved"])
    except Exception as error:
        channel.send(error=repr(error))
        return
    channel.send(error=None)
    while message := channel.receive():
        if "save" in message:
            channel.send(saved=worker.save())
        else:
            worker.run(**message["start"])
