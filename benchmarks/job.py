"""The job that every contestant is given, and the check that it was done."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import astuple, dataclass
from typing import Self, TypeAlias

Runner: TypeAlias = Callable[[], Awaitable[str]]
"""Runs an agent on `PROMPT` to its end, and gives the model's text."""

PROMPT = "Fetch the records."
WORD = "token "
NO_LIMIT = 1_000_000
RECORD_SIZE = 200

_fetched: list[int] = []
_size = RECORD_SIZE


async def fetch_record(number: int) -> str:
    """Fetch a record by its number."""
    _fetched.append(number)
    return record(number, _size)


def record(number: int, size: int = RECORD_SIZE) -> str:
    return f"record {number} ".ljust(size, "x")


@dataclass(frozen=True)
class Job:
    """The model fetches `calls` records, one a turn, and then answers in `words` deltas."""

    calls: int = 0
    words: int = 1
    size: int = RECORD_SIZE
    """The characters in a record."""
    tools: int = 1
    """How many tools are offered."""
    runs: int = 1
    """How many runs do this at once. The server answers none until it has a request of each."""

    @property
    def model(self) -> str:
        """The model's name, from which the server knows the job."""
        return "-".join(map(str, ["job", *astuple(self)]))

    @classmethod
    def of(cls, model: str) -> Self:
        return cls(*map(int, model.split("-")[1:]))

    async def cpu_seconds(self, run: Runner) -> float:
        """What the job costs this process, in all its threads. A wrong run has no figure."""
        global _size
        _size = self.size
        _fetched.clear()
        began = time.process_time()
        if self.runs == 1:
            texts = [await run()]
        else:
            texts = await asyncio.gather(*(run() for _ in range(self.runs)))
        spent = time.process_time() - began

        if _fetched != [number for number in range(self.calls) for _ in range(self.runs)]:
            raise RuntimeError(f"{self} was not done: the tool got {_fetched!s:.80}.")
        if wrong := set(texts) - {WORD * self.words}:
            raise RuntimeError(f"{self} was not done: the text was {wrong.pop()!r:.80}.")
        return spent
