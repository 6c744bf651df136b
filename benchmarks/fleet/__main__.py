"""Runs sessions on Temporal workers that are killed at random, and exits with 1 on any fault.

It starts its own servers: `temporal`, `initdb` and `postgres` must be on PATH.
For throughput alone: --kills 0 --late 0 --sessions 500.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from dataclasses import fields
from pathlib import Path

from benchmarks.fleet.trial import Plan, trial, without_temporal
from benchmarks.machine import processor
from tests import postgres, temporal

HELP = {
    "kills": "SIGKILLs in all",
    "late": "an approval comes up to so many seconds after it is asked for",
    "patience": "it fails, and shows who waits, if no session is answered for so many seconds",
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.fleet", description=__doc__)
    for it in fields(Plan):
        parser.add_argument(
            f"--{it.name}", type=it.type, default=it.default, help=HELP.get(it.name)
        )
    plan = Plan(**vars(parser.parse_args()))
    if min(plan.sessions, plan.workers) < 1 or min(plan.kills, plan.late) < 0:
        parser.error("--sessions and --workers count from 1, and --kills and --late from 0")
    if not plan.patience > 0:
        parser.error("--patience is above 0")
    if reason := temporal.lacking() or postgres.lacking():
        parser.error(reason)
    load = os.getloadavg()[0]
    with temporal.Server() as server, postgres.Server() as db, tempfile.TemporaryDirectory() as tmp:
        found = asyncio.run(trial(plan, server, db, Path(tmp)))
        alone = asyncio.run(without_temporal(plan.sessions, db, Path(tmp)))

    print(f"{processor()}, {os.cpu_count()} cores, load {load:.1f} before; {plan}\n")
    rate = found.counts["sessions finished"] / found.seconds
    print(f"{found.seconds:.1f} s: {rate:.1f} sessions a second")
    print(f"The longest time without an answer: {found.longest_silence:.1f} s")
    busy, idle = sum(found.cpu.values()) / found.seconds, found.idle / found.seconds
    print(f"Cores: {busy:.2f} for the processes below, {idle:.2f} idle, the rest for others")
    for name, count in found.counts.items():
        print(f"{name}: {count}")
    print("\n| Process | CPU seconds a session |\n| --- | --- |")
    rows = {**found.cpu, "all": sum(found.cpu.values()), "the agent without Temporal": alone}
    for name, used in rows.items():
        print(f"| {name} | {used / plan.sessions:.4f} |")
    print("", *found.faults or ["No faults."], sep="\n")
    return 1 if found.faults else 0


if __name__ == "__main__":
    sys.exit(main())
