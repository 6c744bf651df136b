import json

import pytest

from lite_agent import Agent, CodecError, ConfigError
from lite_agent.codecs import CodeCodec
from lite_agent.codemode import CodeMode
from lite_agent.core import AssistantMessage, ModelResponse, Text
from lite_agent.testing import FakeProvider
from tests.codemode.running import Heard


@pytest.fixture
def anyio_backend():
    return "asyncio"


def action(code="", response="", thinking=""):
    return json.dumps({"thinking": thinking, "code": code, "response": response})


def add(a: int, b: int) -> int:
    return a + b


async def talk(script, *, layers=(), output=str, **options):
    model, codec = FakeProvider(script), CodeCodec(**options)
    tools = [CodeMode([add])]
    async with Agent(model, tools=tools, codec=codec, middleware=layers, output=output) as agent:
        return await agent.send("Add."), model.requests


def outputs(result):
    return [it.text for it in result.messages if it.role == "tool"]


async def test_an_action_is_run_and_written_back_as_the_model_wrote_it():
    heard, first = Heard(), action("print(await add(2, 3))", thinking="Sum.")
    result, requests = await talk([first, action(response="5.")], layers=[heard])
    assert result.text == "5." and not requests[0].tools
    assert "add(a: int, b: int) -> int" in requests[0].system
    assert requests[0].settings.response_schema["required"] == ["thinking", "code", "response"]
    assert [it.text for it in requests[1].messages] == ["Add.", first, '{"output": "5"}']
    deltas = [it.text for it in heard.events if it.type in ("text_delta", "reasoning_delta")]
    assert deltas == ["Sum.", "5."]


@pytest.mark.parametrize(
    "reply",
    [
        "I will add.\n```python\nprint(5)\n```\nIt prints 6.\n```python\nprint(6)\n```",
        "```py\r\nprint({'code': 5}['code'])\r\n```",
        "<think>```python\nprint(4)\n```</think>```json\n" + action("print(5)") + "\n```",
        action("print(5)", response="It is 6.") + '\n{"output": "6"}',
        "{'thinking': 'x', 'code': 'print(5)',}",
        'I will run {"code": "print(5)"}',
        'It gave {"code": "E42"}, so again:\n```python\nprint(5)\n```',
    ],
)
async def test_the_first_program_of_a_reply_is_run(reply):
    result, _ = await talk([reply, "Done."], constrain=False)
    assert (outputs(result), result.text) == (["5"], "Done.")
    assert result.messages[1].text == ""


@pytest.mark.parametrize(
    "reply",
    [
        '{"code": 404}',
        "Type:\n```sh\nls\n```",
        'The shop said {"code": "E42", "message": "sold out"}, so I stopped.',
        'It replied `{"response": "ok"}`, and the order is placed.',
    ],
)
async def test_other_text_is_an_answer(reply):
    assert (await talk([reply]))[0].text == reply


@pytest.mark.parametrize("cut", ['{"thinking": "", "code": "print(5)', "```python\nprint(5)"])
async def test_half_a_program_is_never_run(cut):
    result, requests = await talk([cut, "Done."])
    assert outputs(result) == [] and "not accepted" in requests[1].messages[-1].text
    result, _ = await talk([ModelResponse(AssistantMessage((Text(cut),)), "max_tokens")])
    assert (outputs(result), result.stop_reason) == ([], "max_tokens")


async def test_an_answer_can_be_made_to_wait_for_a_successful_execution():
    guess = action(response="6?")
    script = [action("1 / 0"), guess, guess, guess, action("print(5)"), action(response="5.")]
    result, requests = await talk(script, require_execution=True)
    assert result.text == "5." and "no code of yours" in requests[2].messages[-1].text
    with pytest.raises(CodecError, match="without one successful execution"):
        await talk([guess] * 4, require_execution=True)


async def test_typed_output_is_the_response():
    result, requests = await talk([action(response="[5]")], output=list[int])
    assert result.output == [5] and '"type": "array"' in requests[0].system


async def test_a_tool_outside_code_mode_is_refused():
    with pytest.raises(ConfigError, match="in one CodeMode"):
        await Agent(FakeProvider(["Hi."]), tools=[add], codec=CodeCodec()).send("Hi.")
