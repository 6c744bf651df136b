"""Fetching a URL that a model chose.

Invariants:
- On every hop, the name is looked up once, and only an address that was checked is connected to.
- No more than the limit is ever held, before or after decompression.
"""

from __future__ import annotations

import ssl
import zlib
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import anyio
import httpx

from lite_agent.core import ConfigError, ToolError
from lite_agent.strategies.sandboxes.domains import Domains
from lite_agent.strategies.sandboxes.proxy import Refusal, Resolver, allowed_addresses

_HEADERS = {
    "User-Agent": "lite-agent",
    "Accept": "text/html, text/*;q=0.9, */*;q=0.5",
    "Accept-Encoding": "gzip",
}


def web_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    """An http or https URL, or `ToolError`."""
    try:
        url = base.join(text.strip()) if base else httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 < _port(url) < 65536:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise ToolError(f"{text[:200]!r} is no URL that begins with http:// or https://.")


def _port(url: httpx.URL) -> int:
    return (443 if url.scheme == "https" else 80) if url.port is None else url.port


class Guard:
    """What may be reached: public servers that `allow` covers, and addresses that it lists."""

    def __init__(
        self, allow: Iterable[str], deny: Iterable[str], resolver: Resolver | None
    ) -> None:
        if isinstance(allow, str) or isinstance(deny, str):
            raise ConfigError("allow_domains= and deny_domains= take lists.")
        self.domains = Domains(allow, deny)
        self.resolver = resolver

    async def addresses(self, url: httpx.URL) -> list[str]:
        """Where a URL's server may be reached, or `ToolError`."""
        host = url.raw_host.decode()
        try:
            return await allowed_addresses(self.domains, self.resolver, host, _port(url))
        except Refusal as refusal:
            raise ToolError(str(refusal)) from refusal


@dataclass(frozen=True, slots=True)
class Fetched:
    """A successful response. `url` is the one that the redirects led to."""

    url: str
    media_type: str
    charset: str | None
    body: bytes


@dataclass(frozen=True)
class Fetcher:
    """Makes GET requests, with no credentials and no proxy. Cookies last for one `get`."""

    guard: Guard
    max_bytes: int
    timeout: float
    max_redirects: int
    ssl_context: ssl.SSLContext | None = None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return self.ssl_context or httpx.create_ssl_context()

    async def get(self, address: str) -> Fetched:
        """Follow redirects to a body, or raise `ToolError`."""
        url, cookies = web_url(address), httpx.Cookies()
        with anyio.move_on_after(self.timeout):
            for _ in range(self.max_redirects + 1):
                answer = await self._hop(url, cookies)
                if isinstance(answer, Fetched):
                    return answer
                url = answer
            raise ToolError(f"The page redirects more than {self.max_redirects} times.")
        raise ToolError(f"{url.host} did not send the page within {self.timeout:g} s.")

    async def _hop(self, url: httpx.URL, cookies: httpx.Cookies) -> Fetched | httpx.URL:
        if url.userinfo:
            raise ToolError("A URL with a user name or a password is not fetched.")
        addresses = await self.guard.addresses(url)
        problem: Exception | None = None
        for address in addresses:
            try:
                return await self._request(url, cookies, address, self.timeout / len(addresses))
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                problem = error
            except (httpx.HTTPError, ssl.SSLError, zlib.error) as error:
                problem = error
                break
        raise ToolError(f"{url.host} cannot be read: {_reason(problem)}")

    async def _request(
        self, url: httpx.URL, cookies: httpx.Cookies, address: str, patience: float
    ) -> Fetched | httpx.URL:
        named = httpx.Request("GET", url, headers=_HEADERS, cookies=cookies)
        request = httpx.Request(
            "GET",
            url.copy_with(host=address),
            headers=named.headers,
            extensions={"sni_hostname": url.raw_host.decode(), "timeout": {"connect": patience}},
        )
        async with (
            httpx.AsyncHTTPTransport(verify=self._tls) as transport,
            aclosing(await transport.handle_async_request(request)) as response,
        ):
            if response.has_redirect_location:
                response.request = named  # cookies belong to the name, not to the address
                _keep_cookies(response, cookies)
                return web_url(response.headers["location"], url)
            if not response.is_success:
                raise ToolError(f"{url.host} answered with the status {response.status_code}.")
            media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            body = await read_body(response, self.max_bytes)
            return Fetched(str(url), media_type, response.charset_encoding, body)


def _keep_cookies(response: httpx.Response, cookies: httpx.Cookies) -> None:
    cookies.extract_cookies(response)
    for it in list(cookies.jar):
        if not f"{it.name}{it.value}".isascii():  # which httpx cannot send
            cookies.jar.clear(it.domain, it.path, it.name)


def _reason(error: BaseException | None) -> str:
    """The first text among an error's causes. On trio, that of a TLS failure is far down."""
    name = type(error).__name__
    while error and not str(error):
        error = error.__cause__ or error.__context__
    return str(error or name)


async def read_body(response: httpx.Response, limit: int) -> bytes:
    """A streamed body, decompressed, or `ToolError` as soon as it is over the limit."""
    too_large = ToolError(f"The response is over {limit:,} bytes.")
    raw = bytearray()
    async with aclosing(cast(Any, response.aiter_raw())) as chunks:
        async for chunk in chunks:
            raw += chunk
            if len(raw) > limit:
                break
    if len(raw) > limit:
        raise too_large
    coding = response.headers.get("content-encoding", "").strip().lower()
    if coding in ("", "identity") or not raw:
        return bytes(raw)
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise ToolError(f"The response has the encoding {coding[:40]!r}, which was not asked for.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    body = inflater.decompress(raw, limit + 1)
    if len(body) > limit:
        raise too_large
    if not inflater.eof or inflater.unused_data.strip(b"\0\r\n"):
        raise ToolError("The response is not one whole compressed stream.")
    return body
