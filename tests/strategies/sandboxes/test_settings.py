import os
from pathlib import Path

import pytest

from lite_agent import Agent, ConfigError, ToolContext
from lite_agent.core import Command
from lite_agent.strategies import (
    BubblewrapSandbox,
    NoSandbox,
    SandboxError,
    SandboxSettings,
    platform_sandbox,
    run_command,
)
from lite_agent.testing import FakeProvider, call
from tests.strategies.sandboxes.shell import PYTHON, one_backend, python, sh
from tests.support import of_type, watch


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"deny_read": ".env"}, "is a list"),
        ({"deny_read": ["*.pem"]}, "not patterns"),
        ({"deny_write": [""]}, "not empty"),
        ({"allow_domains": ["https://example.com"]}, "no scheme"),
        ({"deny_domains": ["exa*mple.com"]}, "is no domain"),
        ({"env": {"A": 1}}, "env cannot hold 'A'"),
        ({"cpu_seconds": 0}, "cpu_seconds"),
        ({"memory_bytes": "1G"}, "memory_bytes"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        SandboxSettings(**settings)


def test_settings_are_a_value_that_a_change_of_folder_does_not_move(work, monkeypatch):
    monkeypatch.chdir(work)
    settings = SandboxSettings(deny_write=["a", Path("*")], env={"KEY": "secret"})
    monkeypatch.chdir("/")
    assert settings.denying(write=["b"]).deny_write == (work / "a", work / "*", work / "b")
    assert len({settings, settings.denying()}) == 1
    assert "secret" not in repr(settings)


def test_a_sandbox_says_whether_it_permits_effects():
    sealed = SandboxSettings(allow_write=[])
    assert not BubblewrapSandbox(sealed).permits_effects
    assert BubblewrapSandbox().permits_effects
    assert BubblewrapSandbox(SandboxSettings(allow_write=[], allow_domains=["a"])).permits_effects
    assert NoSandbox(sealed).permits_effects


@one_backend
async def test_the_environment_is_scrubbed_even_when_the_caller_copies_it(confined, monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    monkeypatch.setenv("BUILD_MODE", "fast")
    sandbox = confined(pass_env=["BUILD_*"], env={"A": "1", "LD_BIND_NOW": "1"})
    script = ("sh", "-c", r"env; cat /proc/*/environ | tr '\0' '\n'")
    result = await run_command(sandbox, Command(script, env={**os.environ, "B": "2"}))
    assert {"BUILD_MODE=fast", "A=1", "B=2", "LD_BIND_NOW=1"} <= set(result.output.splitlines())
    assert "API_KEY" not in result.output


async def test_no_sandbox_without_settings_changes_nothing():
    command = Command(("ls",))
    async with NoSandbox().confine(command) as confined:
        assert confined == command


@one_backend
async def test_memory_is_limited(confined):
    sandbox = confined(allow_read=PYTHON, memory_bytes=100_000_000)
    result = await python(sandbox, "bytes(10**6); print('small', flush=True); bytes(10**9)")
    assert result.output.startswith("small") and "MemoryError" in result.output


@one_backend
async def test_cpu_time_is_limited_for_good(confined):
    result = await sh(confined(cpu_seconds=1), "ulimit -t 100; while :; do :; done")
    assert (result.exit_code, result.timed_out) == (137, False)


@one_backend
async def test_processes_are_limited_unless_the_sandbox_says_that_they_are_not(confined):
    sandbox = confined(max_processes=8)
    result = await sh(sandbox, "for n in $(seq 16); do sleep 100 & done; echo all")
    assert ("all" in result.output.split()) == ("max_processes" in sandbox.unenforced_limits)


@pytest.fixture(params=["missing", "broken"])
def unavailable(request, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    if request.param == "missing":
        return "bwrap was not found"
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'no namespaces' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    return "no namespaces"


async def test_an_unavailable_sandbox_is_an_error_and_nothing_runs(unavailable, work):
    sandbox = platform_sandbox(SandboxSettings(workdir=work))
    with pytest.raises(SandboxError, match=unavailable):
        await run_command(sandbox, ["/bin/sh", "-c", ": > ran"])
    assert not (work / "ran").exists()


@one_backend
async def test_degrading_is_told_once_a_run_and_still_scrubs(unavailable, work, monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    sandbox = platform_sandbox(SandboxSettings(workdir=work), degrade=True).denying(read=["a"])

    async def shell(ctx: ToolContext) -> None:
        await run_command(sandbox, ["/bin/sh", "-c", 'echo "[$API_KEY]" >> ran'], ctx=ctx)

    agent = Agent(FakeProvider([call("shell"), call("shell"), "Done."]), tools=[shell])
    _, events = await watch(agent, "Go")
    [diagnostic] = of_type(events, "diagnostic")
    assert diagnostic.code == "sandbox_degraded" and unavailable in diagnostic.message
    assert (work / "ran").read_text() == "[]\n[]\n"


def test_a_sandbox_that_works_is_not_degraded(bubblewrap):
    assert isinstance(platform_sandbox(degrade=True), BubblewrapSandbox)
