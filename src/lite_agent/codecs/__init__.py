"""How tools and calls are put to a model, and how its calls are read."""

from importlib import import_module
from typing import TYPE_CHECKING

from lite_agent.codecs.native import NativeCodec

_MODULES = {"JSONCodec": "json", "ReActCodec": "react", "TaggedCodec": "tagged"}

if TYPE_CHECKING:
    from lite_agent.codecs.json import JSONCodec
    from lite_agent.codecs.react import ReActCodec
    from lite_agent.codecs.tagged import TaggedCodec
else:

    def __getattr__(name: str) -> object:
        # Most agents use the vendor's tool calling, so the others are imported on first use.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = ["JSONCodec", "NativeCodec", "ReActCodec", "TaggedCodec"]
