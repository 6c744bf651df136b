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
from collections.abc import Sequence

from lite_agent.cli import (
    audit,
    conformance,
    doctor,
    init,
    permissions,
    probe,
    repl,
    run,
    serve,
    sessions,
    template,
)
from lite_agent.cli.endings import sentence
from lite_agent.cli.terminal import Exit
from lite_agent.core import ConfigError

__all__ = ["main"]

_COMMANDS = {
    "repl": repl,
    "run": run,
    "serve": serve,
    "init": init,
    "sessions": sessions,
    "permissions": permissions,
    "audit": audit,
    "probe": probe,
    "doctor": doctor,
    "conformance": conformance,
    "template": template,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Carry out a command line, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help", "--version")):
        words.insert(0, "repl")
    options = _parser().parse_args(words)
    try:
        if options.version:
            from importlib.metadata import version

            print("lite-agent", version("lite-agent"), flush=True)
            return Exit.OK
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
        print(sentence(error), file=sys.stderr)
        return Exit.USAGE if isinstance(error, ConfigError) else Exit.FAILED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lite-agent",
        description="Run an agent from the shell. With no COMMAND this is `repl`, and takes its "
        "options, such as --model, --base-url, --session and --store.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.configure(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return parser


def _interrupted() -> Exit:
    print("lite-agent: Interrupted.", file=sys.stderr, flush=True)
    if os.name == "posix":
        # Ending by the signal stops a shell's loop too, and waits for no download or sync tool.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return Exit.INTERRUPTED
