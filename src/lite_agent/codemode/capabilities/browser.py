"""`browser`: a page in headless Chromium, one for each session and subagent."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lite_agent.codemode.capabilities.chromium import Chromium, Launch
from lite_agent.codemode.capabilities.fetching import Guard, web_url
from lite_agent.codemode.capabilities.parts import (
    Workspace,
    as_files,
    require_extra,
    rooted,
    session_of,
)
from lite_agent.codemode.capability import Capability
from lite_agent.core import ConfigError, Image, Security, ToolContext, ToolError
from lite_agent.sdk.files import Files
from lite_agent.sdk.files.reading import MAX_IMAGE
from lite_agent.strategies.function_tool import tool
from lite_agent.strategies.sandboxes.proxy import Resolver

if TYPE_CHECKING:
    from playwright.async_api import Page

MAX_CHARACTERS = 4_000_000

_ACTS = Security(network="any", filesystem="none", effects="external")
_LOOKS = Security(network="none", filesystem="none", effects="none")
_SAVES = Security(network="none", filesystem="workspace", effects="workspace")
# A link that asks for a new tab opens in the one page that there is.
_SAME_TAB = "it => it.closest('a, form')?.setAttribute('target', '_self')"


@dataclass(frozen=True, slots=True)
class Location:
    """Where the page is now."""

    url: str
    title: str


@dataclass(frozen=True, slots=True)
class Opened(Location):
    """Where the page is now, and the HTTP status that it came with."""

    status: int | None


def browser_capability(
    workspace: Workspace | None = None,
    *,
    allow_domains: Iterable[str] = ("*",),
    deny_domains: Iterable[str] = (),
    executable: str | os.PathLike[str] | None = None,
    timeout: float = 20,
    max_pages: int = 16,
    chromium_sandbox: bool | None = None,
    resolver: Resolver | None = None,
) -> Capability:
    """A real browser. Screenshots can be saved in `workspace`; domains are as for the web.

    `chromium_sandbox` is on by default, except for root, for whom Chromium has none.
    """
    require_extra("browser", "playwright")
    if not (timeout > 0 and max_pages > 0):
        raise ConfigError("timeout= and max_pages= must be over 0.")
    guard = Guard(allow_domains, deny_domains, resolver)
    sandbox = os.geteuid() != 0 if chromium_sandbox is None else chromium_sandbox
    program = None if executable is None else os.fspath(executable)
    chromium = Chromium(Launch(guard, program, timeout, max_pages, sandbox))
    files = None if workspace is None else as_files(workspace)
    it = _Functions(chromium, guard, files)
    screenshot = tool(
        it.screenshot, name="browser_screenshot", security=_SAVES if files else _LOOKS
    )
    return Capability(
        "browser",
        "One page in a real browser. A selector is CSS, or text=Sign in; the first match is used.",
        [
            tool(it.open, name="browser_open", security=_ACTS),
            tool(it.click, name="browser_click", security=_ACTS),
            tool(it.type, name="browser_type", security=_ACTS),
            tool(it.text, name="browser_text", idempotent=True, security=_LOOKS),
            tool(it.html, name="browser_html", idempotent=True, security=_LOOKS),
            rooted(screenshot, files),
            tool(it.close, name="browser_close", idempotent=True, security=_LOOKS),
        ],
        resources=[chromium],
    )


def _owner(ctx: ToolContext[Any]) -> tuple[str, str, str | None]:
    return session_of(ctx), ctx.session_id, ctx.agent_id


class _Functions:
    def __init__(self, chromium: Chromium, guard: Guard, files: Files | None) -> None:
        self._chromium, self._guard, self._files = chromium, guard, files

    async def open(self, ctx: ToolContext[Any], url: str) -> Opened:
        """Go to a URL."""
        target = web_url(url)
        await self._guard.addresses(target)  # for a plain refusal; the proxy is what enforces it

        async def action(page: Page) -> Opened:
            response = await page.goto(str(target))
            return Opened(page.url, await page.title(), response.status if response else None)

        opened = await self._chromium.use(_owner(ctx), action, create=True)
        if opened.status in (403, 502):  # which may be the proxy's answer to a redirect
            await self._guard.addresses(web_url(opened.url))
        return opened

    async def click(self, ctx: ToolContext[Any], selector: str) -> Location:
        """Click an element, and wait for any page that this loads."""

        async def action(page: Page) -> Location:
            element = page.locator(selector).first
            await element.evaluate(_SAME_TAB)
            await element.click()
            return await _location(page)

        return await self._chromium.use(_owner(ctx), action)

    async def type(
        self, ctx: ToolContext[Any], selector: str, text: str, submit: bool = False
    ) -> Location:
        """Replace a field's text. With submit, press Enter."""

        async def action(page: Page) -> Location:
            element = page.locator(selector).first
            await element.fill(text)
            if submit:
                await element.evaluate(_SAME_TAB)
                await element.press("Enter")
            return await _location(page)

        return await self._chromium.use(_owner(ctx), action)

    async def text(self, ctx: ToolContext[Any], selector: str = "body") -> str:
        """Get an element's visible text."""
        return await self._read(ctx, selector, "it.innerText ?? it.textContent")

    async def html(self, ctx: ToolContext[Any], selector: str = "html") -> str:
        """Get an element's HTML, as scripts have left it."""
        return await self._read(ctx, selector, "it.outerHTML")

    async def screenshot(
        self, ctx: ToolContext[Any], path: str | None = None, full_page: bool = False
    ) -> str | Image:
        """Take a PNG. With a path, save it there and give the path."""
        if path is not None and self._files is None:
            raise ToolError("This browser has no workspace to save in. Leave out the path.")
        png = await self._chromium.use(_owner(ctx), lambda it: it.screenshot(full_page=full_page))
        if path is not None and self._files:
            await self._files.operations.write(ctx, path, png)
            return path
        if len(png) > MAX_IMAGE:
            raise ToolError(f"The picture is over {MAX_IMAGE:,} bytes. Leave out full_page.")
        return Image.from_bytes(png, "image/png", "screenshot.png")

    async def close(self, ctx: ToolContext[Any]) -> None:
        """Close the page, and forget its cookies."""
        await self._chromium.release(_owner(ctx))

    async def _read(self, ctx: ToolContext[Any], selector: str, expression: str) -> str:
        script = f"it => ({expression}).slice(0, {MAX_CHARACTERS + 1})"
        text = await self._chromium.use(
            _owner(ctx), lambda page: page.locator(selector).first.evaluate(script)
        )
        if len(text) > MAX_CHARACTERS:
            raise ToolError(f"That is over {MAX_CHARACTERS:,} characters. Select a smaller part.")
        return str(text)


async def _location(page: Page) -> Location:
    await page.wait_for_load_state()
    return Location(page.url, await page.title())
