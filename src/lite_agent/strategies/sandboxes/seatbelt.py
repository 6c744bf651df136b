"""The sandbox for macOS. Its profile is tested as text; it has not been run on macOS."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import SocketAttribute, SocketListener

from lite_agent.core import Command
from lite_agent.strategies.owned_task import in_background
from lite_agent.strategies.sandboxes.native import NativeSandbox
from lite_agent.strategies.sandboxes.paths import Paths, within
from lite_agent.strategies.sandboxes.proxy import Proxy

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/etc", "/System/Library", "/System/Cryptexes", "/Library"),
    *("/System/Volumes/Preboot/Cryptexes", "/opt/homebrew", "/var/db/timezone", "/var/select"),
)
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow ipc-posix-sem)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))\
"""


class SeatbeltSandbox(NativeSandbox):
    """Confines commands with macOS's `sandbox-exec`. It has not been run on macOS.

    `executable` is by default the system's own. `resolver` gives the proxy a name's addresses.
    """

    _EXECUTABLE = "/usr/bin/sandbox-exec"

    def _try_out(self) -> None:
        self._probe(
            ("-p", f"{_BASE}\n(allow file-read*)", "/usr/bin/true"),
            "It needs macOS, and cannot start inside another sandbox.",
        )

    @asynccontextmanager
    async def confine(self, command: Command, /) -> AsyncIterator[Command]:
        """Give a command that runs `command` confined. It must have ended when the block does."""
        await self._check_in_thread()
        cwd = self._cwd(command)
        paths = Paths.of(self.settings, (*_SYSTEM, sys.base_prefix))
        async with AsyncExitStack() as stack:
            folder = TemporaryDirectory(prefix="lite-agent-", ignore_cleanup_errors=True)
            scratch = Path(stack.enter_context(folder)).resolve()
            env = self._environment(command) | {"TMPDIR": str(scratch)}
            port = None
            if self.settings.allow_domains:
                proxy = self._proxy()
                port = await _serve(proxy, stack)
                env |= proxy.environment(port)
            # The loader would act on these in the supervisor, before anything is confined.
            loader = [f"{it}={env.pop(it)}" for it in list(env) if it.startswith("DYLD_")]
            prefix = ("/usr/bin/env", *loader) if loader else ()
            argv = self._launched((*prefix, *command.argv))
            profile = _profile(paths, scratch, port)
            yield Command((self._executable, "-p", profile, "--", *argv), str(cwd), env)


async def _serve(proxy: Proxy, stack: AsyncExitStack) -> int:
    listeners = await anyio.create_tcp_listener(local_host="127.0.0.1")
    await stack.enter_async_context(listeners)
    [listener] = listeners.listeners
    assert isinstance(listener, SocketListener)
    await stack.enter_async_context(in_background(lambda: proxy.serve(listener), "sandbox proxy"))
    return listener.extra(SocketAttribute.local_port)


def _profile(paths: Paths, scratch: Path, proxy_port: int | None) -> str:
    """The last rule that matches decides, so the denials come last."""
    denied = (*paths.hidden, *paths.protected)
    parents = {it for path in denied for it in path.parents if within(it, paths.writable)}
    at_home = [it for it in (*paths.readable, scratch) if within(it, paths.homes)]
    rules = [
        _BASE,
        *_rules("allow file-read*", "subpath", (*paths.readable, scratch)),
        *_rules("deny file-read-data", "subpath", paths.homes),
        *_rules("allow file-read-data", "subpath", at_home),
        *_rules("allow file-write*", "subpath", (*paths.writable, scratch)),
        *_rules("deny file-read*", "subpath", paths.hidden),
        *_rules("deny file-write*", "subpath", denied),
        *_rules("deny file-write-unlink file-write-create", "literal", sorted(parents)),
    ]
    if proxy_port is not None:
        rules.append(f'(allow network-outbound (remote tcp "localhost:{proxy_port}"))')
    return "\n".join(rules)


def _rules(action: str, kind: str, paths: Iterable[Path]) -> list[str]:
    quoted = (str(it).replace("\\", "\\\\").replace('"', '\\"') for it in paths)
    return [f'({action} ({kind} "{it}"))' for it in quoted]
