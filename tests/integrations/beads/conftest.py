import json
import os
import shutil
import subprocess

import pytest

from tests.components import missing
from tests.integrations.beads import dolt


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server():
    if not (shutil.which("bd") and dolt.MARIADB):
        missing("the programs bd and mariadbd")
    if " 0.62." not in subprocess.check_output(["bd", "--version"], text=True, env=_QUIET):
        missing("bd 0.62, which the stand-in for Dolt is written for")
    with dolt.serving() as server:
        yield server


_QUIET = {"PATH": os.environ["PATH"], "BD_DISABLE_METRICS": "1", "DOLT_DISABLE_EVENT_FLUSH": "1"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with none of the user's settings for Beads."""
    for name in list(os.environ):
        if name.startswith(("BD_", "BEADS_", "DOLT_", "GIT_", "OTEL_", "XDG_")):
            monkeypatch.delenv(name)
    for name, value in (_QUIET | {"HOME": tmp_path, "LITE_AGENT_HOME": tmp_path / "home"}).items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def bd(server, project, monkeypatch):
    """Runs the real `bd` as a person would, in a new database."""

    def run(*arguments):
        done = subprocess.run(["bd", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done
        return json.loads(done.stdout) if "--json" in arguments else done.stdout.decode().strip()

    monkeypatch.setenv("BEADS_DOLT_AUTO_START", "0")
    monkeypatch.setenv("BEADS_DOLT_SERVER_HOST", "127.0.0.1")
    monkeypatch.setenv("BEADS_DOLT_SERVER_PORT", str(server.port))
    prefix = f"t{os.urandom(3).hex()}"
    run(
        "init",
        f"--prefix={prefix}",
        f"--server-port={server.port}",
        "--skip-agents",
        "--skip-hooks",
    )
    server.reset()
    return run
