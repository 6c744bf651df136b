"""The strategies that ship with lite-agent."""

from lite_agent.strategies.checkpointers.chunked import ChunkedCheckpointer
from lite_agent.strategies.checkpointers.file import FileCheckpointer
from lite_agent.strategies.checkpointers.memory import MemoryCheckpointer
from lite_agent.strategies.checkpointers.postgres import PostgresCheckpointer
from lite_agent.strategies.checkpointers.sqlite import SQLiteCheckpointer
from lite_agent.strategies.checkpointers.store import Store, StoreCheckpointer
from lite_agent.strategies.function_tool import FunctionTool, tool
from lite_agent.strategies.handlers.ask_user import ask_user
from lite_agent.strategies.handlers.callback import CallbackHandler
from lite_agent.strategies.policies.layered import LayeredPolicy
from lite_agent.strategies.policies.policy import AllOf, Policy
from lite_agent.strategies.policies.rule import Rule, bash_command, file_path
from lite_agent.strategies.providers import (
    AnthropicProvider,
    OpenAIProvider,
    OpenAIResponsesProvider,
    TransformersProvider,
    resolve_model,
)

__all__ = [
    "AllOf",
    "AnthropicProvider",
    "CallbackHandler",
    "ChunkedCheckpointer",
    "FileCheckpointer",
    "FunctionTool",
    "LayeredPolicy",
    "MemoryCheckpointer",
    "OpenAIProvider",
    "OpenAIResponsesProvider",
    "Policy",
    "PostgresCheckpointer",
    "Rule",
    "SQLiteCheckpointer",
    "Store",
    "StoreCheckpointer",
    "TransformersProvider",
    "ask_user",
    "bash_command",
    "file_path",
    "resolve_model",
    "tool",
]
