import os
import shutil
import socket
from contextlib import ExitStack
from functools import partial

import anyio
import pytest

from lite_agent.local import InvariantError, create_local_agent
from tests.components import missing
from tests.local.servers import stand_in


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """An empty workspace, of a user with an empty home."""
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    for name in [it for it in os.environ if it.startswith(("LITE_AGENT_", "LLAMA_", "OLLAMA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LITE_AGENT_HOME", str(tmp_path / "home"))
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """The only resolver: it knows `dns.names`, and notes what it is asked."""

    async def resolve(host, port, **options):
        resolve.asked.append(host)
        if host not in resolve.names:
            raise socket.gaierror("unknown")
        return [(0, 0, 0, "", (it, port)) for it in resolve.names[host]]

    resolve.names, resolve.asked = {}, []
    monkeypatch.setattr(anyio, "getaddrinfo", resolve)
    return resolve


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(stand_in(*script, **options))


@pytest.fixture
def local(work):
    async def start(server, model="llama.cpp:m", **options):
        return await create_local_agent(model, base_url=server.url, workdir=work, **options)

    return start


@pytest.fixture
def refusal(local):
    async def refused(start, *arguments, **options):
        with pytest.raises(InvariantError) as caught:
            await start(*arguments, **options)
        assert f"'{caught.value.invariant}' is broken" in str(caught.value)
        assert all(it.fix for it in caught.value.broken)
        return caught.value

    return partial(refused, local)
