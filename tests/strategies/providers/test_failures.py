"""Every failure is a `ProviderError` of the right kind."""

import json
import socket
import time
from contextlib import aclosing
from email.utils import formatdate
from typing import get_args

import pytest

from lite_agent.core import ErrorKind, ProviderError
from lite_agent.testing.server_script import Fault, RawReply
from tests.strategies.providers.exchange import (
    CHAT,
    PROVIDERS,
    RESPONSES,
    ask,
    error_from,
    every_format,
    serving,
    stream,
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def refusal(status, message, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}}).encode()
    return RawReply(body, status, headers or {})


@every_format
@pytest.mark.parametrize("kind", get_args(ErrorKind))
async def test_each_kind_is_told_at_once_and_the_client_does_not_retry(format, kind):
    async with serving(format, ProviderError("No.", kind), "Unused.") as (provider, server):
        with pytest.raises(ProviderError) as caught:
            await ask(provider)
    assert (caught.value.kind, len(server.requests)) == (kind, 1)


@every_format
@pytest.mark.parametrize("kind", sorted({*get_args(ErrorKind)} - {"network"}))
async def test_an_error_after_some_text_keeps_its_kind(format, kind):
    assert (await error_from(format, Fault("Some text", ProviderError("No.", kind)))).kind == kind


OVERFLOWS = [
    "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens.",
    "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
    "Input is too long for requested model.",
    "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "Please reduce the length of the messages or completion.",
    "The number of tokens to keep from the initial prompt is greater than the context length",
    "Trying to keep the first 9000 tokens when context the overflows.",
    "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
    "Context size has been exceeded.",
    "prompt token count of 70000 exceeds the limit of 64000",
]


@pytest.mark.parametrize("message", OVERFLOWS)
async def test_overflow_in_any_words_and_under_any_status(message):
    script = [refusal(status, message) for status in (200, 400, 413, 500, 503)]
    script += [stream({"error": message}), RawReply(message.encode(), 400)]
    async with serving(CHAT, *script) as (provider, _):
        for _ in script:
            with pytest.raises(ProviderError) as caught:
                await ask(provider)
            assert (caught.value.kind, caught.value.retryable) == ("context_overflow", False)


TPM = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 31000."
WRAPPED = json.dumps({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})


@pytest.mark.parametrize(
    ("sent", "kind"),
    [
        (refusal(429, TPM), "context_overflow"),
        (refusal(413, TPM, code="rate_limit_exceeded"), "context_overflow"),
        (refusal(429, TPM.replace("Requested 31000", "Used 29000, Requested 2000")), "rate_limit"),
        (refusal(429, TPM.replace("on tokens", "on output tokens")), "bad_request"),
        (refusal(429, TPM.replace("30000", "0")), "quota"),
        (refusal(503, "The vision model is overloaded: failed to process image"), "overloaded"),
        (refusal(500, "Failed to load model"), "overloaded"),
        (refusal(500, "Failed to parse tool call arguments as JSON"), "overloaded"),
        (refusal(500, "The contents are not filtered", code="content_filter_error"), "overloaded"),
        (refusal(429, "Too many tokens, please wait before trying again."), "rate_limit"),
        (refusal(429, "You exceeded your current quota. Please retry in 21.5s."), "rate_limit"),
        (
            refusal(429, "Rate limit reached. Add a payment method at /account/billing"),
            "rate_limit",
        ),
        (refusal(400, "Your credit balance is too low to access the Anthropic API."), "quota"),
        (refusal(402, "Insufficient Balance"), "quota"),
        (refusal(403, "Forbidden"), "auth"),
        (RawReply(b'[{"error": {"code": 400, "message": "API key not valid."}}]', 400), "auth"),
        (refusal(400, "max_tokens is too large: 99999."), "bad_request"),
        (refusal(400, "Invalid 'tools[0].description': string too long."), "bad_request"),
        (RawReply(b'{"detail": [{"msg": "Field required"}]}', 422), "bad_request"),
        (refusal(408, "Timeout"), "network"),
        (refusal(500, "Oops", type="invalid_request_error"), "overloaded"),
        (RawReply(b"", 504), "overloaded"),
        (stream({"error": WRAPPED}), "overloaded"),
        (stream({"error": {"code": 429, "message": "Upstream"}}), "rate_limit"),
        (RawReply(b"event: error\ndata: Rate limit hit\n\n"), "rate_limit"),
        (RawReply(b'error: {"code": 400, "message": "No."}\n\ndata: [DONE]\n\n'), "bad_request"),
    ],
)
async def test_errors_that_look_alike_are_told_apart(sent, kind):
    assert (await error_from(CHAT, sent)).kind == kind


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (404, "No endpoints found that support image input"),
        (404, "No endpoints found matching your data policy"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
        (500, "Failed to load image or audio file"),
        (500, "this model is missing data required for image input"),
        (500, "image: unknown format"),
        (500, "cannot identify image file <_io.BytesIO object>"),
        (500, "Error: Jinja Exception: Conversation roles must alternate user/assistant"),
        (500, "Failed to parse messages: Unsupported content part type"),
        (501, "Qwen is not a multimodal model"),
        (502, "litellm.BadRequestError: no such field"),
    ],
)
async def test_a_refusal_of_the_form_is_not_retried_under_any_status(status, message):
    error = await error_from(CHAT, refusal(status, message, type="server_error"))
    assert (error.kind, error.retryable, error.content_policy) == ("bad_request", False, False)


