"""Telling this machine's own addresses from others."""

from __future__ import annotations

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(host: str | None) -> bool:
    """Whether a host is `localhost` or a loopback address. No name is looked up."""
    try:
        address = ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def takes_proxy(url: str) -> bool:
    """Whether the environment's proxies apply to a URL: not if it leads to this machine."""
    host = (urlsplit(url).hostname or "").removesuffix(".")
    # Servers print the address that they listen on, and people paste it.
    return not (is_loopback(host) or host.endswith(".localhost") or host in ("0.0.0.0", "::"))
