"""Follows redirects, and keeps the keys at home.

httpx drops only `Authorization` on the way to another server. A gateway's key often travels in
another header.
"""

from __future__ import annotations

from typing import Any

_HARMLESS = (
    "accept",
    "accept-encoding",
    "anthropic-beta",
    "anthropic-version",
    "content-length",
    "content-type",
    "host",
    "user-agent",
)


async def follow_redirects(http: Any, response: Any) -> Any:
    """The first response that is no redirect, unread; or the last, if `http` allows no more."""
    home = response.request.url
    options: dict[str, Any] = {"stream": True, "follow_redirects": False}
    for _ in range(http.max_redirects if http.follow_redirects else 0):
        request = response.next_request
        if request is None:
            break
        await response.aclose()
        if not _is_same_server(home, request.url):
            options["auth"] = None
            for name in set(request.headers).difference(_HARMLESS):
                del request.headers[name]
        response = await http.send(request, **options)
    return response


def _is_same_server(home: Any, url: Any) -> bool:
    """A step up from HTTP to HTTPS counts as staying."""
    return (url.host, url.port) == (home.host, home.port) and url.scheme in (home.scheme, "https")
