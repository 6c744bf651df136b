"""Serve an agent to web clients, in the AG-UI protocol."""

from __future__ import annotations

import argparse
import socket
import sys
from typing import Any

from lite_agent.cli.references import load
from lite_agent.cli.terminal import Exit
from lite_agent.core import ConfigError

_DRAIN_SECONDS = 10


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
    import uvicorn
    from starlette.middleware.cors import CORSMiddleware

    from lite_agent.integrations.agui import AgentApp
    from lite_agent.integrations.agui.access import is_loopback

    served: Any = load(options.agent)
    authorize: Any = load(options.authorize) if options.authorize else None
    if isinstance(served, AgentApp) and authorize:
        raise ConfigError(f"{options.agent} is an AgentApp: give it authorize= where it is made.")
    app = served if isinstance(served, AgentApp) else AgentApp(served, authorize=authorize)
    if app.authorize is None and not is_loopback(options.host):
        raise ConfigError(
            f"Anyone who reaches {options.host} could run the agent: add --authorize."
        )
    shared = CORSMiddleware(app, options.allow_origin or (), ["GET", "POST"], ["*"])
    config = uvicorn.Config(shared, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS)
    with _listen(options.host, options.port) as listener:
        host = f"[{options.host}]" if ":" in options.host else options.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        server = uvicorn.Server(config)
        server.run([listener])
    return Exit.OK if server.started else Exit.FAILED


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener
