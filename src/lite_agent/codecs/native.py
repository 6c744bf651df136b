"""The vendor's own tool calling."""

from __future__ import annotations

from lite_agent.core import CodecError, Decoder, Delta, DeltaSink, ModelRequest, ModelResponse


class NativeCodec:
    """Leaves tools and calls to the provider.

    With `rescue`, calls that the server left in the text are read too, as `TaggedCodec` reads them.
    """

    rescue = False

    def __init__(self, *, rescue: bool = False) -> None:
        self.rescue = rescue

    def encode(self, request: ModelRequest, /) -> ModelRequest:
        """The request, as it is."""
        return request

    def decoder(self, request: ModelRequest, sink: DeltaSink, /) -> Decoder:
        """A decoder that changes nothing, unless there may be calls to rescue."""
        if not self.rescue or not request.tools or request.settings.tool_choice == "none":
            return _Unchanged(sink)
        from lite_agent.codecs.decoding import TextDecoder
        from lite_agent.strategies.plaintext.reader import Reader

        return TextDecoder(lambda sink: Reader(sink, request.tools), sink)

    def repair(self, error: CodecError, failures: int, /) -> str | None:
        """Nothing to say: a malformed call gets an error result of its own."""
        return None


class _Unchanged:
    def __init__(self, sink: DeltaSink) -> None:
        self._sink = sink

    def feed(self, delta: Delta, /) -> None:
        self._sink(delta)

    def finish(self, response: ModelResponse, /) -> ModelResponse:
        return response
