"""A Hypothesis state machine. It runs in a thread, and makes its calls on the case's loop."""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import hypothesis
from anyio import from_thread
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from lite_agent.testing.conformance.checkpointer.storage import Handle, Storage
from lite_agent.testing.conformance.kit import Case

_SECONDS = 8.0
"""For the search on a slow backend, and again for shrinking what it finds."""

_HANDLES = st.sampled_from([0, 1])
_IDS = st.sampled_from(["a", "ab", "A_"])
_BATCHES = st.lists(st.sampled_from([b"{}", b'{"n": 1}', '"é"'.encode()]), min_size=1, max_size=4)
_CHANGES = st.sampled_from([0, 0, 0, 0, None, None, None, -1, 1])
"""A delete, or an append whose expected head is off by so much."""
_WITNESSES = st.sampled_from([None, 0, 1, 0, 1])
"""Who looks at the result, if anyone: looking can refresh a stale cache."""
_SETTINGS = hypothesis.settings(
    hypothesis.settings.get_profile("default"),
    max_examples=30,
    stateful_step_count=30,
    deadline=None,
    database=None,
    derandomize=False,
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
)


class _OutOfTime(BaseException):
    """Stops Hypothesis, which takes any `Exception` for a finding."""


class Search:
    """Keeps the shortest failure itself, so that one which does not repeat is still reported."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.deadline = time.monotonic() + _SECONDS
        self._shortest: tuple[list[str], Exception] | None = None

    def run(self) -> None:
        """Raise the shortest failure, if there is one."""
        machine: Any = hypothesis.seed(self.case.trial.seed)(lambda: _Machine(self))
        set_hypothesis_home_dir(self.case.directory())  # or it leaves a cache in the user's folder
        try:
            with suppress(_OutOfTime):
                run_state_machine_as_test(machine, settings=_SETTINGS)
        except Exception:
            if self._shortest is None:
                raise
        finally:
            set_hypothesis_home_dir(None)
        if self._shortest is not None:
            self.case.steps[:], error = self._shortest
            raise error

    def do(self, function: Callable[..., Coroutine[Any, Any, Any]], *arguments: object) -> Any:
        """Make a call on the loop."""
        if time.monotonic() > self.deadline:
            raise _OutOfTime
        try:
            return from_thread.run(function, *arguments)
        except Exception as error:
            if self._shortest is None:
                self.deadline = time.monotonic() + _SECONDS
            if self._shortest is None or len(self.case.steps) <= len(self._shortest[0]):
                self._shortest = (list(self.case.steps), error)
            raise


class _Machine(RuleBasedStateMachine):
    def __init__(self, search: Search) -> None:
        super().__init__()
        self.case, self.do = search.case, search.do
        self.logs: dict[str, list[bytes]] = {}
        self.storage = Storage(self.case)
        self.storage.start_over()
        self.handles: list[Handle] = [self.do(self.storage.open) for _ in range(2)]

    # One rule for all changes, as Hypothesis leaves some rules out of each sequence.
    @rule(on=_HANDLES, id=_IDS, batch=_BATCHES, change=_CHANGES, witness=_WITNESSES)
    def change(
        self, on: int, id: str, batch: list[bytes], change: int | None, witness: int | None
    ) -> None:
        log = self.logs.get(id, [])
        if change is None:
            self.do(self.handles[on].delete, id)
            self.logs.pop(id, None)
        elif (head := max(len(log) + change, 0)) != len(log):
            self.do(self.handles[on].conflict, id, batch, head)
        else:
            self.do(self.handles[on].append, id, batch, head)
            self.logs[id] = log + batch
        if witness is not None:
            self.read(witness, id, 0)
            self.head(witness, id)
            self.sessions(witness, "")

    @rule(on=_HANDLES, id=_IDS, after=st.sampled_from(range(7)))
    def read(self, on: int, id: str, after: int) -> None:
        self.do(self.handles[on].expect_page, id, self.logs.get(id, []), after)

    @rule(on=_HANDLES, id=_IDS)
    def head(self, on: int, id: str) -> None:
        self.do(self.handles[on].expect_head, id, len(self.logs.get(id, [])))

    @rule(on=_HANDLES, prefix=st.sampled_from(["", "a", "ab", "A"]))
    def sessions(self, on: int, prefix: str) -> None:
        ids = [id for id in self.logs if id.startswith(prefix)]
        self.do(self.handles[on].expect_listed, ids, prefix)

    def teardown(self) -> None:
        from_thread.run(self.storage.empty)
        for handle in self.handles:
            with suppress(Exception):
                from_thread.run(self.case.close, handle.raw)
