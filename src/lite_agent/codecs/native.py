"""The vendor's own tool calling."""

from __future__ import annotations

from lite_agent.core import CodecError, Decoder, Delta, DeltaSink, ModelRequest, ModelResponse


class NativeCodec:
    """Leaves tools and calls to the provider."""

    def encode(self, request: ModelRequest, /) -> ModelRequest:
        """The request, as it is."""
        return request

    def decoder(self, request: ModelRequest, sink: DeltaSink, /) -> Decoder:
        """A decoder that changes nothing."""
        return _Unchanged(sink)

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
