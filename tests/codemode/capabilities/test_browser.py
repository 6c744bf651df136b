"""In real Chromium. The stub resolver keeps all of its requests on this test's own servers."""

import shutil
import socket
import threading

import pytest

from lite_agent import ToolError
from lite_agent.codemode.capabilities import browser_capability, chromium
from tests.codemode.capabilities.support import gated, resolver
from tests.components import missing

pytestmark = pytest.mark.slow

FORM = """<title>Form</title><form action=/done><input name=q></form>
<a href=/done target=_blank>Next</a><p id=out></p>
<button onclick="alert(1); out.innerText = 'Thé ' + (document.cookie = 'a=1')">Go</button>"""
SVG = b"<svg xmlns='http://www.w3.org/2000/svg'><text>tea</text></svg>"


@pytest.fixture
async def browser(site, tmp_path, request):
    if not shutil.which("chromium"):
        missing("chromium is not on PATH")
    it = browser_capability(
        tmp_path,
        allow_domains=["*.test", site.address],
        resolver=resolver,
        timeout=getattr(request, "param", 20),
    )
    yield it
    await it.aclose()


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_a_session_uses_a_page_of_its_own(browser, site, tmp_path):
    site.html("/", FORM)
    site.html("/done", "<title>Done</title><body><script>document.write(location.search)</script>")
    opened = await browser.call("open", url=site.url)
    assert opened == {"url": f"{site.url}/", "title": "Form", "status": 200}
    await browser.call("click", selector="text=Go")
    assert await browser.call("html", selector="#out") == '<p id="out">Thé a=1</p>'
    assert (await browser.call("type", selector="input", text="a&b", submit=True))[
        "title"
    ] == "Done"
    assert site.requests[-1][1]["Cookie"] == "a=1"

    assert "No page is open" in (await gated(browser, "text")).text
    await gated(browser, "open", url=site.url)
    assert (await gated(browser, "click", selector="a")).value["title"] == "Done"
    assert site.requests[-1][1]["Cookie"] is None
    assert (await gated(browser, "screenshot")).content[0].inline[0] == "image/png"

    assert await browser.call("text") == "?q=a%26b"
    assert await browser.call("screenshot", path="shots/a.png") == "shots/a.png"
    assert (tmp_path / "shots/a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ToolError, match=r"end with \.png"):
        await browser.call("screenshot", path="a.jpg")
    await browser.call("close")
    with pytest.raises(ToolError, match="No page is open"):
        await browser.call("text")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_page_reaches_no_private_address_and_no_file(browser, site, private, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        site.redirect("/away", private.url)
        site.html(
            "/",
            f"""<img src="{private.url}"><iframe src="http://{private.address}"></iframe><script>
            const peer = new RTCPeerConnection(
                {{iceServers: [{{urls: "stun:127.0.0.1:{udp.getsockname()[1]}"}}]}});
            peer.createDataChannel("a");
            peer.setLocalDescription();
            Promise.allSettled([
                fetch("http://{private.address}"),
                fetch("/away"),
                new Promise(end => new WebSocket("ws://{private.address}").onclose = end),
                new Promise(end => peer.onicecandidate = it => it.candidate || end()),
            ]).then(() => document.body.innerHTML = "<p id=end>tried</p>")</script>""",
        )
        await browser.call("open", url=site.url)
        assert await browser.call("text", selector="#end") == "tried"
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    site.html("/link", f"<a href={private.url}>In</a>")
    await browser.call("open", url=f"{site.url}/link")
    with pytest.raises(ToolError, match="private"):
        await browser.call("click", selector="a")
    site.redirect("/tls", private.url.replace("http", "https"))
    for url in (private.url, f"{site.url}/tls", f"{site.url}/away"):
        with pytest.raises(ToolError, match="private"):
            await browser.call("open", url=url)
    with pytest.raises(ToolError, match="no URL"):
        await browser.call("open", url=tmp_path.as_uri())
    assert private.requests == []


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_a_missing_chromium_is_named(site, tmp_path):
    browser = browser_capability(
        executable=tmp_path / "absent", allow_domains=[site.address], resolver=resolver
    )
    with pytest.raises(ToolError, match="Chromium did not start"):
        await browser.call("open", url=f"http://{site.address}")
    await browser.aclose()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("browser", [3], indirect=True)
async def test_a_page_that_hangs_is_replaced_and_keeps_its_cookies(browser, site, monkeypatch):
    monkeypatch.setattr(chromium, "_PROBE_SECONDS", 0.2)
    site.html(
        "/", "<button onclick='while (true);'>Go</button><script>document.cookie='a=1'</script>"
    )
    await browser.call("open", url=site.url)
    with pytest.raises(ToolError, match="stopped answering"):
        await browser.call("click", selector="button")
    assert (await browser.call("open", url=site.url))["status"] == 200
    assert site.requests[-1][1]["Cookie"] == "a=1"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_action_tells_where_it_led(browser, site, monkeypatch):
    monkeypatch.setattr("lite_agent.codemode.capabilities.navigation._MAX_LOAD_SECONDS", 0.1)
    done = threading.Event()
    site.pages["/stalls"] = lambda handler: done.wait(30)
    site.pages["/zip"] = 200, {"Content-Type": "application/zip"}, b"PK"
    site.pages["/xml"] = 200, {"Content-Type": "image/svg+xml"}, SVG
    site.html("/", "<script>location = '/shop'</script>")
    site.html(
        "/shop",
        """<title>Shop</title><img src=/stalls><p hidden>Buy</p><a href=/zip>Zip</a>
        <select id=size><option>Small<option value=l>Large</select>
        <button onclick="document.title = size.value">Buy</button>""",
    )
    assert (await browser.call("open", url=f"{site.url}/absent"))["status"] == 404
    opened = await browser.call("open", url=site.url)
    assert opened == {"url": f"{site.url}/shop", "title": "Shop", "status": 200}
    await browser.call("type", selector="select", text="Large")
    assert (await browser.call("click", selector="text=Buy"))["title"] == "l"
    done.set()
    with pytest.raises(ToolError, match="is a download"):
        await browser.call("click", selector="a")
    await browser.call("open", url=f"{site.url}/xml")
    assert await browser.call("text") == "tea"
