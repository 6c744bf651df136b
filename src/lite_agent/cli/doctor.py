"""Check every invariant of --local, and say how to mend what is broken."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial

import anyio

from lite_agent.cli.building import add_agent_options, local_options
from lite_agent.cli.terminal import Exit, one_line

_LONGEST = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add_agent_options(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def execute(options: argparse.Namespace) -> Exit:
    """Exit with 0 if `--local` would start with these options, and with 1 if not."""
    from lite_agent.local import diagnose

    with redirect_stdout(sys.stderr):  # what a tool's module prints is not the report
        checks = anyio.run(partial(diagnose, **local_options(options)))
    is_sound = all(it.status in ("ok", "warning") for it in checks)
    if options.json:
        print(json.dumps({"version": 1, "ok": is_sound, "checks": list(map(asdict, checks))}))
    else:
        for it in checks:
            print(f"{it.status:<9}{it.name:<17}{one_line(it.detail, _LONGEST)}")
            if it.fix:
                print(f"{'':<26}{one_line(it.fix, _LONGEST)}")
    return Exit.OK if is_sound else Exit.FAILED
