"""The program inside the sandbox. It is passed as text, and has the standard library alone.

It speaks lines of JSON on copies of stdin and stdout. Descriptors 0, 1 and 2 are then pointed
elsewhere, so nothing that the model's code or its children print can pass for a message.
"""

import ast
import asyncio
import base64
import contextlib
import dataclasses
import datetime
import gc
import importlib
import inspect
import io
import itertools
import json
import linecache
import marshal
import os
import pickle
import random
import resource
import select
import selectors
import sys
import tempfile
import threading
import time
import traceback
import types
import uuid
from codecs import getincrementaldecoder
from collections import deque
from collections.abc import Callable, Iterator
from json import dumps, loads
from pathlib import Path
from time import monotonic
from time import time as wall_time
from typing import Any

MAX_LISTED = 5000
MAX_TASKS_TOLD = 10


class ToolError(RuntimeError):
    """A call failed, or was refused."""


class Channel:
    """The line to the host. Output goes as messages of its own, before the next step's."""

    def __init__(self) -> None:
        self._incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._printed, far_end = os.pipe()
        os.set_blocking(self._printed, False)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(far_end, 1)
        os.dup2(far_end, 2)
        self._decoder = getincrementaldecoder("utf-8")(errors="replace")
        self._lock = threading.Lock()
        self.last_printed = ""
        threading.Thread(target=self._pump, daemon=True).start()

    def receive(self) -> Any:
        """The next message. If the host has gone, so does this process."""
        if not (line := self._incoming.readline()):
            os._exit(0)
        return loads(line)

    def send(self, **message: object) -> None:
        """Send what has been printed, and then this."""
        with self._lock:
            self._forward()
            self._put(message)

    def remark(self, text: str, value: str | None) -> None:
        """End the output with lines of our own. Any output hides the `value`, so that comes too."""
        with self._lock:
            self._forward()
            if self.last_printed:
                lead = "" if self.last_printed.endswith("\n") else "\n"
            else:
                lead = "" if value is None else f"{value}\n"
            self._put({"output": f"{lead}{text}\n"})

    def _pump(self) -> None:
        while select.select([self._printed], [], []):
            with self._lock, contextlib.suppress(MemoryError):
                self._forward()

    def _forward(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.last_printed = self._decoder.decode(os.read(self._printed, 2**16))
            self._put({"output": self.last_printed})

    def _put(self, message: object) -> None:
        self._outgoing.write(dumps(message).encode() + b"\n")
        self._outgoing.flush()


class Clock:
    """Tells the recorded times first, and records the rest."""

    def __init__(self, recorded: list[float], limit: int) -> None:
        self._recorded, self._room = deque(recorded), limit - len(recorded)
        self.new: list[float] = []

    def now(self) -> float:
        """Seconds since 1970."""
        if self._recorded:
            return self._recorded.popleft()
        now = wall_time()
        if self._room > 0:
            self._room -= 1
            self.new.append(now)
        return now


class Selector(selectors.DefaultSelector):
    """Where the event loop would go to sleep, it first asks the host."""

    idle: Callable[[float | None], float | None]

    def select(self, timeout: float | None = None) -> Any:
        """`idle` says how long there is still to wait."""
        return super().select(0) or ([] if timeout == 0 else super().select(self.idle(timeout)))


class Loop(asyncio.SelectorEventLoop):
    """Its timers go by the real clock, and it knows of the program's tasks that came to nothing."""

    def __init__(self, selector: Selector) -> None:
        super().__init__(selector)
        self._origins: dict[asyncio.Task[Any], tuple[str, int]] = {}

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        """Remember which line of the program made it."""
        task = super().create_task(coro, **options)
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename.startswith("<program "):
                self._origins[task] = frame.f_code.co_filename, line
                task.add_done_callback(self._settle)
                break
        return task

    def _settle(self, task: asyncio.Task[Any]) -> None:
        if not has_unseen_error(task):
            self._origins.pop(task, None)

    def take_neglected(self, current: str) -> list[str]:
        """Words for each task that is unfinished, or has failed with nobody to see it."""
        origins, self._origins, told = self._origins, {}, []
        for task, spot in origins.items():
            if has_unseen_error(task) and (error := task.exception()):
                fate = f"failed with {summary(error)[:500]}"
            elif not task.done() and not task.cancelling():
                fate = "was cancelled unfinished when the program ended"
            else:
                continue
            told.append(f"[A task that was not awaited {fate}. It is from {place(*spot, current)}]")
        return list(dict.fromkeys(told))[:MAX_TASKS_TOLD]

    def time(self) -> float:
        """Not recorded."""
        return monotonic()


class Worker:
    """Runs programs in one namespace."""

    def __init__(self, channel: Channel, setup: dict[str, Any]) -> None:
        self._channel, self._limits = channel, setup["limits"]
        self._scratch = not (setup["effects"] and os.access(".", os.W_OK))
        self._folder = Path(tempfile.mkdtemp() if self._scratch else os.getcwd())
        os.chdir(self._folder)
        selector = Selector()
        selector.idle = self._idle
        self._loop = Loop(selector)
        asyncio.set_event_loop(self._loop)
        vars(asyncio)["run"] = lambda main, **_: self._loop.run_until_complete(main)
        self._clock = Clock([], 0)
        self._ids = random.Random()
        if not setup["effects"]:
            self._make_repeatable()
        self._provided: dict[str, Any] = {"ToolError": ToolError, "asyncio": asyncio, "json": json}
        for name in setup["functions"]:
            group, _, short = name.rpartition(".")
            holder = self._provided
            if group:
                if not isinstance(holder.get(group), Group):
                    holder[group] = type(group, (Group,), {})()
                holder = vars(holder[group])
            holder[short] = self._function(name)
        self._own_module, main = sys.modules["__main__"], types.ModuleType("__main__")
        sys.modules["__main__"], self._variables = main, vars(main)
        self._variables.update(self._provided)
        self._programs = itertools.count(1)
        self._numbers = itertools.count(1)
        self._unsent: list[Any] = []
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    def _make_repeatable(self) -> None:
        for name in ("time", "monotonic", "perf_counter"):
            setattr(time, name, lambda: self._clock.now())
            setattr(time, f"{name}_ns", lambda: int(self._clock.now() * 1e9))
        # A subclass in its place would break `isinstance` and extension modules.
        (methods,) = gc.get_referents(vars(datetime.datetime))
        methods["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
        methods["utcnow"] = classmethod(lambda cls: cls.now(datetime.UTC).replace(tzinfo=None))
        vars(uuid)["uuid4"] = lambda: uuid.UUID(int=self._ids.getrandbits(128), version=4)

    def _function(self, name: str) -> Callable[..., Any]:
        async def function(*positional: object, **keywords: object) -> Any:
            written = dumps([positional, keywords], default=plain)
            if len(written) > self._limits["call"]:
                raise ValueError(f"The arguments are larger than {self._limits['call']:,} bytes.")
            number = next(self._numbers)
            self._unsent.append([number, name, *loads(written)])
            answer = self._waiting[number] = self._loop.create_future()
            return await answer

        function.__qualname__ = name
        return function

    def _idle(self, timeout: float | None) -> float | None:
        if not self._waiting:
            return timeout
        began, calls, readings = monotonic(), self._unsent, self._clock.new
        self._unsent, self._clock.new = [], []
        self._channel.send(calls=calls, timeout=timeout, readings=readings)
        replies = self._channel.receive()["replies"]
        for number, value, error in replies:
            if (answer := self._waiting.pop(number)).done():
                continue
            if error is None:
                answer.set_result(value)
            else:
                answer.set_exception(ToolError(error))
        return 0 if replies or timeout is None else max(0, began + timeout - monotonic())

    def run(self, code: str, seed: int, readings: list[float], rebind: list[str]) -> None:
        """Run a program to its end, and tell the host."""
        name, before = f"<program {next(self._programs)}>", dict(self._listing())
        linecache.cache[name] = (len(code), None, code.split("\n"), name)
        self._clock, self._numbers = Clock(readings, self._limits["readings"]), itertools.count(1)
        self._channel.last_printed = ""
        random.seed(seed)
        self._ids.seed(f"ids {seed}")
        self._variables.update({it: self._provided[it] for it in rebind})
        error = value = None
        spent = False
        try:
            last = self._evaluate(code, name)
            value = None if last is None else repr(last)[: 2**20]
        except BaseException as raised:
            if spent := isinstance(raised, MemoryError):
                traceback.clear_frames(raised.__traceback__)
                self._variables.clear()
            if not isinstance(raised, SystemExit) or raised.code:
                error = describe(raised, name)
        neglected, unmade = self._loop.take_neglected(name), [it[1] for it in self._unsent]
        self._end_tasks()
        if neglected and error is None:
            if unmade:
                neglected.append(f"[Calls not made: {', '.join(unmade)[:1000]}]")
            neglected.append("[Await each task. Calls that had begun are not taken back.]")
            self._channel.remark("\n".join(neglected), value)
        self._channel.send(ended=[error, value], files=self._changed(before), spent=spent)

    def _evaluate(self, code: str, name: str) -> object:
        tree = ast.parse(code, name)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            keep = ast.Assign([ast.Name("__last__", ast.Store())], last.value)
            tree.body[-1] = ast.fix_missing_locations(ast.copy_location(keep, last))
        compiled = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        running = eval(compiled, self._variables)
        if compiled.co_flags & inspect.CO_COROUTINE:
            self._loop.run_until_complete(running)
        return self._variables.pop("__last__", None)

    def _end_tasks(self) -> None:
        self._unsent, self._waiting = [], {}
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.call_soon(self._loop.stop)
            self._loop.run_forever()
        self._unsent, self._waiting = [], {}

    def _listing(self) -> Iterator[tuple[Path, tuple[int, int]]]:
        for path in itertools.islice(walk(self._folder), MAX_LISTED):
            with contextlib.suppress(OSError):
                if path.is_file() and not path.is_symlink():
                    yield path, (path.stat().st_size, path.stat().st_mtime_ns)

    def _changed(self, before: dict[Path, tuple[int, int]]) -> list[Any]:
        files, room = [], self._limits["files"]
        for path, (size, written) in self._listing():
            if before.get(path) != (size, written):
                with contextlib.suppress(OSError):
                    content = base64.b64encode(path.read_bytes()).decode() if size <= room else None
                    room -= size if content else 0
                    files.append([str(path.relative_to(self._folder)), size, content])
        return files

    def save(self) -> str | None:
        """The variables and the scratch files, if all of them can be pickled."""
        stream = io.BytesIO()
        try:
            variables = {k: v for k, v in self._variables.items() if not k.startswith("__")}
            paths = [path for path, _ in self._listing()] if self._scratch else []
            files = {str(it.relative_to(self._folder)): it.read_bytes() for it in paths}
            pickler = type("Pickler", (pickle.Pickler,), {"persistent_id": self._reference})
            pickler(stream).dump((variables, files))
        except Exception:
            return None
        fits = stream.tell() <= self._limits["call"]
        return base64.b64encode(stream.getvalue()).decode() if fits else None

    def restore(self, saved: str) -> None:
        """Take up what `save` gave."""
        unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": self._referent})
        variables, files = unpickler(io.BytesIO(base64.b64decode(saved))).load()
        self._variables.update(variables)
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content)

    def _reference(self, value: object) -> tuple[Any, ...] | None:
        if isinstance(value, types.ModuleType):
            inside = [it for it in sys.modules if it.startswith(f"{value.__name__}.")]
            return "module", value.__name__, inside
        if isinstance(value, io.IOBase) and value.closed:  # what `with open() as f` leaves
            return ("closed file",)
        if not isinstance(value, type | types.FunctionType | Group):
            return None
        for name, provided in self._provided.items():
            if value is provided:
                return "provided", name
        is_own = isinstance(value, types.FunctionType) and value.__globals__ is self._variables
        if isinstance(value, types.FunctionType) and is_own and not value.__closure__:
            code = marshal.dumps(value.__code__)
            return "function", sys.version, code, value.__defaults__, value.__kwdefaults__
        if value.__module__ == "__main__":
            raise pickle.PicklingError("A class or a closure cannot be saved.")
        return None

    def _referent(self, reference: tuple[Any, ...]) -> object:
        match reference:
            case "module", name, inside:
                for part in inside:
                    with contextlib.suppress(ImportError):
                        importlib.import_module(part)
                return importlib.import_module(name)
            case "provided", name:
                return self._provided[name]
            case "function", sys.version, code, defaults, keyword_defaults:
                function = types.FunctionType(marshal.loads(code), self._variables, None, defaults)
                function.__kwdefaults__ = keyword_defaults
                return function
            case ("closed file",):
                with io.StringIO() as closed:
                    return closed
        raise pickle.UnpicklingError("It is from another version of Python.")


class Group:
    """A capability."""


def walk(top: Path) -> Iterator[Path]:
    """The files under a folder, but for those of hidden folders and caches."""
    for folder, below, names in os.walk(top):
        below[:] = [it for it in below if not it.startswith((".", "__pycache__", "node_modules"))]
        yield from (Path(folder, name) for name in sorted(names))


def plain(value: Any) -> object:
    """JSON data for an argument that is none."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, os.PathLike | uuid.UUID) or type(value).__name__ == "Decimal":
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"An argument must be JSON data, not {type(value).__name__}.")


def has_unseen_error(task: asyncio.Task[Any]) -> bool:
    """asyncio has no public way to ask this, and tells only when the task is garbage collected."""
    return bool(getattr(task, "_log_traceback", False))


def summary(error: BaseException) -> str:
    """An error's type and message."""
    return "".join(traceback.format_exception_only(error)).strip().removeprefix("__main__.")


def place(program: str, line: int, current: str) -> str:
    """A line of the model's code, with its number."""
    where = "" if program == current else " of an earlier program"
    return f"line {line}{where}: {linecache.getline(program, line).strip()[:200]}"


def describe(error: BaseException, current: str) -> str:
    """An error, after the lines of the model's own code that led to it."""
    spots = [(it.f_code.co_filename, line) for it, line in traceback.walk_tb(error.__traceback__)]
    said = summary(error)
    if isinstance(error, SyntaxError) and error.filename == current:
        spots.append((current, error.lineno or 1))
        said = f"{type(error).__name__}: {error.msg}"
    places = [place(name, line, current) for name, line in spots if name.startswith("<program ")]
    if len(places) > 8:
        places[4:-4] = ["..."]
    return "\n".join([*places, said[: 2**20]])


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


if __name__ == "__main__":
    main()
