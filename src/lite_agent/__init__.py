"""A small, pluggable agent kernel.

This is what an agent's author needs. The author of a strategy or a middleware finds the rest in
`lite_agent.core`.
"""

from typing import TYPE_CHECKING

from lite_agent.lazy import on_first_use

if TYPE_CHECKING:
    from lite_agent.agent import Agent, Handoff, Sessions, Structured
    from lite_agent.core import (
        Answer,
        Approve,
        AssistantMessage,
        Checkpointer,
        Citation,
        CodecError,
        ConfigError,
        ConflictError,
        Context,
        DecisionError,
        Deny,
        Document,
        Event,
        Image,
        LiteAgentError,
        Message,
        ModelProvider,
        ModelRequest,
        ModelResponse,
        ModelSettings,
        OutputError,
        Pending,
        PendingError,
        ProviderError,
        Reasoning,
        Run,
        RunResult,
        SessionBusyError,
        SessionInfo,
        SessionNotFoundError,
        SessionState,
        StorageError,
        Text,
        Tool,
        ToolCall,
        ToolContext,
        ToolError,
        ToolMessage,
        ToolResult,
        Toolset,
        Usage,
        UserMessage,
    )
    from lite_agent.strategies.function_tool import tool

__all__ = [
    "Agent",
    "Answer",
    "Approve",
    "AssistantMessage",
    "Checkpointer",
    "Citation",
    "CodecError",
    "ConfigError",
    "ConflictError",
    "Context",
    "DecisionError",
    "Deny",
    "Document",
    "Event",
    "Handoff",
    "Image",
    "LiteAgentError",
    "Message",
    "ModelProvider",
    "ModelRequest",
    "ModelResponse",
    "ModelSettings",
    "OutputError",
    "Pending",
    "PendingError",
    "ProviderError",
    "Reasoning",
    "Run",
    "RunResult",
    "SessionBusyError",
    "SessionInfo",
    "SessionNotFoundError",
    "SessionState",
    "Sessions",
    "StorageError",
    "Structured",
    "Text",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolMessage",
    "ToolResult",
    "Toolset",
    "Usage",
    "UserMessage",
    "tool",
]

if not TYPE_CHECKING:  # so that the command line can show its help without loading the kernel
    __getattr__ = on_first_use(
        __name__,
        {
            "agent": ["Agent", "Handoff", "Sessions", "Structured"],
            "strategies.function_tool": ["tool"],
            "core": __all__,
        },
    )
