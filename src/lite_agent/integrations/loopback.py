"""Whom a server answers when it has been given no way to tell its callers apart."""

from __future__ import annotations

from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from lite_agent.strategies.loopback import is_loopback

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


def is_local(request: HTTPConnection) -> bool:
    """Neither another machine, nor a proxy on this one, nor a page from elsewhere in a browser."""
    headers = request.headers
    urls = [f"//{headers.get('host', '')}", *headers.getlist("origin")]
    try:
        hosts = [request.client and request.client.host, *(urlsplit(it).hostname for it in urls)]
    except ValueError:
        return False
    is_foreign = headers.get("sec-fetch-site") == "cross-site" and "origin" not in headers
    is_relayed = any(name in headers for name in _PROXY_HEADERS)
    return all(map(is_loopback, hosts)) and not is_foreign and not is_relayed
