"""Who may reach a served agent over HTTP."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from lite_agent.foundation.tasks import resolved
from lite_agent.integrations.loopback import is_local

Authenticate: TypeAlias = Callable[[HTTPConnection], str | Awaitable[str | None] | None]

LOCAL = ""
"""The caller on stdio, or on this machine where nobody is authenticated."""

_CALLER = "lite_agent.caller"


class Access:
    """ASGI middleware that names each request's caller, or turns it away."""

    def __init__(self, app: ASGIApp, authenticate: Authenticate | None) -> None:
        self._app, self._authenticate = app, authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        answer = self._app
        if scope["type"] == "lifespan":
            pass
        elif self._authenticate is None:
            scope = {**scope, _CALLER: LOCAL}
            if not is_local(HTTPConnection(scope)):
                answer = PlainTextResponse("Without authenticate=, this serves loopback only.", 403)
        elif (
            isinstance(name := await resolved(self._authenticate(HTTPConnection(scope))), str)
            and name
        ):
            # By this, the library binds the transport's sessions to their callers.
            user = AuthenticatedUser(AccessToken(token="", client_id=name, scopes=[]))
            scope = {**scope, _CALLER: name, "user": user}
        else:
            answer = PlainTextResponse("Not authenticated.", 401, {"WWW-Authenticate": "Bearer"})
        await answer(scope, receive, send)


def caller_of(request: HTTPConnection | None) -> str:
    """Who sent a request that `Access` let in. On stdio there is no request."""
    return LOCAL if request is None else str(request.scope[_CALLER])
