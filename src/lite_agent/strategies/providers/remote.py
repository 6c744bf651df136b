"""The providers that call a server: one class for each wire format."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import ClassVar

from lite_agent.core import (
    ConfigError,
    DeltaSink,
    History,
    ModelProvider,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    ProviderError,
)
from lite_agent.strategies.providers import measuring
from lite_agent.strategies.providers.clients import old_api_version
from lite_agent.strategies.providers.guard import check_model_call
from lite_agent.strategies.providers.hosted import HostedTool
from lite_agent.strategies.providers.services import ANTHROPIC, OPENAI, Service
from lite_agent.strategies.providers.transport import Transport
from lite_agent.strategies.providers.wire import (
    anthropic_request,
    chat_request,
    hosted_tools,
    responses_request,
)
from lite_agent.strategies.providers.wire.anthropic_reply import AnthropicParser
from lite_agent.strategies.providers.wire.chat_reply import ChatParser
from lite_agent.strategies.providers.wire.encoding import (
    JSON,
    REASONING_RESET,
    Body,
    Target,
    reasoning_start,
)
from lite_agent.strategies.providers.wire.failures import refuses_reasoning
from lite_agent.strategies.providers.wire.images import count_images, fit_images
from lite_agent.strategies.providers.wire.reading import Parser, ReplyReader
from lite_agent.strategies.providers.wire.responses_reply import ResponsesParser
from lite_agent.strategies.providers.wire.stops import StopFilter
from lite_agent.strategies.threads import run_in_thread


class _RemoteProvider:
    _service: Service
    _format: ClassVar[str]
    _path: ClassVar[str]
    _encode: Callable[[ModelRequest, Target, int], Body]
    _word_hosted: Callable[[HostedTool, Target], JSON]
    _beta = ""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: object = None,
        http_client: object = None,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise ConfigError(f"{type(self).__name__} needs a model's name, not {model!r}.")
        self._transport = Transport(self._service, base_url, api_key, client, http_client, timeout)
        # Behind a gateway, "vendor/model" names another vendor at the same address.
        vendor = model.rpartition("/")[0]
        origin = f"{self._format}:{self._transport.authority}/{vendor}".removesuffix("/")
        self._target = Target(model, self._transport.host, origin, old_api_version(client, model))
        self._window: int | None = None

    @property
    def model(self) -> str:
        """The model's name."""
        return self._target.model

    @property
    def base_url(self) -> str:
        """Where requests go, which decides whose prices apply."""
        return self._transport.url

    async def complete(self, request: ModelRequest, sink: DeltaSink, /) -> ModelResponse:
        """Stream the reply to `sink` and return it whole, or raise `ProviderError`."""
        await check_model_call(self.model, self._transport.url)
        request, adjustments = await self._with_fitted_images(request)
        if not request.settings.stop or self._takes_stop():
            return _adjusted(await self._complete(request, sink), adjustments)
        stops = StopFilter(request.settings.stop, sink)
        return _adjusted(stops.finish(await self._complete(request, stops)), adjustments)

    async def _with_fitted_images(
        self, request: ModelRequest
    ) -> tuple[ModelRequest, tuple[str, ...]]:
        if not isinstance(request.messages, History):
            request = replace(request, messages=History(request.messages))
        if not count_images(request.messages):
            return request, ()
        anthropic = self._format == "anthropic"
        fit = partial(fit_images, request.messages, self._target, anthropic=anthropic)
        messages, adjustments = await run_in_thread(fit)
        return replace(request, messages=messages), adjustments

    async def _complete(self, request: ModelRequest, sink: DeltaSink) -> ModelResponse:
        body = self._body(request)
        try:
            return await self._ask(body, sink)
        except ProviderError as error:
            if not refuses_reasoning(error):
                raise
            refused, body = body, self._body(request, reasoning=False)
            if body.data == refused.data:
                raise
        response = await self._ask(body, sink)
        if not response.message.parts:
            return response
        parts = (REASONING_RESET, *response.message.parts)
        return replace(response, message=replace(response.message, parts=parts))

    def check_hosted_tool(self, tool: HostedTool, /) -> None:
        """Raise `ConfigError` if this model is known to lack the tool, or one of its options."""
        self._word_hosted(tool, self._target)

    async def count_tokens(self, request: ModelRequest, /) -> int | None:
        """A request's input tokens, from Anthropic, OpenAI's Responses API or llama.cpp."""
        transport = self._transport
        request, _ = await self._with_fitted_images(request)
        return await measuring.count(transport, self._format, lambda: self._body(request).data)

    async def context_window(self) -> int | None:
        """The model's window, from Anthropic or llama.cpp. An answer is kept."""
        if self._window is None:
            self._window = await measuring.window(self._transport, self._format, self.model)
        return self._window

    async def aclose(self) -> None:
        """Close the connections, unless the client is the caller's. A later call opens new ones."""
        await self._transport.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model!r} at {self._transport.authority}>"

    def _body(self, request: ModelRequest, *, reasoning: bool = True) -> Body:
        messages = request.messages
        start = reasoning_start(messages, self._target.origin) if reasoning else len(messages)
        try:
            return self._encode(request, self._target, start)
        except (TypeError, ValueError, RecursionError) as error:
            raise ProviderError(f"The request cannot be written as JSON: {error}") from error

    async def _ask(self, body: Body, sink: DeltaSink) -> ModelResponse:
        reader = ReplyReader(lambda sink: self._parser(sink, body), sink)
        response = await self._transport.exchange(self._path, body.data, reader, self._beta)
        return _adjusted(response, body.adjustments)

    def _takes_stop(self) -> bool:
        """Whether the server stops at `settings.stop`. If not, the reply is cut here."""
        return True

    def _parser(self, sink: DeltaSink, body: Body) -> Parser:
        raise NotImplementedError


