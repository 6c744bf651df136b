"""How tools and calls are put to a model, and how its calls are read."""

from lite_agent.codecs.native import NativeCodec

__all__ = ["NativeCodec"]
