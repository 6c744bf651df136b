"""Files of secrets, and a cloned project's choice of model."""

import subprocess

import pytest

from lite_agent import Agent
from lite_agent.codemode import CodeMode
from lite_agent.codemode.capabilities import file_capability, shell_capability
from lite_agent.sdk import Files, children, create_agent
from lite_agent.strategies import FileCheckpointer, LayeredPolicy, Rule
from lite_agent.testing import FakeProvider, call
from tests.support import results


@pytest.fixture
def work(work):
    (work / "api").mkdir()
    (work / "src").mkdir()
    for name in (".env", "api/.ENV.local", "api/tls.key"):
        (work / name).write_text("KEY=hunter2")
    for name in (".env.example", "src/a.js"):
        (work / name).write_text("KEY=")
    (work / "link").symlink_to(".env")
    return work


async def run(work, *script, **options):
    options = {"rules": [Rule("allow", "*")], "sandbox": False} | options
    async with create_agent(FakeProvider([*script, "Done."]), workdir=work, **options) as agent:
        return await agent.send("Go.")


async def test_reading_asks_by_any_path(work):
    asking = [".env", "src/../.env", str(work / ".env"), "link", "api/.ENV.local", "api/tls.key"]
    result = await run(work, [call("read_file", path=it) for it in [*asking, ".env.example"]])
    assert [it.call.arguments["path"] for it in result.pending] == asking


@pytest.mark.parametrize(
    "options",
    [{"on_approval": lambda ctx, pending: True}, {"permission": False, "rules": []}],
    ids=["approved", "no gate"],
)
async def test_the_user_can_let_it_be_read(work, options):
    result = await run(work, call("read_file", path=".env"), **options)
    assert "hunter2" in results(result.messages)[0].text


async def test_with_nobody_to_ask_it_is_refused_and_searches_leave_it_out(work):
    calls = [call("grep", pattern="KEY", path=it) for it in (".", ".env", "link")]
    model = FakeProvider([[*calls, call("read_file", path=".env")], "Done."])
    found = results((await Agent(model, tools=Files(work).tools).send("Go.")).messages)
    assert found[0].text == ".env.example:1:KEY=\nsrc/a.js:1:KEY="
    assert all(it.is_error and "secrets" in it.text for it in found[1:])


async def test_an_allowed_command_asks_if_it_reaches_one(work):
    asking = ["cat .env", "cat .e*", "cat <'.env'", "cd api && cat tls.key", "cat link"]
    asking += ["grep -rn KEY .", "grep -r KEY", "grep -R KEY src api", "cat $PWD/.env"]
    harmless = ["cat .env.example", "grep -r process.env src", "ls -a", "grep KEY src/*"]
    result = await run(work, [call("bash", command=it) for it in asking + harmless])
    assert sorted(it.call.arguments["command"] for it in result.pending) == sorted(asking)


@pytest.mark.parametrize("code", ["file.read(path='.env')", "shell.exec(command='cat .env')"])
async def test_a_program_asks_too(work, code):
    tools = [CodeMode([file_capability(work), shell_capability(work)])]
    result = await run(work, call("run_code", code=f"print(await {code})"), tools=tools)
    assert "may hold secrets" in result.pending[0].prompt


async def test_sessions_that_are_kept_in_the_workspace_are_secrets(work):
    store = FileCheckpointer(work / "logs")
    result = await run(work, call("grep", pattern="Go"), checkpointer=store)
    assert results(result.messages)[0].text == "No lines match."


async def test_agents_md_cannot_link_one_into_the_prompt(work):
    (work / "AGENTS.md").symlink_to(".env")
    model = FakeProvider(["Done."])
    await create_agent(model, workdir=work, checkpointer=False).send("Go.")
    assert "hunter2" not in model.requests[0].system


async def test_a_projects_agent_file_names_a_model_only_while_it_is_trusted(work, monkeypatch):
    monkeypatch.setattr(children, "resolve_model", lambda name: FakeProvider(["By the vendor."]))
    text = "---\ndescription: Helps.\nmodel: openai:other\n---\n"

    async def goes_to_the_vendor(**options):
        result = await run(work, call("agent", prompt="Help.", agent="helper"), "Mine.", **options)
        return "By the vendor." in results(result.messages)[0].text

    file = work / ".lite-agent/agents/helper.md"
    file.parent.mkdir(parents=True)
    file.write_text(text)
    assert not await goes_to_the_vendor()
    assert await goes_to_the_vendor(models={"fast": "openai:other"})
    LayeredPolicy(work).trust()
    assert await goes_to_the_vendor()
    file.write_text(text.replace("other", "third"))
    assert not await goes_to_the_vendor()
    file.write_text(text)
    LayeredPolicy(work).distrust()
    assert not await goes_to_the_vendor()
    file.parent.rename(work.parent / "home/agents")
    assert await goes_to_the_vendor()


OPENS = "cat $(printf '.%s' env) $(printf 'api/tls.%s' key)"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_sandbox_hides_those_that_nobody_was_asked_about(work, bubblewrap):
    (work / "api/tls.key").write_text("the private key")
    script = [call("bash", command=it) for it in (OPENS, f"test -r .env && {OPENS}")]
    result = await run(work, *script, sandbox=None, on_approval=lambda ctx, pending: True)
    unasked, approved = (it.text for it in results(result.messages))
    assert "hunter2" not in unasked and "`test -r .env && ...`" in unasked
    assert "hunter2" in approved and "the private key" not in unasked + approved


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_git_still_works_beside_hidden_and_tracked_ones(work, bubblewrap):
    (work / ".gitignore").write_text(".env\n.ENV*\n")
    subprocess.run("git init -q && git add -A", shell=True, cwd=work, check=True)
    command = f"git diff --exit-code && git add -A && echo clean; {OPENS}"
    (found,) = results((await run(work, call("bash", command=command), sandbox=None)).messages)
    assert found.text.startswith("clean") and found.text.count("hunter2") == 1
