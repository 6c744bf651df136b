import asyncio
import fcntl
import os
import subprocess
import sys
import tracemalloc
from contextlib import AsyncExitStack

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lite_agent import ConfigError
from lite_agent.core import Command
from lite_agent.strategies import (
    NoSandbox,
    SandboxError,
    SandboxSettings,
    open_command,
    run_command,
)
from lite_agent.strategies.sandboxes.output import OutputBuffer
from tests.strategies.sandboxes.shell import one_backend, sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and flock")

# Every process of the tree holds the lock, so it is free only when all of them are dead.
TREE = """
exec 9> lock; flock 9; trap '' TERM
sleep 100 &
(env -i setsid sh -c 'sleep 100 & touch escaped' &)
until [ -e escaped ]; do sleep 0.01; done
echo started
"""
STUBBORN = ["sh", "-c", TREE + "sleep 100"]


@pytest.fixture(params=["bubblewrap", "none"])
def sandbox(request, work):
    if request.param == "none":
        return NoSandbox(SandboxSettings(workdir=work))
    return request.getfixturevalue("confined")()


def alive(work):
    with open(work / "lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


async def test_output_is_in_order_and_stdin_is_closed(sandbox):
    result = await sh(sandbox, r"echo a; echo b >&2; cat; printf '\377c\303'; exit 3")
    assert (result.exit_code, result.output, result.timed_out) == (3, "a\nb\n\ufffdc\ufffd", False)


async def test_children_that_hold_the_pipe_die_when_the_command_exits(sandbox, work):
    result = await sh(sandbox, TREE)
    assert (result.exit_code, result.output, result.timed_out) == (0, "started\n", False)
    assert not alive(work)


async def test_the_tree_dies_at_the_timeout_and_its_output_is_kept(sandbox, work):
    for timeout in (0.3, 2, 10):  # a busy machine may need longer to start it
        result = await run_command(sandbox, STUBBORN, timeout=timeout)
        if result.output:
            break
    assert (result.exit_code, result.output, result.timed_out) == (137, "started\n", True)
    assert not alive(work)


async def test_the_tree_dies_on_a_cancel(sandbox, work):
    with anyio.CancelScope() as scope:
        await run_command(sandbox, STUBBORN, on_output=lambda _: scope.cancel())
    assert scope.cancelled_caught
    assert not alive(work)


@one_backend
async def test_the_tree_dies_when_an_asyncio_task_is_cancelled(sandbox, work):
    task = asyncio.create_task(run_command(sandbox, STUBBORN, on_output=lambda _: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not alive(work)


async def test_the_tree_dies_when_the_block_ends_with_a_plain_error(sandbox, work):
    started = anyio.Event()
    with pytest.raises(KeyError):
        async with open_command(sandbox, STUBBORN, on_output=lambda _: started.set()) as running:
            await started.wait()
            assert alive(work) and running.result is None
            raise KeyError
    assert not alive(work)
    assert (running.result.output, running.result.timed_out) == ("started\n", False)


def test_the_tree_dies_with_the_host(work):
    host = f"""
import anyio, os
from lite_agent.strategies import NoSandbox, run_command
anyio.run(lambda: run_command(NoSandbox(), {STUBBORN}, on_output=lambda _: os._exit(7)))
"""
    assert subprocess.run([sys.executable, "-c", host], cwd=work).returncode == 7
    assert subprocess.run(["flock", "-w", "20", work / "lock", "true"]).returncode == 0


@one_backend
async def test_a_command_that_is_ended_at_once_leaves_nothing(sandbox):
    before = len(os.listdir("/proc/self/fd"))
    async with open_command(sandbox, ["sleep", "100"], pipes=True) as running:
        pass
    await anyio.wait_all_tasks_blocked()
    assert running.result.exit_code == 137
    assert len(os.listdir("/proc/self/fd")) == before


async def test_a_host_talks_over_pipes_and_another_task_ends_the_block(sandbox):
    script = ["sh", "-c", 'echo note >&2; while read line; do echo "got $line"; done']
    stack = AsyncExitStack()
    running = await stack.enter_async_context(open_command(sandbox, script, pipes=True))
    for word in (b"a\n", b"b\n"):
        await running.stdin.send(word)
        assert await running.stdout.receive() == b"got " + word
    await running.stdin.aclose()
    result = await running.wait()
    assert (result.exit_code, result.output) == (0, "note\n")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stack.aclose)


async def test_unread_pipes_do_not_delay_the_end():
    async with open_command(NoSandbox(), ["yes"], pipes=True) as running:
        await running.stdout.receive()
        running.kill()
        assert (await running.wait()).exit_code == 137


async def test_output_is_polled_piece_by_piece():
    send, printed = anyio.create_memory_object_stream(9)
    script = ["sh", "-c", "cat >&2"]
    with send, printed:
        async with open_command(NoSandbox(), script, pipes=True, on_output=send.send_nowait) as cat:
            for data, text in [(b"a\xc3", "a"), (b"\xa9b", "éb")]:
                await cat.stdin.send(data)
                await printed.receive()
                assert [cat.take_output(), cat.take_output()] == [text, ""]
    assert cat.output == "aéb"


async def test_endless_output_costs_little_memory():
    tracemalloc.start()
    try:
        script = "echo first; yes | head -c 50000000; echo last"
        result = await sh(NoSandbox(), script, max_output=12)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.output == "first\n\n[... 49,999,999 characters omitted ...]\n\nlast\n"
    assert peak < 5_000_000


async def test_a_command_that_prints_for_ever_ends_at_the_timeout():
    result = await run_command(NoSandbox(), ["yes"], timeout=0.1, max_output=10)
    assert result.timed_out and len(result.output) < 100


@given(st.lists(st.text("abé", max_size=20)), st.integers(1, 30))
def test_the_buffer_keeps_both_ends_however_the_text_is_cut(pieces, limit):
    buffer, whole = OutputBuffer(limit), "".join(pieces)
    for piece in pieces:
        buffer.write(piece)
    head, lost = limit // 2, len(whole) - limit
    cut = f"{whole[:head]}\n[... {lost:,} characters omitted ...]\n{whole[head + lost :]}"
    assert buffer.text() == (cut if lost > 0 else whole)


async def test_an_error_of_the_callback_ends_the_command_and_is_raised(work):
    with pytest.raises(ValueError, match="started"):
        await run_command(NoSandbox(), Command(STUBBORN, str(work)), on_output=int)
    assert not alive(work)


@one_backend
async def test_signals_and_missing_programs_are_told_as_by_a_shell(sandbox):
    assert (await sh(sandbox, "kill $$")).exit_code == 143
    result = await run_command(sandbox, ["no-such-program"])
    assert result.exit_code != 0 and "no-such-program: No such file" in result.output


@one_backend
@pytest.mark.parametrize(
    ("command", "options", "error", "message"),
    [
        ("ls -l", {}, ConfigError, "list of words"),
        ([], {}, ConfigError, "list of words"),
        (["echo", "a\0"], {}, ConfigError, "no NUL"),
        (["echo", "\ud800"], {}, ConfigError, "valid text"),
        (Command(("ls",), env={"A=": "b"}), {}, ConfigError, "env cannot hold"),
        (["ls"], {"timeout": 0}, ConfigError, "timeout"),
        (["ls"], {"max_output": 0}, ConfigError, "max_output"),
        (["ls"], {"on_output": anyio.sleep}, ConfigError, "plain function"),
        (Command(("ls",), cwd="a\0"), {}, ConfigError, "cwd"),
        (Command(("ls",), cwd="/no/such/folder"), {}, SandboxError, "/no/such/folder"),
        (["echo", "a" * 5_000_000], {}, SandboxError, "too long"),
    ],
)
async def test_bad_input_is_named(command, options, error, message):
    with pytest.raises(error, match=message):
        await run_command(NoSandbox(), command, **options)
