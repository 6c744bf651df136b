"""Following a browser's page to where an action leads it. All of it is on the browser's thread."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from playwright.async_api import Error, Frame, Page, Request
from playwright.async_api import TimeoutError as PageTimeout

from lite_agent.codemode.capabilities.chromium import Opened
from lite_agent.codemode.capabilities.fetching import Guard, web_url
from lite_agent.core import ToolError

_ABORTED = "net::ERR_ABORTED"
_MAX_HOPS = 10
_MAX_LOAD_SECONDS = 5


async def follow(
    page: Page, action: Callable[[], Awaitable[object]], guard: Guard, timeout: float
) -> Opened:
    """Act, and wait for the document that this leads to; or `ToolError` if there is none."""
    trail = _NavigationState(page)
    page.on("request", trail.asked)
    page.on("requestfailed", trail.failed)
    page.on("framenavigated", trail.shown)
    try:
        try:
            await action()
        except Error as error:
            if isinstance(error, PageTimeout) or trail.request is None:
                raise  # of any other, the trail knows more
        title = await trail.settle(min(timeout / 4, _MAX_LOAD_SECONDS))
    finally:
        page.remove_listener("request", trail.asked)
        page.remove_listener("requestfailed", trail.failed)
        page.remove_listener("framenavigated", trail.shown)
    if (request := trail.request) is None:
        return Opened(page.url, title, None)
    response = await request.response()
    status = response.status if response else None
    if status in (None, 403, 502):  # which may be the proxy's refusal
        await guard.addresses(web_url(request.url))
    if status and status >= 400 and request.failure:  # with no body, so Chromium shows its own
        return Opened(request.url, "", status)
    if request.failure == _ABORTED and status not in (None, 204, 205):
        raise ToolError(f"{request.url[:200]} is a download, and downloads are off.")
    if request.failure and request.failure != _ABORTED:
        raise ToolError(f"{request.url[:200]} cannot be opened: {request.failure}.")
    return Opened(page.url, title, status)


class _NavigationState:
    """The last document that a page asked for, and whether it still waits for it."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self.request: Request | None = None
        self._ended = asyncio.Event()
        self._ended.set()

    def asked(self, request: Request) -> None:
        with suppress(Error):  # a pop-up's first request has no frame
            if request.is_navigation_request() and request.frame == self._page.main_frame:
                self.request = request
                self._ended.clear()

    def failed(self, request: Request) -> None:
        # Any other failure ends with an error page, which would cut the next action short.
        if request == self.request and request.failure == _ABORTED:
            self._ended.set()

    def shown(self, frame: Frame) -> None:
        if frame == self._page.main_frame:
            self._ended.set()

    async def settle(self, patience: float) -> str:
        """The title, once redirects are over. Images and frames get only `patience` seconds."""
        title = ""
        for _ in range(_MAX_HOPS):
            await self._ended.wait()
            request = self.request
            if request and not request.failure:
                await self._page.wait_for_load_state("domcontentloaded")
                with suppress(PageTimeout):
                    await self._page.wait_for_load_state("load", timeout=patience * 1000)
            with suppress(Error):  # a new document cuts the script short
                title = str(await self._page.evaluate("document.title"))
            if request == self.request:
                break
        return title
