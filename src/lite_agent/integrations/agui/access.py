"""Who is calling, and which sessions are theirs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request

from lite_agent.core import ConfigError
from lite_agent.foundation.tasks import resolved
from lite_agent.integrations.loopback import is_local


@dataclass(frozen=True, slots=True)
class Caller:
    """Whom a request is from. `id` owns its sessions, and `deps` is its runs' `ctx.deps`."""

    id: str
    deps: Any = None

    def session_id(self, thread_id: str) -> str:
        """The session that one of this caller's threads is kept as."""
        return f"{quote(self.id, safe='@:', errors='surrogatepass')}/{thread_id}"


Authorize: TypeAlias = Callable[[Request], Caller | Awaitable[Caller | None] | None]

_LOCAL = Caller("local")


async def identify(request: Request, authorize: Authorize | None) -> Caller:
    """The caller, or an HTTP error."""
    if authorize is None:
        if not is_local(request):
            raise HTTPException(
                403, "Without authorize=, this server answers its own machine only."
            )
        return _LOCAL
    caller: object = await resolved(authorize(request))
    if caller is None:
        raise HTTPException(401, "The request is not authorised.")
    if not isinstance(caller, Caller) or not isinstance(caller.id, str) or not caller.id:
        raise ConfigError("authorize= must return a Caller with a string for its id, or None.")
    return caller
