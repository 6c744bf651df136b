"""Only the profile is tested: `true` stands in for sandbox-exec, and no command runs."""

import os
import shutil

import anyio
import pytest

from lite_agent.core import Command
from lite_agent.strategies import SandboxError, SandboxSettings, SeatbeltSandbox, platform_sandbox


def seatbelt(work, **settings):
    return SeatbeltSandbox(
        SandboxSettings(workdir=work, **settings), executable=shutil.which("true")
    )


async def test_denials_follow_allowances_and_there_is_no_network(work):
    sandbox = seatbelt(work, deny_read=[".env"], deny_write=["a/rules"], hide_credentials=False)
    async with sandbox.confine(Command(("ls", "-l"))) as command:
        scratch = command.env["TMPDIR"]
        assert os.path.isdir(scratch)
    _, option, profile, *argv = command.argv
    assert (option, argv, command.cwd) == ("-p", ["--", "ls", "-l"], str(work))
    assert profile.startswith("(version 1)\n(deny default)\n")
    assert profile.splitlines()[-7:] == [
        f'(allow file-write* (subpath "{work}"))',
        f'(allow file-write* (subpath "{scratch}"))',
        f'(deny file-read* (subpath "{work}/.env"))',
        f'(deny file-write* (subpath "{work}/.env"))',
        f'(deny file-write* (subpath "{work}/a/rules"))',
        f'(deny file-write-unlink file-write-create (literal "{work}"))',
        f'(deny file-write-unlink file-write-create (literal "{work}/a"))',
    ]
    assert "network" not in profile
    assert not os.path.exists(scratch)


async def test_a_path_stays_text(work):
    async with seatbelt(work, deny_read=['\\")) (allow default']).confine(Command(("ls",))) as it:
        assert rf'(deny file-read* (subpath "{work}/\\\")) (allow default"))' in it.argv[2]


async def test_only_the_proxys_port_is_open(work):
    async with seatbelt(work, allow_domains=["a.test"]).confine(Command(("ls",))) as command:
        port = int(command.env["HTTPS_PROXY"].rpartition(":")[2])
        async with await anyio.connect_tcp("127.0.0.1", port) as client:
            await client.send(b"nonsense\r\n\r\n")
            assert b"Sandbox proxy" in await client.receive()
    rules = [it for it in command.argv[2].splitlines() if "network" in it]
    assert rules == [f'(allow network-outbound (remote tcp "localhost:{port}"))']


def test_it_is_chosen_on_macos(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    assert isinstance(platform_sandbox(), SeatbeltSandbox)


def test_it_says_when_it_is_missing(tmp_path):
    with pytest.raises(SandboxError, match="needs macOS"):
        SeatbeltSandbox(executable=tmp_path / "sandbox-exec").check()
