import pytest

from lite_agent import Agent, ProviderError
from lite_agent.strategies import resolve_model
from lite_agent.strategies.loopback import takes_proxy
from lite_agent.testing import ScriptedServer


@pytest.mark.parametrize("prefix", ["anthropic", "openai-chat", "openai-responses", "ollama"])
@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost"])
async def test_a_model_on_loopback_is_reached_directly(proxy, prefix, host):
    with ScriptedServer(["Hello."]) as server:
        model = resolve_model(f"{prefix}:m", base_url=server.url.replace("127.0.0.1", host))
        async with Agent(model) as agent:
            assert (await agent.send("A secret.")).text == "Hello."
    assert proxy == []


@pytest.mark.parametrize("prefix", ["anthropic", "openai-chat"])
async def test_any_other_is_reached_through_the_proxy(proxy, prefix):
    async with Agent(resolve_model(f"{prefix}:m", base_url="http://model.test/v1")) as agent:
        with pytest.raises(ProviderError, match="The proxy got this"):
            await agent.send("Hi")
    assert proxy[0].startswith("http://model.test/v1/")


def test_each_spelling_of_this_machine_takes_no_proxy():
    own = ["127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "localhost.", "a.localhost"]
    others = ["localhost.test", "127.0.0.1.test", "localhost@a.test", "10.0.0.1"]
    assert [it for it in own + others if takes_proxy(f"http://{it}:8000/v1")] == others
