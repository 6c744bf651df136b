"""The home folder, under the real bubblewrap."""

import os
import subprocess
import sys

import pytest

from tests.strategies.sandboxes.shell import one_backend, succeeding
from tests.strategies.sandboxes.test_files import write

pytestmark = one_backend
PRIVATE = [".pgpass", ".bash_history", "other/.env", ".local/share/keyrings/a", ".cargo/token"]
READS = [f"cat ~/{it}" for it in PRIVATE]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    for name in PRIVATE:
        write(tmp_path / "me" / name)
    return tmp_path / "me"


@pytest.fixture
def work(home):
    (home / "work").mkdir()
    return home / "work"


@pytest.fixture
def boxed(confined, tmp_path):
    """/tmp is hidden anyway, so the folder above this home stands for `/`."""
    return lambda *more: confined(allow_read=["/", tmp_path, *more])


def program(path, script):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return path


def on_path(monkeypatch, *folders):
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


async def test_only_the_workspace_and_what_is_listed_can_be_read(boxed, tmp_path):
    write(tmp_path / "public")
    allowed = ["touch a", f"cat {tmp_path}/public"]
    assert await succeeding(boxed(), *allowed, *READS, "touch ~/a") == allowed
    assert await succeeding(boxed("~/other"), *READS) == ["cat ~/other/.env"]
    assert await succeeding(boxed("~"), *READS) == READS


async def test_toolchains_on_the_path_run_and_show_nothing_else(boxed, home, monkeypatch):
    write(home / "other/lib/data"), write(home / ".rustup/data"), write(home / ".pyenv/versions/a")
    write(home / ".local/share/tools/x/lib/data")
    program(home / "other/bin/mine", "cat ~/other/lib/data")
    program(home / ".cargo/bin/shim", "cat ~/.rustup/data")
    program(home / ".pyenv/shims/managed", "cat ~/.pyenv/versions/a")
    linked = program(home / ".local/share/tools/x/bin/x", "cat ~/.local/share/tools/x/lib/data")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/linked").symlink_to(linked)
    folders = ["other/bin", ".cargo/bin", ".pyenv/shims", ".local/bin", "."]
    on_path(monkeypatch, *(home / it for it in folders))
    allowed = ["mine", "shim", "managed", "linked"]
    assert await succeeding(boxed(), *allowed, *READS) == allowed


async def test_a_virtual_environment_works(boxed, home, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "env"], check=True)
    write(next(home.glob("env/lib/*/site-packages")) / "mine.py", "")
    on_path(monkeypatch, home / "env/bin")
    assert await succeeding(boxed(), "python -c 'import mine'", *READS) == [
        "python -c 'import mine'"
    ]


async def test_links_in_the_workspace_show_its_python_and_no_more(boxed, home, work, monkeypatch):
    (work / ".venv/bin").mkdir(parents=True)
    (work / ".venv/bin/python").symlink_to(program(home / ".pythons/3/bin/python3", ":"))
    (work / ".venv/bin/python2").symlink_to(home / ".pgpass")
    (work / "bin").symlink_to(home / "other")
    on_path(monkeypatch, work / "bin", work / ".venv/bin")
    assert await succeeding(boxed(), ".venv/bin/python", *READS) == [".venv/bin/python"]


async def test_git_knows_its_user_unless_its_settings_hold_a_login(boxed, home):
    write(home / ".gitconfig", "[user]\nname = Ada\n")
    write(home / ".config/git/ignore", "*.local\n")
    allowed = ["git config user.name", "git init && git check-ignore a.local"]
    assert await succeeding(boxed(), *allowed) == allowed
    write(home / ".gitconfig", '[url "https://ada:hunter2@example.com"]\ninsteadOf = x:\n')
    assert await succeeding(boxed(), "cat ~/.gitconfig") == []


async def test_not_even_root_can_read_the_password_hashes(boxed):
    assert await succeeding(boxed(), "test -r /etc/passwd", "head -c0 /etc/shadow") == [
        "test -r /etc/passwd"
    ]
