"""A model with a window, and what the tests of compaction share."""

import json
from itertools import pairwise

from lite_agent import ProviderError, tool
from lite_agent.core import AssistantMessage, ModelResponse, Text, ToolCall, Usage
from lite_agent.testing import ScriptedServer
from tests.strategies.providers.validity import encoded


def is_summary_request(request):
    return "<history>" in request.messages[0].text


@tool
async def fetch(n: int, size: int = 400) -> str:
    """Fetch a record."""
    return f"record {n} ".ljust(size, "x")


def fetching(turns, **arguments):
    return [ToolCall("", "fetch", {"n": n, **arguments}) for n in range(turns)]


def as_reply(item, tokens, number):
    parts = [Text(item)] if isinstance(item, str) else [item]
    if isinstance(item, ToolCall):
        parts = [ToolCall(f"call_{number}", item.name, item.arguments)]
    return ModelResponse(AssistantMessage(tuple(parts)), usage=Usage(tokens, 5))


class Windowed:
    """Follows a script, writes summaries beside it, and refuses what is over its window."""

    def __init__(self, script, window=2000, *, model="small", bytes_a_token=4, complaint=None):
        self.script, self.window, self.model = iter(script), window, model
        self.bytes_a_token = bytes_a_token
        self.complaint = complaint or "prompt is too long: {tokens} tokens > {window} maximum"
        self.summary = "SUMMARY"
        self.requests, self.refused, self.summaries = [], [], []

    def tokens(self, request):
        return len(encoded("openai-chat", request)) // self.bytes_a_token

    async def complete(self, request, sink, /):
        tokens = self.tokens(request)
        if tokens > self.window:
            self.refused.append(request)
            words = self.complaint.format(tokens=tokens, window=self.window)
            raise ProviderError(words, "context_overflow")
        summing_up = is_summary_request(request)
        (self.summaries if summing_up else self.requests).append(request)
        item = self.summary if summing_up else next(self.script)
        item = item(request) if callable(item) else item
        if isinstance(item, Exception):
            raise item
        return as_reply(item, tokens, len(self.requests))


class WindowedServer(ScriptedServer):
    """The same on a socket, in any wire format. A token is 3 bytes of the body."""

    def __init__(self, script, window):
        super().__init__([self.answer])
        self.items, self.window = iter(script), window
        self.sent, self.overflows = [], 0

    def answer(self, request):
        self.script.append(self.answer)
        self.requests.clear()
        text = json.dumps(request.body, separators=(",", ":"))
        tokens = len(text) // 3
        if tokens > self.window:
            self.overflows += 1
            return ProviderError(
                f"This model's maximum context length is {self.window} tokens. However, your "
                f"messages resulted in {tokens} tokens.",
                "context_overflow",
            )
        assert text.count('"cache_control"') <= 4
        self.sent.append(text.replace(',"cache_control":{"type":"ephemeral"}', ""))
        summing_up = "<history>" in text
        return as_reply("SUMMARY" if summing_up else next(self.items), tokens, len(self.sent))


def extending(bodies):
    """For each body but the first, whether it begins with the one before, less its `]}`."""
    return [later.startswith(earlier[:-2]) for earlier, later in pairwise(bodies)]
