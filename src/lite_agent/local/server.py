"""From a model's name to a provider: the invariants that concern a server."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from lite_agent import codecs
from lite_agent.core import History, ModelRequest, ProviderError, ToolCallCodec, UserMessage
from lite_agent.local import loopback, presets
from lite_agent.local.checks import Findings, invariant_error
from lite_agent.local.presets import LocalModel
from lite_agent.local.provider import TOKENIZERS, PinnedProvider, native_page
from lite_agent.strategies.providers.probe.endpoint import Endpoint
from lite_agent.strategies.providers.probe.trials import EndpointReport, probe
from lite_agent.strategies.providers.probe.window import items

_CLOUD_TAG = re.compile(r":(.*-)?cloud$", re.IGNORECASE)
_PULL = "Use a model whose weights are here: `ollama pull` one without a cloud tag."


async def locate(wanted: LocalModel, found: Findings) -> str | None:
    """The pinned URL, if the address and the name are local ones. No request is sent."""
    with found.checking("loopback", loopback.FIX):
        url = presets.url_of(wanted)
        if _CLOUD_TAG.search(name := presets.name_of(wanted.model)):
            raise invariant_error(
                "local-model", f"{name!r} is one of Ollama's cloud models.", _PULL
            )
        url = await loopback.pinned(url)
        found.holds("loopback", f"Requests go to {url}, with no proxy and no redirect.")
        return url
    return None


async def connect(
    wanted: LocalModel, url: str, timeout: float, found: Findings
) -> PinnedProvider | None:
    """Probe the server at a pinned URL. None if it cannot serve."""
    kind = presets.kind_of(wanted.model)
    with found.checking("probe", presets.STARTS[kind]):
        endpoint = Endpoint(loopback.http_client(url), url, presets.key_of(wanted), timeout)
        try:
            report = await _probed(endpoint, wanted, found)
        except ProviderError as error:
            if error.status and 300 <= error.status < 400:
                detail = f"{url} answers with a redirect, and none is followed."
                raise invariant_error(
                    "loopback", detail, "Give the server's own base URL."
                ) from error
            if error.kind == "auth":
                fix = "Pass the server's key as api_key=, or in its preset's variable."
                raise invariant_error("probe", f"{url} wants another key: {error}", fix) from error
            raise
        if report.format != "openai-chat":
            detail = f"{url} speaks the {report.format} format, but not Chat Completions."
            raise invariant_error(
                "probe", detail, "Use a server that does, as all four presets do."
            )
        found.holds("probe", f"{report.model!r} answers at {url}.")
        provider = PinnedProvider(endpoint, report, _window(report, wanted.window, found))
        provider.is_ollama = "models" in await native_page(endpoint, "/api/ps")  # by any preset
        await _find_tokenizer(provider, found)
        return provider
    return None


async def _probed(endpoint: Endpoint, wanted: LocalModel, found: Findings) -> EndpointReport:
    name = presets.name_of(wanted.model) or await _only_model(endpoint)
    # Before the probe, whose prompts a cloud model would already send away. A copy of such a model
    # can have any name, and Ollama can stand behind any preset.
    shown = await native_page(endpoint, "/api/show", {"model": name})
    if shown.get("remote_host") or shown.get("remote_model") or _CLOUD_TAG.search(name):
        raise invariant_error("local-model", f"Ollama forwards {name!r} to another machine.", _PULL)
    if presets.kind_of(wanted.model) == "ollama" and (not shown or "error" in shown):
        raise invariant_error("local-model", f"Ollama does not say that it has {name!r}.", _PULL)
    report = await probe(
        endpoint.url,
        model=name,
        api_key=endpoint.api_key,
        client=endpoint.client,
        timeout=endpoint.timeout,
    )
    found.holds("local-model", f"The server names no remote host for {name!r}.")
    return report


async def _only_model(endpoint: Endpoint) -> str:
    listed = [it.get("id") for it in items(await endpoint.page(f"{endpoint.url}/models"), "data")]
    names = [it for it in listed if isinstance(it, str) and "embed" not in it.lower()]
    if len(names) != 1:
        detail = f"The server lists {', '.join(map(repr, names[:10])) or 'no chat model'}."
        raise invariant_error("probe", detail, 'Name the model, as in "ollama:MODEL".')
    return names[0]


def _window(report: EndpointReport, given: int | None, found: Findings) -> int | None:
    real, model = report.window, report.model
    if given is not None and (type(given) is not int or given < 1):
        found.fail("window", f"A window is a number of tokens, not {given!r}.", "Leave it out.")
    elif given and real and given > real:
        detail = f"{model!r} runs with {real:,} tokens, not {given:,}."
        found.fail("window", detail, "Leave the window out, or give the server a longer context.")
    elif real:
        source = report.notes["window"]
        found.holds("window", f"{model!r} has {real:,} tokens, by {source}.")
        return given or real
    elif given:
        found.warn("window", f"The server does not confirm the {given:,} tokens of {model!r}.")
        return given
    else:
        fix = "Pass the length that it was started with, as window= or LITE_AGENT_WINDOW."
        found.fail("window", f"The server does not tell the window of {model!r}.", fix)
    return None


async def _find_tokenizer(provider: PinnedProvider, found: Findings) -> None:
    sample = ModelRequest(messages=History([UserMessage.of("Say hello.")]))
    for name, tokenizer in TOKENIZERS.items():
        provider.tokenizer = tokenizer
        with suppress(ProviderError):
            if await provider.count_tokens(sample):
                found.holds("tokenizer", f"{name}'s tokenizer counts for {provider.model!r}.")
                return
    provider.tokenizer = None
    lacks = f"The server has no tokenizer for {provider.model!r}"
    if provider.report.usage:
        how = "sizes are estimated, and corrected by the usage that it reports"
        found.warn("tokenizer", f"{lacks}: {how}.")
    else:
        detail = f"{lacks}, and reports no usage: nothing measures a request."
        found.fail("tokenizer", detail, "Update the server, or use llama.cpp or vLLM.")


def choose_codec(
    reports: Sequence[EndpointReport], given: ToolCallCodec | None, found: Findings
) -> ToolCallCodec | None:
    """One codec for all the models. A prompt codec serves one that has native calls too."""
    chosen = next((it for it in reports if it.codec != "native"), reports[0])
    if given is not None:
        if isinstance(given, codecs.NativeCodec) and chosen.codec != "native":
            found.warn("codec", f"You chose NativeCodec, but {chosen.model!r} made no native call.")
        found.holds("codec", f"{type(given).__name__}, as you chose.")
        return given
    if unknown := next((it for it in reports if it.codec is None), None):
        why = unknown.notes.get("codec") or unknown.notes.get("tools")
        detail = f"The probe could not tell how {unknown.model!r} calls tools: {why}."
        found.fail("codec", detail, "Choose one, as codec= or LITE_AGENT_CODEC.")
        return None
    codec: ToolCallCodec
    match chosen.codec:
        case "tagged":
            codec = codecs.TaggedCodec()
        case "json":
            codec = codecs.JSONCodec(constrain=all(it.output_schemas for it in reports))
        case "react":
            codec = codecs.ReActCodec()
        case _:
            codec = codecs.NativeCodec()
    found.holds("codec", f"{type(codec).__name__}, by the probe of {chosen.model!r}.")
    return codec


def on_main_server(tier: LocalModel | str, main: LocalModel) -> LocalModel:
    """A tier that is only a name, of the main model's preset, is served where that is."""
    if isinstance(tier, LocalModel):
        return tier
    if presets.kind_of(tier) == presets.kind_of(main.model):
        return replace(main, model=tier)
    return LocalModel(tier)
