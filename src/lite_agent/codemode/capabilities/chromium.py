"""One Chromium, with a page for each owner, behind a proxy that checks every connection.

Playwright needs asyncio, so it lives on a thread of its own, and callers on any loop send it work.
"""

from __future__ import annotations

import asyncio
import os
import shutil
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anyio
from anyio.abc import SocketAttribute, SocketListener

from lite_agent.codemode.capabilities.fetching import Guard
from lite_agent.core import ToolError
from lite_agent.strategies.owned_task import OwnedTask
from lite_agent.strategies.sandboxes.proxy import Proxy
from lite_agent.strategies.threads import run_in_thread

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Page

T = TypeVar("T")

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Each of these closes a way around the proxy.
_FLAGS = (
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_KEPT = ("PATH", "HOME", "TMPDIR", "LANG", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")
_PROBE_SECONDS = 2
_NO_PAGE = "No page is open: it was closed, or was lost in a restart. Call open first."


@dataclass(frozen=True, slots=True)
class Location:
    """Where the page is now."""

    url: str
    title: str


@dataclass(frozen=True, slots=True)
class Opened(Location):
    """Where the page is now, and the HTTP status that it came with."""

    status: int | None


@dataclass(frozen=True, slots=True)
class Launch:
    """How Chromium is run."""

    guard: Guard
    executable: str | None
    timeout: float
    max_pages: int
    sandbox: bool


class Chromium:
    """Starts on first use, and again after `aclose` or a crash."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, _Pages] | None = None

    async def use(
        self, owner: Hashable, action: Callable[[Page], Awaitable[T]], *, create: bool = False
    ) -> T:
        """Do something with an owner's page, after what was asked before."""
        loop, pages = self._started()
        return await _run_on_loop(loop, pages.use(owner, action, create))

    async def release(self, owner: Hashable) -> None:
        """Close an owner's page, with its cookies."""
        if running := self._running:
            await _run_on_loop(running[0], running[1].release(owner))

    async def aclose(self) -> None:
        """End the browser and its thread."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            loop, pages = running
            try:
                with anyio.CancelScope(shield=True):
                    await _run_on_loop(loop, pages.aclose())
            finally:
                loop.call_soon_threadsafe(loop.stop)

    def _started(self) -> tuple[asyncio.AbstractEventLoop, _Pages]:
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(loop,), name="browser", daemon=True).start()
                self._running = loop, _Pages(self._launch)
            return self._running


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which cancels what is left
        runner.get_loop().run_forever()


async def _run_on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    # An empty context, or anyio would take the browser's loop for the caller's kind.
    future = Context().run(asyncio.run_coroutine_threadsafe, work, loop)
    try:
        return await run_in_thread(future.result)
    except CancelledError:
        raise ToolError("The browser was closed.") from None
    finally:
        future.cancel()


class _Tab:
    """An owner's cookies, and its one page. A page that is stuck is closed; the cookies stay."""

    def __init__(self, context: BrowserContext, timeout: float) -> None:
        self.context, self._timeout = context, timeout
        self._page: Page | None = None
        self._turn = asyncio.Lock()
        context.set_default_timeout(timeout * 1000)

    async def use(self, action: Callable[[Page], Awaitable[T]], create: bool) -> T:
        from playwright.async_api import Error

        async with self._turn:
            if self._page is None or self._page.is_closed():
                if not create:
                    raise ToolError(_NO_PAGE)
                self._page = await self.context.new_page()
                self._page.on("popup", _dismiss)
            try:
                async with asyncio.timeout(self._timeout + _PROBE_SECONDS):
                    return await action(self._page)
            except Error as error:
                problem = error.message[:600].strip()
            except ToolError as error:  # a page that is stuck has no elements to find either
                problem = str(error)
            except TimeoutError:
                problem = f"That took over {self._timeout:g} s."
            if not await _answers(self._page):
                await self._page.close()
                problem += "\nThe page stopped answering, and was closed."
            raise ToolError(problem)


class _Pages:
    """All that is on the browser's thread."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()
        self._browser: Browser | None = None
        self._tabs: OrderedDict[Hashable, _Tab] = OrderedDict()

    async def use(self, owner: Hashable, action: Callable[[Page], Awaitable[T]], create: bool) -> T:
        from playwright.async_api import Error

        try:
            # Shielded, since a cancel half-way would leave a browser with no owner.
            tab = await asyncio.shield(self._tab(owner, create))
            return await tab.use(action, create)
        except Error as error:
            raise ToolError(error.message[:600]) from error

    async def _tab(self, owner: Hashable, create: bool) -> _Tab:
        async with self._opening:
            if self._browser and not self._browser.is_connected():
                await self._stop()
            if tab := self._tabs.get(owner):
                self._tabs.move_to_end(owner)
                return tab
            if not create:
                raise ToolError(_NO_PAGE)
            self._browser = self._browser or await self._start()
            while len(self._tabs) >= self._launch.max_pages:
                await self.release(next(iter(self._tabs)))
            context = await self._browser.new_context(
                accept_downloads=False, service_workers="block"
            )
            self._tabs[owner] = tab = _Tab(context, self._launch.timeout)
            return tab

    async def _start(self) -> Browser:
        from playwright.async_api import Error, async_playwright

        launch = self._launch
        async with AsyncExitStack() as stack:
            listeners = await anyio.create_tcp_listener(local_host="127.0.0.1")
            listener = cast(
                SocketListener, (await stack.enter_async_context(listeners)).listeners[0]
            )
            proxy = Proxy(launch.guard.domains, launch.guard.resolver)
            stack.push_async_callback(OwnedTask(lambda: proxy.serve(listener), "proxy").aclose)
            playwright = await stack.enter_async_context(async_playwright())
            port = listener.extra(SocketAttribute.local_port)
            try:
                browser = await playwright.chromium.launch(
                    executable_path=launch.executable or _installed(),
                    args=_FLAGS,
                    proxy={"server": f"http://127.0.0.1:{port}", "bypass": "<-loopback>"},
                    env={name: os.environ[name] for name in _KEPT if name in os.environ},
                    chromium_sandbox=launch.sandbox,
                )
            except Error as error:
                raise ToolError(
                    "Chromium did not start. Install it, or name it with executable=. "
                    + error.message[:600]
                ) from error
            stack.push_async_callback(browser.close)
            self._stack = stack.pop_all()
        return browser

    async def release(self, owner: Hashable) -> None:
        from playwright.async_api import Error

        if tab := self._tabs.pop(owner, None):
            with suppress(Error):
                await tab.context.close()

    async def aclose(self) -> None:
        async with self._opening:
            await self._stop()

    async def _stop(self) -> None:
        self._browser = None
        self._tabs.clear()
        await self._stack.aclose()


def _installed() -> str | None:
    """None leaves it to Playwright, which may have a browser of its own."""
    return next(filter(None, map(shutil.which, _PROGRAMS)), None)


async def _answers(page: Page) -> bool:
    from playwright.async_api import Error

    try:
        await asyncio.wait_for(page.evaluate("1"), _PROBE_SECONDS)
    except TimeoutError:
        return False
    except Error as error:  # a navigation cuts a script short too, and is a sign of life
        return "crashed" not in error.message
    return True


async def _dismiss(popup: Page) -> None:
    from playwright.async_api import Error

    with suppress(Error):
        await popup.close()