@pytest.mark.parametrize(
    "sent",
    [
        refusal(400, "Output blocked by content filtering policy"),
        refusal(400, "The response was filtered.", code="content_filter"),
        refusal(400, "Invalid prompt: we've limited access to this content for safety reasons."),
        refusal(400, "Your prompt was flagged as potentially violating our usage policy."),
        refusal(400, "InternalError.Algo.DataInspectionFailed"),
        refusal(403, "a/b requires moderation on OpenAI. Your input was flagged for violence."),
        refusal(403, "Content violates usage guidelines."),
        stream({"error": {"code": "image_content_policy_violation", "message": "No."}}),
        stream({"error": {"code": "bio_policy", "message": "No."}}),
    ],
)
async def test_a_refusal_of_the_content_is_marked(sent):
    error = await error_from(CHAT, sent)
    assert (error.kind, error.retryable, error.content_policy) == ("bad_request", False, True)


@pytest.mark.parametrize(
    ("status", "told", "retryable"),
    [(409, "", True), (409, "false", False), (503, "false", False), (400, "true", True)],
)
async def test_what_the_official_clients_retry_is_retryable(status, told, retryable):
    error = await error_from(CHAT, refusal(status, "No.", {"x-should-retry": told}))
    assert error.retryable is retryable


async def test_a_failed_response_has_its_errors_kind():
    failed = {"error": {"code": "rate_limit_exceeded", "message": "Slow down."}}
    error = await error_from(RESPONSES, stream({"type": "response.failed", "response": failed}))
    assert (error.kind, "Slow down." in str(error)) == ("rate_limit", True)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "2"}, 2),
        ({"Retry-After": "3600"}, 3600),
        ({"Retry-After": "2", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"x-ms-retry-after-ms": "250"}, 0.25),
        ({"x-ratelimit-reset-tokens": "1m3s", "x-ratelimit-remaining-tokens": "0"}, 63),
        ({"x-ratelimit-reset-requests": "9h", "x-ratelimit-remaining-requests": "7"}, None),
        ({"Retry-After": "2", "x-ratelimit-reset-tokens": "40s"}, 2),
        *[({"Retry-After": word}, None) for word in ("soon", "nan", "inf", "-1", "")],
    ],
)
async def test_retry_after(headers, seconds):
    assert (await error_from(CHAT, refusal(429, "Wait.", headers))).retry_after == seconds


@pytest.mark.parametrize(
    ("message", "fields", "seconds"),
    [
        ("Please try again in 9.5s.", {}, 9.5),
        ("Please try again in 250ms. Visit us.", {}, 0.25),
        ("Please try again in 1m2.5s.", {}, 62.5),
        ("Please retry after 2 minutes.", {}, 120),
        ("Please wait 7 seconds before retrying.", {}, 7),
        ("Try again in 3 different ways.", {}, None),
        ("Slow down.", {"details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "21s"}]}, 21),
        ("Slow down.", {"metadata": {"retry_after_seconds": 4}}, 4),
        ("Slow down.", {"metadata": {"raw": '{"retry_after_ms": 500}'}}, 0.5),
    ],
)
async def test_a_wait_that_the_body_asks_for(message, fields, seconds):
    for sent in refusal(429, message, **fields), stream({"error": {"message": message, **fields}}):
        assert (await error_from(CHAT, sent)).retry_after == seconds


async def test_a_wait_until_a_limit_starts_anew():
    then = time.time() + 1000
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(then))
    for sent in (
        refusal(429, "No.", {"anthropic-ratelimit-tokens-reset": stamp}),
        refusal(429, "No.", {"x-ratelimit-reset": str(int(then))}),
        refusal(429, "No.", metadata={"headers": {"X-RateLimit-Reset": str(int(then * 1000))}}),
    ):
        assert 900 < (await error_from(CHAT, sent)).retry_after <= 1000


@every_format
async def test_retry_after_as_a_date(format):
    headers = {"Retry-After": formatdate(time.time() + 1000, usegmt=True)}
    assert 900 < (await error_from(format, refusal(429, "Wait.", headers))).retry_after <= 1000


@every_format
@pytest.mark.parametrize("status", [200, 502])
async def test_a_proxys_page_shows_its_status_and_its_start(format, status):
    page = b"\n<html>\x1b[2J<title>Sign in</title>\ndata: {\n\n" + b"x" * 9000
    error = await error_from(format, RawReply(page, status, {"content-type": "text/html"}))
    assert error.status == status
    assert f"status {status}" in str(error)
    assert "<title>Sign in</title>" in str(error)
    assert len(str(error)) < 500
    assert str(error).isprintable()


@every_format
async def test_json_that_is_no_reply_is_an_error(format):
    assert '{"ok": true}' in str(await error_from(format, RawReply(b'{"ok": true}')))


@every_format
async def test_a_refused_connection_names_the_address(format):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        async with aclosing(PROVIDERS[format]("m", base_url=f"http://{address}")) as provider:
            with pytest.raises(ProviderError, match=address) as caught:
                await ask(provider)
    assert (caught.value.kind, caught.value.retryable) == ("network", True)


async def test_of_the_codes_of_a_failed_response_only_the_passing_ones_are_retried():
    from openai.types.responses import ResponseError

    codes = get_args(ResponseError.model_fields["code"].annotation)
    failed = [{"error": {"code": code, "message": "No."}} for code in codes]
    script = [stream({"type": "response.failed", "response": it}) for it in failed]
    retried = set()
    async with serving(RESPONSES, *script) as (provider, _):
        for code in codes:
            with pytest.raises(ProviderError) as caught:
                await ask(provider)
            if caught.value.retryable:
                retried.add(code)
    assert retried == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}
