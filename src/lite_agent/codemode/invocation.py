"""One entry into `run_code`: find the program an interpreter, drive it, and report.

A program is begun, or goes on where it paused in this process, or is run again from its log. It is
run again only if it can have no effects of its own, and has the variables that it had.
"""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, replace
from typing import Any

import anyio

from lite_agent.codemode import notes, source
from lite_agent.codemode.catalog import Catalog
from lite_agent.codemode.driver import Driver, Stopped
from lite_agent.codemode.executor import Ended, Executor, Interpreter, Program
from lite_agent.codemode.interpreter_cache import InterpreterCache, Variables
from lite_agent.codemode.notes import Journal, Status
from lite_agent.core import Pending, Text, ToolContext, ToolError, ToolMessage, ToolOutcome
from lite_agent.strategies.sandboxes.output import OutputBuffer
from lite_agent.strategies.threads import run_in_thread

_LOST = "[The variables of earlier programs were lost.]"
_NOW_LOST = "[All variables were lost.]"
_UNAWAITED = "[A coroutine did not run. Call functions with `await`.]"
_COROUTINE = re.compile(r"Error: .*('coroutine'|(type|not) coroutine)")
_MAX_ERROR = 4000
_STARTING_SECONDS = 60


@dataclass(frozen=True, slots=True)
class SharedState:
    """What all the executions of one `CodeMode` share."""

    name: str
    executor: Executor
    catalog: Catalog
    cache: InterpreterCache
    timeout: float
    max_output: int
    max_calls: int


