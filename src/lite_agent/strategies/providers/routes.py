"""The two ways for a request to go out. Both leave its address and headers to an official client.

A client spends as long on wording a request as httpx does on sending it. One that we made words
each kind alike every time, so it is asked once. The user's may sign or rewrite each request.
"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from lite_agent.strategies.providers.clients import (
    NO_KEY,
    Official,
    set_up,
    setting_up,
    takes_bytes,
    trace_headers,
)
from lite_agent.strategies.providers.connections import ConnectionsByLoop
from lite_agent.strategies.providers.redirects import follow_redirects
from lite_agent.strategies.providers.services import Service
from lite_agent.strategies.threads import run_in_thread


class Endpoint(NamedTuple):
    """A kind of request. `path` may be a whole URL; `beta` is for Anthropic's header."""

    method: str
    path: str
    beta: str = ""


class ThroughClient:
    """Sends with the user's client, which is never closed or changed."""

    lacks_key = False

    def __init__(self, client: Any, options: dict[str, Any]) -> None:
        self._client, self._options = client, options
        self._takes_bytes = takes_bytes(client)
        # OpenAI's client asks for a new token and sends the request again by itself.
        self.renews_token = type(client.custom_auth).__name__ == "AccessTokenAuth"

    @asynccontextmanager
    async def sender(self, endpoint: Endpoint) -> AsyncIterator[Any]:
        """What `send` needs, for as long as the response is read."""
        yield self._client

    async def send(self, client: Any, endpoint: Endpoint, body: bytes | None) -> Any:
        """The response, with its body unread. A status of 400 or more raises."""
        from httpx2 import Response

        headers = trace_headers(client)
        if endpoint.beta:  # beside those that the client is set to ask for
            betas = filter(None, [client.default_headers.get("anthropic-beta"), endpoint.beta])
            headers["anthropic-beta"] = ",".join(betas)
        options = {**self._options, "headers": headers}
        how = {"cast_to": Response, "stream": True, "options": options}
        if body is None:
            return await client.get(endpoint.path, **how)
        payload = {"content": body} if self._takes_bytes else {"body": json.loads(body)}
        return await client.post(endpoint.path, **how, **payload)

    async def aclose(self) -> None:
        """Nothing here is ours."""


class Direct:
    """Sends what a client of ours has worded, on our connections or on the user's `http`."""

    def __init__(
        self, service: Service, url: str, api_key: str | None, http: Any, options: dict[str, Any]
    ) -> None:
        self._service = service
        self._set_up = partial(set_up, service, url, api_key, http)
        self._http, self._options = http, options
        self._official: Official | None = None
        self._worded: dict[Endpoint, tuple[Official, Any]] = {}
        self._connections = ConnectionsByLoop()

    @property
    def lacks_key(self) -> bool:
        """Whether no key was found."""
        official = self._official
        return official is not None and not official.login and official.offline.api_key == NO_KEY

    @property
    def renews_token(self) -> bool:
        """Whether the request after a 401 carries a new token."""
        return self._official is not None and self._official.login is not None

    @asynccontextmanager
    async def sender(self, endpoint: Endpoint) -> AsyncIterator[Any]:
        """What `send` needs, for as long as the response is read."""
        connections = self._connections.current()
        await connections.open()
        if (ready := self._worded.get(endpoint)) is None:
            async with connections.setting_up:
                ready = self._worded.get(endpoint) or await self._word(endpoint)
        official, template = ready
        if self._http is not None:
            yield self._http, template, official
            return
        http = await connections.take(official.make_http)
        try:
            yield http, template, official
        finally:
            await connections.give_back(http)

    async def _word(self, endpoint: Endpoint) -> tuple[Official, Any]:
        """Have the offline client make a request, which the real ones copy but for the body."""
        official = self._official
        if official is None:
            official = await run_in_thread(self._set_up)
            self._official = official
        client, body = official.offline, b"{}" if endpoint.method == "POST" else None
        with setting_up(self._service):
            response = await ThroughClient(client, self._options).send(client, endpoint, body)
        template = response.request
        template.extensions["timeout"] = response.extensions["timeout"]
        for name in ("content-length", *trace_headers(client)):
            template.headers.pop(name, None)
        if official.login:
            del template.headers["authorization"]
        self._worded[endpoint] = official, template
        return official, template

    async def send(self, sender: Any, endpoint: Endpoint, body: bytes | None) -> Any:
        """The response, with its body unread. It may have any status."""
        http, template, official = sender
        request = type(template)(
            template.method,
            template.url,
            headers=template.headers,
            content=body,
            extensions=template.extensions,
        )
        request.headers.update(trace_headers(official.offline))
        auth = {"auth": official.login.auth} if official.login else {}
        response = await http.send(request, stream=True, follow_redirects=False, **auth)
        if response.next_request is not None:
            response = await follow_redirects(http, response)
        return response

    async def aclose(self) -> None:
        """Close the running loop's connections. The next call looks for the key anew."""
        if self._official and self._official.login:
            self._official.login.close()
        self._official, self._worded = None, {}
        await self._connections.aclose()
