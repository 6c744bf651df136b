"""Code mode: the model writes a program, and every call in it is gated, logged and resumable."""

from lite_agent.codemode.capability import Capability, identifier
from lite_agent.codemode.executions import Execution, executions
from lite_agent.codemode.executor import Executor
from lite_agent.codemode.executors.monty import MontyExecutor
from lite_agent.codemode.executors.python import PythonExecutor
from lite_agent.codemode.tool import CodeMode

__all__ = [
    "Capability",
    "CodeMode",
    "Execution",
    "Executor",
    "MontyExecutor",
    "PythonExecutor",
    "executions",
    "identifier",
]
