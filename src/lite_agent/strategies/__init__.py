"""The strategies that ship with lite-agent."""

from typing import TYPE_CHECKING

from lite_agent.lazy import on_first_use

if TYPE_CHECKING:
    from lite_agent.strategies.checkpointers.chunked import ChunkedCheckpointer
    from lite_agent.strategies.checkpointers.file import FileCheckpointer
    from lite_agent.strategies.checkpointers.memory import MemoryCheckpointer
    from lite_agent.strategies.checkpointers.postgres import PostgresCheckpointer
    from lite_agent.strategies.checkpointers.sqlite import SQLiteCheckpointer
    from lite_agent.strategies.checkpointers.store import Store, StoreCheckpointer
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
    __getattr__ = on_first_use(
        __name__,
        {
            "checkpointers.chunked": ["ChunkedCheckpointer"],
            "checkpointers.file": ["FileCheckpointer"],
            "checkpointers.memory": ["MemoryCheckpointer"],
            "checkpointers.postgres": ["PostgresCheckpointer"],
            "checkpointers.sqlite": ["SQLiteCheckpointer"],
            "checkpointers.store": ["Store", "StoreCheckpointer"],
            "compactors": [
                "BlankOldResults",
                "CompactionJob",
                "DropMiddleTurns",
                "FitBudget",
                "SpillLargeResults",
                "SpillStore",
                "Summarise",
                "estimate_tokens",
            ],
            "function_tool": ["FunctionTool", "tool"],
            "handlers.ask_user": ["ask_user"],
            "handlers.callback": ["CallbackHandler"],
            "policies.layered": ["LayeredPolicy"],
            "policies.policy": ["AllOf", "Policy"],
            "policies.rule": ["Rule", "bash_command", "file_path"],
            "providers": [
                "AnthropicProvider",
                "OpenAIProvider",
                "OpenAIResponsesProvider",
                "TransformersProvider",
                "resolve_model",
            ],
            "providers.guard": ["check_model_call"],
            "sandboxes": [
                "BubblewrapSandbox",
                "CommandResult",
                "NoSandbox",
                "RunningCommand",
                "SandboxError",
                "SandboxSettings",
                "SeatbeltSandbox",
                "open_command",
                "platform_sandbox",
                "run_command",
            ],
        },
    )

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
