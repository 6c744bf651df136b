import pytest

from lite_agent import ModelSettings, ProviderError, tool
from lite_agent.codecs import ReActCodec
from lite_agent.core import AssistantMessage, ModelResponse, Security, Text, Usage
from lite_agent.local import LocalModel, diagnose
from lite_agent.middleware import ContextEngine, Fallback
from lite_agent.strategies import NoSandbox, Policy, SandboxSettings
from lite_agent.testing import FakeProvider
from tests.local.servers import NATIVE


def plain() -> None:
    """Declares nothing."""


def declaring(network, **traits):
    security = Security(network=network, filesystem="none", effects="none")
    return tool(plain, security=security, **traits)


WAYS_ROUND = [
    ("loopback", {"model": "anthropic:claude"}),
    ("loopback", {"model": FakeProvider([])}),
    ("loopback", {"named_models": True}),
    ("loopback", {"models": {"fast": "openai:gpt"}}),
    ("loopback", {"models": {"fast": LocalModel("vllm:m", base_url="http://192.0.2.1:9")}}),
    ("loopback", {"middleware": [Fallback(FakeProvider([]))]}),
    ("loopback", {"middleware": [ContextEngine(summariser=FakeProvider([]))]}),
    ("local-model", {"settings": ModelSettings(extra={"model": "other"})}),
    ("window", {"context": False}),
    ("sandbox", {"sandbox": False}),
    ("sandbox", {"sandbox": "degrade"}),
    ("sandbox", {"sandbox": NoSandbox()}),
    ("sandbox", {"sandbox": SandboxSettings(allow_domains=["example.test"])}),
    ("sandbox", {"sandbox": SandboxSettings(workdir="/")}),
    ("deny-by-default", {"permission": False}),
    ("deny-by-default", {"permission": Policy(default="allow")}),
    ("deny-by-default", {"tools": [declaring("none", internal=True)]}),
    ("tool-security", {"tools": [plain]}),
    ("tool-security", {"tools": [tool(plain)]}),
    ("tool-security", {"tools": [declaring("any")]}),
    ("storage", {"checkpointer": False}),
    ("storage", {"database": "postgresql://db.test/sessions"}),
    ("audit", {"audit_log": False}),
]


@pytest.mark.parametrize(("invariant", "options"), WAYS_ROUND)
async def test_no_option_switches_an_invariant_off(invariant, options, serve, refusal, dns):
    server = serve()
    assert [it.name for it in (await refusal(server, **options)).broken] == [invariant]
    assert (server.connections, dns.asked) == (0, [])


async def test_a_missing_sandbox_aborts_even_without_a_shell(serve, refusal, monkeypatch, work):
    monkeypatch.setenv("PATH", str(work))
    error = await refusal(serve(), shell=False)
    assert (error.invariant, "bubblewrap" in str(error)) == ("sandbox", True)


@pytest.mark.parametrize(
    ("kind", "tokenizer"),
    [("llama.cpp", "ok"), ("vllm", "ok"), ("ollama", "warning"), ("lm-studio", "warning")],
)
async def test_each_preset_tells_its_window_and_tokenizer(kind, tokenizer, serve, work):
    server = serve(kind=kind, window=20000)
    checks = {it.name: it for it in await diagnose(kind, base_url=server.url, workdir=work)}
    assert {it.status for it in checks.values()} <= {"ok", "warning"}
    assert checks["tokenizer"].status == tokenizer
    assert "has 20,000 tokens" in checks["window"].detail


async def test_the_codec_is_the_one_that_the_probe_found(serve, local):
    written = '<tool_call>{"name": "glob", "arguments": {"pattern": "*"}}</tool_call>'
    server = serve(written, "Nothing.", probe=["Hello.", written, "Hello."])
    async with await local(server) as agent:
        result = await agent.send("What is here?")
    assert [it.name for it in result.messages[1].calls] == ["glob"]
    assert "tools" not in server.requests[-1].body


@pytest.mark.slow
async def test_a_probe_that_cannot_tell_the_codec_needs_one_named(serve, local, refusal):
    unsure = ["Hello.", ProviderError("Out of memory.", "overloaded"), "Hello."]
    assert (await refusal(serve(probe=unsure))).invariant == "codec"
    async with await local(serve("Final Answer: Hi.", probe=unsure), codec=ReActCodec()) as agent:
        assert (await agent.send("Hi")).text == "Hi."


async def test_a_server_that_measures_nothing_is_refused(serve, refusal):
    unmeasured = ModelResponse(AssistantMessage((Text("Hello."),)), "stop", Usage())
    server = serve(kind="ollama", probe=[unmeasured, *NATIVE[1:]])
    assert (await refusal(server, "ollama:m")).invariant == "tokenizer"


@pytest.mark.slow
async def test_the_window_is_never_guessed_or_overstated(serve, local, refusal):
    assert (await refusal(serve(kind="openai"), "openai:m")).invariant == "window"
    assert (await refusal(serve(window=4096), window=8192)).invariant == "window"
    agent = await local(serve("Hi.", kind="openai"), "openai:m", window=9000)
    async with agent, agent.run("Hi") as run:
        events = [event async for event in run]
    assert [it.window for it in events if it.type == "context_status"] == [9000]
    told = [it.message.partition(":")[0] for it in events if it.type == "diagnostic"]
    assert {"tokenizer", "window"} <= set(told)


@pytest.mark.slow
async def test_tools_give_way_in_a_small_window(serve, local, refusal):
    async def names(window, **options):
        agent = await local(serve(kind="ollama", window=window), "ollama:m", **options)
        return {it.name for it in agent.tools}

    assert {"agent", "task_list", "grep"} <= await names(16384)
    files = {"read_file", "write_file", "edit_file", "delete_file", "glob", "grep"}
    assert await names(4096) == {"bash", *files, "ask_user"}
    assert "task_list" in await names(4096, tasks=True)
    assert "bash" not in await names(4096, disallowed_tools=iter(["bash"]))
    error = await refusal(serve(kind="ollama", window=2048), "ollama:m", allowed_tools=["*"])
    assert (error.invariant, "over half" in str(error)) == ("window", True)


@pytest.mark.parametrize("model", ["ollama:m", "openai:m"])
async def test_an_answer_to_a_prompt_that_ollama_cut_is_not_given(serve, local, model):
    cut = ModelResponse(AssistantMessage((Text("A guess."),)), usage=Usage(32768, 2))
    async with await local(serve(*[cut] * 9, kind="ollama"), model) as agent:
        with pytest.raises(ProviderError) as raised:
            await agent.send("Hi")
    assert raised.value.kind == "context_overflow"
