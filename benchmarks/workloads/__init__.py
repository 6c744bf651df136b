"""Each module here is one table of the report: it defines a `WORKLOAD`, and is found by that."""

import pkgutil
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

Cell: TypeAlias = tuple[str, Any]
"""A contestant and a case."""

Trial: TypeAlias = Callable[[], Awaitable[float]]
"""Does the work once, checks it, and gives its cost in the workload's unit."""


@dataclass(frozen=True)
class Best:
    """Whichever of these contestants has the lowest figure in this case."""

    contestants: Collection[str]
    case: Any


@dataclass(frozen=True)
class Target:
    """The figure of `cell` is to be at most `limit` times that of `base`.

    With no base, the limit is on the figure itself. With no limit, the ratio is only reported.
    """

    cell: Cell
    base: Cell | Best | None
    limit: float | None


@dataclass(frozen=True, kw_only=True)
class Workload:
    title: str
    """What is measured, and in which unit."""
    contestants: Mapping[str, str]
    """The rows: each one's name, and its label."""
    cases: Sequence[int | str]
    """The columns. The first is the cheapest: it also serves as the warm-up and the quick run."""
    column: str = "{}"
    """Formats a case as a heading."""
    prepare: Callable[[str, Any, str], Trial]
    """Given a contestant, a case and the server's URL. It runs in the contestant's process."""
    targets: Sequence[Target] = ()
    left_out: Collection[Cell] = ()
    """Cells that have no meaning, or would take too long."""
    rounds: int = 11
    """The most samples of a cell."""
    profile: Callable[[str, Any, str], str] | None = None
    """Takes what `prepare` takes, for work that a profiler in that process cannot see."""


_FIRST = ["http", "deltas", "in_process", "concurrency", "memory", "growth", "start_up", "scale"]


def names() -> list[str]:
    """In the order of the report."""
    found = [module.name for module in pkgutil.iter_modules(__path__)]
    return [it for it in _FIRST if it in found] + [it for it in found if it not in _FIRST]


def load(name: str) -> Workload:
    workload: Workload = import_module(f"{__name__}.{name}").WORKLOAD
    return workload
