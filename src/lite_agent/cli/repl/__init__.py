"""Talk to the coding agent in this directory."""

from __future__ import annotations

import argparse
import os
import sys
import threading

from lite_agent.cli.building import add_agent_options
from lite_agent.cli.terminal import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add_agent_options(parser)


def execute(options: argparse.Namespace) -> Exit:
    """Take prompts and commands until the input ends."""
    import asyncio  # prompt_toolkit runs on nothing else

    from lite_agent.cli.repl.loop import converse

    earlier = set(threading.enumerate())
    asyncio.run(converse(options))
    if sys.stdin and sys.stdin.isatty():
        _abandon(set(threading.enumerate()) - earlier)
    return Exit.OK


def _abandon(threads: set[threading.Thread]) -> None:
    """An interrupted sync tool cannot be stopped, and Python would wait for it at exit."""
    for thread in threads:
        if not thread.daemon:
            thread.join(1)
            if thread.is_alive():
                sys.stdout.flush()
                os._exit(Exit.OK)
