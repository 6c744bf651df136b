"""The middleware's suite. A layer may refuse, rewrite or stop anything, but not break on it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, get_args, get_origin

import anyio

from lite_agent.agent import Agent
from lite_agent.core import (
    AssistantMessage,
    ConfigError,
    Document,
    Image,
    LiteAgentError,
    Middleware,
    ModelRequest,
    ModelResponse,
    Pending,
    Prompt,
    ProviderError,
    Reasoning,
    ToolCall,
    ToolContext,
    ToolError,
    ToolMessage,
    UserMessage,
)
from lite_agent.testing.conformance.cancelling import CANCEL_HINT
from lite_agent.testing.conformance.kit import Case, Suite, show
from lite_agent.testing.conformance.layer_harness import LayerHarness
from lite_agent.testing.conformance.staging import AWKWARD_ARGUMENTS, AWKWARD_TEXT, add_close_rule
from lite_agent.testing.fake import FakeProvider, call

SUITE = Suite("middleware", "`factory()` returns a layer. Option: `deps`.", options=("deps",))

_HOOKS = {
    name: len(inspect.signature(hook).parameters) - 1  # how many arguments it takes
    for protocol in get_args(Middleware)
    for name, hook in vars(get_origin(protocol)).items()
    if not name.startswith("_")
}
_IMAGE = Image.from_bytes(b"GIF89a", "image/gif")
_OVERLAP_SECONDS = 0.01


async def _scene(case: Case, *hooks: str, **parts: Any) -> LayerHarness:
    layer = await case.make()
    if hooks and not any(getattr(layer, it, None) for it in hooks):
        case.not_offered(f"it has no `{'` or `'.join(hooks)}`")
    return LayerHarness(case, layer, **parts)


async def _fails_cleanly(scene: LayerHarness, *prompt: Prompt) -> None:
    try:
        await scene.play(*prompt)
    except ConfigError:  # which is how the kernel reports a hook's mistake
        raise
    except LiteAgentError:
        return


@SUITE.rule(
    "hooks",
    "It has a hook; each takes its hook's parameters, and none is misspelt.",
    hint="Compare with the table of hooks. `on_event` is a plain `def`.",
)
async def _hooks(case: Case) -> None:
    layer = await case.make()
    for name in dir(type(layer)):
        meant = get_close_matches(name, _HOOKS, 1, cutoff=0.9)
        if meant and not name.startswith("_") and not hasattr(layer, meant[0]):
            case.fail(f"`{meant[0]}`", f"`{name}`, which is never called")
    Agent(FakeProvider(), middleware=[layer])
    for name, count in _HOOKS.items():
        if hook := getattr(layer, name, None):
            try:
                inspect.signature(hook).bind(*[None] * count)
            except TypeError:
                case.fail(f"`{name}` takes {count} arguments", f"{name}{inspect.signature(hook)}")


@SUITE.rule(
    "returns",
    "A run passes through it, and each wrapping hook is async and returns its own type.",
    hint="Return what `await call_next(...)` gives, or a value of its type: `call.result(text)`.",
)
async def _returns(case: Case) -> None:
    await (await _scene(case)).play()


@SUITE.rule(
    "observes",
    "`on_event` and `after_run` raise nothing, whatever the event and the outcome.",
    hint="Look at `event.type` before any other field. The kernel only logs what these raise.",
)
async def _observes(case: Case) -> None:
    scene = await _scene(case, "on_event", "after_run", replies=[[Reasoning("Hm."), call("look")]])
    scene.asks_first = True
    await scene.play()
    scene.replies = [ProviderError("No such key.", "auth")]
    await _fails_cleanly(scene)
    for error in scene.only_logged:
        raise error


@SUITE.rule(
    "prompt",
    "It takes a prompt with no text, with media, or with awkward text.",
    hint="A message's `parts` are of several kinds; `message.text` is always there, if empty.",
)
async def _prompt(case: Case) -> None:
    document = Document.from_bytes(b"%PDF-1.4", "application/pdf")
    for prompt in (UserMessage.of(_IMAGE), UserMessage.of([document, AWKWARD_TEXT])):
        await _fails_cleanly(await _scene(case), prompt)  # a layer may refuse a prompt


@SUITE.rule(
    "model.replies",
    "It takes any reply, and its deltas: reasoning, calls without text, malformed calls, nothing.",
    hint="Check the type of each part and delta: a `ToolCallDelta` has no `text`.",
)
async def _replies(case: Case) -> None:
    for reply in (
        [Reasoning("Let me see."), AWKWARD_TEXT, call("look", **AWKWARD_ARGUMENTS)],
        [ToolCall("", "look", malformed='{"cut": '), call("unheard_of")],
        ModelResponse(AssistantMessage(()), "max_tokens"),
    ):
        await (await _scene(case, replies=[reply])).play()


@SUITE.rule(
    "model.unchanged",
    "It changes no request in place.",
    hint="Pass on `replace(request, ...)`. Settings and arguments are shared with later turns.",
)
async def _unchanged(case: Case) -> None:
    scene = await _scene(case, "wrap_model_call")
    await scene.play()
    for before, after in scene.requests_around:
        case.equal(after, before, "the request afterwards")


@SUITE.rule(
    "model.paired",
    "The history that it passes on keeps each call with its result.",
    hint="Cut before a user's or an assistant's message, never before a `ToolMessage`.",
)
async def _paired(case: Case) -> None:
    turns = [[call("look", page=it)] for it in range(12)]
    scene = await _scene(case, "wrap_model_call", replies=turns)
    await scene.play()
    await scene.play("And now?", again=True)  # which shifts a window by one message
    for event in scene.pulse.events:
        if event.type == "diagnostic" and event.code == "history_repaired":
            case.fail("a history that needs no repair", event.message)


@SUITE.rule(
    "model.error",
    "When the model fails, the layer recovers, or a `LiteAgentError` comes out.",
    hint="There is no response in `except` or `finally`. Raise again what you do not handle.",
)
async def _model_error(case: Case) -> None:
    failing = [["Half a", ProviderError("No such key.", "auth")]]
    await _fails_cleanly(await _scene(case, replies=failing))


@SUITE.rule(
    "tool.results",
    "It takes any outcome of a tool: nothing, an image, an error, or the result of a nested call.",
    hint="A result's `content` may be empty or hold media; `result.text` is always there.",
)
async def _results(case: Case) -> None:
    async def act(ctx: ToolContext[Any], arguments: Mapping[str, Any]) -> object:
        if arguments.get("gives") == "an error":
            raise ToolError("There is nothing to see.")
        if arguments.get("gives") == "a nested result":
            return await ctx.call("look", {"gives": "nothing"})
        return _IMAGE if arguments.get("gives") == "an image" else None

    kinds = ("nothing", "an image", "an error", "a nested result")
    scene = await _scene(case, replies=[[call("look", gives=it)] for it in kinds], act=act)
    await scene.play()
    scene.must_have_reached_the_tool()


@SUITE.rule(
    "tool.pending",
    "A `Pending` from an inner layer is passed on, so that the run is suspended.",
    hint="`call_next` may give a `Pending`, which is no result: return it as it is.",
)
async def _pending(case: Case) -> None:
    scene = await _scene(case, "wrap_tool_call", asks_first=True)
    await scene.play()
    scene.must_have_reached_the_tool()
    for inner, outer in scene.outcomes_around:
        if isinstance(inner, Pending):
            case.equal(outer, inner, "what it returned")


@SUITE.rule(
    "tool.parallel",
    "Calls that run at the same time each get their own result.",
    hint="Keep a call's state in local variables: `self` and `ctx.scratch` are shared with others.",
)
async def _parallel(case: Case) -> None:
    async def act(_: object, arguments: Mapping[str, Any]) -> object:
        await anyio.sleep(_OVERLAP_SECONDS)
        return f"I saw {arguments.get('at')}."

    sights = ("apples", "herons", "violins")
    calls = [call("look", at=it) for it in sights]
    scene = await _scene(case, "wrap_tool_call", replies=[calls], act=act)
    result = await scene.play()
    scene.must_have_reached_the_tool()
    for message in result.messages:
        if isinstance(message, ToolMessage):
            for own, answer in zip(sights, message.parts, strict=False):
                if any(it in answer.text for it in sights if it != own):
                    case.fail(f"the result of looking at {own}", show(answer.text))


@SUITE.rule(
    "concurrent",
    "Runs that share the layer at the same time see nothing of each other.",
    hint="One layer serves many runs: keep a run's state in `ctx.scratch`, not in `self`.",
)
async def _concurrent(case: Case) -> None:
    layer = await case.make()

    async def converse(own: str, other: str) -> None:
        async def answer(_: ModelRequest) -> str:
            await anyio.sleep(_OVERLAP_SECONDS)
            return f"These are {own}."

        scene = LayerHarness(case, layer, replies=[[call("look", at=own)], answer])
        result = await scene.play(f"Tell me of {own}.")
        for seen in (*scene.model.requests, result.messages):
            if other in repr(seen):
                case.fail(f"no word of {other} in the run about {own}", show(seen))

    case.step("# two runs at once:")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(converse, "herons", "violins")
        tasks.start_soon(converse, "violins", "herons")


@SUITE.rule(
    "resume",
    "A suspended run goes on under a layer that is made anew, as in another process.",
    hint="No `on_prompt` or `before_model` comes first then. Keep what must last in `ctx.entries`.",
)
async def _resume(case: Case) -> None:
    scene = await _scene(case, asks_first=True, made_anew=True)
    await scene.play()
    scene.must_have_reached_the_tool()
    case.equal(scene.tool_runs, 1, "how often the approved call ran")


@SUITE.rule("cancel", "A cancellation passes through it, and the run ends.", hint=CANCEL_HINT)
async def _cancel(case: Case) -> None:
    async def abort(*_: object) -> Any:
        case.step("run.abort()")
        scene.abort()
        await anyio.sleep_forever()

    for parts in ({"replies": [abort]}, {"act": abort}):
        scene = await _scene(case, "wrap_run", "wrap_model_call", "wrap_tool_call", **parts)
        await scene.play()
        for hook in scene.swallowed:
            case.fail("the cancellation comes out", f"`{hook}` returned")
    scene.must_have_reached_the_tool()


add_close_rule(SUITE, Case.make, lambda case, layer: LayerHarness(case, layer).play())
SUITE.on_trio(_returns)
