"""The official clients, and how long they live.

Invariants:
- A client's connections belong to one event loop, so each loop has a client of its own.
- A client that we made is closed by `aclose` once its calls are over, or else when its loop ends.
- A client that the user made is never closed or changed.
"""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable
from functools import lru_cache
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any

import anyio
from anyio.lowlevel import current_token

from lite_agent.core import ConfigError, ProviderError
from lite_agent.strategies.providers.services import Service

NO_KEY = "no-key"
"""The clients insist on a key, and would otherwise take one from the environment."""

_CLASS_NAMES = {"anthropic": "AsyncAnthropic", "openai": "AsyncOpenAI"}
_TELEMETRY = tuple(
    f"X-Stainless-{name}"
    for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
)
"""Headers that describe this machine. No server needs them, and they cost a twelfth of a call."""


def make_client(service: Service, url: str, api_key: str | None) -> Any:
    """Import the service's SDK and build its client. This blocks, for seconds the first time."""
    key = service.key_for(url, api_key) or NO_KEY
    try:
        sdk = import_module(service.sdk)
        return getattr(sdk, _CLASS_NAMES[service.sdk])(
            base_url=url,
            api_key=key,
            max_retries=0,
            default_headers={
                name: f"Bearer {key}" if name.lower() == "authorization" else sdk.omit
                for name in [*_TELEMETRY, *_unwanted_headers(service, url)]
            },
            http_client=sdk.DefaultAsyncHttpxClient(verify=_trust(os.environ.get("SSL_CERT_FILE"))),
        )
    except Exception as error:
        message = f"The {service.sdk} client could not be set up: {error!r}"
        advice = "Check the package, and the environment's proxies and certificates."
        raise ProviderError(f"{message}. {advice}", "network", retryable=False) from error


def _unwanted_headers(service: Service, url: str) -> list[str]:
    """The headers that the SDK takes from the environment, unless they are meant for `url`."""
    if service.url_variable and service.is_at(url):
        return []
    custom = os.environ.get(f"{service.sdk.upper()}_CUSTOM_HEADERS", "").splitlines()
    names = [line.partition(":")[0].strip() for line in custom if ":" in line]
    return names + (["OpenAI-Organization", "OpenAI-Project"] if service.sdk == "openai" else [])


@lru_cache(maxsize=1)
def _trust(bundle: str | None) -> Any:
    """Reading a certificate file costs as much as 30 calls, and each client would do it again."""
    from httpx2 import create_ssl_context

    return create_ssl_context() if bundle else True


def check_client(service: Service, client: object) -> None:
    """Refuse what is not an async client of the service's SDK."""
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    if service.sdk not in packages or not iscoroutinefunction(getattr(client, "post", None)):
        raise ConfigError(
            f"client= takes an async client such as {service.sdk}.{_CLASS_NAMES[service.sdk]}, "
            f"not {type(client).__name__}."
        )


def takes_bytes(client: object) -> bool:
    """Whether a client sends a body as it is. Those for Azure, Bedrock and Vertex rewrite it."""
    hooked = getattr(client, "_provider", None) or getattr(client, "middleware", None)
    return type(client).__name__ in _CLASS_NAMES.values() and not hooked


class LoopClient:
    """One event loop's client. `async with` gives it, and keeps it open for that long."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._making = anyio.Lock()
        self._client: Any = None
        self._keeper: AsyncGenerator[None] | None = None
        self._users = 0
        self._retired = False

    @property
    def closed(self) -> bool:
        """Whether its loop has ended."""
        return self._client is not None and bool(self._client.is_closed())

    async def __aenter__(self) -> Any:
        if self._client is None:
            async with self._making:
                if self._client is None:
                    self._client = await anyio.to_thread.run_sync(
                        self._make, abandon_on_cancel=True
                    )
                    self._keeper = _close_with_loop(self._client)
                    await anext(self._keeper)
        self._users += 1
        return self._client

    async def __aexit__(self, *exception: object) -> None:
        self._users -= 1
        if self._retired:
            await self.retire()

    async def retire(self) -> None:
        """Close the client now, or after the calls that use it."""
        self._retired = True
        if self._keeper and not self._users:
            keeper, self._keeper, self._client = self._keeper, None, None
            await keeper.aclose()


async def _close_with_loop(client: Any) -> AsyncGenerator[None]:
    """Both asyncio and trio close the async generators that are left when their loop ends."""
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await client.close()


class LoopClients:
    """The clients that one provider has made."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._clients: dict[object, LoopClient] = {}

    def current(self) -> LoopClient:
        """The running loop's client."""
        loop = current_token().native_token
        client = self._clients.get(loop)
        if client is None or client.closed:
            for other, old in self._clients.copy().items():
                if old.closed:
                    self._clients.pop(other, None)
            client = self._clients[loop] = LoopClient(self._make)
        return client

    async def aclose(self) -> None:
        """Close the running loop's client. A later call makes a new one."""
        if client := self._clients.pop(current_token().native_token, None):
            await client.retire()
