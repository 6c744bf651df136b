"""Kills an agent's process with SIGKILL, resumes its session, and checks what the kills left.

It needs the `dev` extra, and PostgreSQL's programs on PATH: it starts a server of its own.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests import postgres
from tests.durability import crashes
from tests.durability.processes import BACKENDS


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="in all (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    given = parser.parse_args()
    if "postgres" in given.backends and (reason := postgres.lacking()):
        parser.error(f"{reason}; to go without it, pass --backends file sqlite")
    return given


def batter(name: str, place: object, folder: Path, kills: int, random: Random) -> int:
    """Kill at every moment in turn, and then at random. Returns the number of failures."""
    connect, began = partial(BACKENDS[name], place), time.monotonic()
    moments = len(crashes.moments(connect, folder))
    fallen: Counter[str] = Counter()
    failures = 0
    for trial in count():
        due = kills - fallen.total()
        if due <= 0:
            break
        plan = [crashes.Kill(trial)] if trial < moments else crashes.random_kills(random, moments)
        loop = random.choice(["asyncio", "trio"])
        try:
            fallen.update(crashes.survive(connect, folder, f"s{trial}", plan[:due], loop))
        except AssertionError as error:
            failures += 1
            fallen["in a session that failed"] += 1
            print(f"{name} on {loop}, {plan}: {error}", file=sys.stderr)
    seconds = time.monotonic() - began
    print(f"{name}: {fallen.total()} kills in {trial} sessions, {failures} failed, {seconds:.0f} s")
    for where, times in sorted(fallen.items()):
        print(f"  {times:4} {where}", flush=True)
    return failures


def main() -> int:
    given, failures = options(), 0
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        crashes.warm_up(root)
        for index, name in enumerate(given.backends):
            folder = root / name
            folder.mkdir()
            is_server = name == "postgres"
            place = stack.enter_context(postgres.Server()).url if is_server else folder / "sessions"
            share = len(range(index, given.kills, len(given.backends)))
            failures += batter(name, place, folder, share, Random(f"{given.seed} {name}"))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
