"""The rules that a real model can be tried on. They ask nothing of how well it answers."""

from __future__ import annotations

import anyio

from lite_agent.core import Message, ModelRequest, ModelResponse, ModelSettings
from lite_agent.testing.conformance.provider.bench import Call, ProviderHarness
from lite_agent.testing.conformance.provider.samples import answered, asking, tools

_BRIEF = ModelSettings(max_tokens=1024)
_COUNT = "Count from 1 to 200, with commas between the numbers."
_PARIS = "What is the weather in Paris? Use the tool."


async def text(bench: ProviderHarness) -> None:
    """A greeting gets some text."""
    response = bench.response(await bench.call(_hello()))
    if not response.message.text.strip():
        bench.case.fail("some text", repr(response))


async def deltas(bench: ProviderHarness) -> None:
    """The text's deltas add up."""
    call = await bench.call(_hello())
    whole = bench.response(call).message.text
    if not call.deltas:
        bench.case.not_offered("it sends no deltas")
    bench.case.equal(call.streamed("text_delta"), whole, "the text deltas, joined")


async def usage(bench: ProviderHarness) -> None:
    """Tokens are counted, and the parts are within their wholes."""
    used = bench.response(await bench.call(_hello())).usage
    if not used.total_tokens:
        bench.case.not_offered("no usage came, from the endpoint or from the provider")
    cached = used.cached_tokens + used.cache_write_tokens
    if not (used.input_tokens >= max(cached, 1) and used.output_tokens >= used.reasoning_tokens):
        bench.case.fail("input and output counts that include their parts", repr(used))


async def max_tokens(bench: ProviderHarness) -> None:
    """A reply that is cut short says so."""
    request = asking(_COUNT, tools=(), settings=ModelSettings(max_tokens=16))
    response = bench.response(await bench.call(request))
    if response.finish_reason == "stop" and 0 < response.usage.output_tokens < 16:
        bench.case.skip("the model ended before the limit")
    bench.case.equal(response.finish_reason, "max_tokens", "finish_reason")


async def calls(bench: ProviderHarness) -> None:
    """A call names the tool, and has its argument."""
    call = (await _called(bench)).message.calls[0]
    if call.name != "get_weather" or not (call.malformed or call.arguments):
        bench.case.fail("a call of get_weather, with arguments", repr(call))


async def results(bench: ProviderHarness) -> None:
    """The endpoint accepts its own reply, with any reasoning, and the results."""
    history = answered((await _called(bench)).message)
    bench.response(await bench.call(_with_tool(*history)))


async def concurrent(bench: ProviderHarness) -> None:
    """Each of several calls gets its own deltas."""
    made = [Call() for _ in range(3)]
    async with anyio.create_task_group() as tasks:
        for call in made:
            tasks.start_soon(bench.call, _hello(), call)
    for call in made:
        bench.expect_streamed(call, bench.response(call).message.text)


async def cancel(bench: ProviderHarness) -> None:
    """A cancel at the first delta gets through, and the next call works."""
    call = Call()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bench.call, asking(_COUNT, tools=(), settings=_BRIEF), call)
        await bench.until(lambda: call.deltas or call.ended)
        if call.ended:
            bench.response(call)
            bench.case.skip("the reply was over before it could be cancelled")
        tasks.cancel_scope.cancel()
    if call.ended:
        bench.case.fail("the cancellation goes through", str(call))
    await text(bench)


def _hello() -> ModelRequest:
    return asking("Say hello.", tools=(), settings=_BRIEF)


def _with_tool(*more: Message) -> ModelRequest:
    return asking(_PARIS, *more, tools=tools()[:1], settings=_BRIEF)


async def _called(bench: ProviderHarness) -> ModelResponse:
    response = bench.response(await bench.call(_with_tool()))
    if not response.message.calls:
        bench.case.not_offered("the model called no tool")
    return response
