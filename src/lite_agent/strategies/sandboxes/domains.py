"""Which hosts and addresses the proxy may connect to. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address

from lite_agent.core import ConfigError
from lite_agent.strategies.loopback import is_loopback

_AUTHORITY = r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?"
_NAME = r"[a-z0-9_-]+(\.[a-z0-9_-]+)*"
_NAT64_PREFIX = 0x64FF9B << 64


def canonical(host: str) -> str:
    """The one spelling of a name or an address. Raises `ValueError` if it is neither."""
    with suppress(ValueError):
        address = ip_address(host)
        return str(getattr(address, "ipv4_mapped", None) or address)
    name = host.removesuffix(".").encode("idna").decode().lower()
    if not re.fullmatch(_NAME, name):
        raise ValueError(f"{host!r} is no host name")
    return name


def split_authority(text: str) -> tuple[str, int | None]:
    """`host[:port]` as its two parts. Raises `ValueError` if it has another form."""
    with suppress(ValueError):
        return str(IPv6Address(text)), None
    match = re.fullmatch(_AUTHORITY, text)
    if match is None or not 0 < int(match["port"] or 1) < 65536:
        raise ValueError(f"{text!r} is no host and port")
    return match["v6"] or match["host"], int(match["port"]) if match["port"] else None


def is_public(address: str) -> bool:
    """Whether an address is on the internet, and not a form of one that is not."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        if int(parsed) >> 32 == _NAT64_PREFIX:
            return is_public(str(ip_address(parsed.packed[-4:])))
        if inner := parsed.ipv4_mapped or parsed.sixtofour:
            return is_public(str(inner))
        if parsed.is_site_local:
            return False
    return parsed.is_global and not (parsed.is_multicast or parsed.is_reserved)


@dataclass(frozen=True, slots=True)
class _Pattern:
    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> _Pattern:
        try:
            host, port = split_authority(text)
            if host.startswith("*."):
                return cls("*." + canonical(host[2:]), port)
            return cls(host if host == "*" else canonical(host), port)
        except ValueError:
            raise ConfigError(
                f"{text!r} is no domain. Write example.com, *.example.com, * or an address, "
                "with an optional :port and no scheme or path."
            ) from None

    def names(self, host: str, port: int) -> bool:
        return host == self.host and self.port in (None, port)

    def matches(self, host: str, port: int) -> bool:
        if self.host.startswith("*"):
            return host.endswith(self.host[1:]) and self.port in (None, port)
        return self.names(host, port)


class Domains:
    """The allowed and denied hosts. Its methods take a host in its `canonical` form."""

    def __init__(self, allow: Iterable[str], deny: Iterable[str]) -> None:
        self._allow = [_Pattern.parse(it) for it in allow]
        self._deny = [_Pattern.parse(it) for it in deny]

    def allows_host(self, host: str, port: int) -> bool:
        """Whether a host may be looked up."""
        return not self._denies(host, port) and any(it.matches(host, port) for it in self._allow)

    def allows_address(self, host: str, address: str, port: int) -> bool:
        """Whether an address that an allowed host resolved to may be connected to."""
        if self._denies(address, port):
            return False
        if is_public(address) or self._lists(address, port):
            return True
        return host == "localhost" and self._lists(host, port) and is_loopback(address)

    def unlisted_loopback(self) -> list[str]:
        """The names of the loopback that a command should not send to the proxy."""
        listed = {it.host for it in self._allow}
        return [it for it in ("localhost", "127.0.0.1", "::1") if it not in listed]

    def _denies(self, host: str, port: int) -> bool:
        return any(it.matches(host, port) for it in self._deny)

    def _lists(self, host: str, port: int) -> bool:
        return any(it.names(host, port) for it in self._allow)
