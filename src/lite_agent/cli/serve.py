"""Serve an agent to web clients, in the AG-UI protocol."""

from __future__ import annotations

import argparse
import signal
import socket
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio

from lite_agent.cli.references import load
from lite_agent.cli.terminal import Exit
from lite_agent.core import ConfigError
from lite_agent.strategies.loopback import is_loopback

if TYPE_CHECKING:
    import uvicorn

    from lite_agent.integrations.agui import AgentApp

_DRAIN_SECONDS = 10
_STALLED_SECONDS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("agent", metavar="MODULE:AGENT", help="an Agent or an AgentApp; also FILE.py:AGENT")
    add("--host", default="127.0.0.1", help="any but loopback needs --authorize")
    add("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    add("--authorize", metavar="MODULE:NAME", help="a function from a request to a Caller or None")
    add("--allow-origin", metavar="URL", action="append", help="let this site's pages call")


def execute(options: argparse.Namespace) -> Exit:
    """Serve until interrupted."""
    from lite_agent.strategies.extras import require_extra

    require_extra("agui", "ag_ui", "starlette", "uvicorn")
    from lite_agent.integrations.agui import AgentApp

    served: Any = load(options.agent)
    authorize: Any = load(options.authorize) if options.authorize else None
    if isinstance(served, AgentApp) and authorize:
        raise ConfigError(f"{options.agent} is an AgentApp: give it authorize= where it is made.")
    app = served if isinstance(served, AgentApp) else AgentApp(served, authorize=authorize)
    origins = [_origin(url) for url in options.allow_origin or ()]
    for name in (options.host, *(urlsplit(it).hostname for it in origins)):
        if app.authorize is None and not is_loopback(name):
            raise ConfigError(f"Anyone who reaches {name} could run the agent: add --authorize.")
    server = _server(app, origins)
    with _listen(options.host, options.port) as listener:
        host = f"[{options.host}]" if ":" in options.host else options.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        server.run([listener])
    return Exit.OK if server.started else Exit.FAILED


def _origin(url: str) -> str:
    """A site as a browser names it in the header `Origin`."""
    try:
        parts = urlsplit(url.lower())
    except ValueError:
        parts = urlsplit("")
    if not (parts.scheme and parts.hostname) or "*" in url:
        raise ConfigError(f"--allow-origin takes a URL such as http://localhost:3000, not {url!r}.")
    usual_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual_port)}"


def _server(app: AgentApp, origins: list[str]) -> uvicorn.Server:
    import uvicorn
    from starlette.middleware.cors import CORSMiddleware

    class Server(uvicorn.Server):
        """Closes the app first: uvicorn would wait for streams that wait for their runs."""

        drain = 0

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            self.drain = _DRAIN_SECONDS if sig == signal.SIGTERM else 0
            super().handle_exit(sig, frame)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(super().shutdown, sockets)
                await app.aclose(drain=self.drain)

    # With credentials, since a cookie is all that an EventSource can show.
    shared = CORSMiddleware(app, origins, ["GET", "POST"], ["*"], allow_credentials=True)
    patience = _DRAIN_SECONDS + 5
    return Server(
        uvicorn.Config(
            shared, lifespan="off", log_level="warning", timeout_graceful_shutdown=patience
        )
    )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    # When the app drops a stalled reader, the event loop keeps the socket until all has been sent.
    if timeout := getattr(socket, "TCP_USER_TIMEOUT", None):
        listener.setsockopt(socket.IPPROTO_TCP, timeout, _STALLED_SECONDS * 1000)
    return listener
