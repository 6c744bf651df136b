"""The requests of a probe. They use the providers' encoders and parsers, on the caller's client."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
import httpx

from lite_agent.core import Delta, ModelRequest, ModelResponse, ProviderError
from lite_agent.strategies.providers.guard import check_model_call
from lite_agent.strategies.providers.services import address
from lite_agent.strategies.providers.wire import anthropic_request, chat_request, responses_request
from lite_agent.strategies.providers.wire.anthropic_reply import AnthropicParser
from lite_agent.strategies.providers.wire.chat_reply import ChatParser
from lite_agent.strategies.providers.wire.encoding import Target
from lite_agent.strategies.providers.wire.failures import excerpt, failure
from lite_agent.strategies.providers.wire.reading import ReplyReader
from lite_agent.strategies.providers.wire.responses_reply import ResponsesParser

FORMATS: dict[str, tuple[str, Any, Any]] = {
    "openai-chat": ("/chat/completions", chat_request.encode, ChatParser),
    "anthropic": (
        "/messages",
        anthropic_request.encode,
        lambda sink, origin: AnthropicParser(sink, origin, ""),
    ),
    "openai-responses": ("/responses", responses_request.encode, ResponsesParser),
}

_MAX_BYTES = 32 * 2**20


@dataclass(frozen=True, slots=True)
class Reply:
    """A response, and whether it came as events."""

    response: ModelResponse
    streamed: bool


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server. It follows no redirect, and fails with `ProviderError` only."""

    client: httpx.AsyncClient
    url: str
    api_key: str | None
    timeout: float

    async def page(self, url: str, body: object = None) -> Any:
        """The JSON at `url`, or None if there is none. With a `body`, the request is a POST."""
        data = bytearray()
        try:
            await self._send(url, None if body is None else json.dumps(body).encode(), data.extend)
            return json.loads(data)
        except ProviderError as error:
            if error.status is None or error.kind == "auth":
                raise
        except (ValueError, RecursionError):
            pass
        return None

    async def ask(self, format: str, model: str, request: ModelRequest) -> Reply:
        """Make one model call."""
        await check_model_call(model, self.url)
        path, encode, parser = FORMATS[format]
        body = encode(request, Target(model, address(self.url)[1], "probe"), 0)
        deltas: list[Delta] = []
        reader = ReplyReader(lambda sink: parser(sink, "probe"), deltas.append)
        await self._send(self.url + path, body.data, reader.feed)
        streamed = bool(deltas) or reader.parser.ended  # a whole body is read only by `finish`
        return Reply(reader.finish(200), streamed)

    async def _send(self, url: str, body: bytes | None, take: Callable[[bytes], object]) -> None:
        headers = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
        # llama.cpp offers keep-alive and then hangs up, which would pass for a missing ability.
        headers["connection"] = "close"
        if self.api_key:
            headers |= {"authorization": f"Bearer {self.api_key}", "x-api-key": self.api_key}
        method = "GET" if body is None else "POST"
        options: dict[str, Any] = {"headers": headers, "timeout": None, "follow_redirects": False}
        pieces, size = [], 0
        try:
            with anyio.fail_after(self.timeout):
                async with self.client.stream(method, url, content=body, **options) as response:
                    async for piece in response.aiter_bytes():
                        pieces.append(piece)
                        if (size := size + len(piece)) > _MAX_BYTES:
                            raise ProviderError(f"A reply is over {_MAX_BYTES >> 20} MB long.")
        except TimeoutError:
            message = f"{self._place} did not answer in {self.timeout:g} s."
            raise ProviderError(message, "network") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = excerpt(f"{type(error).__name__}: {error}")
            raise ProviderError(
                f"The request to {self._place} failed: {reason}", "network"
            ) from error
        data, status = b"".join(pieces), response.status_code
        if response.is_redirect:
            target = excerpt(response.headers.get("location", "another address"))
            raise ProviderError(f"{self._place} redirects to {target}; probe that.", status=status)
        if not response.is_success:
            text = data.decode(errors="replace")
            text = text.replace(self.api_key, "[the key]") if self.api_key else text
            raise failure(text, status, response.headers)
        take(data)

    @property
    def _place(self) -> str:
        _, host, port = address(self.url)
        return f"{host}:{port}" if port else host