class Invocation:
    """It owns the session's variables until it puts them back in the cache."""

    def __init__(self, shared: SharedState, ctx: ToolContext[Any], code: str) -> None:
        self._shared, self._ctx, self._code = shared, ctx, code
        self._source = source.read(code, shared.catalog.names)
        self._journal = Journal.read(ctx, shared.name, ctx.idempotency_key)
        self._variables = Variables()
        self._driver: Driver | None = None
        self._lost = self._should_save = False

    async def run(self) -> ToolOutcome:
        """Bring the program to its end, or to a wait."""
        try:
            try:
                outcome = await self._drive()
            except Stopped as stopped:
                await self._variables.aclose()
                return await self._report("stopped", Ended(str(stopped)))
            if not isinstance(outcome, Pending):
                return await self._report("ok" if outcome.error is None else "error", outcome)
            self._variables.paused = self._driver
            await self._cache_variables(self._pause_tag())
            return outcome
        finally:
            await self._variables.aclose()

    def _pause_tag(self) -> str:
        """Another process that has taken the program further has changed this."""
        journal = Journal.read(self._ctx, self._shared.name, self._journal.id)
        seed = journal.began and journal.began["seed"]
        done = sum(result is not None for _, result in self._ctx.calls_made)
        return f"{seed} {len(journal.answered)} {len(self._ctx.calls_made)} {done}"

    async def _drive(self) -> Ended | Pending:
        began = self._journal.began
        is_new = began is None or not (began["effects"] or self._ctx.calls_made)
        program = await (self._begin() if is_new else self._resume_or_replay())
        with anyio.move_on_after(self._shared.timeout) as limit:
            if program is not None:
                shared = self._shared
                interpreter = await self._interpreter()
                saved = await interpreter.save() if is_new and self._should_save else None
                driver = self._driver = Driver(
                    shared.catalog, interpreter, shared.max_output, shared.max_calls
                )
                await driver.start(program, self._journal)
                if not is_new:
                    await driver.catch_up(self._ctx, self._journal)
                elif saved and driver.waits:
                    await self._note_saved(program.seed, saved)
            assert self._driver is not None
            return await self._driver.finish(self._ctx, self._journal, limit)
        raise Stopped(f"The program was stopped: it timed out after {self._shared.timeout:g} s.")

    async def _begin(self) -> Program:
        """Take the session's variables, and note in the log that a program begins."""
        ctx, before = self._ctx, self._journal.before
        self._journal = Journal(ctx, self._shared.name, self._journal.id, before=before)
        tag = before.get("left") if before else None
        found = await self._shared.cache.take(ctx.session_id, tag)
        self._variables = found or Variables()
        self._lost = found is None and self._had_variables()
        try:
            await self._interpreter()
        except ValueError:  # what was saved cannot be restored
            self._variables, self._lost = Variables(), True
            await self._interpreter()
        variables, effects = self._variables, self._shared.executor.permits_effects
        needs = variables.has_files or self._source.needs(variables.names)
        self._should_save = needs and not effects and self._may_call()
        seed = secrets.randbits(52)
        about = {"call_id": ctx.tool_call.id, "code": self._code}
        self._journal.add("began", **about, seed=seed, effects=effects, needs=needs)
        if effects:
            await ctx.flush()
        ctx.emit("code_start", about)
        return self._program(seed)

    def _may_call(self) -> bool:
        """Only a program that makes a call can be suspended, and need its variables saved."""
        could_await_for_it = {"asyncio", *self._variables.defined}
        return "await" in self._code or not self._source.reads.isdisjoint(could_await_for_it)

    def _had_variables(self) -> bool:
        if (before := self._journal.before) is not None:
            return before["note"] != "ended" or before["left"] is not None
        # A conversation that was passed as `history` comes without its notes.
        results = (it for it in self._ctx.messages if isinstance(it, ToolMessage))
        return any(part.name == self._shared.name for it in results for part in it.parts)

    async def _resume_or_replay(self) -> Program | None:
        """Find the paused program; or get ready to run it again, and return it."""
        journal = self._journal
        assert journal.began is not None
        found = await self._shared.cache.take(self._ctx.session_id, self._pause_tag())
        if found is not None:
            self._variables, self._driver, found.paused = found, found.paused, None
            return None
        if journal.began["effects"] or self._shared.executor.permits_effects:
            raise Stopped(
                "The program was interrupted, and is not run again, because its own code may "
                "have had effects. Check what was done before you go on."
            )
        gone = Stopped(
            "The program was interrupted, and cannot go on, because the variables of earlier "
            "programs were lost. No new call was made."
        )
        saved = await journal.saved(journal.began["seed"])
        if journal.began["needs"] and saved is None:
            raise gone
        try:
            if saved:
                names, defined = set(saved["names"]), set(saved["defined"])
                state = notes.unpacked(saved["state"])
                self._variables = Variables(None, state, names, defined, saved["has_files"])
            await self._interpreter()
        except ValueError:
            raise gone from None
        self._lost = saved is None and self._had_variables()
        return self._program(journal.began["seed"])

    def _program(self, seed: int) -> Program:
        variables = self._variables
        rebind = self._source.calls & (variables.names - variables.defined)
        return Program(self._code, seed, tuple(self._journal.readings), sorted(rebind))

    async def _interpreter(self) -> Interpreter:
        shared, variables = self._shared, self._variables
        if variables.interpreter is None:
            saved, variables.saved = variables.saved, None
            names = shared.catalog.names
            with anyio.move_on_after(patience := max(shared.timeout, _STARTING_SECONDS)):
                variables.interpreter = await shared.executor.open(names, shared.timeout, saved)
            if variables.interpreter is None:
                raise ToolError(f"The interpreter did not start in {patience:g} s.")
        return variables.interpreter

    async def _note_saved(self, seed: int, saved: bytes) -> None:
        if state := await run_in_thread(notes.packed, saved, abandon=False):
            variables = self._variables
            names = {"names": sorted(variables.names), "defined": sorted(variables.defined)}
            self._journal.save(seed, state=state, has_files=variables.has_files, **names)

    async def _cache_variables(self, tag: str | None) -> None:
        variables, self._variables = self._variables, Variables()
        variables.tag = tag
        await self._shared.cache.put(self._ctx.session_id, variables)

    async def _report(self, status: Status, ended: Ended) -> ToolOutcome:
        """Log the end, cache the variables if they are still there, and tell the model."""
        ctx, driver, variables = self._ctx, self._driver, self._variables
        if driver:
            driver.tell(ctx)
        output = driver.output.text() if driver else ""
        if not output and ended.value is not None:
            output = _bounded(ended.value, self._shared.max_output)
        error = ended.error and _bounded(ended.error, _MAX_ERROR)
        variables.names |= self._source.binds
        variables.defined |= self._source.defines
        variables.has_files |= bool(ended.files)
        is_alive = variables.interpreter is not None and variables.interpreter.alive
        has_state = bool(variables.names or variables.has_files)
        left = secrets.token_hex(8) if is_alive and has_state else None
        files = notes.stored(ended.files)
        told = {"status": status, "output": output, "error": error}
        self._journal.add("ended", **told, files=files, left=left)
        paths = [it.path for it in ended.files]
        ctx.emit("code_end", {"call_id": ctx.tool_call.id, **told, "files": paths})
        if is_alive:
            await self._cache_variables(left)

        unmade = ", ".join(driver.unmade) if driver and status != "stopped" else ""
        lines = [
            _LOST if self._lost and is_alive else "",
            output.removesuffix("\n") or ("" if error else "(nothing was printed)"),
            _UNAWAITED if "<coroutine " in output else "",
            error,
            _UNAWAITED if error and _COROUTINE.search(error) else "",
            _bounded(f"[Not awaited to the end, and not made: {unmade}]", 1000) if unmade else "",
            _bounded(f"[Files: {', '.join(paths)}]", 1000) if paths else "",
            "" if is_alive else _NOW_LOST,
        ]
        text = Text("\n".join(filter(None, lines)))
        result = ctx.tool_call.result([text, *(driver.attached if driver else ())])
        return result if status == "ok" else replace(result, is_error=True)


def _bounded(text: str, limit: int) -> str:
    buffer = OutputBuffer(limit)
    buffer.write(text)
    return buffer.text()
