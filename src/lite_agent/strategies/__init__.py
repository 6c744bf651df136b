"""The strategies that ship with lite-agent."""

from importlib import import_module
from typing import TYPE_CHECKING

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
from lite_agent.strategies.providers.guard import check_model_call

if TYPE_CHECKING:
    from lite_agent.strategies.compactors import (
        BlankOldResults,
        CompactionJob,
        DropMiddleTurns,
        FitBudget,
        SpillLargeResults,
        SpillStore,
        Summarise,
        estimate_tokens,
    )
    from lite_agent.strategies.sandboxes import (
        BubblewrapSandbox,
        CommandResult,
        NoSandbox,
        RunningCommand,
        SandboxError,
        SandboxSettings,
        SeatbeltSandbox,
        open_command,
        platform_sandbox,
        run_command,
    )
else:

    def __getattr__(name: str) -> object:
        # Many agents compact nothing and start no command, so these are imported on first use.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        compactors = import_module("lite_agent.strategies.compactors")
        if name in compactors.__all__:
            return getattr(compactors, name)
        return getattr(import_module("lite_agent.strategies.sandboxes"), name)


__all__ = [
    "AllOf",
    "AnthropicProvider",
    "BlankOldResults",
    "BubblewrapSandbox",
    "CallbackHandler",
    "ChunkedCheckpointer",
    "CommandResult",
    "CompactionJob",
    "DropMiddleTurns",
    "FileCheckpointer",
    "FitBudget",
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
    "SpillLargeResults",
    "SpillStore",
    "Store",
    "StoreCheckpointer",
    "Summarise",
    "TransformersProvider",
    "ask_user",
    "bash_command",
    "check_model_call",
    "estimate_tokens",
    "file_path",
    "open_command",
    "platform_sandbox",
    "resolve_model",
    "run_command",
    "tool",
]
