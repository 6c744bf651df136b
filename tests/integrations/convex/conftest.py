import socket
import threading
from importlib.util import find_spec

import pytest

from tests.components import missing


@pytest.fixture(autouse=True)
def api():
    """The integration's names."""
    if not find_spec("convex"):
        missing("the convex package is not installed")
    import lite_agent.integrations.convex as api

    return api


@pytest.fixture
def stand_in():
    from examples.convex_stand_in import StandIn

    class Watched(StandIn):
        """Keeps its `calls`, gives the `answers` first, and answers only while it is `awake`."""

        def __init__(self, port=0):
            super().__init__(port)
            self.calls, self.answers = [], []
            self.called, self.awake = threading.Event(), threading.Event()
            self.awake.set()

        def answer(self, kind, request, headers):
            self.calls.append((kind, request, headers))
            self.called.set()
            self.awake.wait()
            return self.answers.pop(0) if self.answers else super().answer(kind, request, headers)

        def __exit__(self, *exception):
            self.awake.set()
            super().__exit__(*exception)

    return Watched


@pytest.fixture
def server(stand_in):
    with stand_in() as server:
        yield server


@pytest.fixture
def convex(api, server):
    return api.Convex(server.url)


@pytest.fixture
def refusing():
    """A socket that holds a port and does not listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held
