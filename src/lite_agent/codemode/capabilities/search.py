"""Search engines for `web.search`."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import httpx

from lite_agent.codemode.capabilities.fetching import read_body, web_url
from lite_agent.core import ConfigError, ToolError
from lite_agent.strategies.loopback import takes_proxy
from lite_agent.strategies.threads import run_in_thread

_MAX_BYTES = 5_000_000


@dataclass(frozen=True, slots=True)
class SearchHit:
    """A page that a search found."""

    title: str
    url: str
    snippet: str = ""


class SearchEngine(Protocol):
    """Finds pages. It refuses with `ToolError`; the text of any other error stays on the host."""

    async def search(self, query: str, limit: int, /) -> Sequence[SearchHit]:
        """The best pages first."""


class SearXNG:
    """A SearXNG server with its JSON format switched on. It is yours, so it may be private."""

    def __init__(self, url: str) -> None:
        try:
            base = web_url(url)
        except ToolError as error:
            raise ConfigError(
                "SearXNG takes a URL that begins with http:// or https://."
            ) from error
        self._url = base.copy_with(path=base.path.rstrip("/").removesuffix("/search") + "/search")

    def _client(self) -> httpx.AsyncClient:
        trust = httpx.create_ssl_context()
        return httpx.AsyncClient(timeout=None, verify=trust, trust_env=takes_proxy(str(self._url)))

    async def search(self, query: str, limit: int, /) -> Sequence[SearchHit]:
        """The first page of the server's results."""
        url = self._url.copy_merge_params({"q": query, "format": "json"})
        client = await run_in_thread(self._client, abandon=False)
        try:
            async with client, client.stream("GET", url, headers={"Accept-Encoding": "gzip"}) as it:
                if not it.is_success:
                    hint = " Is json among its search.formats?" if it.status_code == 403 else ""
                    raise ToolError(f"SearXNG answered with the status {it.status_code}.{hint}")
                results = json.loads(await read_body(it, _MAX_BYTES))["results"]
            return [
                SearchHit(str(hit.get("title") or ""), hit["url"], str(hit.get("content") or ""))
                for hit in results
                if isinstance(hit.get("url"), str)
            ][:limit]
        except httpx.HTTPError as error:
            raise ToolError(f"SearXNG cannot be reached ({type(error).__name__}).") from error
        except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
            raise ToolError("SearXNG's answer is not its JSON format.") from error
