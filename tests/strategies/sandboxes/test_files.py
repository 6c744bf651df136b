import os
import stat

import pytest

from lite_agent.core import Command
from lite_agent.strategies import SandboxError, open_command, run_command
from tests.strategies.sandboxes.shell import one_backend, sh, succeeding

pytestmark = one_backend


def write(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("allow_read", [["/"], ["/", ".."], []])
async def test_only_the_workspace_can_be_written(confined, work, tmp_path, allow_read):
    outside = write(tmp_path / "outside")
    (work / "link").symlink_to(outside)
    done = await succeeding(
        confined(allow_read=allow_read),
        "echo a > inside",
        "echo a > ../new",
        "echo a > ../outside",
        "echo a > link",
        "ln ../outside hard",
        "test -w /etc || test -w / || test -w /proc/sys/kernel/hostname",
    )
    assert done == ["echo a > inside"]
    assert (work / "inside").read_text() == "a\n"
    assert outside.read_text() == "secret"
    assert not (tmp_path / "new").exists()


async def test_single_files_and_other_folders_can_be_allowed(confined, work, tmp_path):
    write(work / "log"), write(work / "code"), write(tmp_path / "cache" / "a")
    sandbox = confined(allow_write=["log", "../cache", "../absent"])
    allowed = ["echo a > log", "echo a > ../cache/b", "cat code"]
    assert await succeeding(sandbox, *allowed, "echo a > code", "touch new") == allowed


async def test_denied_files_and_folders_cannot_be_read(confined, work, tmp_path):
    write(work / ".env"), write(work / "keys" / "a"), write(work / "open")
    write(tmp_path / "private" / "a"), write(tmp_path / "public" / "a")
    (work / "link").symlink_to("keys/a")
    sandbox = confined(allow_read=["/", "..", "keys/a"], deny_read=[".env", "keys", "../private"])
    allowed = ["cat open", "cat ../public/a"]
    refused = ["cat .env", "cat keys/a", "ls keys", "cat link", "cat ../private/a"]
    refused += ["echo a > .env", "rm .env", "mv keys k", "chmod 700 keys", "ln .env copy"]
    assert await succeeding(sandbox, *allowed, *refused) == allowed


async def test_a_short_allow_list_shows_only_it_and_the_system(confined, tmp_path):
    write(tmp_path / "real" / "a"), write(tmp_path / "other" / "a")
    (tmp_path / "alias").symlink_to("real")
    allowed = ["cat ../alias/a", "ls /usr/bin"]
    sandbox = confined(allow_read=["../alias"])
    assert await succeeding(sandbox, *allowed, "cat ../other/a", "ls /sys") == allowed


async def test_credentials_are_hidden_unless_asked_for(confined, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / ".ssh" / "key")
    read = "cat ~/.ssh/key"
    assert await succeeding(confined(allow_read=["~"]), read) == []
    assert await succeeding(confined(allow_read=["~"], hide_credentials=False), read) == [read]


async def test_a_denied_file_cannot_be_replaced_by_way_of_its_parents(confined, work):
    rules = write(work / "a" / "b" / "rules")
    allowed = ["cat a/b/rules", "touch a/b/other", "mv a/b/other moved"]
    refused = ["echo x > a/b/rules", "mv moved a/b/rules", "mv a/b a/c", "mv a c", "rm -r a"]
    sandbox = confined(allow_write=[".", "a/b/rules"], deny_write=["a/b/rules"])
    assert await succeeding(sandbox, *allowed, *refused) == allowed
    assert rules.read_text() == "secret"


@pytest.mark.parametrize("denial", ["deny_read", "deny_write"])
async def test_a_denied_path_cannot_be_created_and_leaves_no_trace(confined, work, denial):
    write(work / "file")
    sandbox = confined(**{denial: [".env", "a/b/c", "file/x"]})
    refused = ["echo x > .env", "rmdir .env", "touch a/b/c/d", "mv a z", "rm file"]
    assert await succeeding(sandbox, *refused) == []
    assert os.listdir(work) == ["file"]


async def test_the_siblings_of_a_missing_denied_path_can_be_created(confined, work):
    await sh(confined(deny_write=[".git/hooks"]), "mkdir -p .git && touch .git/HEAD")
    assert os.listdir(work / ".git") == ["HEAD"]
    assert stat.S_IMODE((work / ".git").stat().st_mode) == work.stat().st_mode & 0o755


async def test_a_missing_path_stays_denied_when_another_command_ends(confined, work):
    script = ["sh", "-c", "echo up; read go; mkdir -p rules && touch rules/a"]
    first = open_command(confined(deny_write=["rules"]), ["cat"], pipes=True)
    await first.__aenter__()
    async with open_command(confined(deny_write=["rules"]), script, pipes=True) as second:
        await second.stdout.receive()
        await first.__aexit__(None, None, None)
        await second.stdin.send(b"\n")
        assert "Read-only" in (await second.wait()).output
    assert os.listdir(work) == []


async def test_removing_a_denied_link_does_not_uncover_its_target(confined, work):
    write(work / "real")
    (work / ".env").symlink_to("real")
    sandbox = confined(deny_read=[".env"])
    assert await succeeding(sandbox, "cat .env", "cat real", "rm .env") == ["rm .env"]
    assert await succeeding(sandbox, "cat real") == []


@pytest.mark.parametrize("name", ["allow_read", "allow_write", "deny_write"])
async def test_a_link_that_a_command_could_replace_is_refused(confined, work, tmp_path, name):
    (work / "link").symlink_to(tmp_path)
    sandbox = confined(**{name: [".", "link/x"] if name == "allow_write" else ["link/x"]})
    with pytest.raises(SandboxError, match=f"{name} has .* symbolic link {work}/link"):
        await sh(sandbox, ":")


async def test_a_loop_of_links_is_refused(confined, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(SandboxError, match="loop of symbolic links"):
        await sh(confined(deny_write=["../loop"]), ":")


async def test_a_derived_sandbox_denies_more_and_the_first_is_unchanged(confined, work):
    write(work / "a"), write(work / "b")
    sandbox = confined()
    scripts = ["cat a", "touch b", "cat b"]
    assert await succeeding(sandbox.denying(read=["a"], write=["b"]), *scripts) == ["cat b"]
    assert await succeeding(sandbox, *scripts) == scripts


async def test_each_command_has_a_temporary_folder_of_its_own(confined):
    sandbox = confined(allow_write=[])
    made = await sh(sandbox, "mktemp")
    assert made.exit_code == 0
    assert not os.path.exists(made.output.strip())
    assert await succeeding(sandbox, f"cat {made.output.strip()}", "touch a") == []


async def test_the_folder_counts_from_the_workdir_and_must_be_readable(confined, work):
    (work / "a b").mkdir()
    command = Command(("pwd",), cwd="a b")
    assert (await run_command(confined(), command)).output == f"{work}/a b\n"
    with pytest.raises(SandboxError, match="cannot read"):
        await run_command(confined(deny_read=[".."]), command)
    with pytest.raises(SandboxError, match="absent does not exist"):
        await run_command(confined(), Command(("pwd",), cwd="absent"))
