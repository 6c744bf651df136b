"""The `lite-agent` command. Its interface is the command line, not these modules.

A subcommand is a module with a docstring, `configure(parser)` and `execute(options)`, named in
`_COMMANDS`. It imports what is slow inside `execute`, so that `--help` stays quick.
"""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from lite_agent.cli import audit, conformance, permissions, probe, run, sessions
from lite_agent.cli.terminal import Exit, harmless
from lite_agent.core import ConfigError, LiteAgentError

__all__ = ["main"]

_COMMANDS = {
    "run": run,
    "sessions": sessions,
    "permissions": permissions,
    "audit": audit,
    "probe": probe,
    "conformance": conformance,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Carry out a command line, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        if options.version:
            from importlib.metadata import version

            print("lite-agent", version("lite-agent"), flush=True)
            return Exit.OK
        if options.command is None:
            parser.print_help(sys.stderr)
            return Exit.USAGE
        code: int = _COMMANDS[options.command].execute(options)
        return code
    except KeyboardInterrupt:
        return _interrupted()
    except BrokenPipeError:
        # Python flushes its streams at exit, which would fail again, and loudly.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return Exit.CLOSED_PIPE
    except Exception as error:
        return _failed(error)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lite-agent", description="Run an agent from the shell.", allow_abbrev=False
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.configure(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return parser


def _failed(error: Exception) -> Exit:
    if os.environ.get("LITE_AGENT_DEBUG"):
        print(harmless("".join(traceback.format_exception(error))), end="", file=sys.stderr)
    message = str(error)
    if not isinstance(error, LiteAgentError):
        message = f"{type(error).__name__}: {error} (LITE_AGENT_DEBUG=1 shows the traceback)"
    print(f"lite-agent: {harmless(message)}", file=sys.stderr)
    return Exit.USAGE if isinstance(error, ConfigError) else Exit.FAILED


def _interrupted() -> Exit:
    print("lite-agent: Interrupted.", file=sys.stderr, flush=True)
    if os.name == "posix":
        # Ending by the signal stops a shell's loop too, and waits for no download or sync tool.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return Exit.INTERRUPTED
