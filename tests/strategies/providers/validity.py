"""Whether a request would be accepted in every wire format."""

import json
from dataclasses import replace

from lite_agent.core import AssistantMessage, History, ProviderError
from lite_agent.strategies.providers.wire import anthropic_request, chat_request, responses_request
from lite_agent.strategies.providers.wire.encoding import Target, reasoning_start
from lite_agent.testing.request_rules import check_request

ENCODERS = {
    "anthropic": anthropic_request.encode,
    "openai-chat": chat_request.encode,
    "openai-responses": responses_request.encode,
}


def encoded(format, request, *, model="model", host="example.test"):
    """The body for a vendor, which takes the replies of any `origin` in its format for its own."""
    request = replace(request, messages=History(request.messages))
    origins = [item.origin for item in request.messages if isinstance(item, AssistantMessage)]
    origin = next((origin for origin in reversed(origins) if origin.startswith(format)), format)
    start = reasoning_start(request.messages, origin)
    return ENCODERS[format](request, Target(model, host, origin), start).data


def accepted(format, request, **target):
    """The body as JSON data, after checking it as its vendor does."""
    body = encoded(format, request, **target)
    try:
        check_request(format, body)
    except ProviderError as error:
        raise AssertionError(f"{format} refuses the request: {error}\n{body[:4000]!r}") from None
    return json.loads(body)


def assert_valid_for_all(request):
    """Encode a `ModelRequest` for the three formats, and check each as its vendor does."""
    for format in ENCODERS:
        accepted(format, request)
