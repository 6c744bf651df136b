"""Count the tokens of ideal transcripts; or, with --model, run the tasks on a live model."""

import argparse

import anyio

from benchmarks.code_mode.running import attempt, ideal
from benchmarks.code_mode.tasks import TASKS
from lite_agent import ModelSettings
from lite_agent.codecs import CodeCodec
from lite_agent.strategies import OpenAIProvider, resolve_model


def chat(messages) -> list[dict]:
    turns = []
    for message in messages:
        if message.role == "tool":
            turns += [{"role": "tool", "content": it.text} for it in message.parts]
            continue
        turns.append({"role": message.role, "content": message.text})
        if calls := getattr(message, "calls", ()):
            functions = [{"name": it.name, "arguments": dict(it.arguments)} for it in calls]
            turns[-1]["tool_calls"] = [{"type": "function", "function": it} for it in functions]
    return turns


def tokens(tokenizer, request, reply) -> int:
    """A request and its reply, as the model's own template writes them."""
    tools = [
        {
            "type": "function",
            "function": {"name": it.name, "description": it.description, "parameters": it.schema},
        }
        for it in request.tools
    ]
    turns = chat([*request.messages, reply])
    text = tokenizer.apply_chat_template(turns, tools=tools, tokenize=False)
    return len(tokenizer.encode(text, add_special_tokens=False))


async def count(name: str) -> None:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    print("| Task | Plain: tokens | Code: tokens | Fewer | Round trips, plain / code |")
    print("| --- | ---: | ---: | ---: | ---: |")
    totals = [0, 0, 0, 0]
    for task in TASKS:
        figures = []
        for code in (False, True):
            model = ideal(task, code=code)
            done = await attempt(task, model, code=code)
            if not done.passed:
                raise SystemExit(f"The ideal transcript of {task.name!r} does not do the task.")
            replies = [it for it in done.result.messages if it.role == "assistant"]
            pairs = zip(model.requests, replies, strict=True)
            figures += [sum(tokens(tokenizer, *pair) for pair in pairs), len(replies)]
        print(row(task.name, *figures))
        if task.only is None:
            totals = [a + b for a, b in zip(totals, figures, strict=True)]
    print(row("All with 30 tools", *totals))


def row(name: str, plain: int, plain_trips: int, code: int, code_trips: int) -> str:
    return (
        f"| {name} | {plain:,} | {code:,} | {1 - code / plain:.0%} | {plain_trips} / {code_trips} |"
    )


async def live(options: argparse.Namespace) -> None:
    print("| Task | Way | Passed | Seconds | Tokens | Round trips |\n" + "| --- " * 6 + "|")
    ways = {"plain": {}, "code": {}, "CodeCodec": {"codec": CodeCodec()}}
    for task in [it for it in TASKS if options.only in it.name]:
        for way, more in ways.items():
            if options.base_url:
                model = OpenAIProvider(options.model, base_url=options.base_url)
            else:
                model = resolve_model(options.model)
            settings = ModelSettings(max_tokens=options.max_tokens)
            tries = [
                await attempt(task, model, code=way != "plain", settings=settings, **more)
                for _ in range(options.tries)
            ]
            usages = [it.result.usage for it in tries if it.result]
            cells = [
                f"{sum(it.passed for it in tries)} of {len(tries)}",
                f"{sum(it.seconds for it in tries) / len(tries):.1f}",
                f"{sum(it.total_tokens for it in usages) / (len(usages) or 1):,.0f}",
                f"{sum(it.model_calls for it in usages) / (len(usages) or 1):.1f}",
            ]
            print(f"| {task.name} | {way} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.code_mode", description=__doc__)
    add = parser.add_argument
    add("--tokenizer", default="ibm-granite/granite-4.0-350m", help="%(default)s")
    add("--model", help="provider:model; or with --base-url, the name on that server")
    add("--base-url", help="a Chat Completions server")
    add("--only", default="", help="a part of the names of the tasks to run live")
    add("--tries", type=int, default=3)
    add("--max-tokens", type=int, default=2000)
    options = parser.parse_args()
    if options.model:
        anyio.run(live, options)
    else:
        anyio.run(count, options.tokenizer)


main()
