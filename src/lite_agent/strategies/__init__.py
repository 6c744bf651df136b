"""The strategies that ship with lite-agent."""

from lite_agent.strategies.checkpointers.chunked import ChunkedCheckpointer
from lite_agent.strategies.checkpointers.file import FileCheckpointer
from lite_agent.strategies.checkpointers.memory import MemoryCheckpointer
from lite_agent.strategies.checkpointers.postgres import PostgresCheckpointer
from lite_agent.strategies.checkpointers.sqlite import SQLiteCheckpointer
from lite_agent.strategies.checkpointers.store import Store, StoreCheckpointer
from lite_agent.strategies.function_tool import FunctionTool, tool
from lite_agent.strategies.providers import (
    AnthropicProvider,
    OpenAIProvider,
    OpenAIResponsesProvider,
    TransformersProvider,
    resolve_model,
)

__all__ = [
    "AnthropicProvider",
    "ChunkedCheckpointer",
    "FileCheckpointer",
    "FunctionTool",
    "MemoryCheckpointer",
    "OpenAIProvider",
    "OpenAIResponsesProvider",
    "PostgresCheckpointer",
    "SQLiteCheckpointer",
    "Store",
    "StoreCheckpointer",
    "TransformersProvider",
    "resolve_model",
    "tool",
]
