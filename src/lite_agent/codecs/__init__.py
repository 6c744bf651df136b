"""How tools and calls are put to a model, and how its calls are read."""

from typing import TYPE_CHECKING

from lite_agent.lazy import on_first_use

if TYPE_CHECKING:
    from lite_agent.codecs.code import CodeCodec
    from lite_agent.codecs.json import JSONCodec
    from lite_agent.codecs.native import NativeCodec
    from lite_agent.codecs.react import ReActCodec
    from lite_agent.codecs.tagged import TaggedCodec
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "code": ["CodeCodec"],
            "json": ["JSONCodec"],
            "native": ["NativeCodec"],
            "react": ["ReActCodec"],
            "tagged": ["TaggedCodec"],
        },
    )

__all__ = ["CodeCodec", "JSONCodec", "NativeCodec", "ReActCodec", "TaggedCodec"]
