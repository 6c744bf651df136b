"""The job that every contestant is given, and the check that it was done."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

Runner: TypeAlias = Callable[[], Awaitable[str]]
"""Runs an agent on `PROMPT`, reads its whole stream, and gives the text that was streamed."""

PROMPT = "Fetch the records."
WORD = "token "
NO_LIMIT = 1_000_000

_fetched: list[int] = []


async def fetch_record(number: int) -> str:
    """Fetch a record by its number."""
    _fetched.append(number)
    return record(number)


def record(number: int) -> str:
    return f"record {number} ".ljust(200, "x")


@dataclass(frozen=True)
class Job:
    """The model fetches `calls` records, one a turn, and then answers in `words` deltas."""

    calls: int = 0
    words: int = 1

    @property
    def model(self) -> str:
        """The model's name, from which the server knows the job."""
        return f"job-{self.calls}-{self.words}"

    @classmethod
    def of(cls, model: str) -> Self:
        _, calls, words = model.split("-")
        return cls(int(calls), int(words))

    async def cpu_seconds(self, run: Runner) -> float:
        """What one run costs this process, in all its threads. A wrong run has no figure."""
        _fetched.clear()
        began = time.process_time()
        text = await run()
        spent = time.process_time() - began
        if _fetched != list(range(self.calls)):
            raise RuntimeError(f"{self} was not done: the tool got {_fetched!s:.80}.")
        if text != WORD * self.words:
            raise RuntimeError(f"{self} was not done: the streamed text was {text!r:.80}.")
        return spent
