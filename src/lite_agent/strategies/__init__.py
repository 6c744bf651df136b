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
from lite_agent.strategies.sandboxes.bubblewrap import BubblewrapSandbox
from lite_agent.strategies.sandboxes.choice import platform_sandbox
from lite_agent.strategies.sandboxes.errors import SandboxError
from lite_agent.strategies.sandboxes.process import CommandResult, RunningCommand
from lite_agent.strategies.sandboxes.runner import open_command, run_command
from lite_agent.strategies.sandboxes.seatbelt import SeatbeltSandbox
from lite_agent.strategies.sandboxes.settings import SandboxSettings
from lite_agent.strategies.sandboxes.unconfined import NoSandbox

__all__ = [
    "AllOf",
    "AnthropicProvider",
    "BubblewrapSandbox",
    "CallbackHandler",
    "ChunkedCheckpointer",
    "CommandResult",
    "FileCheckpointer",
    "FunctionTool",
    "LayeredPolicy",
    "MemoryCheckpointer",
    "NoSandbox",
    "OpenAIProvider",
    "OpenAIResponsesProvider",
    "Policy",
    "PostgresCheckpointer",
    "Rule",
    "RunningCommand",
    "SQLiteCheckpointer",
    "SandboxError",
    "SandboxSettings",
    "SeatbeltSandbox",
    "Store",
    "StoreCheckpointer",
    "TransformersProvider",
    "ask_user",
    "bash_command",
    "file_path",
    "open_command",
    "platform_sandbox",
    "resolve_model",
    "run_command",
    "tool",
]
