"""Give the same tasks to each codec and to a peer, on one model, and print a table."""

import argparse
import asyncio
import sys
from collections import Counter
from importlib.util import find_spec

from benchmarks.codecs.contestants import OURS, PEER, Outcome, attempt
from benchmarks.codecs.tasks import TASKS, Call, Task, tools

KINDS = Counter(task.kind for task in TASKS)


async def row(name: str, url: str, model: str, at_once: int) -> str:
    slots, passed = asyncio.Semaphore(at_once), Counter[str]()

    async def take(task: Task) -> Outcome:
        ran: list[Call] = []
        async with slots:
            outcome = await attempt(name, url, model, task.prompt, tools(ran))
        is_right = not outcome.error and task.passed(ran, outcome.answer)
        passed[task.kind] += is_right
        print("pass" if is_right else "FAIL", name, task.prompt, ran, outcome, file=sys.stderr)
        return outcome

    outcomes = await asyncio.gather(*map(take, TASKS))
    return line(
        name,
        f"{passed.total()} ({passed.total() / len(TASKS):.0%})",
        *[passed[kind] for kind in KINDS],
        f"{sum(it.input_tokens for it in outcomes) / len(TASKS):,.0f}",
        f"{sum(it.output_tokens for it in outcomes) / len(TASKS):,.0f}",
    )


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.codecs", description=__doc__)
    parser.add_argument("url", help="a Chat Completions server, such as http://127.0.0.1:8080/v1")
    parser.add_argument("--model", default="local")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the contestants' names")
    parser.add_argument("--at-once", type=int, default=4, help="tasks in flight (%(default)s)")
    given = parser.parse_args()
    names = [name for name in [*OURS, PEER] if any(part in name for part in given.only)]
    if not names:
        parser.error(f"no contestant matches; they are: {', '.join([*OURS, PEER])}")
    kinds = [f"{kind} ({count})" for kind, count in KINDS.items()]
    heads = ["Contestant", f"Passed ({len(TASKS)})", *kinds, "Tokens in", "Tokens out"]
    print(line(*heads), line(*["---"] * len(heads)), sep="\n")
    for name in names:
        if name == PEER and not find_spec("pydantic_ai"):
            print("The peer is skipped: install benchmarks/requirements.txt.", file=sys.stderr)
        else:
            print(asyncio.run(row(name, given.url, given.model, given.at_once)), flush=True)


if __name__ == "__main__":
    main()
