"""What a layer keeps from the model is kept from compaction's own requests too."""

from dataclasses import replace

import pytest

from lite_agent.core import Text, ToolMessage
from lite_agent.middleware import ContextEngine
from tests.middleware.test_compaction import agent_on
from tests.windowed import Windowed, fetching


class Redact:
    """Knows results by their type, as it could not in a transcript."""

    replies = 0

    async def wrap_model_call(self, ctx, request, call_next):
        def clean(result):
            return replace(result, content=(Text(result.text.replace("record", "hidden")),))

        messages = [
            ToolMessage(tuple(map(clean, it.parts))) if isinstance(it, ToolMessage) else it
            for it in request.messages
        ]
        response = await call_next(replace(request, messages=messages))
        self.replies += 1
        return response


class Counting(Windowed):
    counted = ""

    async def count_tokens(self, request):
        self.counted += repr(list(request.messages))
        return self.tokens(request)


class Subclass(ContextEngine):
    async def wrap_model_call(self, ctx, request, call_next):
        return await super().wrap_model_call(ctx, request, call_next)


@pytest.mark.parametrize("kind", [ContextEngine, Subclass])
@pytest.mark.parametrize("order", [1, -1], ids=["outside", "inside"])
async def test_neither_a_summary_nor_a_count_has_what_a_layer_redacts(order, kind):
    model, layer = Counting([*fetching(40), "Done."], 3000), Redact()
    agent = agent_on(model, *[layer, kind(window=3000)][::order])
    await agent.send("Fetch them.", session_id="s")
    by_pressure = len(model.summaries)
    await agent.compact(session_id="s")
    assert 0 < by_pressure < len(model.summaries) and layer.replies == 41
    for sent in (model.counted, " ".join(it.messages[0].text for it in model.summaries)):
        assert "hidden 1 " in sent and "record 1" not in sent


async def test_turns_that_a_layer_refuses_are_stored_and_never_summarised():
    class RefusesOnce:
        refused = False

        async def wrap_model_call(self, ctx, request, call_next):
            if not request.tools and not self.refused:
                self.refused = True
                raise ValueError("Not these.")
            return await call_next(request)

    model = Windowed([*fetching(60), "Done."], 3000)
    await agent_on(model, RefusesOnce(), ContextEngine(window=3000)).send("Fetch them.")
    assert model.summaries and all("record 0 " not in it.messages[0].text for it in model.summaries)
    assert any("read_spilled(" in it.text for it in model.requests[-1].messages)
