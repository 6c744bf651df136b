"""The host's functions, as a program has them. Calls go out together, when every task waits."""

import asyncio
import dataclasses
import datetime
import itertools
import os
import uuid
from collections.abc import Callable, Iterable
from json import dumps, loads
from time import monotonic
from typing import Any

from .channel import Channel
from .repeatable import Repeatable


class ToolError(RuntimeError):
    """A call failed, or was refused."""

    __module__ = "__main__"  # so that errors name it as the program does


class Group:
    """A capability."""


class Calls:
    """The calls of the running program that have had no answer."""

    def __init__(self, channel: Channel, clock: Repeatable, max_bytes: int) -> None:
        self._channel, self._clock, self._max_bytes = channel, clock, max_bytes
        self.reset()

    def reset(self) -> None:
        """Forget the calls, and number the next from 1."""
        self._numbers = itertools.count(1)
        self._unsent: list[Any] = []
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    @property
    def unsent(self) -> list[str]:
        """The functions of the calls that the host has not heard of."""
        return [function for _, function, *_ in self._unsent]

    def provide(self, names: Iterable[str], loop: asyncio.AbstractEventLoop) -> dict[str, Any]:
        """The variables for functions such as `add` and `file.read`."""
        provided: dict[str, Any] = {}
        for name in names:
            group, _, short = name.rpartition(".")
            if group and group not in provided:
                provided[group] = type(group, (Group,), {"__module__": "__main__"})()
            holder = vars(provided[group]) if group else provided
            holder[short] = self._function(name, loop)
        return provided

    def _function(self, name: str, loop: asyncio.AbstractEventLoop) -> Callable[..., Any]:
        async def function(*positional: object, **keywords: object) -> Any:
            written = dumps([positional, keywords], default=plain)
            if len(written) > self._max_bytes:
                raise ValueError(f"The arguments are larger than {self._max_bytes:,} bytes.")
            number = next(self._numbers)
            self._unsent.append([number, name, *loads(written)])
            answer = self._waiting[number] = loop.create_future()
            return await answer

        function.__qualname__ = name
        return function

    def exchange(self, timeout: float | None) -> float | None:
        """Send the new calls, and take the host's replies. Gives what is left of `timeout`."""
        if not self._waiting:
            return timeout
        began = monotonic()
        calls, self._unsent = self._unsent, []
        self._channel.send(calls=calls, timeout=timeout, readings=self._clock.take_readings())
        replies = self._channel.receive()["replies"]
        for number, value, error in replies:
            if (answer := self._waiting.pop(number)).done():  # its task was cancelled
                continue
            if error is None:
                answer.set_result(value)
            else:
                answer.set_exception(ToolError(error))
        return 0 if replies or timeout is None else max(0, began + timeout - monotonic())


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
            raise TypeError("Bytes that are not UTF-8 are no JSON data: use base64.") from None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, os.PathLike | uuid.UUID) or type(value).__name__ == "Decimal":
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"An argument must be JSON data, not {type(value).__name__}.")
