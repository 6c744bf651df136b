import pytest

from lite_agent import ConfigError, Reasoning
from tests.support import of_type, scripted, watch


async def test_a_function_of_the_request_streams_reasoning_and_text():
    async def echo(request):
        return [Reasoning("let me see"), f"You said {request.messages[-1].text}"]

    result, events = await watch(scripted(echo), "hello  there ")
    assert "".join(it.text for it in of_type(events, "reasoning_delta")) == "let me see"
    assert "".join(it.text for it in of_type(events, "text_delta")) == result.text
    assert result.text == "You said hello  there "


async def test_a_spent_script_says_which_call_it_lacks():
    agent = scripted("one")
    await agent.send("a")
    with pytest.raises(ConfigError, match=r"spent.*call 2.*'b'"):
        await agent.send("b")
