"""Sandboxes, and the runner that starts commands in them."""

from lite_agent.strategies.sandboxes.bubblewrap import BubblewrapSandbox
from lite_agent.strategies.sandboxes.choice import platform_sandbox
from lite_agent.strategies.sandboxes.errors import SandboxError
from lite_agent.strategies.sandboxes.process import CommandResult, RunningCommand
from lite_agent.strategies.sandboxes.runner import open_command, run_command
from lite_agent.strategies.sandboxes.seatbelt import SeatbeltSandbox
from lite_agent.strategies.sandboxes.settings import SandboxSettings
from lite_agent.strategies.sandboxes.unconfined import NoSandbox

__all__ = [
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
]