def _adjusted(response: ModelResponse, adjustments: tuple[str, ...]) -> ModelResponse:
    if not adjustments:
        return response
    return replace(response, adjustments=(*adjustments, *response.adjustments))


class AnthropicProvider(_RemoteProvider):
    """Calls Anthropic's Messages API, or a server that speaks it.

    The key is `api_key` or `ANTHROPIC_API_KEY`. `client` is an async client of the `anthropic`
    package, such as that for Bedrock or Vertex. `timeout` is the longest silence, in seconds.
    """

    _service = ANTHROPIC
    _format = "anthropic"
    _path = "/v1/messages"
    _encode = staticmethod(anthropic_request.encode)
    _word_hosted = staticmethod(hosted_tools.anthropic_tool)
    _refuses_edits = False

    def with_context_edits(self, tokens: int, /) -> ModelProvider:
        """This provider, with Anthropic asked to clear old tool results past `tokens`."""
        offered = self._transport.host == measuring.ANTHROPIC_HOST and not self._refuses_edits
        return _WithContextEdits(self, tokens) if offered else self

    def _parser(self, sink: DeltaSink, body: Body) -> Parser:
        return AnthropicParser(sink, self._target.origin, body.prefix)


class _WithContextEdits:
    """Asks for Anthropic's context editing. If that is refused, the provider goes on without."""

    def __init__(self, plain: AnthropicProvider, tokens: int) -> None:
        self.model, self.base_url = plain.model, plain.base_url
        self._plain = plain
        self._edit = {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": "input_tokens", "value": tokens},
            "clear_at_least": {"type": "input_tokens", "value": tokens // 10},
        }

    async def complete(self, request: ModelRequest, sink: DeltaSink, /) -> ModelResponse:
        is_wanted = request.tools and "context_management" not in request.settings.extra
        if is_wanted and not self._plain._refuses_edits:
            editing = copy(self._plain)
            editing._beta = "context-management-2025-06-27"
            edits = ModelSettings(extra={"context_management": {"edits": [self._edit]}})
            try:
                return await editing.complete(
                    replace(request, settings=request.settings | edits), sink
                )
            except ProviderError as error:
                words = ("context_management", "context-management", "context management")
                if error.kind != "bad_request" or not any(it in str(error).lower() for it in words):
                    raise
                self._plain._refuses_edits = True
        return await self._plain.complete(request, sink)


class OpenAIProvider(_RemoteProvider):
    """Calls Chat Completions, at OpenAI or at any compatible server.

    The key is `api_key`, or for OpenAI itself `OPENAI_API_KEY`. `client` is an async client of the
    `openai` package, such as that for Azure. `timeout` is the longest silence, in seconds.
    """

    _service = OPENAI
    _format = "openai-chat"
    _path = "/chat/completions"
    _encode = staticmethod(chat_request.encode)
    _word_hosted = staticmethod(hosted_tools.chat_tool)

    def _takes_stop(self) -> bool:
        return chat_request.takes_stop(self.model)

    def _parser(self, sink: DeltaSink, body: Body) -> Parser:
        return ChatParser(sink, self._target.origin)


class OpenAIResponsesProvider(_RemoteProvider):
    """Calls OpenAI's Responses API, and has it store nothing. See `OpenAIProvider` for options."""

    _service = OPENAI
    _format = "openai-responses"
    _path = "/responses"
    _encode = staticmethod(responses_request.encode)
    _word_hosted = staticmethod(hosted_tools.responses_tool)

    def _takes_stop(self) -> bool:
        return False

    def _parser(self, sink: DeltaSink, body: Body) -> Parser:
        return ResponsesParser(sink, self._target.origin)


class CompatibleProvider(OpenAIProvider):
    """Calls a Chat Completions server that has an address and a key variable of its own."""

    def __init__(
        self,
        service: Service,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: object = None,
    ) -> None:
        self._service = service
        super().__init__(model, base_url=base_url, api_key=api_key, client=client)
