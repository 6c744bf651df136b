import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import anyio
import pytest

from lite_agent import Image, ToolError
from lite_agent.codemode import CodeMode
from lite_agent.codemode.capabilities import browser_capability, file_capability, shell_capability
from lite_agent.sdk.shell import Shell
from lite_agent.strategies import NoSandbox, bash_command, file_path
from tests.codemode.running import run
from tests.components import missing
from tests.integrations.e2b.running import agent_with, code_in, until

TOUR = r"""
async def show(call):
    try:
        print(repr(await call))
    except ToolError as error:
        print("error:", error)
await show(file.write("a/é 'b'.txt", "one\r\ntwo\n"))
await show(file.write("big", "é" * 600_000))
print(len(await file.read("big")))
await show(file.delete("big"))
await show(file.edit("a/é 'b'.txt", "two", "2"))
await show(file.read("a/é 'b'.txt", offset=2))
await show(file.read("absent"))
await show(file.write(".git/hooks/x", ""))
await show(shell.exec("echo two > 0.key; echo two > z; cat a/*; echo no >&2; exit 3"))
await show(shell.exec("kill -9 $$"))
await show(shell.exec("sleep 9", timeout=0.1))
await show(shell.exec("rm z"))
print((await shell.exec("seq 100000"))["omitted"])
await show(file.read("0.key"))
await show(file.exists("0.key"))
await show(file.glob("**/*"))
await show(file.grep("two", limit=1))
await show(file.grep("("))
print([(it["path"], it["kind"]) for it in await file.ls()], (await file.stat("z"))["size"])
print(await asyncio.gather(file.exists("z"), file.exists("y"), file.read("z")))
"""
RULES = [file_path("*.key", "deny"), bash_command("rm *", "deny")]


def test_the_model_and_the_gate_see_the_local_functions(E2B, service, tmp_path):
    if not find_spec("playwright"):
        missing("the browser extra is not installed")
    cloud, shell = E2B(), Shell(tmp_path, NoSandbox())
    local = [file_capability(tmp_path), shell_capability(shell), browser_capability(tmp_path)]
    remote = [cloud.file(), cloud.shell(), cloud.browser()]
    assert CodeMode(remote).description == CodeMode(local).description
    here, there = (
        [(tool.name, tool.traits) for it in side for tool in it.functions.values()]
        for side in (local, remote)
    )
    assert here == there


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_results_and_rules_are_the_local_ones_and_a_loss_is_told(E2B, service, tmp_path):
    local = [file_capability(tmp_path), shell_capability(Shell(tmp_path, NoSandbox()))]
    async with agent_with(CodeMode(local), rules=RULES) as agent:
        expected = await run(agent, TOUR)
    assert "[{'path': 'z', 'line': 1" in expected and expected.endswith("[True, False, 'two\\n']")

    cloud = E2B()
    async with agent_with(CodeMode([cloud.file(), cloud.shell()]), rules=RULES) as agent:
        assert await run(agent, TOUR) == expected
        assert "with no ~" in await run(agent, "await file.read('~/workspace/z')")
        (machine,) = service.running

        async with agent.run("await shell.exec('touch up; sleep 61')", session_id="s") as long:
            await until((machine.workspace / "up").exists)
            long.abort()
            await long.result()
        wait = "while grep -qs ^sleep /proc/*/comm; do :; done"
        told = await run(agent, f"(await shell.exec({wait!r}, 10))['timed_out']")
        assert told.endswith("False")

        async def unplug():
            await until((machine.workspace / "again").exists)
            machine.kill()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(unplug)
            told = await run(agent, "await shell.exec('touch again; sleep 60')")
        assert "may or may not have taken effect: the sandbox expired or was lost" in told
        assert "This is a new one. The call was not made" in await run(agent, "await file.ls()")
    assert service.running == []


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_browser_runs_in_the_sandbox_of_the_program(E2B, service, tmp_path):
    if not (find_spec("playwright") and shutil.which("chromium")):
        missing("Playwright or Chromium is not installed")
    (tmp_path / "index.html").write_text("<title>Shop</title><p onclick='innerText=2'>1</p>")
    pages = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), pages) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        cloud, address = E2B(), f"127.0.0.1:{site.server_port}"
        code = f"""
print((await browser.open("http://{address}/"))["title"])
await browser.click("p")
print(await browser.text("p"), open(await browser.screenshot("s.png"), "rb").read(4))
await browser.screenshot()
"""
        async with agent_with(code_in(cloud, [cloud.browser(allow_domains=[address])])) as agent:
            result = await agent.send(code)
        site.shutdown()
    assert result.text == "Shop\n2 b'\\x89PNG'\n[Files: s.png]"
    picture = result.messages[-2].parts[0].content[-1]
    assert isinstance(picture, Image) and picture.url.startswith("data:image/png;base64,iVBOR")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_template_without_the_packages_is_named(E2B, service):
    files = E2B("bare").file()
    with pytest.raises(ToolError, match=r"No module named.*lite-agent template build"):
        await files.call("ls")
    await files.aclose()
